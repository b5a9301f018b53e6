"""A stored study: its definition, its ids and its columns. Reading one never runs its code."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from sqlalchemy import select, text

from studyrunner.errors import UserError
from studyrunner.store import schema
from studyrunner.store.connection.address import Address
from studyrunner.store.connection.database import Database, connect
from studyrunner.store.queries.progress import Progress, progress
from studyrunner.store.request import Request
from studyrunner.store.sql.columns import Selection, StudyColumns
from studyrunner.store.sql.lookalikes import told_apart
from studyrunner.study.definition.columns import MEASURES, Kind, shown, suggest
from studyrunner.study.definition.schema import Definition


@contextmanager
def open_study(name: str, db: Address = None) -> Iterator["StoredStudy"]:
    """A study in a database, as it is at this moment: a run that goes on meanwhile does not change it."""
    with connect(db) as database:
        yield StoredStudy(database, name)


def study_names(database: Database) -> list[str]:
    return list(database.connection.scalars(select(schema.studies.c.name).order_by(schema.studies.c.name)))


class StoredStudy:
    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        row = database.connection.execute(select(schema.studies).where(schema.studies.c.name == name)).first()
        if row is None:
            raise UserError(f"There is no study {name!r} in {database.name}. {suggest(name, study_names(database))}")
        self.id: int = row.id
        self.definition = Definition.model_validate(json.loads(row.definition)["table"])
        self.as_shown = told_apart(self.definition)  # whose levels are those of the views
        self.source: str = row.source
        self.path: str = row.path
        self.published: list[dict[str, Any]] = json.loads(row.published)
        self.request = Request(**json.loads(row.request))
        self.columns = self.layout = StudyColumns.read(database.connection, self.id)
        self.result_columns = self.columns.result_columns

    def execute(self, sql: str, bound: dict[str, Any] | None = None) -> Any:
        return self.database.connection.execute(text(sql), bound)

    def _active(self, table: Any, *columns: Any) -> Sequence[Any]:
        query = select(*columns).where(table.c.study_id == self.id, table.c.position.is_not(None))
        return self.database.connection.execute(query.order_by(table.c.position)).all()

    @cached_property
    def condition_ids(self) -> list[int]:
        """In the order of `definition.conditions`."""
        return [row.id for row in self._active(schema.conditions, schema.conditions.c.id)]

    @cached_property
    def analysis_ids(self) -> dict[str, int]:
        return dict(self._active(schema.analyses, schema.analyses.c.name, schema.analyses.c.id))

    @cached_property
    def method_ids(self) -> dict[str, int]:
        return {row.name: row.id for row in self.execute(self.columns.methods_sql(Selection()))}

    def files(self) -> dict[str, bytes]:
        query = select(schema.files).where(schema.files.c.study_id == self.id).order_by(schema.files.c.path)
        return {row.path: bytes(row.content) for row in self.database.connection.execute(query)}

    def progress(self) -> Progress:
        return progress(self.database, self.id)

    @cached_property
    def groups(self) -> dict[str, Kind]:
        """The columns that a summary can be by."""
        return {**self.definition.columns, **self.columns.tags, "target": "text", "is_null": "boolean"}

    def levels(self, column: str) -> list[Any]:
        """The values that a factor column, a tag, `target` or `is_null` has."""
        if column in self.definition.columns:
            return self.as_shown.values_of(column)
        if column == "is_null":
            return [True, False]
        if column == "target":
            sql = f"SELECT DISTINCT label FROM labels WHERE study_id = {self.id}"
        else:
            sql = f"SELECT DISTINCT {self.columns.alias(column)} FROM ({self.columns.strata_sql(Selection(), {})}) s"
        found = [shown(value, self.groups[column]) for value in self.execute(sql).scalars() if value is not None]
        return sorted(found, key=self.rank(column))

    def rank(self, column: str) -> Callable[[Any], Any]:
        """A key to sort a column's values by.

        Factors and methods go as the study file lists them; other text as people count, item2 before item10.
        """
        order: list[Any] = {"method": self.definition.methods, "measure": list(MEASURES)}.get(column, [])
        if column in self.definition.columns:
            order = self.as_shown.values_of(column)
        places = {value: place for place, value in enumerate(order)}

        @cache
        def rank(value: Any) -> Any:
            if value in places or value is None:
                return places.get(value, len(places) + 1), []
            parts = re.split(r"([0-9]+)", value) if isinstance(value, str) else [value]
            return len(places), [int(part) if place % 2 else part for place, part in enumerate(parts)]

        return rank
