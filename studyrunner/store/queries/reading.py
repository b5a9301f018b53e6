"""A stored study: its definition, its ids and its columns. Reading one never runs its code."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from sqlalchemy import Executable, literal_column, select, text

from studyrunner.errors import UserError
from studyrunner.store import schema
from studyrunner.store.connection.address import Address
from studyrunner.store.connection.database import Database, connect
from studyrunner.store.queries.progress import Progress, progress
from studyrunner.store.request import Request
from studyrunner.store.sql.ambiguous_levels import with_quotes
from studyrunner.store.sql.columns import Selection, StudyColumns, among
from studyrunner.store.sql.own_measures import own_measures
from studyrunner.study.definition.columns import MEASURES, SHARES, Kind, shown, suggest
from studyrunner.study.definition.measures import RELATIVE_PRECISION, SECONDS
from studyrunner.study.definition.schema import Definition


@contextmanager
def open_study(name: str, db: Address = None) -> Iterator["StoredStudy"]:
    """A study in a database, as it is at this moment: a run that goes on meanwhile does not change it."""
    with connect(db) as database:
        yield StoredStudy(database, str(name))


def study_names(database: Database) -> list[str]:
    return list(database.connection.scalars(select(schema.studies.c.name).order_by(schema.studies.c.name)))


class StoredStudy:
    """A study in an open database. `as_shown` is its `definition` with the levels spelt as tables show them."""

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        row = database.connection.execute(select(schema.studies).where(schema.studies.c.name == name)).first()
        if row is None:
            raise UserError(f"There is no study {name!r} in {database.name}. {suggest(name, study_names(database))}")
        self.id: int = row.id
        table = json.loads(row.definition)["table"]
        self.definition = self.as_shown = Definition.model_validate(table)
        self.source: str = row.source
        self.path: str = row.path
        self.published: list[dict[str, Any]] = json.loads(row.published)
        self.request = Request(**json.loads(row.request))
        self.columns = StudyColumns.read(database.connection, self.id)
        self.result_columns = self.columns.kinds
        if self.columns.in_quotes:
            self.as_shown = Definition.model_validate(with_quotes(table))

    def execute(self, query: str | Executable, bound: dict[str, Any] | None = None) -> Any:
        return self.database.connection.execute(text(query) if isinstance(query, str) else query, bound)

    @cached_property
    def condition_ids(self) -> list[int]:
        """In the order of `definition.conditions`."""
        return list(self.execute(schema.shown_rows(schema.conditions, self.id, "id")).scalars())

    @cached_property
    def analysis_ids(self) -> dict[str, int]:
        return dict(self.execute(schema.shown_rows(schema.analyses, self.id, "name", "id")).all())

    @cached_property
    def method_ids(self) -> dict[str, int]:
        return {name: id for name, (id, _) in self.columns.ids.items()}

    def files(self) -> dict[str, bytes]:
        query = select(schema.files).where(schema.files.c.study_id == self.id).order_by(schema.files.c.path)
        return {row.path: bytes(row.content) for row in self.execute(query)}

    def progress(self) -> Progress:
        return progress(self.database, self.id)

    @cached_property
    def groups(self) -> dict[str, Kind]:
        """The columns that a summary can be by."""
        extra = {name: self.result_columns[name] for name in self.columns.extra}
        return {**self.definition.columns, **self.columns.tags, "target": "text", "is_null": "boolean", **extra}

    @cached_property
    def measures(self) -> list[str]:
        """The measures that a summary can have, in order: the standard ones, and then its own or automatic ones."""
        return [*MEASURES, *(self.definition.measures or (measure.name for measure in own_measures(self.columns)[0]))]

    @cached_property
    def shares(self) -> list[str]:
        """The measures that lie between 0 and 1: rates, coverage, means of booleans, and those declared to."""
        events = [measure.name for measure in own_measures(self.columns)[0] if measure.quantity.is_event]
        declared = [name for name, own in self.columns.own_measures.items() if own.proportion]
        return [name for name in self.measures if name in (*SHARES, *events, *declared)]

    def levels(self, column: str) -> list[Any]:
        """The values that a factor column, a tag, an extra column, `target` or `is_null` has."""
        if column in self.definition.columns:
            return self.as_shown.values_of(column)
        if column == "is_null":
            return [True, False]
        if column == "target":
            query = select(schema.labels.c.label).where(schema.labels.c.study_id == self.id)
        elif column in self.columns.extra:
            rows = self.columns.results(Selection()).where(among(schema.results.c.condition_id, self.condition_ids))
            stored = rows.with_only_columns(schema.results.c[self.columns.stored[column]]).distinct().subquery("r")
            query = select(literal_column(self.columns.shown_value(column, "r"))).select_from(stored)
        else:
            query = select(self.columns.strata(Selection()).subquery().c[self.columns.alias(column)])
        values = self.execute(query.distinct()).scalars()
        found = [shown(value, self.groups[column]) for value in values if value is not None]
        return sorted(found, key=self.sort_key(column))

    def sort_key(self, column: str) -> Callable[[Any], Any]:
        """A key to sort a column's values by.

        Factors and methods go as the study file lists them; other text as people count, item2 before item10.
        """
        order: list[Any] = self.definition.methods if column == "method" else []
        if column == "measure":
            order = [*self.measures, RELATIVE_PRECISION, SECONDS]
        if column in self.definition.columns:
            order = self.as_shown.values_of(column)
        places = {value: place for place, value in enumerate(order)}

        @cache
        def key(value: Any) -> Any:
            if value in places or value is None:
                return places.get(value, len(places) + 1), []
            parts = re.split(r"([0-9]+)", value) if isinstance(value, str) else [value]
            return len(places), [int(part) if place % 2 else part for place, part in enumerate(parts)]

        return key
