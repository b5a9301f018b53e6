"""Choosing conditions by their factors' values, whether those are typed on a command line or given in Python."""

import json
import operator
import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from studyrunner.errors import UserError
from studyrunner.study.definition.columns import canonical, shown, suggest

# A key is a column, with its value or a list of values of which any will do. A key may also end in an operator, as in
# {"n >=": 50, "method !=": ["a", "b"]}, and then the comparison must hold for each of its values.
Where = Mapping[str, Any]
ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
OPERATOR = re.compile("!=|<=|>=|<|>|=")


def split_key(key: str) -> tuple[str, str]:
    """The column and the operator in a key of `where`. A column alone has the operator "="."""
    found = OPERATOR.search(key := str(key).strip())
    return (key[: found.start()].strip(), found[0]) if found and found.end() == len(key) else (key, "=")


def on_columns(where: Where, columns: Container[str]) -> dict[str, Any]:
    """The part of `where` that is about these columns."""
    return {key: asked for key, asked in where.items() if split_key(key)[0] in columns}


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


def number(value: Any, key: str) -> float:
    """The number that a value of this key of `where` stands for. True and false are 1 and 0."""
    reading = _readings(value)[-1]
    if not isinstance(reading, int | float) or reading != reading:
        column, comparison = split_key(key)
        raise UserError(f"{column} {comparison} {value} compares numbers, and {value!r} is none. Give a number.")
    return reading


def passes(level: Any, key: str, asked: Any) -> bool:
    """Whether a column's level passes one entry of `where`. Only a number is less or greater than anything."""
    _, comparison = split_key(key)
    if comparison not in ORDERINGS:
        return any(matches(level, value) for value in listed(asked)) == (comparison == "=")
    bounds = [number(value, key) for value in listed(asked)]
    return isinstance(level, int | float) and all(ORDERINGS[comparison](level, bound) for bound in bounds)


def select(conditions: Sequence[Mapping[str, Any]], where: Where) -> list[int]:
    """The indices of the conditions that pass every entry of `where`."""
    chosen = list(range(len(conditions)))
    for entry, asked in where.items():
        column, comparison = split_key(entry)
        if column not in conditions[0]:
            raise UserError(f"The study has no factor column {column!r}. {suggest(column, conditions[0])}")
        levels = {canonical(condition[column]): condition[column] for condition in conditions}
        if comparison in ORDERINGS:
            wanted = {key for key, level in levels.items() if passes(level, entry, asked)}
        else:
            named = {key for value in listed(asked) for key in _named_levels(levels, column, value)}
            wanted = named if comparison == "=" else levels.keys() - named
        if not wanted and comparison != "=":
            choices = suggest("", (shown(level, "text") for level in levels.values()))
            raise UserError(f"No condition has {column} {comparison} {', '.join(map(str, listed(asked)))}. {choices}")
        chosen = [index for index in chosen if canonical(conditions[index][column]) in wanted]
    if not chosen:
        raise UserError(f"No condition has {describe(where)} together. Leave one of them out.")
    return chosen


def _named_levels(levels: Mapping[str, Any], column: str, value: Any) -> set[str]:
    """The keys of the levels that a value names."""
    found = {key for key, level in levels.items() if matches(level, value)}
    if not found:
        cure = suggest(value, (shown(level, "text") for level in levels.values()))
        raise UserError(f"No condition has {column} = {value}. {cure}")
    # Beside the level 1, the level "1" is asked for in quotes.
    return {key for key in found if not isinstance(levels[key], str)} or found


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{''.join(split_key(key))}{shown(value, 'text')}" for key, value in values.items())
