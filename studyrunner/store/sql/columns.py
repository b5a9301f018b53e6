"""The columns of a stored study, and the queries that choose its conditions, methods, strata and results.

Only checked column names and our own ids are written into SQL. Users' values are bound as parameters.
"""

import json
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from studyrunner.store import schema
from studyrunner.store.sql.ambiguous_levels import conditions_in_quotes
from studyrunner.study.definition.columns import STANDARD, Kind, merge_kinds, widest
from studyrunner.study.definition.measures import OwnMeasure, own_measures
from studyrunner.study.definition.where import ORDERINGS

SQL_TYPES = {"boolean": "BOOLEAN", "integer": "BIGINT", "real": "DOUBLE PRECISION", "text": "TEXT"}

Expression = sa.ColumnElement[Any]


@dataclass(frozen=True)
class Selection:
    """Part of a study's results. None stands for all."""

    conditions: list[int] | None = None  # ids
    methods: list[int] | None = None  # ids
    values: dict[str, list[Any]] = field(default_factory=dict)  # those allowed, of any other column of a result
    measures: list[str] | None = None
    replications: tuple[int, int] | None = None  # the first and the last
    comparisons: list[tuple[str, str, Any]] = field(default_factory=list)  # of such columns, as ("steps", "<", 100)

    @property
    def tested(self) -> set[str]:
        """The columns that `values` and `comparisons` name."""
        return {*self.values, *(name for name, _, _ in self.comparisons)}

    def tests(self, name: str, value: Expression) -> list[Expression]:
        """What the value of the column of this name must pass."""
        operators = ORDERINGS | {"!=": operator.ne}
        found = [operators[sign](value, sa.literal(other)) for own, sign, other in self.comparisons if own == name]
        return [value.in_(self.values[name]), *found] if name in self.values else found


