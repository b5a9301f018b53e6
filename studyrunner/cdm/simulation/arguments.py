"""Checks of the numbers from which data are simulated."""

from numbers import Real
from typing import Any

import numpy as np

from studyrunner.cdm.data import MAX_ATTRIBUTES
from studyrunner.cdm.scales import MAX_SCORE
from studyrunner.errors import UserError


def q_matrix(q: Any) -> np.ndarray:
    """(items, attributes), bool"""
    q = np.asarray(q, dtype=float)
    if (q > 1).any():
        raise UserError(f"`q` holds {q.max():g}. If attributes have levels, use cdm.simulate with levels=True.")
    q = q.astype(bool)
    if q.ndim != 2 or q.shape[1] > MAX_ATTRIBUTES or not q.any(axis=1).all():
        raise UserError(f"A Q-matrix needs at least one attribute in every row, and at most {MAX_ATTRIBUTES} columns.")
    return q


def probabilities(name: str, values: Any, count: int) -> np.ndarray:
    """(count,), from one probability or that many."""
    values = np.asarray(values, dtype=float)
    if values.shape not in {(), (count,)} or not ((values >= -1e-12) & (values <= 1 + 1e-12)).all():
        raise UserError(f"`{name}` must be one number, or {count} numbers, between 0 and 1.")
    return np.broadcast_to(values, count)


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most or value % 1:
        raise UserError(f"`{name}` must be a whole number from {least:,} to {most:,}, and is {value!r}.")
    return int(float(value))


def scale_values(name: str, values: Any, least: int) -> np.ndarray:
    """Levels, or numbers of steps, as an array of integers."""
    try:
        numbers = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if not numbers.size or not np.isin(numbers, range(least, MAX_SCORE + 1)).all():
        raise UserError(f"`{name}` must hold only whole numbers from {least} to {MAX_SCORE}.")
    return numbers.astype(np.intp)


def level_array(name: str, values: Any) -> np.ndarray:
    """(rows, attributes), int: profiles or a Q-matrix, in levels."""
    if (levels := scale_values(name, values, 0)).ndim != 2:
        raise UserError(f"`{name}` must be a table of levels, with a column for each attribute.")
    return levels


def profile_array(name: str, values: Any) -> np.ndarray:
    """(persons, attributes), bool"""
    try:
        profiles = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        profiles = np.empty(0)
    if profiles.ndim != 2 or not profiles.size:
        raise UserError(
            f"`{name}` must be an array of 0 and 1 with a row for each person and a column for each attribute."
        )
    if len(others := profiles[(profiles != 0) & (profiles != 1)]):
        raise UserError(
            f"`{name}` holds {others[0]:g}, but a profile has only 0 and 1. Leave out persons who have no profile, "
            "and cut probabilities, as in `mastery > 0.5`."
        )
    return profiles == 1
