"""The numbers that stand for names in `results`, which holds only numbers.

A piece of text is stored as the id of a *label*, and a method with its `is_null` and tags as the id of a *stratum*. An
extra column is stored in a numbered column, its *slot*.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, TableClause, func, insert, select, update

from studyrunner.errors import UserError
from studyrunner.store import schema
from studyrunner.study.definition.columns import MAX_EXTRA_COLUMNS, Kind, check_name, merge_kinds, widest
from studyrunner.study.replication.packet import Block, Stratum

CACHED_IDS = 50_000  # of strata, and of labels. One that has left the cache is stored again, which changes no query.


class Codebook:
    """A study's ids and slots. After a failed transaction it may hold some that were not stored, so it is read anew."""

    def __init__(
        self, connection: Connection, study_id: int, factors: Collection[str], method_ids: Mapping[str, int]
    ) -> None:
        self.study_id, self.factors, self.method_ids = study_id, factors, method_ids
        self.labels = _read_ids(connection, schema.labels, [study_id])
        self.strata = _read_ids(connection, schema.strata, method_ids.values())
        analyses = schema.analyses.c
        query = select(analyses.id, analyses.reports, analyses.tags).where(analyses.study_id == study_id)
        rows = connection.execute(query).all()
        # By analysis, hidden ones included: each column's kind and slot, and each tag's kind.
        self.returned = {row.id: json.loads(row.reports) for row in rows}
        self.tags = {row.id: json.loads(row.tags) for row in rows}

    def label_ids(self, connection: Connection, labels: Sequence[str]) -> np.ndarray:
        return _get_or_add_ids(connection, schema.labels, self.labels, [(self.study_id, label) for label in labels])

    def stratum_ids(self, connection: Connection, strata: Sequence[Stratum]) -> np.ndarray:
        keys = [(self.method_ids[method], is_null, tags) for method, is_null, tags in strata]
        return _get_or_add_ids(connection, schema.strata, self.strata, keys)

    def stored_name(self, analysis_id: int, column: str) -> str:
        _, slot = self.returned[analysis_id][column]
        return schema.stored_name(column, slot)

    def record_columns(
        self, connection: Connection, analysis_id: int, block: Block, new_tags: Mapping[str, Kind | None]
    ) -> bool:
        """Record the columns that an analysis returns, giving each new extra column a slot. True if any changed."""
        extra = [
            (name, kind, slot)
            for own in self.returned.values()
            for name, (kind, slot) in own.items()
            if slot is not None
        ]
        slots = {name: slot for name, _, slot in extra}
        all_tags = {name for own in self.tags.values() for name in own}
        for name in new_tags.keys() - all_tags:
            check_name(name, [*self.factors, *all_tags, *slots])
            all_tags.add(name)
        for name, kind, _ in extra:
            merge_kinds(name, kind, block.kinds.get(name))  # refuses text from one analysis and numbers from another

        old_returned, old_tags = self.returned[analysis_id], self.tags[analysis_id]
        tags = old_tags | {name: widest([old_tags.get(name), kind]) for name, kind in new_tags.items()}
        returned = old_returned | {name: ["real", None] for name in block.values if name not in block.kinds}
        for name, kind in block.kinds.items():
            if name not in slots:
                check_name(name, [*self.factors, *all_tags, *slots])
                slots[name] = _free_slot(name, slots.values())
            old_kind, _ = returned.get(name, (None, None))
            returned[name] = [merge_kinds(name, old_kind, kind), slots[name]]
        if (returned, tags) == (old_returned, old_tags):
            return False
        self.returned[analysis_id], self.tags[analysis_id] = returned, tags
        changed = update(schema.analyses).where(schema.analyses.c.id == analysis_id)
        connection.execute(changed.values(reports=json.dumps(returned), tags=json.dumps(tags)))
        return True


def _free_slot(name: str, taken: Collection[int]) -> int:
    if not (free := set(range(MAX_EXTRA_COLUMNS)) - set(taken)):
        raise UserError(
            f"With {name!r}, the study's analyses return more than {MAX_EXTRA_COLUMNS} extra columns. "
            "Return such values as more targets instead."
        )
    return min(free)


def _read_ids(connection: Connection, table: TableClause, owners: Collection[int]) -> dict[tuple[Any, ...], int]:
    """Ids by the rest of their rows. In both tables the id comes first, and then the id of what owns the row."""
    rows = connection.execute(select(table).where(table.c[1].in_(owners)).limit(CACHED_IDS))
    return {tuple(key): id for id, *key in rows}


def _get_or_add_ids(
    connection: Connection, table: TableClause, known: dict[Any, int], keys: Sequence[Any]
) -> np.ndarray:
    """The ids of these rows, storing those that are not `known`."""
    if len(known) > 2 * CACHED_IDS:
        known.clear()
    if new := [key for key in dict.fromkeys(keys) if key not in known]:
        # Only this run adds the study's rows, so they are the ones past the highest id so far.
        highest = connection.scalar(select(func.coalesce(func.max(table.c.id), 0)))
        names = table.c.keys()[1:]
        connection.execute(insert(table), [dict(zip(names, key, strict=True)) for key in new])
        owned = table.c[1].in_({key[0] for key in new})
        added = connection.scalars(select(table.c.id).where(table.c.id > highest, owned).order_by(table.c.id))
        known.update(zip(new, added, strict=True))
    return np.array([known[key] for key in keys], dtype=int)
