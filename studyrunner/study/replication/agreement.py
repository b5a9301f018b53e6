"""Whether two computations of a unit gave the same results."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from studyrunner.study.definition.columns import RESERVED
from studyrunner.study.replication.packet import Rows

Tolerance = Callable[[str], tuple[float, float]]  # for a column, the relative and the absolute difference that is none


def strict(column: str) -> tuple[float, float]:
    """For one kind of processor and the same libraries: six digits."""
    return 1e-6, 1e-9


def repeated(column: str) -> tuple[float, float]:
    """For a unit computed twice in a row, where an extra column may be a clock's reading, alike to many digits."""
    return strict(column) if column in RESERVED else (1e-12, 0)


def loose(stored: Iterable[Rows]) -> Tolerance:
    """For another processor, where an iteration may stop a step sooner. That moves a G-DINA fit by up to 2e-4.

    The absolute part suits numbers of the size of a probability, and shrinks for a column whose `stored` are smaller.
    """
    largest: dict[str, float] = defaultdict(float)
    for row in (row for rows in stored for row in rows.values()):
        for column, value in row.items():
            if _is_number(value) and math.isfinite(value):
                largest[column] = max(largest[column], abs(value))
    return lambda column: (1e-3, min(5e-4, largest[column] / 50) + 1e-9)


def differences(old: Rows, new: Rows, tolerance: Tolerance) -> dict[str, str]:
    """The columns that differ, each with a phrase for its first difference."""

    def agree(column: str, a: Any, b: Any) -> bool:
        relative, absolute = tolerance(column)
        return math.isclose(a, b, rel_tol=relative, abs_tol=absolute) if _is_number(a) and _is_number(b) else a == b

    found: dict[str, str] = {}
    for method, target in old | new:
        before, after = old.get((method, target), {}), new.get((method, target), {})
        for column in before | after:
            if not agree(column, a := before.get(column), b := after.get(column)):
                found.setdefault(column, f"{column} of {method} for {target} was {a!r} and is now {b!r}")
    return found


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)
