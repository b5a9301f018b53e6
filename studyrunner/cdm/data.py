"""Responses and a Q-matrix, checked once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

MISSING = -1
MAX_ATTRIBUTES = 16


@dataclass(frozen=True)
class Data:
    responses: np.ndarray  # (persons, items), int8, C order: 0, 1 or MISSING
    q: np.ndarray  # (items, attributes), bool
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    ids: np.ndarray | None = None  # (persons,), text; None numbers persons from 1
    group: np.ndarray | None = None  # (persons,), intp: a place in `groups`, or MISSING
    groups: tuple[str, ...] = ()  # the reference group first
    notes: tuple[str, ...] = ()  # what was handled, in sentences for the user


def check(responses: Any, q: Any = None, group: Any = None, *, reference: Any = None) -> Data:
    """Arrays or data frames as `Data`. Data that are already checked pass through."""
    if isinstance(responses, Data):
        return responses
    x, required = np.asarray(responses), np.asarray(q)
    named = hasattr(q, "columns")
    items = tuple(map(str, q.index)) if named else tuple(f"item{j + 1}" for j in range(len(required)))
    attributes = tuple(map(str, q.columns)) if named else tuple(f"A{k + 1}" for k in range(required.shape[1]))
    x = np.ascontiguousarray(np.nan_to_num(x, nan=MISSING), dtype=np.int8)
    return Data(x, np.ascontiguousarray(required, dtype=bool), items, attributes)
