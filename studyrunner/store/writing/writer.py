"""The coordinator's writes. A packet's results are committed together with the rows that mark its units as done."""

import json
import re
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sqlalchemy import Connection, TableClause, bindparam, delete, func, insert, select, text, update

from studyrunner.errors import RunError
from studyrunner.store import schema
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.sql import views
from studyrunner.store.writing import bulk, provenance
from studyrunner.store.writing.codebook import Codebook
from studyrunner.study.replication.packet import Block, Packet, Problem

NUMBER = re.compile(r"(?<![\w.])-?(0x[0-9a-f]+|\d+(\.\d+)?(e[-+]?\d+)?)")


def now() -> str:
    """In milliseconds, since a merge asks which of two runs came later."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def cause(problem: Problem) -> str:
    """What problems of one kind share: the first line of the message, without its numbers."""
    return NUMBER.sub("#", problem.message.strip().partition("\n")[0])[:200]


class Writer:
    """One run of a study. `replacing` lets a unit that failed before be stored again."""

    def __init__(self, study: StoredStudy, recipes: Mapping[str, Any], versions: Mapping[str, str], replacing: bool):
        self.database, self.study_id, self.replacing = study.database, study.id, replacing
        self.writes = 0
        self.codebook: Codebook | None = None
        self.views_due: float | None = None  # when to try again to rebuild the views

        def start(connection: Connection) -> int:
            self.factors = list(study.definition.columns)
            self.condition_ids = np.array(study.condition_ids)
            self.analysis_ids, self.method_ids = study.analysis_ids, study.method_ids
            created = insert(schema.runs).values(
                study_id=study.id,
                source=study.source,
                request=json.dumps(asdict(study.request)),
                recipes=json.dumps(recipes),
                versions=json.dumps(versions),
                state="running",
                started=now(),
                updated=now(),
                writes=0,
                units=0,
            )
            return connection.execute(created.returning(schema.runs.c.id)).scalar_one()

        self.run_id = self.database.write(start)

    def store(self, packet: Packet, entries: provenance.Entries | None = None) -> None:
        """Commit a packet, with the `entries` that record the code and the files that it was computed from."""

        def work(connection: Connection) -> Codebook:
            codebook = self.codebook or Codebook(connection, self.study_id, self.factors, self.method_ids)
            self.codebook = None  # until the commit, since this transaction may fail
            if not self._claim_write(connection, packet.units):
                return codebook
            if entries:
                provenance.add(connection, self.study_id, entries)
            labels = codebook.label_ids(connection, packet.labels)
            strata = codebook.stratum_ids(connection, packet.strata)
            self._mark_done(connection, packet)
            for block in packet.blocks:
                analysis_id = self.analysis_ids[block.analysis]
                if codebook.record_columns(connection, analysis_id, block, packet.tags):
                    self.views_due = 0
                names = [codebook.stored_name(analysis_id, name) for name in block.values]
                self._insert_results(connection, block, names, strata, labels)
            if self.views_due is not None and time.monotonic() >= self.views_due:
                self.views_due = None if views.refresh(connection, self.study_id) else time.monotonic() + 30
            return codebook

        self.codebook = self.database.write(work)
        self.writes += 1

    def _claim_write(self, connection: Connection, units: int) -> bool:
        """Count this write in the run's row, and stop the run if a newer one has taken the study over.

        Returns False if the write is counted already, which means that it was committed just as the connection broke.
        """
        runs, newer = schema.runs.c, schema.runs.alias().c
        holds = (
            runs.id == self.run_id,
            runs.id == select(func.max(newer.id)).where(newer.study_id == self.study_id).scalar_subquery(),
        )
        counted = update(schema.runs).where(*holds, runs.writes == self.writes)
        if connection.execute(counted.values(writes=self.writes + 1, units=runs.units + units, updated=now())).rowcount:
            return True
        if connection.scalar(select(runs.writes).where(*holds)) != self.writes + 1:
            raise RunError("Another run has taken the study over, so this one has stopped.")
        return False

    def _unit(self, problem: Problem) -> tuple[int, int, int]:
        return int(self.condition_ids[problem.condition]), self.analysis_ids[problem.analysis], problem.replication

    def _mark_done(self, connection: Connection, packet: Packet) -> None:
        """Mark the packet's units as done, with their seconds, failures and warnings."""
        parts = [np.array([self._unit(failure) for failure in packet.failures], dtype=int).reshape(-1, 3)]
        for block in packet.blocks:
            analysis = np.full(len(block.units), self.analysis_ids[block.analysis])
            parts.append(np.column_stack([self.condition_ids[block.units[:, 0]], analysis, block.units[:, 1]]))
        units = np.concatenate(parts)
        if self.replacing:
            keys = [dict(zip(schema.UNIT, unit, strict=True)) for unit in units.tolist()]
            for table in (schema.units, schema.failures, schema.warnings):
                connection.execute(
                    delete(table).where(*(table.c[name] == bindparam(name) for name in schema.UNIT)), keys
                )
        marks = np.column_stack([units, np.full(len(units), self.run_id)])
        seconds = np.concatenate([np.full(len(packet.failures), np.nan), *(block.seconds for block in packet.blocks)])
        bulk.insert(connection, "units", [*schema.UNIT, "run_id", "seconds"], marks, seconds[:, None])
        self._insert_problems(connection, schema.failures, packet.failures)
        self._insert_problems(connection, schema.warnings, packet.warnings)

    def _insert_problems(self, connection: Connection, table: TableClause, problems: list[Problem]) -> None:
        """A unit keeps its first problem of each cause, so that causes count units."""
        rows: dict[tuple[Any, ...], dict[str, Any]] = {}
        positions: Counter[tuple[int, int, int]] = Counter()
        names = table.c.keys()
        for problem in problems:
            unit, own_cause = self._unit(problem), cause(problem)
            if (key := (unit, problem.category, own_cause)) not in rows:
                row = problem._asdict() | dict(zip(schema.UNIT, unit, strict=True))
                row |= {"cause": own_cause, "position": positions[unit]}
                rows[key] = {name: row[name] for name in names}
                positions[unit] += 1
        if rows:
            connection.execute(insert(table), list(rows.values()))

    def _insert_results(
        self, connection: Connection, block: Block, names: list[str], strata: np.ndarray, labels: np.ndarray
    ) -> None:
        """`names` are the stored columns of the block's values; `strata` and `labels` are the ids of the packet's."""
        condition, replication, stratum, target = block.keys.T
        keys = np.column_stack([self.condition_ids[condition], replication, strata[stratum], labels[target]])
        values = np.empty((len(keys), len(names)))
        for place, (name, column) in enumerate(block.values.items()):
            values[:, place] = column
            if block.kinds.get(name) == "text":
                given = ~np.isnan(column)
                values[given, place] = labels[column[given].astype(int)]
        # Rows go in fastest in the table's own order. One number to sort by is ten times as quick as four keys.
        unit = np.cumsum((np.diff(condition, prepend=0) != 0) | (np.diff(replication, prepend=0) != 0))
        ranks = [np.argsort(np.argsort(ids)) for ids in (strata, labels)]
        order = np.argsort((unit * len(strata) + ranks[0][stratum]) * len(labels) + ranks[1][target])
        bulk.insert(connection, "results", [*schema.RESULT_KEY, *names], keys[order], values[order])

    def finish(self, state: str) -> None:
        def work(connection: Connection) -> None:
            connection.execute(
                update(schema.runs).where(schema.runs.c.id == self.run_id).values(state=state, updated=now())
            )
            if not views.refresh(connection, self.study_id):
                self.database.tell(views.why_stale(connection, self.study_id, self.database.command))
            if state == "finished" and not self.database.path:
                connection.execute(text("ANALYZE (SKIP_LOCKED) conditions, methods, strata, labels, failures, results"))

        self.database.write(work)
