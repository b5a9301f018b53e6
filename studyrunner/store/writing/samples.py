"""Looking up a cell's stored units, to decide whether an edited study may go on.

A sample of them is compared with what the study computes today, and those that `--redo` would lose are counted.
"""

import json

from sqlalchemy import Connection, select, text

from studyrunner.store import schema
from studyrunner.store.writing.provenance import Cell
from studyrunner.study.replication.packet import Rows

NEXT_SUCCESS = """
    SELECT replication FROM units u
    WHERE condition_id = :condition AND analysis_id = :analysis AND replication >= :start AND NOT EXISTS (
      SELECT 1 FROM failures f
      WHERE f.condition_id = u.condition_id AND f.analysis_id = u.analysis_id AND f.replication = u.replication
    ) ORDER BY replication LIMIT 1"""
UNIT = """
    SELECT m.name AS method, (SELECT label FROM labels WHERE id = r.target_id) AS target, s.is_null, s.tags, r.*
    FROM results r CROSS JOIN strata s CROSS JOIN methods m
    WHERE r.condition_id = :condition AND r.replication = :replication
      AND s.id = r.stratum_id AND m.id = s.method_id AND m.analysis_id = :analysis"""
BEYOND = (
    "SELECT count(*) FROM units WHERE condition_id = :condition AND analysis_id = :analysis AND replication > :last"
)


def sample(connection: Connection, cell: Cell, start: int) -> tuple[int, Rows]:
    """A replication that succeeded, and its results: the next from `start`, or else the first. The cell has one."""
    ids, labels = {"condition": cell.condition_id, "analysis": cell.analysis_id}, schema.labels.c
    successes = (connection.scalar(text(NEXT_SUCCESS), ids | {"start": first}) for first in (start, 1))
    replication = next(filter(None, successes))
    reports = select(schema.analyses.c.reports).where(schema.analyses.c.id == cell.analysis_id)
    columns = json.loads(connection.execute(reports).scalar_one())
    rows: Rows = {}
    for row in connection.execute(text(UNIT), ids | {"replication": replication}).mappings().all():
        values = {name: row[name] for name in ("method", "target", "is_null")} | json.loads(row["tags"])
        for name, (kind, slot) in columns.items():
            values[name] = row[schema.stored_name(name, slot)]
            if kind == "text" and values[name] is not None:
                values[name] = connection.scalar(select(labels.label).where(labels.id == int(values[name])))
        rows[row["method"], row["target"]] = {name: value for name, value in values.items() if value is not None}
    return replication, rows


def units_beyond(connection: Connection, cell: Cell, last: int) -> int:
    """How many of a cell's units are of replications after `last`."""
    if last == 0 or cell.highest <= last:
        return 0 if last else cell.units
    bound = {"condition": cell.condition_id, "analysis": cell.analysis_id, "last": last}
    return connection.execute(text(BEYOND), bound).scalar_one()
