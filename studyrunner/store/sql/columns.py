"""Which columns a stored study has, and the SQL that gives each its name and type.

Only checked column names and our own ids are ever written into SQL. Values are bound.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, select

from studyrunner.store import schema
from studyrunner.store.sql.lookalikes import lookalikes, told_apart
from studyrunner.study.definition.columns import STANDARD, Kind, merge_kinds, widest

SQL_TYPES = {"boolean": "BOOLEAN", "integer": "BIGINT", "real": "DOUBLE PRECISION", "text": "TEXT"}


@dataclass(frozen=True)
class Selection:
    """Part of a study's results: ids of conditions and methods, and the values that other columns may have."""

    conditions: list[int] | None = None
    methods: list[int] | None = None
    values: dict[str, list[Any]] = field(default_factory=dict)  # of tags, `target` and `is_null`
    measures: list[str] | None = None
    replications: tuple[int, int] | None = None  # the first and the last


@dataclass(frozen=True)
class StudyColumns:
    is_sqlite: bool
    study_id: int
    name: str
    factors: dict[str, Kind]
    tags: dict[str, Kind]
    further: dict[str, tuple[Kind | None, int]]  # the kind, and the slot in `results`
    returned: dict[int, set[str]]  # the columns that each analysis has returned, by its id
    in_quotes: dict[str, list[int]]  # by factor column, the ids of the conditions whose level is a lookalike

    @classmethod
    def read(cls, connection: Connection, study_id: int) -> "StudyColumns":
        studies, analyses = schema.studies.c, schema.analyses.c
        study = connection.execute(select(studies.name, studies.definition).where(studies.id == study_id)).one()
        rows = connection.execute(
            select(analyses.id, analyses.reports, analyses.tags)
            .where(analyses.study_id == study_id, analyses.position.is_not(None))
            .order_by(analyses.position)
        ).all()
        tags: dict[str, list[Kind | None]] = {}
        further: dict[str, tuple[Kind | None, int]] = {}
        for row in rows:
            for name, kind in json.loads(row.tags).items():
                tags.setdefault(name, []).append(kind)
            for name, (kind, slot) in json.loads(row.reports).items():
                if slot is not None:
                    further[name] = merge_kinds(name, further.get(name, (None,))[0], kind), slot
        stored = json.loads(study.definition)
        return cls(
            connection.dialect.name == "sqlite",
            study_id,
            study.name,
            stored["columns"],
            {name: widest(kinds) or "real" for name, kinds in tags.items()},
            further,
            {row.id: set(json.loads(row.reports)) for row in rows},
            _in_quotes(connection, study_id, stored["table"]),
        )

    @property
    def reports(self) -> dict[int, set[str]]:
        return self.returned

    @property
    def result_columns(self) -> dict[str, Kind]:
        columns: dict[str, Kind] = {"condition_id": "integer", "replication": "integer", **self.factors}
        columns |= {"method": "text", "target": "text", "is_null": "boolean", "truth": "real", **self.tags}
        columns |= dict.fromkeys(STANDARD, "real")
        return columns | {name: kind or "real" for name, (kind, _) in self.further.items()}

    def typed(self, json_column: str, name: str, kind: Kind) -> str:
        """One key's value in a column of JSON. DuckDB runs a SQLite view's text itself, so this must suit it too."""
        if not self.is_sqlite:
            return f"CAST(CAST({json_column} AS json) ->> '{name}' AS {SQL_TYPES[kind]})"
        path = f"""{json_column}, '$."{name}"'"""
        value = f"CAST(json_extract({path}) AS {SQL_TYPES[kind]})"
        if kind != "text":
            return value
        # DuckDB's json_extract leaves text in its quotes, and ->> is a syntax error before SQLite 3.38. Both give an
        # object's key as plain text.
        form = f"lower(json_type({path}))"
        as_key = f"'{{' || json_quote(json_extract({path})) || ': 0}}'"
        text = f"SELECT key FROM json_each(CASE WHEN {form} IN ('text', 'varchar') THEN {as_key} ELSE '{{}}' END)"
        other = f"CASE WHEN {form} IN ('true', 'false') THEN {form} WHEN {form} <> 'null' THEN {value} END"
        return f"COALESCE(({text}), {other})"

    def conditions_sql(self, selection: Selection) -> str:
        """The chosen conditions: `id`, `position`, and the factor columns under the aliases of `alias`."""
        columns = []
        for name, kind in self.factors.items():
            level = self.typed("levels", name, kind)
            if ids := self.in_quotes.get(name):
                level = f"""CASE WHEN {among("id", ids)} THEN '"' || {level} || '"' ELSE {level} END"""
            columns.append(f"{level} AS {self.alias(name)}")
        tests = [f"study_id = {self.study_id}", "position IS NOT NULL"]
        if selection.conditions is not None:
            tests.append(among("id", selection.conditions))
        return f"SELECT {commas('id', 'position', *columns)} FROM conditions WHERE {' AND '.join(tests)}"

    def methods_sql(self, selection: Selection) -> str:
        tests = [among("analysis_id", self.returned)]
        if selection.methods is not None:
            tests.append(among("id", selection.methods))
        return f"SELECT id, analysis_id, name FROM methods WHERE {' AND '.join(tests)}"

    def strata_sql(self, selection: Selection, bound: dict[str, Any]) -> str:
        """The chosen strata, each with its method, its analysis and its tags."""
        tags = {name: self.typed("s.tags", name, kind) for name, kind in self.tags.items()}
        columns = [f"{sql} AS {self.alias(name)}" for name, sql in tags.items()]
        tests = _tests(tags | {"is_null": "s.is_null"}, selection, bound)
        if selection.conditions and len(selection.conditions) == 1:
            # A tag with a new value in each replication makes as many strata as results.
            tests.append(f"s.id IN (SELECT stratum_id FROM results WHERE condition_id = {selection.conditions[0]:d})")
        return (
            f"SELECT {commas('s.id, s.method_id, m.name AS method, m.analysis_id, s.is_null', *columns)} "
            f"FROM strata s JOIN ({self.methods_sql(selection)}) m ON m.id = s.method_id "
            f"WHERE {' AND '.join(tests) or '1 = 1'}"
        )

    def row_tests(self, selection: Selection, bound: dict[str, Any]) -> list[str]:
        """What the selection asks of `results r`, beyond its conditions and strata."""
        tests = [
            f"r.target_id IN (SELECT id FROM labels WHERE {t})" for t in _tests({"target": "label"}, selection, bound)
        ]
        if selection.replications:
            tests.append("r.replication BETWEEN {:d} AND {:d}".format(*selection.replications))
        return tests

    def alias(self, column: str) -> str:
        """Inside a query a user's column goes by a name of ours, so that it cannot collide with another there."""
        if column in self.factors:
            return f"factor_{list(self.factors).index(column)}"
        return f"tag_{list(self.tags).index(column)}" if column in self.tags else column


