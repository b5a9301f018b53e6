"""Tables of names and rows: their values made plain or readable, and their layout. Nothing here needs pandas."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from operator import itemgetter
from typing import Any

from studyrunner.errors import UserError

Rows = Iterable[Sequence[Any]]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
_SCALARS = {str, int, float, bool, type(None)}


def plain(value: Any) -> Any:
    """A value as one of Python's own types, with None for whatever is missing."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Decimal):
        value = float(value)
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


def plain_column(values: Sequence[Any]) -> Sequence[Any]:
    """`plain` of each, with no call for each value where all are plain already."""
    kinds = set(map(type, values))
    if not kinds <= _SCALARS:
        return list(map(plain, values))
    return [value if value == value else None for value in values] if float in kinds else values


def holds_numbers(column: Sequence[Any]) -> bool:
    return set(map(type, column)) <= {int, float, type(None)}


def batches(rows: Rows, size: int = 2000) -> Iterator[list[tuple[Any, ...]]]:
    """So many rows at a time, by column: a column's values are of one kind, and can be treated together."""
    rows = iter(rows)
    while batch := list(islice(rows, size)):
        yield list(zip(*batch, strict=True))


def split(columns: Mapping[str, Any]) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """The names and rows of a table that is held by column, as in a data frame."""
    values = (columns[name].tolist() if hasattr(columns[name], "tolist") else columns[name] for name in columns)
    return list(columns), zip(*values, strict=True)


def one_line(text: str) -> str:
    return text if text.isprintable() else _CONTROL.sub(" ", text)


def readable(values: Iterable[Any]) -> tuple[list[str], bool]:
    """A column as people read it, rounded so that its decimal points line up, and whether it holds only numbers."""
    column = plain_column(list(values))
    fixed = f"z.{_decimals(column)}f"

    def text(value: Any) -> str:
        if isinstance(value, float):
            return format(value, fixed if 1e-4 <= abs(value) < 1e15 or not value else ".1e")
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "" if value is None else one_line(str(value))

    return list(map(text, column)), holds_numbers(column)


def _decimals(column: Sequence[Any]) -> int:
    """Four, or two where the numbers are large, or as few as show every one exactly."""
    sizes = [abs(value) for value in column if isinstance(value, float) and math.isfinite(value)]
    most = 2 if sizes and max(sizes) >= 100 and min(sizes) >= 0.1 else 4
    return next((count for count in range(most) if all(round(size, count) == size for size in sizes)), most)


def readable_columns(width: int, rows: Rows) -> list[tuple[list[str], bool]]:
    """`readable` of each column."""
    held = list(rows)
    return [readable(map(itemgetter(place), held)) for place in range(width)]


def readable_table(columns: Sequence[str], rows: Rows) -> tuple[list[tuple[str, ...]], list[bool]]:
    """Rows of text, and which columns hold numbers."""
    done = readable_columns(len(columns), rows)
    return list(zip(*(texts for texts, _ in done), strict=True)), [numeric for _, numeric in done]


def pivot(
    columns: Sequence[str], rows: Rows, across: Sequence[str], values: Sequence[str] = ("value",)
) -> tuple[list[str], list[list[Any]]]:
    """A summary in a paper's wide layout: a column for each combination of the levels of `across`.

    The columns before `value` identify a row. Of the others, only `values` are kept.
    """
    keys = list(columns[: columns.index("value")])
    for name in across:
        if name not in keys:
            raise UserError(f"Cannot pivot on {name!r}: the table's rows are told apart by {', '.join(keys)}.")
    stay = [name for name in keys if name not in across]
    cells: dict[tuple[Any, ...], dict[tuple[Any, ...], Any]] = {}
    heads: dict[tuple[Any, ...], str] = {}
    for row in rows:
        record = dict(zip(columns, row, strict=True))
        levels = [record[name] for name in across]
        words = [v if isinstance(v, str) else f"{name}={v}" for name, v in zip(across, levels, strict=True)]
        for name in values:
            heads[*levels, name] = " ".join(words if name == "value" else [*words, name])
            cells.setdefault(tuple(record[key] for key in stay), {})[*levels, name] = record[name]
    return [*stay, *heads.values()], [[*key, *map(found.get, heads)] for key, found in cells.items()]
