"""Reading a stored study. Nothing here runs a study's code."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from sqlalchemy import select, text

from studyrunner.errors import UserError
from studyrunner.store import tables
from studyrunner.store.address import Address
from studyrunner.store.compare import compare
from studyrunner.store.database import Database, connect
from studyrunner.store.layout import Layout, Selection
from studyrunner.store.progress import OF_STUDY, Progress, Table, progress
from studyrunner.store.queries import results_query, summary_query
from studyrunner.store.request import Request
from studyrunner.study.columns import MEASURES, SUMMARY, Kind, shown, suggest
from studyrunner.study.definition import Definition, check_measure, check_method
from studyrunner.study.where import Where, listed, matches, readings
from studyrunner.study.where import select as select_conditions

By = str | Sequence[str] | None


@contextmanager
def open_study(name: str, db: Address = None) -> Iterator["StoredStudy"]:
    """A study in a database, as it is at this moment: a run that goes on meanwhile does not change it."""
    with connect(db) as database:
        yield StoredStudy(database, name)


def study_names(database: Database) -> list[str]:
    return list(database.connection.scalars(select(tables.studies.c.name).order_by(tables.studies.c.name)))


class StoredStudy:
    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        row = self._execute(select(tables.studies).where(tables.studies.c.name == name)).first()
        if row is None:
            raise UserError(f"There is no study {name!r} in {database.name}. {suggest(name, study_names(database))}")
        self.id: int = row.id
        self.definition = Definition.model_validate(json.loads(row.definition)["table"])
        self.source: str = row.source
        self.path: str = row.path
        self.published: list[dict[str, Any]] = json.loads(row.published)
        self.request = Request(**json.loads(row.request))
        self.layout = Layout.read(database.connection, self.id)
        self.tags, self.result_columns = self.layout.tags, self.layout.result_columns

    def _execute(self, query: Any, bound: Any = None) -> Any:
        return self.database.connection.execute(query, bound)

    def _active(self, table: Any, *columns: Any) -> list[Any]:
        query = select(*columns).where(table.c.study_id == self.id, table.c.position.is_not(None))
        return self._execute(query.order_by(table.c.position)).all()

    @cached_property
    def condition_ids(self) -> list[int]:
        """In the order of `definition.conditions`."""
        return [row.id for row in self._active(tables.conditions, tables.conditions.c.id)]

    @cached_property
    def analysis_ids(self) -> dict[str, int]:
        return dict(self._active(tables.analyses, tables.analyses.c.name, tables.analyses.c.id))

    @cached_property
    def method_ids(self) -> dict[str, int]:
        return {row.name: row.id for row in self._execute(text(self.layout.methods_sql(Selection())))}

    def files(self) -> dict[str, bytes]:
        rows = self._execute(
            select(tables.files).where(tables.files.c.study_id == self.id).order_by(tables.files.c.path)
        )
        return {row.path: bytes(row.content) for row in rows}

    def progress(self) -> Progress:
        return progress(self.database, self.id)

    def runs(self) -> Table:
        """Each run, oldest first. `versions` and `request` are dicts; `source` is the study file as it then was."""
        runs = tables.runs.c
        columns = [runs.id.label("run"), runs.started, runs.updated, runs.state, runs.units, runs.source]
        query = select(*columns, runs.versions, runs.request).where(runs.study_id == self.id).order_by(runs.id)
        result = self._execute(query)
        names, rows = list(result.keys()), [[*row[:-2], *map(json.loads, row[-2:])] for row in result]
        for row in rows:  # a run that was killed could not say so
            if row[3] == "running" and (row is not rows[-1] or self.progress().state != "running"):
                row[3] = "interrupted"
        return Table(names, [tuple(row) for row in rows])

    def failures(self, tracebacks: bool = False) -> Table:
        """Failures grouped by cause, the commonest first, each with its first unit and that unit's message."""
        return self._problems("failures", "message, traceback" if tracebacks else "message")

    def warnings(self) -> Table:
        return self._problems("warnings", "message")

    def problems(self) -> Table:
        """Failures and then warnings, told apart by a first column."""
        failed = self.failures(tracebacks=True)
        rows = [("failure", *row) for row in failed.rows] + [("warning", *row, None) for row in self.warnings().rows]
        return Table(["kind", *failed.columns], rows)

    def _problems(self, table: str, details: str) -> Table:
        group = "PARTITION BY analysis_id, category, cause"
        sql = f"""
            SELECT (SELECT name FROM analyses WHERE id = analysis_id) AS analysis, category, units,
              condition_id, replication, {details}
            FROM (
              SELECT analysis_id, category, cause, condition_id, replication, count(*) OVER ({group}) AS units,
                row_number() OVER ({group} ORDER BY condition_id, replication) AS place
              FROM {table} WHERE {OF_STUDY}
            ) ranked JOIN {table} USING (analysis_id, category, cause, condition_id, replication)
            WHERE place = 1 ORDER BY units DESC, analysis_id, condition_id, replication, category, cause"""
        result = self._execute(text(sql), {"study": self.id})
        return Table(list(result.keys()), [tuple(row) for row in result])

    def results(
        self, where: Where | None = None, replication: int | None = None, chunk: int = 20_000
    ) -> Iterator[list[tuple]]:
        """The rows of `<name>_results` in order, `chunk` at a time."""
        selection = self.selection(where or {})
        if selection.measures:
            raise UserError("Results have no column measure; only summaries do. Leave it out.")
        if replication:
            selection = replace(selection, replications=(replication, replication))
        tidy = self._tidier(list(self.result_columns))
        # One query a condition lets SQLite read in stored order, sorting only within each replication.
        for condition in selection.conditions or self.condition_ids:
            sql, bound = results_query(self.layout, replace(selection, conditions=[condition]))
            query = text(f"{sql} ORDER BY r.replication, s.method_id, r.target_id").execution_options(
                stream_results=True
            )
            with self._execute(query, bound) as result:
                for rows in result.partitions(chunk):
                    yield tidy(rows)

    def summary(self, by: By = None, where: Where | None = None, alpha: float = 0.05) -> Table:
        """Performance measures with their Monte Carlo errors, for each method and each level of the `by` columns."""
        return self.summarise(self.grouping(by), self.selection(where or {}), alpha)

    def compare(self, by: By = None, where: Where | None = None, alpha: float = 0.05) -> Table:
        """The summary beside the study's published values."""
        return compare(self, by, where or {}, alpha)

    def summarise(self, by: list[str], selection: Selection, alpha: float) -> Table:
        if not 0 < alpha < 1:
            raise UserError(f"alpha is {alpha}, but it must lie between 0 and 1, as 0.05 does.")
        if not self.database.path:
            # A study's tables grow faster than Postgres's statistics on them, and it would plan for a few rows.
            self._execute(text("SET LOCAL enable_nestloop = off; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'"))
        sql, bound = summary_query(self.layout, by, selection, float(alpha))
        columns = [*by, *SUMMARY]
        rows = self._tidier(columns)(self._execute(text(sql), bound).all())
        ranks = [self._rank(column) for column in columns[: len(by) + 2]]
        return Table(columns, sorted(rows, key=lambda row: [rank(v) for rank, v in zip(ranks, row, strict=False)]))

    def _tidier(self, columns: list[str]) -> Callable[[Sequence[Any]], list[tuple]]:
        """SQLite gives 0 and 1 for a boolean."""
        flags = [place for place, name in enumerate(columns) if self.result_columns.get(name) == "boolean"]

        def tidy(rows: Sequence[Any]) -> list[tuple]:
            cells: list[Any] = list(zip(*rows, strict=True))
            for place in flags if rows else ():
                cells[place] = map({None: None, 0: False, 1: True}.get, cells[place])
            return list(zip(*cells, strict=True))

        return tidy

    def _rank(self, column: str) -> Callable[[Any], Any]:
        """Factors and methods sort as the study file lists them; other text as people count, item2 before item10."""
        order: list[Any] = {"method": self.definition.methods, "measure": list(MEASURES)}.get(column, [])
        if kind := self.definition.columns.get(column):
            order = [shown(condition[column], kind) for condition in self.definition.conditions]
        places = {value: place for place, value in enumerate(dict.fromkeys(order))}

        def rank(value: Any) -> Any:
            if value in places or value is None:
                return places.get(value, len(places) + 1), []
            parts = re.split(r"([0-9]+)", value) if isinstance(value, str) else [value]
            return len(places), [int(part) if place % 2 else part for place, part in enumerate(parts)]

        return rank

    @property
    def groups(self) -> dict[str, Kind]:
        """The columns that a summary can be by."""
        return {**self.definition.columns, **self.tags, "target": "text", "is_null": "boolean"}

    def grouping(self, by: By) -> list[str]:
        if by is None:
            own = self.definition.summary.by
            return list(self.definition.columns) if own is None else [name for name in own if name in self.groups]
        names = [name for name in dict.fromkeys([by] if isinstance(by, str) else by) if name not in SUMMARY[:2]]
        for name in names:
            self._check_column(name)
        return names

    def _check_column(self, name: str) -> None:
        if name not in self.groups:
            table = self.definition.levels.get(name)
            cure = f"Its levels are tables: name one of {', '.join(table[0])}." if table else suggest(name, self.groups)
            raise UserError(f"The study {self.name} has no column {name!r} to group or choose by. {cure}")

    def selection(self, where: Where) -> Selection:
        asked = {name: listed(value) for name, value in where.items()}
        methods, measures = asked.pop("method", None), asked.pop("measure", None)
        for method in methods or ():
            check_method(method, self.definition)
        for measure in measures or ():
            check_measure(measure)
        for name in asked:
            self._check_column(name)
        factors = {name: asked.pop(name) for name in self.definition.columns if name in asked}
        places = select_conditions(self.definition.conditions, factors) if factors else None
        return Selection(
            None if places is None else [self.condition_ids[place] for place in places],
            None if methods is None else [self.method_ids[method] for method in methods],
            {name: [self._stored_value(name, value) for value in values] for name, values in asked.items()},
            measures,
        )

    def levels(self, column: str) -> list[Any]:
        """The values that a factor column, a tag, `target` or `is_null` has."""
        if kind := self.definition.columns.get(column):
            return list(dict.fromkeys(shown(condition[column], kind) for condition in self.definition.conditions))
        if column == "is_null":
            return [True, False]
        if column == "target":
            sql = f"SELECT DISTINCT label FROM labels WHERE study_id = {self.id}"
        else:
            sql = f"SELECT DISTINCT {self.layout.alias(column)} FROM ({self.layout.strata_sql(Selection(), {})}) s"
        found = [shown(value, self.groups[column]) for value in self._execute(text(sql)).scalars() if value is not None]
        return sorted(found, key=self._rank(column))

    def _stored_value(self, column: str, asked: Any) -> Any:
        levels = self.levels(column)
        for level in levels:
            if matches(level, asked) or level == shown(readings(asked)[0], "text"):
                return level
        raise UserError(f"No result has {column} = {asked}. {suggest(asked, levels)}")
