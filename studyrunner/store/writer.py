"""The coordinator's writes. A packet's results, failures and marks are committed together, or not at all."""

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

from studyrunner.errors import RunError, UserError
from studyrunner.store import bulk, tables, views
from studyrunner.store.database import Database
from studyrunner.store.reading import StoredStudy
from studyrunner.study.columns import MAX_FURTHER, check_name, merge_kinds, widest
from studyrunner.study.packet import Block, Packet, Problem

REMEMBERED = 50_000  # ids of strata, and of labels. One that is forgotten is stored again, which changes no query.
NUMBER = re.compile(r"(?<![\w.])-?(0x[0-9a-f]+|\d+(\.\d+)?(e[-+]?\d+)?)")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def cause(problem: Problem) -> str:
    """What problems of one kind share: the first line of the message, without its numbers."""
    return NUMBER.sub("#", problem.message.strip().partition("\n")[0])[:200]


class Writer:
    """One run of a study. `replacing` lets a unit that failed before be stored again."""

    def __init__(self, study: StoredStudy, recipes: Mapping[str, Any], versions: Mapping[str, str], replacing: bool):
        self.database: Database = study.database
        self.study_id, self.replacing = study.id, replacing
        self.writes = 0
        self.views_due: float | None = None  # when to try again to rebuild the views

        def start(connection: Connection) -> int:
            self.factors = list(study.definition.columns)
            self.condition_ids = np.array(study.condition_ids)
            self.analysis_ids, self.method_ids = study.analysis_ids, study.method_ids
            self._recall(connection)
            created = insert(tables.runs).values(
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
            return connection.execute(created.returning(tables.runs.c.id)).scalar_one()

        self.run_id = self.database.write(start)

    def _recall(self, connection: Connection) -> None:
        """Read the study's ids and columns. A transaction that fails leaves those in memory wrong."""
        labels, strata, analyses = tables.labels.c, tables.strata.c, tables.analyses.c
        query = select(labels.label, labels.id).where(labels.study_id == self.study_id)
        self.labels: dict[Any, int] = {row.label: row.id for row in connection.execute(query.limit(REMEMBERED))}
        query = select(strata.method_id, strata.is_null, strata.tags, strata.id)
        rows = connection.execute(query.where(strata.method_id.in_(self.method_ids.values())).limit(REMEMBERED))
        self.strata: dict[Any, int] = {tuple(row[:3]): row.id for row in rows}
        query = select(analyses.id, analyses.reports, analyses.tags).where(analyses.study_id == self.study_id)
        self.columns = {row.id: (json.loads(row.reports), json.loads(row.tags)) for row in connection.execute(query)}
        self.is_stale = False

    def store(self, packet: Packet) -> None:
        def work(connection: Connection) -> None:
            if self.is_stale:
                self._recall(connection)
            self.is_stale = True
            if not self._count(connection, packet.units):
                return
            labels = self._ids(connection, tables.labels, self.labels, packet.labels)
            keys = [(self.method_ids[stratum.method], *stratum[1:]) for stratum in packet.strata]
            strata = self._ids(connection, tables.strata, self.strata, keys)
            self._mark(connection, packet)
            for block in packet.blocks:
                self._note_columns(connection, block, packet.tags)
                self._insert(connection, block, strata, labels)
            if self.views_due is not None and time.monotonic() >= self.views_due:
                self.views_due = None if views.refresh(connection, self.study_id) else time.monotonic() + 30

        self.database.write(work)
        self.writes += 1
        self.is_stale = False

    def _count(self, connection: Connection, units: int) -> bool:
        """Count this write, if the run still holds the study. False if it was committed as the connection broke."""
        runs, newer = tables.runs.c, tables.runs.alias().c
        holds = (
            runs.id == self.run_id,
            runs.id == select(func.max(newer.id)).where(newer.study_id == self.study_id).scalar_subquery(),
        )
        counted = update(tables.runs).where(*holds, runs.writes == self.writes)
        if connection.execute(counted.values(writes=self.writes + 1, units=runs.units + units, updated=now())).rowcount:
            return True
        if connection.scalar(select(runs.writes).where(*holds)) != self.writes + 1:
            raise RunError("Another run has taken the study over, so this one has stopped.")
        return False

    def _ids(self, connection: Connection, table: TableClause, known: dict[Any, int], keys: list[Any]) -> np.ndarray:
        if len(known) > 2 * REMEMBERED:
            known.clear()
        if new := [key for key in dict.fromkeys(keys) if key not in known]:
            names = [column.name for column in table.c][1:]
            rows = [
                dict(zip(names, key if isinstance(key, tuple) else (self.study_id, key), strict=True)) for key in new
            ]
            # Only this run adds the study's rows, so they are the ones past the highest id so far.
            highest = connection.scalar(select(func.coalesce(func.max(table.c.id), 0)))
            connection.execute(insert(table), rows)
            owned = table.c[names[0]].in_({row[names[0]] for row in rows})
            added = connection.scalars(select(table.c.id).where(table.c.id > highest, owned).order_by(table.c.id))
            known.update(zip(new, added, strict=True))
        return np.array([known[key] for key in keys], dtype=int)

    def _unit(self, problem: Problem) -> tuple[int, int, int]:
        return int(self.condition_ids[problem.condition]), self.analysis_ids[problem.analysis], problem.replication

    def _mark(self, connection: Connection, packet: Packet) -> None:
        """Mark the packet's units as done, with their failures and warnings."""
        parts = [np.array([self._unit(failure) for failure in packet.failures], dtype=int).reshape(-1, 3)]
        for block in packet.blocks:
            analysis = np.full(len(block.units), self.analysis_ids[block.analysis])
            parts.append(np.column_stack([self.condition_ids[block.units[:, 0]], analysis, block.units[:, 1]]))
        units = np.concatenate(parts)
        if self.replacing:
            keys = [dict(zip(tables.UNIT, unit, strict=True)) for unit in units.tolist()]
            for table in (tables.units, tables.failures, tables.warnings):
                connection.execute(
                    delete(table).where(*(table.c[name] == bindparam(name) for name in tables.UNIT)), keys
                )
        marks = np.column_stack([units, np.full(len(units), self.run_id)])
        bulk.insert(connection, "units", [*tables.UNIT, "run_id"], marks, np.empty((len(units), 0)))
        seen: Counter[tuple[int, int, int]] = Counter()
        for table, problems in ((tables.failures, packet.failures), (tables.warnings, packet.warnings)):
            rows = []
            # A unit keeps its first warning of each cause, so that causes count units.
            for problem in reversed({(*p[:4], cause(p)): p for p in reversed(problems)}.values()):
                unit = self._unit(problem)
                row = problem._asdict() | dict(zip(tables.UNIT, unit, strict=True))
                row |= {"cause": cause(problem), "position": seen[unit]}
                seen[unit] += table is tables.warnings
                rows.append({name: row[name] for name in table.c.keys()})  # noqa: SIM118
            if rows:
                connection.execute(insert(table), rows)

    def _note_columns(self, connection: Connection, block: Block, new_tags: Mapping[str, Any]) -> None:
        """Record the columns that an analysis returns, giving each new further column a slot in `results`."""
        analysis_id = self.analysis_ids[block.analysis]
        old_reports, old_tags = self.columns[analysis_id]
        reports = old_reports | {name: ["real", None] for name in block.values if name not in block.kinds}
        tags = old_tags | {name: widest([old_tags.get(name), kind]) for name, kind in new_tags.items()}
        others = [entry for found, _ in self.columns.values() for entry in found.items() if entry[1][1] is not None]
        slots = {name: slot for name, (_, slot) in others}
        all_tags = {name for _, found in self.columns.values() for name in found}
        for name in tags.keys() - all_tags:
            check_name(name, [*self.factors, *all_tags, *slots])
            all_tags.add(name)
        for name, kind in block.kinds.items():
            if name not in slots:
                check_name(name, [*self.factors, *all_tags, *slots])
                if not (free := set(range(MAX_FURTHER)) - set(slots.values())):
                    raise UserError(
                        f"With {name!r}, the study's analyses return more than {MAX_FURTHER} further columns. "
                        "Return such values as further targets instead."
                    )
                slots[name] = min(free)
            for other, (other_kind, _) in others:
                if other == name:
                    merge_kinds(name, other_kind, kind)  # refuses text here and numbers there
            reports[name] = [merge_kinds(name, reports.get(name, [None])[0], kind), slots[name]]
        if (reports, tags) != (old_reports, old_tags):
            self.columns[analysis_id], self.views_due = (reports, tags), 0
            changed = update(tables.analyses).where(tables.analyses.c.id == analysis_id)
            connection.execute(changed.values(reports=json.dumps(reports), tags=json.dumps(tags)))

    def _insert(self, connection: Connection, block: Block, strata: np.ndarray, labels: np.ndarray) -> None:
        condition, replication, stratum, target = block.keys.T
        keys = np.column_stack([self.condition_ids[condition], replication, strata[stratum], labels[target]])
        reports = self.columns[self.analysis_ids[block.analysis]][0]
        names = [f"further_{reports[name][1]}" if name in block.kinds else name for name in block.values]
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
        bulk.insert(connection, "results", [*tables.RESULT_KEY, *names], keys[order], values[order])

    def finish(self, state: str) -> None:
        def work(connection: Connection) -> None:
            connection.execute(
                update(tables.runs).where(tables.runs.c.id == self.run_id).values(state=state, updated=now())
            )
            if not views.refresh(connection, self.study_id):
                self.database.tell(
                    "The study's views are out of date, since a client is reading them or has a view that rests on "
                    "them. Once that has ended, `studyrunner resume` rebuilds them."
                )
            if state == "finished" and not self.database.path:
                connection.execute(text("ANALYZE (SKIP_LOCKED) conditions, methods, strata, labels, failures, results"))

        self.database.write(work)
