"""Checks of the numbers from which data are simulated."""

from typing import Any

import numpy as np

from studyrunner.cdm.data import MAX_ATTRIBUTES
from studyrunner.errors import UserError


def q_matrix(q: Any) -> np.ndarray:
    """(items, attributes), bool"""
    q = np.asarray(q, dtype=bool)
    if q.ndim != 2 or q.shape[1] > MAX_ATTRIBUTES or not q.any(axis=1).all():
        raise UserError(f"A Q-matrix needs at least one attribute in every row, and at most {MAX_ATTRIBUTES} columns.")
    return q


def probabilities(name: str, values: Any, count: int) -> np.ndarray:
    """(count,), from one probability or that many."""
    values = np.asarray(values, dtype=float)
    if values.shape not in {(), (count,)} or not ((values >= -1e-12) & (values <= 1 + 1e-12)).all():
        raise UserError(f"`{name}` must be one number, or {count} numbers, between 0 and 1.")
    return np.broadcast_to(values, count)
