"""Checking the keys that shape a design (`exclude`, `where`, `same_data`, a setting that varies), and its labels."""

from typing import Any

from studyrunner.errors import UserError, at
from studyrunner.study.definition.columns import as_toml, canonical, suggest
from studyrunner.study.definition.schema import Analysis, Definition, Function, Pattern
from studyrunner.study.definition.where import matches

TOP_KEYS = ("exclude", "same_data")


def check_placement(table: dict[str, Any]) -> None:
    """In TOML, a key that is added at the end of a file belongs to the last section."""
    factors = table.get("factors")
    names = set()
    for name, levels in factors.items() if isinstance(factors, dict) else ():
        if name not in TOP_KEYS:
            first = levels[0] if isinstance(levels, list) and levels else None
            names |= {name, *(first if isinstance(first, dict) else ())}
    for section in ("settings", "factors", "analyses", "measures", "labels", "summary"):
        entries = table.get(section)
        for key in TOP_KEYS:
            if not (isinstance(entries, dict) and isinstance(value := entries.get(key), list) and value):
                continue
            # A setting or a factor may have either name, so it is the content that gives the mistake away.
            named = [name for item in value for name in (item if isinstance(item, dict) else [item])]
            is_shaped = all(isinstance(item, dict if key == "exclude" else str) for item in value)
            if is_shaped and any(name in names for name in named):
                raise UserError(f"{key} stands under [{section}]. Move it above the first section.")


def check_design(definition: Definition) -> None:
    for column, value in definition.original_levels.items():
        if not _is_level(definition, column, value):
            raise UserError(
                f"{column} is also a setting, and {as_toml(value)} is not among its levels. If the study has results "
                f"at that value, add it to the levels. Otherwise remove {column} from [settings]."
            )
    for name in definition.same_data:
        if name not in (known := [*definition.factors, *definition.columns]):
            raise UserError(f"same_data: the study has no factor {name!r}. {suggest(name, known)}")
    for name, levels in definition.levels.items():
        _check_shared(name, levels, definition.same_data_columns)
    for number, pattern in enumerate(definition.exclude, 1):
        with at(f"exclude[{number}]"):
            _check_pattern(definition, pattern)
    wheres = {name: where for name, analysis in definition.analyses.items() if (where := definition.where_of(analysis))}
    for name, where in wheres.items():
        with at(f"analyses.{name}.where"):
            _check_pattern(definition, where)
    if not definition.conditions and len(wheres) < len(definition.analyses):
        raise UserError("exclude leaves out every condition. Remove one of its tables, or add a column to one.")
    for name in wheres:
        if not any(name in analyses for analyses in definition.analyses_of):
            raise UserError(
                f"analyses.{name}.where: every condition that it chooses is excluded. Widen it, narrow exclude, or "
                "remove the analysis."
            )


def check_where_option(function: Function, definition: Definition, *, is_named: bool, takes_any: bool) -> None:
    """Refuse a `where` that is neither clearly a choice of conditions nor clearly an option of the function.

    `is_named` says that the function has a parameter of that name, and `takes_any` that it has `**keywords`.
    """
    options = function.model_extra or {}
    if not isinstance(function, Analysis) or "where" not in options:
        return
    where = options["where"]
    if definition.where_of(function):
        if is_named and "where" not in (*definition.settings, *definition.columns):
            raise UserError(
                f"where chooses the analysis's conditions, but {function.call} also has a parameter of that name. To "
                "pass it the table, move where to [settings]. To choose conditions, rename the parameter."
            )
    elif not is_named and not (takes_any and not _names_a_factor(definition, where)):
        with at("where"):
            _check_pattern(definition, where)


def check_labels(definition: Definition) -> None:
    """Only the levels of factor columns are known before a run, so only their labels are checked."""
    for key in definition.labels:
        column, equals, value = key.partition("=")
        if equals and column in definition.columns:
            levels = definition.levels_of(column)
            if not any(matches(level, value) for level in levels):
                texts = (level if isinstance(level, str) else as_toml(level) for level in levels)
                raise UserError(f"labels: {column} has no level {value!r}. {suggest(value, texts)}")


def _check_shared(factor: str, levels: list[dict[str, Any]], shared: list[str]) -> None:
    """Where `same_data` names only some of a table's keys, the others must not tell all its levels apart."""
    named, others = [key for key in levels[0] if key in shared], [key for key in levels[0] if key not in shared]
    if named and others and len({canonical([level[key] for key in others]) for level in levels}) == len(levels) > 1:
        raise UserError(
            f"same_data: {named[0]} goes together with {', '.join(others)}, so no two levels would share their data. "
            f"Name the factor, {factor}."
        )


def _names_a_factor(definition: Definition, where: Any) -> bool:
    return isinstance(where, dict) and not where.keys().isdisjoint([*definition.factors, *definition.columns])


def _is_level(definition: Definition, column: str, value: Any) -> bool:
    return canonical(value) in map(canonical, definition.levels_of(column))


def _check_pattern(definition: Definition, pattern: Pattern) -> None:
    if not definition.columns:
        raise UserError("the study has no factors to choose by. Remove it.")
    if not isinstance(pattern, dict) or not pattern:
        column, level = next(iter(definition.crossed[0].items()))
        raise UserError(f"it must be a table of factor columns and levels, as in {{ {column} = {as_toml(level)} }}.")
    for column, value in pattern.items():
        if column in definition.levels and column not in definition.columns:
            keys = ", ".join(definition.levels[column][0])
            raise UserError(f"the levels of {column} are tables. Name one of their keys: {keys}.")
        if column not in definition.columns:
            raise UserError(f"the study has no factor column {column!r}. {suggest(column, definition.columns)}")
        choices = list(map(as_toml, definition.levels_of(column)))
        for level in definition.levels_meant(column, value) or [value]:
            if not _is_level(definition, column, level):
                raise UserError(f"{column} has no level {as_toml(level)}. {suggest(as_toml(level), choices)}")
    if not any(map(definition.matcher(pattern), definition.crossed)):
        raise UserError(f"no condition has these levels of {' and '.join(pattern)} together. Leave one column out.")
