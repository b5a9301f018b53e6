"""Storing the names that one database has for a study in another, in which they have other ids."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, TableClause, bindparam, insert, select, update

from studyrunner.store import schema
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.writing.codebook import Codebook
from studyrunner.study.replication.packet import Block, Stratum

MERGED = "merged"  # the state of the row that a merge leaves in `runs`

Renumbering = dict[int, int]  # the target's id for each of the source's


@dataclass(frozen=True)
class Ids:
    conditions: Renumbering
    analyses: Renumbering
    strata: Renumbering
    labels: Renumbering
    runs: Renumbering
    analysis_of: dict[int, int]  # for each of the source's strata, in the source's ids
    columns: dict[str, str]  # the target's column of `results` for each that the source uses
    texts: set[str]  # those of the source's columns that hold ids of labels


def carry_over(connection: Connection, study_id: int, source: StoredStudy, names: Collection[str], leads: bool) -> Ids:
    """Add the source's conditions, labels and runs, and its analyses of these `names`, where the target lacks them.

    If the source `leads`, its study file decides which conditions and analyses are shown, and in what order.
    """
    conditions = _match(connection, schema.conditions, "key", study_id, _rows(source, schema.conditions), leads)
    own = [row for row in _rows(source, schema.analyses) if row["name"] in names]
    blank = [row | {"reports": "{}", "tags": "{}"} for row in own]
    analyses = _match(connection, schema.analyses, "name", study_id, blank, leads)
    methods = _methods(connection, source, analyses)

    # Hidden analyses may share a method's name, so here a method goes by its id in the source.
    codebook = Codebook(
        connection, study_id, source.definition.columns, {str(old): new for old, new in methods.items()}
    )
    labels = _rows(source, schema.labels)
    label_ids = codebook.label_ids(connection, [row["label"] for row in labels]).tolist()
    query = select(schema.strata, schema.methods.c.analysis_id).where(schema.strata.c.method_id == schema.methods.c.id)
    strata = source.execute(query.where(schema.methods.c.id.in_(methods)).order_by(schema.strata.c.id)).all()
    keys = [Stratum(str(row.method_id), None if row.is_null is None else bool(row.is_null), row.tags) for row in strata]
    stratum_ids = codebook.stratum_ids(connection, keys).tolist()

    columns, texts, nothing = {"truth": "truth"}, set(), np.empty(0)
    for row in own:
        returned = json.loads(row["reports"])
        kinds = {name: kind for name, (kind, slot) in returned.items() if slot is not None}
        block = Block(row["name"], nothing, nothing, dict.fromkeys(returned, nothing), kinds, nothing)
        codebook.record_columns(connection, analyses[row["id"]], block, json.loads(row["tags"]))
        for name, (kind, slot) in returned.items():
            columns[schema.stored_name(name, slot)] = codebook.stored_name(analyses[row["id"]], name)
            texts |= {schema.stored_name(name, slot)} if kind == "text" else set()
    return Ids(
        conditions,
        analyses,
        dict(zip((row.id for row in strata), stratum_ids, strict=True)),
        dict(zip((row["id"] for row in labels), label_ids, strict=True)),
        _runs(connection, study_id, source),
        {row.id: row.analysis_id for row in strata},
        columns,
        texts,
    )


def _rows(study: StoredStudy, table: TableClause) -> list[dict[str, Any]]:
    query = select(table).where(table.c.study_id == study.id).order_by(table.c.id)
    return list(map(dict, study.execute(query).mappings()))


def _without_id(row: dict[str, Any], **changes: Any) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name != "id"} | changes


def _match(
    connection: Connection, table: TableClause, key: str, study_id: int, rows: list[dict[str, Any]], leads: bool
) -> Renumbering:
    """Conditions or analyses, which are the same in both databases if their `key` columns are."""
    ids = schema.ids_by(key, table, connection, study_id)
    if leads:
        connection.execute(update(table).where(table.c.study_id == study_id).values(position=None))
        shown = [name for name in ("position", "levels") if name in table.c]
        if old := [{name: row[name] for name in shown} | {"known": ids[row[key]]} for row in rows if row[key] in ids]:
            connection.execute(update(table).where(table.c.id == bindparam("known")), old)
    changes = {"study_id": study_id} | ({} if leads else {"position": None})
    if new := [_without_id(row, **changes) for row in rows if row[key] not in ids]:
        connection.execute(insert(table), new)
        ids = schema.ids_by(key, table, connection, study_id)
    return {row["id"]: ids[row[key]] for row in rows}


def _methods(connection: Connection, source: StoredStudy, analyses: Renumbering) -> Renumbering:
    methods = schema.methods.c
    held = connection.execute(select(schema.methods).where(methods.analysis_id.in_(analyses.values())))
    ids, found = {(row.analysis_id, row.name): row.id for row in held}, {}
    for row in source.execute(select(schema.methods).where(methods.analysis_id.in_(analyses)).order_by(methods.id)):
        created = insert(schema.methods).values(analysis_id=analyses[row.analysis_id], name=row.name)
        known = ids.get((analyses[row.analysis_id], row.name))
        found[row.id] = known or connection.execute(created.returning(methods.id)).scalar_one()
    return found


def _identified(runs: Iterable[Any]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each run with what tells it from the others in any database. Two that began in one second go by their order."""
    seen: Counter[tuple[Any, ...]] = Counter()
    for run in runs:
        if run["state"] != MERGED:
            start = tuple(run[name] for name in ("started", "request", "source", "versions"))
            seen[start] += 1
            yield (*start, seen[start]), run


def _runs(connection: Connection, study_id: int, source: StoredStudy) -> Renumbering:
    """A run that was merged while it was under way is brought up to date."""
    table, runs = schema.runs, schema.runs.c
    own = _rows(source, table)
    candidates = select(table).where(runs.study_id == study_id, runs.started.in_({run["started"] for run in own}))
    held, ids = dict(_identified(connection.execute(candidates.order_by(runs.id)).mappings().all())), {}
    for identity, run in _identified(own):
        values = _without_id(run, study_id=study_id)
        if not (known := held.get(identity)):
            ids[run["id"]] = connection.execute(insert(table).values(values).returning(runs.id)).scalar_one()
            continue
        ids[run["id"]] = known["id"]
        if known["state"] == "running" and known["writes"] <= run["writes"]:
            connection.execute(update(table).where(runs.id == known["id"]).values(values))
    return ids
