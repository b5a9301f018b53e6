"""A summary in a paper's wide layout."""

from collections.abc import Sequence

import pandas as pd

from studyrunner.errors import UserError


def pivot(summary: pd.DataFrame, across: Sequence[str], values: Sequence[str] = ("value",)) -> pd.DataFrame:
    """Give each combination of the levels of `across` a column for each of `values`.

    The columns before `value` identify a row, and rows and columns keep the order in which they first appear. With no
    `across`, the summary is returned as it is.
    """
    if not across:
        return summary
    keys = list(summary.columns[: summary.columns.get_loc("value")])
    for name in across:
        if name not in keys:
            raise UserError(f"Cannot pivot on {name!r}: the table's rows are told apart by {', '.join(keys)}.")
    down = [name for name in keys if name not in across]
    row, column = _number_groups(summary, down), _number_groups(summary, across)
    parts = [summary.set_index(row).loc[~row.duplicated().to_numpy(), down]]
    for _, cells in summary.set_index(row).groupby(column.to_numpy()):
        levels = [_level_heading(name, cells[name].iloc[0]) for name in across]
        parts += [cells[name].rename(" ".join(levels if name == "value" else [*levels, name])) for name in values]
    wide = pd.concat(parts, axis="columns").reset_index(drop=True)
    wide.attrs = summary.attrs
    return wide


def _number_groups(summary: pd.DataFrame, by: Sequence[str]) -> pd.Series:
    """Each row's group, numbered in order of appearance. A missing level is a level too."""
    return summary.groupby(list(by), sort=False, dropna=False).ngroup() if by else pd.Series(0, summary.index)


def _level_heading(name: str, level: object) -> str:
    return level if isinstance(level, str) else f"{name}={None if pd.isna(level) else level}"
