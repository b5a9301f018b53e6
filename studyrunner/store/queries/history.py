"""What happened as a study ran: its runs, its failures and its warnings."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import select

from studyrunner.store import schema
from studyrunner.store.connection import lease
from studyrunner.store.queries.progress import OF_STUDY, Progress
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.table import Table
from studyrunner.store.request import Request


class Run(NamedTuple):
    id: int
    started: str
    updated: str
    state: str
    units: int
    versions: dict[str, str]
    request: dict[str, Any]


@dataclass(frozen=True)
class Status(Progress):
    """A study's progress, with its file's path, what was last asked for, and its runs."""

    file: str = field(repr=False)
    request: Request = field(repr=False, hash=False)
    runs: list[Run] = field(repr=False, hash=False)


def status(study: StoredStudy) -> Status:
    return Status(**vars(study.progress()), file=study.path, request=study.request, runs=runs(study))


def runs(study: StoredStudy) -> list[Run]:
    """Oldest first."""
    table = schema.runs.c
    query = select(*(table[name] for name in Run._fields)).where(table.study_id == study.id).order_by(table.id)
    rows = study.database.connection.execute(query).all()
    found = []
    for row in rows:
        # A run that was killed could not say so.
        was_killed = row.state == "running" and (row is not rows[-1] or not lease.is_held(study.database, study.name))
        state = "interrupted" if was_killed else row.state
        started, updated = (re.sub(r"\.\d+", "", time) for time in (row.started, row.updated))  # in whole seconds
        found.append(Run(row.id, started, updated, state, row.units, *map(json.loads, row[-2:])))
    return found


def failures(study: StoredStudy) -> Table:
    return _by_cause(study, "failures", "traceback")


def warnings(study: StoredStudy) -> Table:
    return _by_cause(study, "warnings", "NULL AS traceback")


def problems(study: StoredStudy) -> Table:
    """Failures and then warnings, told apart by a first column."""
    failed = failures(study)
    rows = [("failure", *row) for row in failed.rows] + [("warning", *row) for row in warnings(study).rows]
    return Table(["kind", *failed.columns], rows)


def _by_cause(study: StoredStudy, table: str, traceback: str) -> Table:
    """The commonest cause first, each with its first unit and that unit's message."""
    # A unit is written as one number, since SQL has no minimum of pairs. Replications are below 2 ** 30.
    sql = f"""
        SELECT (SELECT name FROM analyses WHERE id = analysis_id) AS analysis, category, units,
          condition_id, replication, message, {traceback}
        FROM (
          SELECT analysis_id, category, cause, count(*) AS units, min(condition_id) AS condition_id,
            min(CAST(condition_id AS BIGINT) * {2**30} + replication) % {2**30} AS replication
          FROM {table} WHERE {OF_STUDY} GROUP BY analysis_id, category, cause
        ) causes JOIN {table} USING (analysis_id, category, cause, condition_id, replication)
        ORDER BY units DESC, analysis_id, condition_id, replication, category, cause"""
    result = study.execute(sql, {"study": study.id})
    return Table(list(result.keys()), [tuple(row) for row in result])
