"""What a study file says, checked. It holds no code, so a stored definition is safe to read."""

import itertools
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from studyrunner.errors import UserError
from studyrunner.study.columns import COMPARISON, MEASURES, Kind, canonical, check_name, kind_of, suggest, widest

MAX_CONDITIONS = 100_000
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

    @cached_property
    def methods_of(self) -> dict[str, list[str]]:
        return {name: analysis.methods or [name] for name, analysis in self.analyses.items()}

    @cached_property
    def methods(self) -> list[str]:
        return [method for methods in self.methods_of.values() for method in methods]

    @classmethod
    def checked(cls, table: dict[str, Any]) -> Self:
        _check_values(table, "")
        try:
            definition = cls.model_validate(table)
        except ValidationError as error:
            raise UserError(" ".join(_explain(problem, table) for problem in error.errors()[:4])) from None
        check_study_name(definition.name)
        _check_factors(definition)
        _check_methods(definition)
        return definition


@contextmanager
def at(key: str) -> Iterator[None]:
    """Say where in the study file a mistake is."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{key}: {error}") from error.__cause__


def check_study_name(name: str) -> None:
    if not re.fullmatch(r"(?!sqlite(_|$))[a-z][a-z0-9_]{0,54}", name):
        raise UserError(
            f"The name {name!r} cannot begin the names of the study's SQL views. Use up to 55 lower-case letters, "
            "digits and underscores, starting with a letter, as in two_means."
        )


def _check_values(value: Any, key: str) -> None:
    if isinstance(value, dict):
        for name, part in value.items():
            _check_values(part, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for part in value:
            _check_values(part, key)
    elif not isinstance(value, str | int | float) or value != value or "\0" in str(value):
        raise UserError(f"{key}: {value!r} cannot be stored. Use a number, true, false or text in quotes.")


def _explain(problem: Any, table: dict[str, Any]) -> str:
    *parents, last = problem["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])[1:]
    match problem["type"]:
        case "missing":
            for section, keys in table.items():
                if not parents and isinstance(keys, dict) and last in keys:
                    return f"{key} stands under [{section}]. Move it above the first section."
            example = {
                "name": '"my_study"',
                "seed": "2027",
                "replications": "1000",
                "analyses": '{ student = "my_study.py:t_test" }',
                **dict.fromkeys(("generate", "call"), '"my_study.py:function"'),
            }
            return f"{key} is missing. Add it, as in {last} = {example.get(last, '...')}."
        case "extra_forbidden":
            sections: dict[str, type[Section]] = {"summary": Summary, "published": Published, "figures": Figure}
            known = (sections[parents[0]] if parents else Definition).model_fields
            return f"{key} is not a key of a study file. {suggest(last, known)}"
        case "too_short":
            return f"{key} is empty. Give it at least one entry."
        case "list_type":
            return f"{key} must be a list. Put it in square brackets, as in {last} = [{problem['input']!r}]."
        case "model_type" | "dict_type":
            return f"{key} must be a table, not {problem['input']!r}. Write it as a [section], or in braces."
    return f"{key} is {problem['input']!r}, but {problem['msg'].replace('Input', 'it', 1)}."


def _check_factors(definition: Definition) -> None:
    columns = list(COMPARISON) if definition.published else []
    for name, levels in definition.levels.items():
        with at(f"factors.{name}"):
            for level in levels:
                if level.keys() != levels[0].keys():
                    raise UserError(
                        f"one level sets {', '.join(levels[0])} and another sets {', '.join(level)}. "
                        "Give every level the same keys."
                    )
            if len({canonical(level) for level in levels}) < len(levels):
                raise UserError("a level is listed twice (1 and 1.0 are the same). Remove one.")
            for column in levels[0]:
                check_name(column, columns)
                if column in definition.settings:
                    raise UserError(f"{column} is also a setting. Keep it in one place.")
                columns.append(column)
    count = math.prod(map(len, definition.factors.values()))
    if count > MAX_CONDITIONS:
        raise UserError(
            f"factors: they cross to {count:,} conditions, and the limit is {MAX_CONDITIONS:,}. "
            "Drop levels, or split the study."
        )


def _check_methods(definition: Definition) -> None:
    seen = set()
    for name, methods in definition.methods_of.items():
        for method in methods:
            if method in seen or not method.strip() or not name.isprintable() or not name:
                raise UserError(f"analyses.{name}: the method {method!r} needs a name of its own. Rename it.")
            seen.add(method)
    named = {"published.methods": list(definition.published.methods.values()) if definition.published else []}
    for number, figure in enumerate(definition.figures, 1):
        named[f"figures[{number}].methods"] = figure.methods or []
        with at(f"figures[{number}].measure"):
            check_measure(figure.measure)
    for key, methods in named.items():
        with at(key):
            for method in methods:
                check_method(method, definition)


def check_measure(measure: str) -> None:
    if measure not in MEASURES:
        raise UserError(f"There is no measure {measure!r}. {suggest(measure, MEASURES)}")


def check_method(method: str, definition: Definition) -> None:
    if method not in definition.methods:
        raise UserError(f"The study has no method {method!r}. {suggest(method, definition.methods)}")