def _in_quotes(connection: Connection, study_id: int, table: dict[str, Any]) -> dict[str, list[int]]:
    if not (columns := lookalikes(table["factors"])):
        return {}
    from studyrunner.study.definition.schema import Definition  # slow to import, and rarely needed here

    definition, conditions = Definition.model_validate(table), schema.conditions.c
    own = conditions.study_id == study_id, conditions.position.is_not(None)
    ids = connection.scalars(select(conditions.id).where(*own).order_by(conditions.position))
    rows = list(zip(ids, definition.conditions, told_apart(definition).conditions, strict=True))
    return {column: [id for id, given, shown in rows if given[column] != shown[column]] for column in columns}


def _tests(columns: Mapping[str, str], selection: Selection, bound: dict[str, Any]) -> list[str]:
    tests = []
    for name, sql in columns.items():
        if name in selection.values:
            marks = {f"value_{len(bound) + place}": value for place, value in enumerate(selection.values[name])}
            bound |= marks
            tests.append(f"{sql} IN ({commas(*(':' + mark for mark in marks))})" if marks else "1 = 0")
    return tests


def among(column: str, ids: Iterable[int]) -> str:
    listed = ", ".join(f"{number:d}" for number in ids)
    return f"{column} IN ({listed})" if listed else "1 = 0"


def commas(*parts: str) -> str:
    return ", ".join(parts)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
