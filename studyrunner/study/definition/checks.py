"""Finding the mistakes in a study file, and saying how to mend each."""

import math
import re
from typing import Any

from pydantic import BaseModel, ValidationError

from studyrunner.errors import UserError, at
from studyrunner.study.definition.code import Files, path_in, split_call
from studyrunner.study.definition.columns import COMPARISON, as_toml, canonical, check_name, suggest
from studyrunner.study.definition.design import check_design, check_labels, check_placement
from studyrunner.study.definition.measures import check_measure, own_measures
from studyrunner.study.definition.schema import (
    Definition,
    Figure,
    Published,
    Summary,
    check_method,
)
from studyrunner.study.definition.where import on_columns, select, split_key

MAX_CONDITIONS = 100_000
SECTIONS: dict[str, type[BaseModel]] = {
    "summary": Summary,
    "published": Published,
    "figures": Figure,
}


def checked(table: dict[str, Any]) -> Definition:
    _check_values(table, "")
    check_placement(table)
    try:
        definition = Definition.model_validate(table)
    except ValidationError as error:
        raise UserError(" ".join(_explain(problem, table) for problem in error.errors()[:4])) from None
    check_study_name(definition.name)
    _check_factors(definition)
    check_design(definition)
    check_labels(definition)
    _check_methods(definition)
    own_measures(definition.measures, definition.methods)
    return definition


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
            known = (SECTIONS[parents[0]] if parents else Definition).model_fields
            return f"{key} is not a key of a study file. {suggest(last, known)}"
        case "too_short":
            return f"{key} is empty. Give it at least one entry."
        case "list_type":
            return f"{key} must be a list. Put it in square brackets, as in {last} = [{as_toml(problem['input'])}]."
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
        if figure.kind == "line" and figure.x is None:
            raise UserError(f'figures[{number}].x is missing. Add it, as in x = "n".')
        with at(f"figures[{number}].measure"):
            check_measure(figure.measure, definition.measures)
    for key, methods in named.items():
        with at(key):
            for method in methods:
                check_method(method, definition)


def check_columns(definition: Definition, files: Files) -> None:
    """Check the columns that tables and figures name. Tags are unknown until a run, but the code must spell them."""
    uses: dict[str, Any] = {"summary.by": definition.summary.by or []}
    if definition.published:
        uses["published.where"] = definition.published.where
    for number, figure in enumerate(definition.figures, 1):
        for key in ("x", "by", "rows", "columns", "where", "baseline"):
            use = getattr(figure, key)
            uses[f"figures[{number}].{key}"] = [use] if isinstance(use, str) else use or []
    known = [*definition.columns, "method", "target", "is_null"]
    is_installed = not path_in(files, split_call(definition.generate.call)[0])
    words = set(re.findall(r"\w+", b" ".join(files.values()).decode(errors="replace"))) if any(uses.values()) else ()
    for key, use in uses.items():
        with at(key):
            for column, _ in map(split_key, use):
                if column in definition.factors and column not in known:
                    keys = ", ".join(definition.levels[column][0])
                    raise UserError(f"the levels of {column} are tables. Name one of their keys: {keys}.")
                if column not in known and column not in words and not is_installed:
                    raise UserError(f"{column!r} is no factor column, nor a tag in the code. {suggest(column, known)}")
            if isinstance(use, dict):
                select(definition.conditions, on_columns(use, definition.columns))
