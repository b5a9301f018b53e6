"""What a study file says. It holds no code, so a stored definition is safe to read."""

import itertools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from studyrunner.errors import UserError
from studyrunner.study.definition.columns import Kind, canonical, kind_of, shown, suggest, widest

MAX_REPLICATIONS = 10**9

Condition = dict[str, Any]  # a value for each factor column
Pattern = dict[str, Any]  # for some factor columns, a level, or a list of levels of which any will do


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Function(Section):
    """A function and its options. In a study file it is the text of `call` alone, or a table."""

    model_config = ConfigDict(extra="allow")
    call: str

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"call": value} if isinstance(value, str) else value


class Analysis(Function):
    methods: Annotated[list[str], Field(min_length=1)] | None = None


class Summary(Section):
    by: list[str] | None = None


class Published(Section):
    file: str
    source: str = ""
    methods: dict[str, str] = {}  # theirs to ours
    where: dict[str, Any] = {}


class Figure(Section):
    title: str
    measure: str
    kind: Literal["line", "nested-loop", "zip", "lollipop", "heat"] = "line"
    x: str | None = None
    by: list[str] | None = None  # the loops of a nested-loop plot, or the rows of a heat map
    rows: str | None = None
    columns: str | None = None
    methods: list[str] | None = None
    where: dict[str, Any] = {}
    baseline: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _zip_shows_coverage(cls, value: Any) -> Any:
        return {"measure": "coverage"} | value if isinstance(value, dict) and value.get("kind") == "zip" else value


class Definition(Section):
    name: str
    description: str = ""
    seed: int
    replications: Annotated[int, Field(ge=1, le=MAX_REPLICATIONS)]
    timeout: Annotated[float, Field(gt=0)] | None = None
    generate: Function
    files: list[str] = []
    unrepeatable: list[str] = []
    exclude: list[Pattern] = []
    same_data: list[str] = []
    settings: dict[str, Any] = {}
    factors: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    analyses: Annotated[dict[str, Analysis], Field(min_length=1)]
    measures: dict[str, Any] = {}  # as written; `own_measures` checks and parses them
    labels: dict[str, str] = {}  # by the name of a measure, column or method, or by "column=value"
    summary: Summary = Summary()
    published: Published | None = None
    figures: list[Figure] = []

    @cached_property
    def levels(self) -> dict[str, list[dict[str, Any]]]:
        """Each factor's levels, as the columns that each sets."""
        return {
            name: [level if isinstance(level, dict) else {name: level} for level in levels]
            for name, levels in self.factors.items()
        }

    @cached_property
    def columns(self) -> dict[str, Kind]:
        """The factor columns and their kinds."""
        return {
            column: widest(kind_of(level[column]) for level in levels) or "text"
            for levels in self.levels.values()
            for column in levels[0]
        }

    @cached_property
    def original_levels(self) -> dict[str, Any]:
        """The settings that have become factor columns. Each has the value that it had before it varied."""
        return {name: value for name, value in self.settings.items() if name in self.columns}

    @cached_property
    def same_data_columns(self) -> list[str]:
        """The columns that `same_data` stands for. Conditions that differ in these alone share their data sets."""
        of_factors = {column for name in self.same_data if name in self.levels for column in self.levels[name][0]}
        named = {name for name in self.same_data if name in self.columns and name not in self.levels}
        return sorted(of_factors | named)

    @cached_property
    def crossed(self) -> list[Condition]:
        """Every combination of levels, whether or not the study has it."""
        combinations = itertools.product(*self.levels.values())
        return [{column: value for level in levels for column, value in level.items()} for levels in combinations]

    @cached_property
    def _design(self) -> list[tuple[Condition, tuple[str, ...]]]:
        exclusions = list(map(self.matcher, self.exclude))
        wheres = {name: self.matcher(self.where_of(analysis)) for name, analysis in self.analyses.items()}
        kept = (condition for condition in self.crossed if not any(matches(condition) for matches in exclusions))
        pairs = ((condition, tuple(name for name in wheres if wheres[name](condition))) for condition in kept)
        return [(condition, analyses) for condition, analyses in pairs if analyses]

    @cached_property
    def conditions(self) -> list[Condition]:
        """The combinations of levels that are not excluded, and that some analysis is for."""
        return [condition for condition, _ in self._design]

    @cached_property
    def analyses_of(self) -> list[tuple[str, ...]]:
        """The analyses of each condition, in the order of `conditions`. Each such pair is a cell."""
        return [analyses for _, analyses in self._design]

    def where_of(self, function: Function) -> Pattern:
        """An analysis's `where`, if it is a table of factor columns. Any other `where` is an option of its function."""
        where = (function.model_extra or {}).get("where")
        is_pattern = isinstance(function, Analysis) and isinstance(where, dict) and where.keys() <= self.columns.keys()
        return where if is_pattern and where else {}

    def options_of(self, function: Function) -> dict[str, Any]:
        """What a function's table in the study file passes to it."""
        return function.model_dump(exclude={"call", *(["where"] if self.where_of(function) else [])}, exclude_none=True)

    def levels_of(self, column: str) -> list[Any]:
        """A factor column's values as the file lists them."""
        return [level[column] for levels in self.levels.values() for level in levels if column in level]

    def levels_meant(self, column: str, value: Any) -> list[Any]:
        """The levels that a pattern's value stands for. A list stands for its items, unless it is itself a level."""
        is_several = isinstance(value, list) and canonical(value) not in map(canonical, self.levels_of(column))
        return value if is_several else [value]

    def matcher(self, pattern: Pattern) -> Callable[[Mapping[str, Any]], bool]:
        """A test of whether a condition has one of the pattern's levels in each of the pattern's columns."""
        allowed = {column: set(map(canonical, self.levels_meant(column, value))) for column, value in pattern.items()}
        return lambda condition: all(canonical(condition[column]) in levels for column, levels in allowed.items())

    def values_of(self, column: str) -> list[Any]:
        """The values that the conditions have in a factor column, in the file's order, as the views show them."""
        levels = self.levels_of(column)
        if len(self.conditions) < len(self.crossed):
            used = {canonical(condition[column]) for condition in self.conditions}
            levels = [level for level in levels if canonical(level) in used]
        return list(dict.fromkeys(shown(level, self.columns[column]) for level in levels))

    @cached_property
    def methods_of(self) -> dict[str, list[str]]:
        return {name: analysis.methods or [name] for name, analysis in self.analyses.items()}

    @cached_property
    def methods(self) -> list[str]:
        return [method for methods in self.methods_of.values() for method in methods]


def check_method(method: str, definition: Definition) -> None:
    if method not in definition.methods:
        raise UserError(f"The study has no method {method!r}. {suggest(method, definition.methods)}")
