"""How far each study has come."""

import json
import math
from dataclasses import dataclass

from sqlalchemy import select, text

from studyrunner.store import schema
from studyrunner.store.connection import lease
from studyrunner.store.connection.database import Database
from studyrunner.store.queries.share import units_left


@dataclass(frozen=True)
class Progress:
    """Counts are of units: one analysis of one replication of one condition."""

    name: str
    state: str  # registered, running, interrupted, stopped (by an error), partial or finished
    conditions: int
    analyses: int
    replications: int  # of each condition, as last asked for
    done: int  # failed ones included
    total: int
    failed: int
    warned: int
    updated: str | None
    cells: int  # pairs of a condition and an analysis that is for it

    @property
    def design(self) -> str:
        counts = {"condition": self.conditions, "replication": self.replications, "analysis": self.analyses}
        plural = {"analysis": "analyses"}
        text = " × ".join(f"{n:,} {word if n == 1 else plural.get(word, word + 's')}" for word, n in counts.items())
        pairs = self.conditions * self.analyses
        return text if self.cells == pairs else f"{text} (in {self.cells:,} of the {pairs:,} cells)"


OF_STUDY = """
    condition_id IN (SELECT id FROM conditions WHERE study_id = :study AND position IS NOT NULL)
    AND analysis_id IN (SELECT id FROM analyses WHERE study_id = :study AND position IS NOT NULL)
    AND NOT EXISTS (
      SELECT 1 FROM (SELECT condition_id AS its_condition, analysis_id AS its_analysis FROM cells WHERE is_hidden) h
      WHERE its_condition = condition_id AND its_analysis = analysis_id
    )"""


def progress(database: Database, study_id: int) -> Progress:
    connection, studies, runs = database.connection, schema.studies.c, schema.runs.c
    query = select(studies.name, studies.definition, studies.request).where(studies.id == study_id)
    name, stored, request = connection.execute(query).one()
    saved = json.loads(stored)  # before schema 0003 it had no counts, and every design was fully crossed
    definition, analyses = saved["table"], len(saved["table"]["analyses"])
    conditions = saved.get("conditions", math.prod(map(len, definition["factors"].values())))
    cells = saved.get("cells", conditions * analyses)
    replications = json.loads(request)["replications"] or definition["replications"]

    def count(table: str, test: str = "1 = 1") -> int:
        sql = f"SELECT count(*) FROM {table} WHERE {OF_STUDY} AND {test}"
        return connection.execute(text(sql), {"study": study_id}).scalar_one()

    beyond = count("units", f"replication > {replications:d}")
    done, total = count("units"), cells * replications + beyond
    if json.loads(request).get("shard"):
        total = done + units_left(connection, study_id)
    query = select(runs.state, runs.updated).where(runs.study_id == study_id).order_by(runs.id.desc()).limit(1)
    last, updated = connection.execute(query).first() or ("registered", None)
    if lease.is_held(database, name):
        state = "running"
    elif last in ("finished", "merged"):
        state = "finished" if done == total else "partial"
    else:
        state = "interrupted" if last == "running" else last
    failed, warned = count("failures"), count("warnings", "position = 0")
    return Progress(name, state, conditions, analyses, replications, done, total, failed, warned, updated, cells)


def all_progress(database: Database) -> list[Progress]:
    ids = database.connection.scalars(select(schema.studies.c.id).order_by(schema.studies.c.name)).all()
    return [progress(database, study_id) for study_id in ids]
