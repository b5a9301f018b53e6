"""What a study file says. It holds no code, so a stored definition is safe to read."""

import itertools
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from studyrunner.errors import UserError
from studyrunner.study.definition.columns import MEASURES, Kind, kind_of, shown, suggest, widest

MAX_REPLICATIONS = 10**9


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
    x: str
    rows: str | None = None
    columns: str | None = None
    methods: list[str] | None = None
    where: dict[str, Any] = {}
    baseline: dict[str, Any] = {}


class Definition(Section):
    name: str
    description: str = ""
    seed: int
    replications: Annotated[int, Field(ge=1, le=MAX_REPLICATIONS)]
    timeout: Annotated[float, Field(gt=0)] | None = None
    generate: Function
    files: list[str] = []
    unrepeatable: list[str] = []
    settings: dict[str, Any] = {}
    factors: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    analyses: Annotated[dict[str, Analysis], Field(min_length=1)]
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
    def conditions(self) -> list[dict[str, Any]]:
        crossed = itertools.product(*self.levels.values())
        return [{column: value for level in levels for column, value in level.items()} for levels in crossed]

    def values_of(self, column: str) -> list[Any]:
        """A factor column's values in the file's order, as the views show them."""
        levels = next(levels for levels in self.levels.values() if column in levels[0])
        return list(dict.fromkeys(shown(level[column], self.columns[column]) for level in levels))

    @cached_property
    def methods_of(self) -> dict[str, list[str]]:
        return {name: analysis.methods or [name] for name, analysis in self.analyses.items()}

    @cached_property
    def methods(self) -> list[str]:
        return [method for methods in self.methods_of.values() for method in methods]


def check_measure(measure: str) -> None:
    if measure not in MEASURES:
        raise UserError(f"There is no measure {measure!r}. {suggest(measure, MEASURES)}")


def check_method(method: str, definition: Definition) -> None:
    if method not in definition.methods:
        raise UserError(f"The study has no method {method!r}. {suggest(method, definition.methods)}")
