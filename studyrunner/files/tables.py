"""Tables as CSV, JSON, Markdown and LaTeX, in which users' text stays text. Nothing here needs pandas."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from types import SimpleNamespace
from typing import Any

from studyrunner.errors import UserError

Rows = Iterable[Sequence[Any]]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is no emphasis
_LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}  # [ and * would extend a \\
)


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


def split(columns: Mapping[str, Any]) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """The names and rows of a table that is held by column, as in a data frame."""
    values = (columns[name].tolist() if hasattr(columns[name], "tolist") else columns[name] for name in columns)
    return list(columns), zip(*values, strict=True)


def one_line(text: str) -> str:
    return _CONTROL.sub(" ", text)


def readable(values: Iterable[Any]) -> tuple[list[str], bool]:
    """A column as people read it, rounded so that its decimal points line up, and whether it holds only numbers."""
    column = [plain(value) for value in values]
    reals = [value for value in column if isinstance(value, float) and math.isfinite(value)]
    most = 2 if any(abs(value) >= 100 for value in reals) and all(abs(value) >= 0.1 for value in reals) else 4
    decimals = next((d for d in range(most) if all(round(value, d) == value for value in reals)), most)

    def text(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, float):
            return f"{value:.1e}" if 0 < abs(value) < 1e-4 or abs(value) >= 1e15 else f"{value:z.{decimals}f}"
        return "" if value is None else one_line(str(value))

    return [text(value) for value in column], all(type(value) in (int, float, type(None)) for value in column)


def readable_table(columns: Sequence[str], rows: Rows) -> tuple[list[tuple[str, ...]], list[bool]]:
    """Rows of text, and which columns hold numbers."""
    held = list(rows)
    done = [readable(row[place] for row in held) for place in range(len(columns))]
    return list(zip(*(texts for texts, _ in done), strict=True)), [numeric for _, numeric in done]


def csv_cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, quoted or not, unless an apostrophe comes first."""
    value = plain(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value


def csv_lines(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append))
    rows, batch = iter(rows), [columns]
    while batch:
        writer.writerows(zip(*map(_csv_column, zip(*batch, strict=True)), strict=True))
        yield from (line[:-2] for line in lines)
        lines.clear()
        batch = list(islice(rows, 1000))


def _csv_column(values: Sequence[Any]) -> Iterable[Any]:
    """`csv_cell` of each. An export has millions, nearly all of them plain numbers or repeats."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({str}, {bool}, {float}) and len(distinct := set(values)) < len(values) // 2:
        return map({value: "" if (cell := csv_cell(value)) is None else str(cell) for value in distinct}.get, values)
    if kinds <= {int, float} and not math.isnan(sum(filter(None, values))):
        return values
    return map(csv_cell, values)


def json_text(value: Any, indent: int | None = None) -> str:
    """Strict JSON, which has no word for infinity: like NaN, it becomes null."""

    def finite(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: finite(inner) for key, inner in part.items()}
        if isinstance(part, list):
            return [finite(inner) for inner in part]
        return None if isinstance(part, float) and math.isinf(part) else part

    return json.dumps(finite(plain(value)), indent=indent, allow_nan=False)


def json_lines(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise UserError(f"Two columns are called {repeated[0]!r}, and JSON would lose one. Give one another name.")
    yield "["
    waiting = None
    for row in rows:
        if waiting:
            yield waiting + ","
        waiting = "  " + json_text(dict(zip(columns, row, strict=True)))
    if waiting:
        yield waiting
    yield "]"


def markdown_lines(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(_MARKDOWN.sub(r"\\\g<0>", cell) for cell in cells) + " |"

    texts, numeric = readable_table(columns, rows)
    yield line(map(one_line, columns))
    yield "|" + "|".join("---:" if number else "---" for number in numeric) + "|"
    yield from map(line, texts)


def latex_lines(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    """A `tabular` with the rules of the booktabs package."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

    texts, numeric = readable_table(columns, rows)
    yield r"\begin{tabular}{" + "".join("r" if number else "l" for number in numeric) + "}"
    yield from (r"\toprule", line(map(one_line, columns)), r"\midrule")
    yield from map(line, texts)
    yield from (r"\bottomrule", r"\end{tabular}")


def pivot(
    columns: Sequence[str], rows: Rows, across: Sequence[str], values: Sequence[str] = ("value",)
) -> tuple[list[str], list[list[Any]]]:
    """A summary in a paper's wide layout: a column for each combination of the levels of `across`.

    The columns before `value` identify a row. Of the others, only `values` are kept.
    """
    keys = list(columns[: columns.index("value")])
    for name in across:
        if name not in keys:
            raise UserError(f"Cannot pivot on {name!r}: the table's rows are told apart by {', '.join(keys)}.")
    stay = [name for name in keys if name not in across]
    cells: dict[tuple[Any, ...], dict[tuple[Any, ...], Any]] = {}
    heads: dict[tuple[Any, ...], str] = {}
    for row in rows:
        record = dict(zip(columns, row, strict=True))
        levels = [record[name] for name in across]
        words = [v if isinstance(v, str) else f"{name}={v}" for name, v in zip(across, levels, strict=True)]
        for name in values:
            heads[*levels, name] = " ".join(words if name == "value" else [*words, name])
            cells.setdefault(tuple(record[key] for key in stay), {})[*levels, name] = record[name]
    return [*stay, *heads.values()], [[*key, *map(found.get, heads)] for key, found in cells.items()]
