"""The tables that tests and checks give."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

ALPHA = 0.05
Columns = dict[str, Any]  # a table, as equally long sequences by name


def frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)


def records(columns: Columns) -> list[dict[str, Any]]:
    """Rows in JSON's types, with None for an empty value."""
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [{name: value if value == value else None for name, value in zip(columns, row, strict=True)} for row in rows]


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's (1979) adjusted p-values. An empty one stays empty, and does not count as a test."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    remaining = np.count_nonzero(~np.isnan(p_values)) - np.arange(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * remaining), 1)
    return adjusted


def chi_square_p(statistic: np.ndarray, df: np.ndarray | float) -> np.ndarray:
    """The upper tail of χ²; empty where no degree of freedom is left."""
    from scipy.special import chdtrc

    return chdtrc(np.where(np.asarray(df) > 0, df, np.nan), np.maximum(statistic, 0))


class Result(ABC):
    """What every test and check gives: a table, as plain columns for callers that do without pandas."""

    @abstractmethod
    def columns(self) -> Columns: ...

    def to_frame(self) -> "pd.DataFrame":
        return frame(self.columns())


@dataclass(frozen=True)
class ItemTests(Result):
    """For each method, its columns by item: `statistic`, `df` and `p_value`, then any effect sizes."""

    items: Sequence[str]
    methods: Mapping[str, Columns]
    notes: tuple[str, ...]

    def columns(self) -> Columns:
        """One row for each method and item, with Holm's adjustment within a method."""
        count = len(self.items)

        def stacked(name: str) -> np.ndarray:
            parts = [np.asarray(columns[name]) if name in columns else None for columns in self.methods.values()]
            text = any(part is not None and part.dtype.kind in "OU" for part in parts)
            column = np.full((len(parts), count), None if text else np.nan)
            for row, part in enumerate(parts):
                if part is not None:
                    column[row] = part
            return column.ravel()

        core = {name: stacked(name) for name in ("statistic", "df", "p_value")}
        adjusted = np.concatenate([holm(p_values) for p_values in core["p_value"].reshape(len(self.methods), count)])
        further = dict.fromkeys(name for columns in self.methods.values() for name in columns if name not in core)
        return {
            "item": np.tile(self.items, len(self.methods)),
            "method": np.repeat(list(self.methods), count),
            **core,
            "p_adjusted": adjusted,
            "flagged": adjusted < ALPHA,
            **{name: stacked(name) for name in further},
        }
