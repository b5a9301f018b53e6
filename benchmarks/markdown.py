"""Rows as Markdown tables. What misses its target is bold."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

LOGLIK_TOLERANCE = 0.001  # how far below the peer's a fit may end, as in the tests against reference values
NUMBER = re.compile(r"\**[-+]?[\d,.]*\**ᶜ?( ?\(.*\)| s| ms| MiB)?|failed")


def number(value: float, digits: int = 3) -> str:
    return "" if pd.isna(value) else f"{float(f'{value:.{digits}g}'):,.10f}".rstrip("0").rstrip(".")


def amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = 1000 * value, "ms"
    return "" if pd.isna(value) else f"{number(value, 2 if value < 10 else 3)} {unit}"


def bold_if(is_missed: bool, text: str) -> str:
    return f"**{text}**" if is_missed else text


def ratio(row: Any) -> str:
    return "failed" if row.error else bold_if(row.reached < 1, number(row.ratio))


def loglik(difference: float) -> str:
    return "" if pd.isna(difference) else bold_if(difference < -LOGLIK_TOLERANCE, f"{difference:+z.3f}")


def table(columns: dict[str, Iterable[str]]) -> str:
    """Empty columns are left out. A column of numbers is aligned to the right."""
    filled = {name: cells for name, cells in ((name, list(cells)) for name, cells in columns.items()) if any(cells)}
    rules = ["--:" if all(map(NUMBER.fullmatch, cells)) else "---" for cells in filled.values()]
    lines = [filled, rules, *zip(*filled.values(), strict=True)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def with_notes(text: str, rows: pd.DataFrame) -> str:
    noted = rows[(rows.note != "") | (rows.error != "")]
    notes = [f"- {row.work}, {row.data}: {' '.join((row.error or row.note).split())}" for row in noted.itertuples()]
    return "\n\n".join([text, "\n".join(notes)]).strip()


def plain(rows: pd.DataFrame) -> str:
    """A line for each row."""
    columns = {
        "Work": rows.work,
        "Data": rows.data,
        "Ours": map(amount, rows.ours, rows.unit),
        "Peer": rows.peer,
        "Theirs": map(amount, rows.theirs, rows.unit),
        "Ratio": map(ratio, rows.itertuples()),
        "Target": map(number, rows.target.where(rows.ratio.notna())),
        "Log-likelihood": map(loglik, rows.loglik),
    }
    return with_notes(table(columns), rows)


def ratio_and_time(row: Any) -> str:
    peer = "ᶜ" if "CDM" in row.peer else ""
    return f"{ratio(row)}{peer} ({amount(row.ours, row.unit)})".strip() if not row.error else "failed"


def grid(rows: pd.DataFrame, down: str, across: str, cell: Callable[[Any], str] = ratio_and_time) -> str:
    """A line for each value of the column `down`, and a column for each value of `across`."""
    cells = {(getattr(row, down), getattr(row, across)): cell(row) for row in rows.itertuples()}
    lines = rows[down].unique()
    columns = {name: [cells.get((line, name), "") for line in lines] for name in rows[across].unique()}
    lowest = rows.groupby(down, sort=False).loglik.min()
    return with_notes(table({down.title(): lines, **columns, "Log-likelihood": map(loglik, lowest)}), rows)


def gaps(rows: pd.DataFrame) -> pd.DataFrame:
    """Failures first, then fits that end below the peer's, then by the share of its target that a row reaches."""
    order = rows.assign(ran=rows.error == "", is_as_high=~(rows.loglik < -LOGLIK_TOLERANCE))
    return order.sort_values(["ran", "is_as_high", "reached"])
