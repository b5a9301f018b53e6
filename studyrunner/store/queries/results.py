"""Reading the rows of `<name>_results` in bulk, by column.

Through the view, the driver would make a Python object of every cell, though most repeat a factor's value or a name.
So only the stored numbers are fetched, and each name is looked up once for each chunk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from studyrunner.errors import UserError
from studyrunner.store import schema
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.sql.columns import Selection, among, commas
from studyrunner.study.definition.columns import STANDARD, Kind, shown

CHUNK = 50_000  # rows


class Coded(NamedTuple):
    """A column whose values are `levels[codes]`. A missing value is the level None."""

    levels: list[Any]
    codes: np.ndarray


Chunk = dict[str, Coded | np.ndarray]  # an array holds real numbers, with NaN for a missing one


def results(study: StoredStudy, chosen: Selection) -> Iterator[Chunk]:
    """The view's rows in the order of condition, replication, method and target."""
    if chosen.measures is not None:
        raise UserError("Results have no column measure; only summaries do. Leave it out.")
    layout = study.columns
    stored = {name: name for name in ("truth", *STANDARD) if any(name in found for found in layout.returned.values())}
    stored |= {name: schema.stored_name(name, slot) for name, (_, slot) in layout.further.items()}
    conditions = dict(zip(study.condition_ids, study.as_shown.conditions, strict=True))
    rows = _fetch(study, chosen, [*schema.RESULT_KEY, *stored.values()])
    while len(cells := np.fromiter(chain.from_iterable(islice(rows, CHUNK)), float)):
        table = cells.reshape(-1, len(schema.RESULT_KEY) + len(stored)).T
        condition, replication, stratum, target = (_coded(ids, "integer") for ids in table[: len(schema.RESULT_KEY)])
        chunk: Chunk = {"condition_id": condition, "replication": replication, "target": _labelled(study, target)}
        for name, kind in layout.factors.items():
            chunk[name] = condition._replace(levels=[shown(conditions[id][name], kind) for id in condition.levels])
        chunk |= _of_strata(study, stratum)
        for name, values in zip(stored, table[len(schema.RESULT_KEY) :], strict=True):
            if (kind := study.result_columns[name]) == "text":
                chunk[name] = _labelled(study, _coded(values, "integer"))
            else:
                chunk[name] = values if kind == "real" else _coded(values, kind)
        never_returned = Coded([None], np.zeros_like(condition.codes))
        yield {name: chunk.get(name, never_returned) for name in study.result_columns}


def _fetch(study: StoredStudy, chosen: Selection, columns: list[str]) -> Iterator[Sequence[Any]]:
    """Conditions whose ids ascend are stored in order, and so share a query that sorts little."""
    bound: dict[str, Any] = {}
    strata = study.columns.strata_sql(replace(chosen, conditions=None), bound)
    tests = " AND ".join(["s.id = r.stratum_id", *study.columns.row_tests(chosen, bound)])
    ids = chosen.conditions or study.condition_ids
    descents = [place for place in range(1, len(ids)) if ids[place] < ids[place - 1]]
    study.database.expect_many_rows()
    for start, stop in pairwise([0, *descents, len(ids)]):
        sql = f"""
            SELECT {commas(*(f"r.{column}" for column in columns))} FROM results r CROSS JOIN ({strata}) s
            WHERE {among("r.condition_id", ids[start:stop])} AND {tests}
            ORDER BY r.condition_id, r.replication, s.method_id, r.target_id"""
        yield from study.database.stream(sql, bound)


def _coded(numbers: np.ndarray, kind: Kind) -> Coded:
    distinct, codes = np.unique(numbers, return_inverse=True)
    return Coded([None if number != number else shown(number, kind) for number in distinct.tolist()], codes)


def _labelled(study: StoredStudy, ids: Coded) -> Coded:
    labels = dict(study.execute(f"SELECT id, label FROM labels WHERE {among('id', filter(None, ids.levels))}").all())
    return ids._replace(levels=list(map(labels.get, ids.levels)))


def _of_strata(study: StoredStudy, ids: Coded) -> dict[str, Coded]:
    layout = study.columns
    sql = f"SELECT * FROM ({layout.strata_sql(Selection(), {})}) s WHERE {among('id', ids.levels)} ORDER BY id"
    strata = study.execute(sql).mappings().all()
    return {
        name: ids._replace(levels=[shown(row[layout.alias(name)], study.result_columns[name]) for row in strata])
        for name in ("method", "is_null", *layout.tags)
    }
