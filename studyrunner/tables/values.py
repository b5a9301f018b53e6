"""The values of a table's column: made plain, rounded for reading, or spelt exactly. Nothing here needs pandas."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
_TYPED_DIGITS = 10  # a number with no more significant digits than this may have been typed


class Level(float):
    """A number that names a row, as a factor's level does, and so is never rounded."""


_SCALARS = {str, int, float, Level, bool, type(None)}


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
    return set(map(type, column)) <= {int, float, Level, type(None)}


def one_line(text: str) -> str:
    return text if text.isprintable() else _CONTROL.sub(" ", text)


def readable(values: Iterable[Any]) -> tuple[list[str], bool]:
    """A column as people read it, rounded so that its decimal points line up, and whether it holds only numbers."""
    column = plain_column(list(values))
    spelt = _spell({value for value in column if isinstance(value, float)})

    def text(value: Any) -> str:
        if isinstance(value, float):
            return spelt[value]
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "" if value is None else one_line(str(value))

    return list(map(text, column)), holds_numbers(column)


def _spell(numbers: set[float]) -> dict[float, str]:
    """Rounded, unless they are levels, or are numbers as people type them of which two would then look alike."""
    if not any(isinstance(number, Level) for number in numbers):
        fixed = f"z.{_decimals(numbers)}f"
        rounded = {number: format(number, fixed if _is_moderate(number) else ".1e") for number in numbers}
        if len(set(rounded.values())) == len(numbers) or any(float(f"{x:.{_TYPED_DIGITS}g}") != x for x in numbers):
            return rounded
    shortest = {number: Decimal(repr(number)).normalize() for number in numbers if _is_moderate(number)}
    decimals = max((len(f"{digits:f}".partition(".")[2]) for digits in shortest.values()), default=0)
    return {x: f"{shortest[x]:z.{decimals}f}" if x in shortest else repr(x) for x in numbers}


def _is_moderate(number: float) -> bool:
    return 1e-4 <= abs(number) < 1e15 or not number


def _decimals(numbers: Iterable[float]) -> int:
    """Four, or two where the numbers are large, or as few as show every one exactly."""
    sizes = [abs(number) for number in numbers if math.isfinite(number)]
    most = 2 if sizes and max(sizes) >= 100 and min(sizes) >= 0.1 else 4
    return next((count for count in range(most) if all(round(size, count) == size for size in sizes)), most)


def exact(numbers: Sequence[float | None], none: str = "", infinity: tuple[str, str] = ("inf", "-inf")) -> list[str]:
    """Each number in the fewest digits that read back as it. `infinity` has the words for the positive and negative."""
    from pydantic_core import to_json  # many times as fast as repr, which would be most of the work of a CSV file

    text = to_json(numbers).decode()[1:-1].replace("null", none)
    return text.replace("-Infinity", infinity[1]).replace("Infinity", infinity[0]).split(",") if numbers else []
