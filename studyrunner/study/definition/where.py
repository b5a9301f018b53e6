"""Choosing conditions by their factors' values, whether those are typed on a command line or given in Python."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from studyrunner.errors import UserError
from studyrunner.study.definition.columns import canonical, shown, suggest

Where = Mapping[str, Any]  # a column's value, or a list of values of which any will do


def listed(value: Any) -> list[Any]:
    """One value or several, as a list of Python's own values, not NumPy's or pandas's."""
    value = _own(value)
    return list(map(_own, value)) if isinstance(value, list | tuple | set | range) else [value]


def _own(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _readings(value: Any) -> list[Any]:
    """What a value may mean: the text `0.50` is itself, or the number."""
    if not isinstance(value, str):
        return [value]
    for read in (lambda text: json.loads(text.lower()), json.loads, float):
        try:
            return [value, read(value)]
        except ValueError:
            continue
    return [value]


def matches(value: Any, asked: Any) -> bool:
    return any(value == reading for reading in _readings(asked))


def select(conditions: Sequence[Mapping[str, Any]], where: Where) -> list[int]:
    """The indices of the conditions that match in every column of `where`."""
    chosen = list(range(len(conditions)))
    for column, asked in where.items():
        if column not in conditions[0]:
            raise UserError(f"The study has no factor column {column!r}. {suggest(column, conditions[0])}")
        levels = {canonical(condition[column]): condition[column] for condition in conditions}
        wanted = set()
        for value in listed(asked):
            found = {key for key, level in levels.items() if matches(level, value)}
            if not found:
                cure = suggest(value, (shown(level, "text") for level in levels.values()))
                raise UserError(f"No condition has {column} = {value}. {cure}")
            # Beside the level 1, the level "1" is asked for in quotes.
            wanted |= {key for key in found if not isinstance(levels[key], str)} or found
        chosen = [index for index in chosen if canonical(conditions[index][column]) in wanted]
    if not chosen:
        raise UserError(f"No condition has {describe(where)} together. Leave one of them out.")
    return chosen


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{column}={shown(value, 'text')}" for column, value in values.items())
