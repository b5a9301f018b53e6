"""A table as an Excel workbook, in which users' text stays text.

openpyxl makes the workbook. The rows are spliced into its sheet as XML, since making an object of every cell would be
nine tenths of the work.
"""

import io
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from html import escape
from itertools import chain, islice
from pathlib import Path
from typing import Any

from studyrunner.errors import UserError
from studyrunner.files import tables
from studyrunner.files.optional import library
from studyrunner.files.values import exact, holds_numbers, one_line, plain_column

MAX_ROWS = 1_048_575
MAX_LETTERS = 32_767  # in a cell


def write(path: Path, columns: Sequence[str], rows: tables.Rows) -> None:
    held = list(islice(rows, MAX_ROWS + 1))
    if len(held) > MAX_ROWS:
        raise UserError(f"A sheet of Excel holds {MAX_ROWS:,} rows, and this table has more. Write CSV or Parquet.")
    openpyxl = library("openpyxl", "An Excel workbook")
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title, sheet.freeze_panes = "table", "A2"
    letters = [openpyxl.utils.get_column_letter(place + 1) for place in range(len(columns))]
    for place, name in enumerate(columns):
        longest = max((len(row[place]) for row in held[:1000] if isinstance(row[place], str)), default=8)
        sheet.column_dimensions[letters[place]].width = min(60, max(len(name), longest) + 3)
    for row, column in ((1, 1), (len(held) + 1, len(columns))):  # the corners, from which the sheet's size is stated
        (corner := sheet.cell(row, column)).quotePrefix = True
    book.save(shell := io.BytesIO())
    _splice(shell, sheet.path.lstrip("/"), _rows(letters, columns, held, corner.style_id), path)


def _splice(shell: io.BytesIO, part: str, rows: Iterator[str], path: Path) -> None:
    with zipfile.ZipFile(shell) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
        for name in source.namelist():
            if name != part:
                target.writestr(name, source.read(name))
        before, after = re.split("(?<=<sheetData>).*(?=</sheetData>)", source.read(part).decode())
        with io.TextIOWrapper(target.open(part, "w"), "utf-8", newline="") as sheet:
            sheet.writelines(chain([before], rows, [after]))


def _rows(letters: list[str], columns: Sequence[str], rows: tables.Rows, literal: int) -> Iterator[str]:
    """`literal` is the style under which Excel keeps a cell as text even after it is edited."""
    cells = "".join(f'<c r="{letter}{{0}}"{{{place}}}</c>' for place, letter in enumerate(letters, 1))
    template = '<row r="{0}">' + cells + "</row>"
    batches = chain(tables.batches([columns]), tables.batches(rows))
    contents = (row for batch in batches for row in zip(*(_column(part, literal) for part in batch), strict=True))
    return (template.format(number, *row) for number, row in enumerate(contents, 1))


def _column(values: Sequence[Any], literal: int) -> list[str]:
    column = plain_column(values)
    if holds_numbers(column) and math.isfinite(sum(filter(None, column))):
        return [f"><v>{text}</v>" if text else ">" for text in exact(column, "", ("", ""))]
    return [_cell(value, literal) for value in column]


def _cell(value: Any, literal: int) -> str:
    """What follows the cell's reference in its element."""
    if value is None:
        return ">"
    if isinstance(value, bool):
        return f' t="b"><v>{value:d}</v>'
    if isinstance(value, int | float) and math.isfinite(value):
        return f"><v>{value}</v>"
    text = one_line(str(value))[:MAX_LETTERS]
    style = f' s="{literal}"' if text.startswith(("=", "#")) else ""
    return f'{style} t="inlineStr"><is><t xml:space="preserve">{escape(text, quote=False)}</t></is>'
