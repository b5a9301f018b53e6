"""From the `--by` and `--where` that a user gives to columns and a selection of stored results."""

import sys
from collections.abc import Collection, Sequence
from typing import Any

from studyrunner.errors import UserError
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.sql.columns import Selection
from studyrunner.study.definition.columns import shown, suggest
from studyrunner.study.definition.measures import RELATIVE_PRECISION, SECONDS, check_measure
from studyrunner.study.definition.schema import check_method
from studyrunner.study.definition.where import ORDERINGS, Where, listed, matches, number, on_columns, select, split_key

By = str | Sequence[str] | None


def column_names(by: By) -> list[str]:
    """One name, several or none, as a list without repeats."""
    return list(dict.fromkeys([by] if isinstance(by, str) else () if by is None else by))


def grouping(study: StoredStudy, by: By) -> list[str]:
    """The columns to group by, apart from the method and the measure, which every summary is grouped by."""
    if by is None:
        own = study.definition.summary.by
        return list(study.definition.columns) if own is None else [name for name in own if name in study.groups]
    names = [name for name in column_names(by) if name not in ("method", "measure")]
    for name in names:
        _check_column(study, name, study.groups)
    return names


def selection(study: StoredStudy, where: Where | None) -> Selection:
    """The results that `where` keeps. A column or a level that the study does not have is refused."""
    definition, where = study.as_shown, where or {}
    methods, measures = (_names(study, column, on_columns(where, [column])) for column in ("method", "measure"))
    values: dict[str, list[Any]] = {}
    comparisons = []
    for key, asked in where.items():
        name, operator = split_key(key)
        if name in ("method", "measure", *definition.columns):
            continue
        _check_column(study, name, [*study.groups, *study.columns.stored])
        stored = _stored_values(study, key, listed(asked))
        if operator == "=":
            values[name] = [value for value in stored if value in values.get(name, stored)]
        else:
            comparisons += [(name, operator, value) for value in stored]
    factors = on_columns(where, definition.columns)
    return Selection(
        [study.condition_ids[place] for place in select(definition.conditions, factors)] if factors else None,
        None if methods is None else [study.method_ids[method] for method in methods],
        values,
        measures,
        comparisons=comparisons,
    )


def _check_column(study: StoredStudy, name: str, known: Collection[str]) -> None:
    if name not in known:
        table = study.definition.levels.get(name)
        cure = f"Its levels are tables: name one of {', '.join(table[0])}." if table else suggest(name, known)
        raise UserError(f"The study {study.name} has no column {name!r} to group or choose by. {cure}")


def _names(study: StoredStudy, column: str, where: Where) -> list[str] | None:
    """The methods or the measures that `where`, which is about that column alone, keeps. None stands for all."""
    named: dict[str, list[list[str]]] = {"=": [], "!=": []}
    for key, asked in where.items():
        if (operator := split_key(key)[1]) in ORDERINGS:
            raise UserError(f"{column} is text, so it cannot be compared by {operator}. Use = or !=.")
        named[operator].append(listed(asked))
        for name in listed(asked):
            if column == "method":
                check_method(name, study.definition)
            elif name not in (*study.measures, RELATIVE_PRECISION):
                # Once there are results, it is known which columns have an automatic mean.
                has_results = any(study.columns.returned.values())
                check_measure(str(name), study.measures if has_results else study.definition.measures)
    if not where:
        return None
    every = study.definition.methods if column == "method" else [*study.measures, RELATIVE_PRECISION, SECONDS]
    default = every if named["="] or column == "method" else every[:-1]  # the time is given only when it is named
    return [n for n in default if all(n in own for own in named["="]) and not any(n in own for own in named["!="])]


def _stored_values(study: StoredStudy, key: str, asked: list[Any]) -> list[Any]:
    """The values of one entry of `where`, as the results hold them."""
    column, operator = split_key(key)
    kind = study.result_columns[column]
    if operator in ORDERINGS and kind in ("text", "boolean"):
        raise UserError(f"{column} does not hold numbers, so it cannot be compared by {operator}. Use = or !=.")
    if operator in ORDERINGS or (column in study.columns.stored and kind != "text"):
        largest = sys.float_info.max  # stands for infinity, which SQL cannot write
        return [float(max(-largest, min(number(value, key), largest))) for value in asked]
    levels = study.levels(column)

    def stored(value: Any) -> Any:
        as_text = shown(value, "text")
        for level in levels:
            if matches(level, value) or level == as_text:
                return level
        raise UserError(f"No result has {column} = {value}. {suggest(value, levels)}")

    return list(map(stored, asked))
