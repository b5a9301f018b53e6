"""Reading the rows of `<name>_results` in bulk, by column.

Through the view, the driver would make a Python object of every cell, though most repeat a factor's value or a name.
So only the stored numbers are fetched, and each name is looked up once for each chunk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sqlalchemy import select, text

from studyrunner.errors import UserError
from studyrunner.store import schema
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.sql.columns import Selection, among, commas, step
from studyrunner.study.definition.columns import STANDARD, Kind, shown

if TYPE_CHECKING:
    import pandas as pd

CHUNK = 50_000  # rows
DTYPES = {"real": "float64", "integer": "Int64", "boolean": "boolean"}


class Coded(NamedTuple):
    """A column whose values are `levels[codes]`. A missing value is the level None."""

    levels: list[Any]
    codes: np.ndarray


Chunk = dict[str, Coded | np.ndarray]  # an array holds real numbers, with NaN for a missing one


def results(study: StoredStudy, chosen: Selection) -> Iterator[Chunk]:
    """The view's rows in the order of condition, replication, method and target."""
    if chosen.measures is not None:
        raise UserError("Results have no column measure; only summaries do. Leave it out.")
    columns = study.columns
    stored = {name: name for name in ("truth", *STANDARD) if any(name in found for found in columns.returned.values())}
    stored |= {name: schema.stored_name(name, slot) for name, (_, slot) in columns.extra.items()}
    conditions = dict(zip(study.condition_ids, study.as_shown.conditions, strict=True))
    rows = _fetch(study, chosen, [*schema.RESULT_KEY, *stored.values()])
    while len(cells := np.fromiter(chain.from_iterable(islice(rows, CHUNK)), float)):
        table = cells.reshape(-1, len(schema.RESULT_KEY) + len(stored)).T
        condition, replication, stratum, target = (_coded(ids, "integer") for ids in table[: len(schema.RESULT_KEY)])
        chunk: Chunk = {"condition_id": condition, "replication": replication, "target": _labelled(study, target)}
        for name, kind in columns.factors.items():
            chunk[name] = condition._replace(levels=[shown(conditions[id][name], kind) for id in condition.levels])
        chunk |= _of_strata(study, stratum)
        for name, values in zip(stored, table[len(schema.RESULT_KEY) :], strict=True):
            if (kind := study.result_columns[name]) == "text":
                chunk[name] = _labelled(study, _coded(values, "integer"))
            else:
                chunk[name] = values if kind == "real" else _coded(values, kind)
        never_returned = Coded([None], np.zeros_like(condition.codes))
        yield {name: chunk.get(name, never_returned) for name in study.result_columns}


def results_frame(study: StoredStudy, chosen: Selection) -> "pd.DataFrame":
    """The same rows as one data frame."""
    import pandas as pd  # slow to import, and an export does without it

    def series(column: Coded | np.ndarray, kind: Kind) -> pd.Series:
        if not isinstance(column, Coded):
            return pd.Series(column)
        levels = pd.Series(column.levels, dtype=DTYPES.get(kind))
        return pd.Series(levels.array.take(column.codes), dtype=levels.dtype)

    kinds = study.result_columns
    parts = [pd.DataFrame({name: series(part[name], kinds[name]) for name in kinds}) for part in results(study, chosen)]
    empty = pd.DataFrame({name: pd.Series(dtype=DTYPES.get(kind)) for name, kind in kinds.items()})
    frame = pd.concat(parts or [empty], ignore_index=True)
    complete = [name for name, kind in kinds.items() if kind in ("integer", "boolean") and not frame[name].hasnans]
    return frame.astype({name: frame[name].dtype.numpy_dtype for name in complete}).infer_objects()


def _fetch(study: StoredStudy, chosen: Selection, names: list[str]) -> Iterator[Sequence[Any]]:
    """The stored numbers. Conditions whose ids ascend are stored in order, and so share a query that sorts little."""
    strata = step("s", study.columns.strata(replace(chosen, conditions=None)))
    query = text(f"""
        SELECT {commas(*(f"r.{name}" for name in names))} FROM r CROSS JOIN s WHERE s.id = r.stratum_id
        ORDER BY r.condition_id, r.replication, s.method_id, r.target_id""")
    ids = chosen.conditions or study.condition_ids
    descents = [place for place in range(1, len(ids)) if ids[place] < ids[place - 1]]
    study.database.expect_many_rows()
    for start, stop in pairwise([0, *descents, len(ids)]):
        rows = study.columns.results(chosen).where(among(schema.results.c.condition_id, ids[start:stop]))
        yield from study.database.stream(query.columns().add_cte(strata, step("r", rows)))


def _coded(numbers: np.ndarray, kind: Kind) -> Coded:
    distinct, codes = np.unique(numbers, return_inverse=True)
    return Coded([None if number != number else shown(number, kind) for number in distinct.tolist()], codes)


def _labelled(study: StoredStudy, ids: Coded) -> Coded:
    """The text that the ids of labels stand for."""
    table = schema.labels.c
    labels = dict(study.execute(select(table.id, table.label).where(among(table.id, filter(None, ids.levels)))).all())
    return ids._replace(levels=list(map(labels.get, ids.levels)))


def _of_strata(study: StoredStudy, ids: Coded) -> dict[str, Coded]:
    """The method, `is_null` and tags that the ids of strata stand for."""
    columns, id = study.columns, schema.strata.c.id
    strata = study.execute(columns.strata(Selection()).where(among(id, ids.levels)).order_by(id)).mappings().all()
    return {
        name: ids._replace(levels=[shown(row[columns.alias(name)], study.result_columns[name]) for row in strata])
        for name in ("method", "is_null", *columns.tags)
    }
