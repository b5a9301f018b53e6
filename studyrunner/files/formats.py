"""Tables as CSV, JSON, Markdown and LaTeX, in which users' text stays text."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

from studyrunner.errors import UserError
from studyrunner.files.tables import Rows, batches, holds_numbers, one_line, plain, plain_column, readable_columns

_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is no emphasis
_LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}  # [ and * would extend a \\
)


def exact(numbers: Sequence[float | None], none: str, infinity: tuple[str, str]) -> list[str]:
    """Each number in the fewest digits that read back as it. `infinity` has the words for the positive and negative."""
    from pydantic_core import to_json  # many times as fast as repr, which would be most of the work of a CSV file

    text = to_json(numbers).decode()[1:-1].replace("null", none)
    return text.replace("-Infinity", infinity[1]).replace("Infinity", infinity[0]).split(",")


def csv_lines(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    yield ",".join(map(_csv_cell, columns))
    for batch in batches(rows):
        for cells in zip(*map(_csv_column, batch), strict=True):
            yield ",".join(cells) or '""'  # an empty line would be no row


def _csv_column(values: Sequence[Any]) -> list[str]:
    column = plain_column(values)
    return exact(column, "", ("inf", "-inf")) if holds_numbers(column) else list(map(_csv_cell, column))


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
