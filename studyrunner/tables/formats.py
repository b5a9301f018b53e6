"""The file formats. In each, users' text stays text.

A text format yields its UTF-8 in pieces, for a file or for standard output. CSV, JSON and Parquet keep every digit, and
hold one chunk of a long table at a time. Each imports its library when it is called, so that commands start quickly.
"""

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from studyrunner.errors import UserError
from studyrunner.tables.columns import Column, Table, chunks, columns, plain, records
from studyrunner.tables.readable import TextColumn, one_line, readable

if TYPE_CHECKING:
    import pyarrow as pa

EXCEL_ROWS = 1_048_575  # what a sheet holds below its heading
_JSON_ROWS = 2000  # rows that are Python objects at one time
_FORMULA = r"(?s)^[\pZ\pC]*[=+\-@]."  # in the syntax of RE2, which Arrow uses
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is no emphasis
LATEX_ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}  # [ and * would extend a \\
)


def csv(table: Table) -> Iterator[bytes]:
    for number, chunk in enumerate(chunks(table)):
        if not number:  # as a row, so that names are guarded and quoted as values are
            yield _csv_rows([Column(column.name, [column.name]) for column in chunk])
        yield _csv_rows(chunk)


def _csv_rows(chunk: list[Column]) -> bytes:
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    arrays = [_csv_cells(column.to_arrow()) for column in chunk]
    if len(arrays) == 1 and arrays[0].null_count:  # an empty line would be no row
        arrays, quoting = [arrays[0].cast(pa.string()).fill_null("")], "needed"
    else:  # Arrow quotes all text or none, and tools such as cut and awk do best with none
        quoting = "needed" if any(map(_needs_quotes, arrays)) else "none"
    rows = pa.table(arrays, names=[column.name for column in chunk])
    write_csv(rows, text := io.BytesIO(), WriteOptions(include_header=False, quoting_style=quoting))
    return text.getvalue()


def _needs_quotes(array: "pa.Array") -> bool:
    import pyarrow.compute as pc

    return array.type == "string" and pc.any(pc.match_substring_regex(array.unique(), r'[,"\r\n]')).as_py()


def _csv_cells(array: "pa.Array") -> "pa.Array":
    import pyarrow.compute as pc

    if array.type == "string":
        # A spreadsheet runs text that starts like a formula, quoted or not, unless an apostrophe comes first.
        coded = array.dictionary_encode()  # so that each distinct text is searched once
        text = coded.dictionary
        is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
        return pc.binary_join_element_wise(pc.if_else(is_formula, "'", ""), text, "").take(coded.indices)
    if array.type == "double" and pc.any(pc.equal(pc.floor(array), array)).as_py():
        # Arrow writes 1.0 as 1, and a reader that judges by the first rows would then take the column for integers.
        text = array.cast("string")
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.binary_join_element_wise(text, pc.if_else(is_whole, ".0", ""), "")
    return array


def json(table: Table) -> Iterator[bytes]:
    """A list with an object for each row, one on each line. JSON has no infinity, so that is null, as NaN is."""
    from pydantic_core import to_json

    opening = b"["
    for chunk in chunks(table):
        names = [column.name for column in chunk]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UserError(f"Two columns are called {repeated[0]!r}, and JSON would lose one. Give one another name.")
        for start in range(0, len(chunk[0].values), _JSON_ROWS):
            rows = records([column.rows(start, start + _JSON_ROWS) for column in chunk])
            yield opening + b"\n  " + b",\n  ".join([to_json(row, inf_nan_mode="null") for row in rows])
            opening = b","
    yield b"[\n]\n" if opening == b"[" else b"\n]\n"


def json_object(value: Any) -> str:
    """Anything that is not a table, such as a whole fit, by the same rules."""
    from pydantic_core import to_json

    return to_json(plain(value), indent=2, inf_nan_mode="null").decode()


def escape_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def markdown(table: Table) -> Iterator[bytes]:
    shown, rows = _escaped(table, escape_markdown)
    rule = "|".join("---:" if column.numeric else "---" for column in shown)
    yield f"| {' | '.join(next(rows))} |\n|{rule}|\n".encode()
    yield "".join(f"| {' | '.join(cells)} |\n" for cells in rows).encode()


def latex(table: Table) -> Iterator[bytes]:
    """A `tabular` with the rules of the booktabs package."""
    shown, rows = _escaped(table, lambda text: text.translate(LATEX_ESCAPES))
    heading, *body = (" & ".join(cells) + r" \\" for cells in rows)
    begin = r"\begin{tabular}{" + "".join("r" if column.numeric else "l" for column in shown) + "}"
    yield "\n".join([begin, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]).encode()


def _escaped(table: Table, escape: Callable[[str], str]) -> tuple[list[TextColumn], Iterator[tuple[str, ...]]]:
    """The readable columns, and their rows with all text escaped. The first row is the heading."""
    shown = [readable(column) for column in columns(table)[0]]
    cells = ([escape(own.heading), *(own.cells if own.numeric else map(escape, own.cells))] for own in shown)
    return shown, zip(*cells, strict=True)


def parquet(table: Table, path: Path) -> None:
    """All chunks must have the types of the first."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:
        writer = None
        for chunk in chunks(table):
            rows = pa.table([column.to_arrow() for column in chunk], names=[column.name for column in chunk])
            writer = writer or stack.enter_context(ParquetWriter(path, rows.schema))
            writer.write_table(rows)


def excel(table: Table, path: Path) -> None:
    import openpyxl

    found, length = columns(table, EXCEL_ROWS)
    if length > EXCEL_ROWS:
        raise UserError(f"A sheet of Excel holds {EXCEL_ROWS:,} rows, and this table has more. Write CSV or Parquet.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("table")
    sheet.freeze_panes = "A2"
    for place, column in enumerate(found, 1):
        longest = max(len(text) for text in [column.name, "0.123456", *column.values[:1000]] if isinstance(text, str))
        sheet.column_dimensions[openpyxl.utils.get_column_letter(place)].width = min(60, longest + 3)

    def cell(value: Any) -> Any:
        if not isinstance(value, str) and value not in (math.inf, -math.inf):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, one_line(str(value)))
        text.data_type, text.quotePrefix = "s", text.data_type != "s"  # or = would start a formula
        return text

    for row in zip(*([column.name, *column.values] for column in found), strict=True):
        sheet.append(list(map(cell, row)))
    book.save(path)
