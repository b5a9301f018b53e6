"""What every test and check returns: a table with notes, which prints as a short summary."""

import html
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from studyrunner.phrases import counted, listed

if TYPE_CHECKING:
    import pandas as pd

ALPHA = 0.05  # the level of every flag, after Holm's adjustment
SHOWN_ROWS, SHOWN_COLUMNS = 16, 8  # of a result that is printed
NOTEBOOK_ROWS = 60
_STYLE: dict[str, Any] = {
    "index": False,
    "na_rep": "",
    "float_format": lambda x: f"{x:.4g}" if abs(x) < 100 else f"{x:.2f}",
}
Columns = dict[str, Any]  # a table, as equally long sequences by name


def frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)


def records(columns: Columns) -> list[dict[str, Any]]:
    """Rows in JSON's types, with None for an empty value."""
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [{name: value if value == value else None for name, value in zip(columns, row, strict=True)} for row in rows]


def as_html(headline: str, columns: Columns, notes: Sequence[str]) -> str:
    """A result as a notebook shows it. All text is escaped."""
    table = frame(columns).to_html(max_rows=NOTEBOOK_ROWS, **_STYLE)
    return f"<p>{html.escape(headline)}</p>{table}" + "".join(f"<p>{html.escape(note)}</p>" for note in notes)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's (1979) adjusted p-values: the i-th smallest of m becomes the largest (m − j + 1) p₍ⱼ₎ for j ≤ i.

    An empty one stays empty, and does not count as a test.
    """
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
    """A table and its `notes`. It prints as a headline over the first rows, and in a notebook as a table."""

    notes: tuple[str, ...]

    @abstractmethod
    def columns(self) -> Columns:
        """The table as plain columns, for callers that do without pandas."""

    @property
    def headline(self) -> str:
        """The result in a sentence or two."""
        return type(self).__name__

    def to_frame(self) -> "pd.DataFrame":
        """The table as a data frame."""
        return frame(self.columns())

    def __repr__(self) -> str:
        table = (
            self.to_frame().dropna(axis=1, how="all").iloc[:, :SHOWN_COLUMNS].to_string(max_rows=SHOWN_ROWS, **_STYLE)
        )
        notes = f", and .notes has {counted(len(self.notes), 'note')}" if self.notes else ""
        return f"{self.headline}\n{table}\n.to_frame() gives the whole table{notes}."

    def _repr_html_(self) -> str:
        return as_html(self.headline, self.columns(), self.notes)


@dataclass(frozen=True, repr=False)
class ItemTests(Result):
    """For each method, its columns by item: `statistic`, `df` and `p_value`, then any effect sizes."""

    items: Sequence[str]
    methods: Mapping[str, Columns]
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        flagged = {name: np.array(self.items)[holm(own["p_value"]) < ALPHA] for name, own in self.methods.items()}
        findings = [f"{name} flags {listed(items) or 'none'}" for name, items in flagged.items()]
        return f"Tests of {counted(len(self.items), 'item')}: {'; '.join(findings)}."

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
