"""Tables as CSV, JSON, Markdown and LaTeX, in which users' text stays text. Nothing here needs pandas."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from operator import itemgetter
from typing import Any

from studyrunner.errors import UserError
from studyrunner.tables.values import exact, holds_numbers, one_line, plain, plain_column, readable

Rows = Iterable[Sequence[Any]]

_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is no emphasis
_LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}  # [ and * would extend a \\
)


def split(columns: Mapping[str, Any]) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """The names and rows of a table that is held by column, as in a data frame."""
    values = (columns[name].tolist() if hasattr(columns[name], "tolist") else columns[name] for name in columns)
    return list(columns), zip(*values, strict=True)


def batches(rows: Rows, size: int = 2000) -> Iterator[list[tuple[Any, ...]]]:
    """So many rows at a time, by column: a column's values are of one kind, and can be treated together."""
    rows = iter(rows)
    while batch := list(islice(rows, size)):
        yield list(zip(*batch, strict=True))


def readable_columns(width: int, rows: Rows) -> list[tuple[list[str], bool]]:
    """`readable` of each column."""
    held = list(rows)
    return [readable(map(itemgetter(place), held)) for place in range(width)]


def readable_table(columns: Sequence[str], rows: Rows) -> tuple[list[tuple[str, ...]], list[bool]]:
    """Rows of text, and which columns hold numbers."""
    done = readable_columns(len(columns), rows)
    return list(zip(*(texts for texts, _ in done), strict=True)), [numeric for _, numeric in done]


def csv_lines(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    yield ",".join(map(_csv_cell, columns))
    for batch in batches(rows):
        for cells in zip(*map(csv_column, batch), strict=True):
            yield ",".join(cells) or '""'  # an empty line would be no row


def csv_column(values: Sequence[Any]) -> list[str]:
    """Each value as a cell, quoted where it must be."""
    column = plain_column(values)
    return exact(column) if holds_numbers(column) else list(map(_csv_cell, column))


def _csv_cell(value: Any) -> str:
    """A spreadsheet runs text that starts like a formula, quoted or not, unless an apostrophe comes first."""
    if isinstance(value, bool):
        return "true" if value else "false"
    text = "" if value is None else str(value)
    if text.isidentifier() or text.isalnum():
        return text
    if isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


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
    template = "  {" + ", ".join(json.dumps(name).replace("%", "%%") + ": %s" for name in columns) + "}"
    objects = (template % cells for batch in batches(rows) for cells in zip(*map(_json_column, batch), strict=True))
    yield "["
    for line, following in pairwise(chain(objects, [None])):
        yield f"{line}," if following else f"{line}"
    yield "]"


def _json_column(values: Sequence[Any]) -> list[str]:
    column = plain_column(values)
    if not holds_numbers(column):
        return [json.dumps(value) if isinstance(value, str) else json_text(value) for value in column]
    return exact(column, "null", ("null", "null"))


def markdown_lines(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    head, body, numeric = _escaped(columns, rows, lambda text: _MARKDOWN.sub(r"\\\g<0>", text))
    yield f"| {' | '.join(head)} |"
    yield "|" + "|".join("---:" if number else "---" for number in numeric) + "|"
    yield from (f"| {' | '.join(cells)} |" for cells in body)


def latex_lines(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    """A `tabular` with the rules of the booktabs package."""
    head, body, numeric = _escaped(columns, rows, lambda text: text.translate(_LATEX))
    yield r"\begin{tabular}{" + "".join("r" if number else "l" for number in numeric) + "}"
    yield from (r"\toprule", " & ".join(head) + r" \\", r"\midrule")
    yield from (" & ".join(cells) + r" \\" for cells in body)
    yield from (r"\bottomrule", r"\end{tabular}")


def _escaped(columns: Sequence[str], rows: Rows, escape: Callable[[str], str]) -> tuple[list[str], Rows, list[bool]]:
    """The heading and the rows, readable and escaped, and which columns hold numbers."""
    done = readable_columns(len(columns), rows)
    body = zip(*(texts if numeric else map(escape, texts) for texts, numeric in done), strict=True)
    return [escape(one_line(name)) for name in columns], body, [numeric for _, numeric in done]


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
