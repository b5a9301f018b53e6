"""A column as people read it: the one place where numbers are rounded."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from studyrunner.tables.columns import Column

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
_TYPED_DIGITS = 10  # a number with no more significant digits than this may have been typed


@dataclass(frozen=True, eq=False)
class TextColumn:
    heading: str
    cells: list[str]
    numeric: bool  # and so aligned to the right


def readable(column: Column) -> TextColumn:
    """Round a column so that its decimal points line up. A missing value is empty, and a boolean is yes or no."""
    values = column.to_list()
    numbers = _format_numbers({value for value in values if isinstance(value, float)}, column.is_level)

    def text(value: Any) -> str:
        if isinstance(value, float):
            return numbers[value]
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "" if value is None else one_line(str(value))

    numeric = set(map(type, values)) <= {int, float, type(None)}
    return TextColumn(one_line(column.name), list(map(text, values)), numeric)


def one_line(text: str) -> str:
    """Text without control characters, which would break a row or command the terminal."""
    return text if text.isprintable() else _CONTROL.sub(" ", text)


def _format_numbers(numbers: set[float], is_level: bool) -> dict[float, str]:
    """Rounded, unless they are levels, or are numbers as people type them of which two would then look alike."""
    if not is_level:
        fixed = f"z.{_decimals(numbers)}f"
        rounded = {number: format(number, fixed if _needs_no_exponent(number) else ".1e") for number in numbers}
        if len(set(rounded.values())) == len(numbers) or any(float(f"{x:.{_TYPED_DIGITS}g}") != x for x in numbers):
            return rounded
    shortest = {number: Decimal(repr(number)).normalize() for number in numbers if _needs_no_exponent(number)}
    decimals = max((len(f"{digits:f}".partition(".")[2]) for digits in shortest.values()), default=0)
    return {x: f"{shortest[x]:z.{decimals}f}" if x in shortest else repr(x) for x in numbers}


def _needs_no_exponent(number: float) -> bool:
    return 1e-4 <= abs(number) < 1e15 or not number


def _decimals(numbers: set[float]) -> int:
    """Four, or two where the numbers are large, or as few as show every one exactly."""
    sizes = [abs(number) for number in numbers if math.isfinite(number)]
    most = 2 if sizes and max(sizes) >= 100 and min(sizes) >= 0.1 else 4
    return next((count for count in range(most) if all(round(size, count) == size for size in sizes)), most)