@dataclass(frozen=True)
class StudyColumns:
    """The columns that a study has so far. Tags and extra columns are known only once a result has them."""

    dialect: sa.Dialect
    study_id: int
    name: str
    factors: dict[str, Kind]
    tags: dict[str, Kind]
    extra: dict[str, tuple[Kind | None, int]]  # the kind, and the slot in `results`
    returned: dict[int, set[str]]  # the columns that each analysis has returned, by its id
    in_quotes: dict[str, list[int]]  # by factor column, the ids of the conditions whose level is shown in quotes
    ids: dict[str, tuple[int, int]]  # by the name of a method, its id and its analysis's
    hidden: dict[int, list[int]]  # by an analysis's id, the conditions that have its units but that its `where` omits
    same_data: list[str]  # the factor columns whose levels share data sets
    own_measures: dict[str, OwnMeasure]

    @classmethod
    def read(cls, connection: sa.Connection, study_id: int) -> "StudyColumns":
        studies = schema.studies.c
        study = connection.execute(sa.select(studies.name, studies.definition).where(studies.id == study_id)).one()
        rows = connection.execute(schema.shown_rows(schema.analyses, study_id, "id", "reports", "tags")).all()
        tags: dict[str, list[Kind | None]] = {}
        extra: dict[str, tuple[Kind | None, int]] = {}
        for row in rows:
            for name, kind in json.loads(row.tags).items():
                tags.setdefault(name, []).append(kind)
            for name, (kind, slot) in json.loads(row.reports).items():
                if slot is not None:
                    extra[name] = merge_kinds(name, extra.get(name, (None,))[0], kind), slot
        stored = json.loads(study.definition)
        analyses, cells, hidden = [row.id for row in rows], schema.cells.c, defaultdict(list)
        methods = sa.select(schema.methods).where(among(schema.methods.c.analysis_id, analyses))
        ids = {method.name: (method.id, method.analysis_id) for method in connection.execute(methods.order_by("id"))}
        hidden_cells = sa.select(cells.analysis_id, cells.condition_id).where(cells.is_hidden)
        for analysis, condition in sorted(connection.execute(hidden_cells.where(among(cells.analysis_id, analyses)))):
            hidden[analysis].append(condition)
        return cls(
            connection.dialect,
            study_id,
            study.name,
            stored["columns"],
            {name: widest(kinds) or "real" for name, kinds in tags.items()},
            extra,
            {row.id: set(json.loads(row.reports)) for row in rows},
            conditions_in_quotes(connection, study_id, stored["table"]),
            ids,
            dict(hidden),
            stored.get("same_data", []),
            own_measures(stored["table"].get("measures", {}), ids),
        )

    @property
    def is_sqlite(self) -> bool:
        return self.dialect.name == "sqlite"

    @property
    def kinds(self) -> dict[str, Kind]:
        """Every column of the view `<name>_results`, in order."""
        columns: dict[str, Kind] = {"condition_id": "integer", "replication": "integer", **self.factors}
        columns |= {"method": "text", "target": "text", "is_null": "boolean", "truth": "real", **self.tags}
        columns |= dict.fromkeys(STANDARD, "real")
        return columns | {name: kind or "real" for name, (kind, _) in self.extra.items()}

    @property
    def stored(self) -> dict[str, str]:
        """The truth and the columns that analyses return, each with its name in the table `results`."""
        extra = {name: schema.stored_name(name, slot) for name, (_, slot) in self.extra.items()}
        return {name: name for name in ("truth", *STANDARD)} | extra

    def pools_same_data(self, by: Collection[str]) -> bool:
        """Whether a summary by these columns pools conditions that share their data sets."""
        return any(name not in by for name in self.same_data)

    def is_shown(self, table: str) -> str:
        """SQL that tests whether a row of `results`, `units` or `failures` lies outside the hidden cells."""
        strata = "SELECT strata.id FROM strata JOIN methods ON methods.id = strata.method_id WHERE methods.analysis_id"
        tests = []
        for analysis, conditions in self.hidden.items():
            of_analysis = (
                f"stratum_id IN ({strata} = {analysis})" if table == "results" else f"analysis_id = {analysis}"
            )
            tests.append(f"NOT (condition_id IN ({commas(*map(str, conditions))}) AND {of_analysis})")
        return " AND ".join(tests) or "1 = 1"

    def source(self, name: str) -> str:
        """SQL for a column of `<name>_results`, from a result `r`, its stratum `s` and its condition `c`."""
        if name == "target" or name in self.extra:
            return self.shown_value(name, "r")
        table = "c" if name in self.factors else "s" if name in ("method", "is_null", *self.tags) else "r"
        return f"{table}.{self.alias(name)}"

    def alias(self, column: str) -> str:
        """Inside a query a user's column goes by a name of ours, so that it cannot collide with another there."""
        if column in self.factors:
            return f"factor_{list(self.factors).index(column)}"
        if column in self.extra:
            return f"extra_{self.extra[column][1]}"
        return f"tag_{list(self.tags).index(column)}" if column in self.tags else column

    def render(self, clause: sa.ClauseElement) -> str:
        """The SQL text of an expression or a query, with its values written out."""
        return str(clause.compile(dialect=self.dialect, compile_kwargs={"literal_binds": True}))

    def conditions(self, selection: Selection) -> sa.Select[Any]:
        """The chosen conditions: `id`, and each factor column under its alias."""
        conditions = schema.conditions.c
        query = schema.shown_rows(schema.conditions, self.study_id, "id").order_by(None)
        for name, kind in self.factors.items():
            level = self._from_json("conditions.levels", name, kind)
            if ids := self.in_quotes.get(name):
                level = sa.case((among(conditions.id, ids), '"' + sa.type_coerce(level, sa.Text) + '"'), else_=level)
            query = query.add_columns(level.label(self.alias(name)))
        return query if selection.conditions is None else query.where(among(conditions.id, selection.conditions))

    def methods(self, selection: Selection) -> sa.Select[Any]:
        """The chosen methods: `id`, `analysis_id` and `name`."""
        query = sa.select(schema.methods).where(among(schema.methods.c.analysis_id, self.returned))
        return query if selection.methods is None else query.where(among(schema.methods.c.id, selection.methods))

    def strata(self, selection: Selection) -> sa.Select[Any]:
        """The chosen strata: `id`, `method_id`, `method`, `analysis_id`, `is_null`, and each tag under its alias."""
        strata, methods, results = schema.strata.c, schema.methods.c, schema.results.c
        values = {name: self._from_json("strata.tags", name, kind) for name, kind in self.tags.items()}
        values["is_null"] = strata.is_null
        query = (
            self.methods(selection)
            .with_only_columns(strata.id, strata.method_id, methods.name.label("method"), methods.analysis_id)
            .add_columns(*(value.label(self.alias(name)) for name, value in values.items()))
            .where(methods.id == strata.method_id)
            .where(*(test for name, value in values.items() for test in selection.tests(name, value)))
        )
        if selection.conditions and len(selection.conditions) == 1:
            # A tag with a new value in each replication makes as many strata as results.
            in_condition = sa.select(results.stratum_id).where(among(results.condition_id, selection.conditions))
            query = query.where(strata.id.in_(in_condition))
        return query

    def results(self, selection: Selection) -> sa.Select[Any]:
        """The stored results with the chosen targets, values and replications, in any condition and stratum."""
        results, labels = schema.results.c, schema.labels.c
        query = sa.select(sa.text("*")).select_from(schema.results).where(sa.text(self.is_shown("results")))
        for name, stored in ({"target": "target_id"} | self.stored).items():
            if name in selection.tested and self.kinds[name] == "text":
                query = query.where(
                    results[stored].in_(sa.select(labels.id).where(*selection.tests(name, labels.label)))
                )
            elif name in selection.tested:
                query = query.where(*selection.tests(name, results[stored]))
        return query.where(results.replication.between(*selection.replications)) if selection.replications else query

    def shown_value(self, name: str, row: str) -> str:
        """SQL for the target or an extra column as users see it, from the number stored in the table `row`."""
        if name == "target":
            return f"(SELECT label FROM labels WHERE id = {row}.target_id)"
        kind, slot = self.extra[name]
        stored = f"{row}.{schema.stored_name(name, slot)}"
        whole = f"CAST({stored} AS BIGINT)"
        label = f"(SELECT label FROM labels WHERE id = {whole})"
        return {"text": label, "integer": whole, "boolean": f"{stored} <> 0"}.get(kind or "", stored)

    def _from_json(self, json_column: str, key: str, kind: Kind) -> Expression:
        """One key's value in a column of JSON. DuckDB runs a SQLite view's text itself, so this must suit it too."""
        if not self.is_sqlite:
            return sa.literal_column(f"CAST(CAST({json_column} AS json) ->> '{key}' AS {SQL_TYPES[kind]})")
        path = f"""{json_column}, '$."{key}"'"""
        value = f"CAST(json_extract({path}) AS {SQL_TYPES[kind]})"
        if kind != "text":
            return sa.literal_column(value)
        # DuckDB's json_extract leaves text in its quotes, and ->> is a syntax error before SQLite 3.38. Both give an
        # object's key as plain text, so the text is made the key of an object.
        form = f"lower(json_type({path}))"
        as_key = f"'{{' || json_quote(json_extract({path})) || ': 0}}'"
        plain = f"SELECT key FROM json_each(CASE WHEN {form} IN ('text', 'varchar') THEN {as_key} ELSE '{{}}' END)"
        other = f"CASE WHEN {form} IN ('true', 'false') THEN {form} WHEN {form} <> 'null' THEN {value} END"
        return sa.literal_column(f"COALESCE(({plain}), {other})")


def among(column: Expression, ids: Iterable[int]) -> Expression:
    """`column IN (ids)`. The ids are written out, since there may be more than a statement can have parameters."""
    return column.in_(sa.bindparam(None, list(ids), sa.Integer, expanding=True, literal_execute=True))


def step(name: str, query: str | sa.Select[Any], hint: str = "") -> sa.CTE:
    """A named step of a query. With the hint MATERIALIZED it is computed once; with NOT MATERIALIZED, where used."""
    return (sa.text(query).columns() if isinstance(query, str) else query).cte(name).prefix_with(hint)


def commas(*parts: str) -> str:
    return ", ".join(parts)
