"""A table as an Excel workbook, in which users' text stays text."""

import math
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from studyrunner.errors import UserError
from studyrunner.files.optional import library
from studyrunner.tables import text as tables
from studyrunner.tables.values import one_line, plain

MAX_ROWS = 1_048_575


def write(path: Path, columns: Sequence[str], rows: tables.Rows) -> None:
    held = list(islice(rows, MAX_ROWS + 1))
    if len(held) > MAX_ROWS:
        raise UserError(f"A sheet of Excel holds {MAX_ROWS:,} rows, and this table has more. Write CSV or Parquet.")
    openpyxl = library("openpyxl", "An Excel workbook")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("table")
    sheet.freeze_panes = "A2"
    for place, name in enumerate(columns):
        longest = max((len(row[place]) for row in held[:1000] if isinstance(row[place], str)), default=8)
        letter = openpyxl.utils.get_column_letter(place + 1)
        sheet.column_dimensions[letter].width = min(60, max(len(name), longest) + 3)

    def cell(value: Any) -> Any:
        value = plain(value)
        if not isinstance(value, str) and not (isinstance(value, float) and math.isinf(value)):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, one_line(str(value)))
        text.data_type, text.quotePrefix = "s", text.data_type != "s"  # or = would start a formula
        return text

    for row in (columns, *held):
        sheet.append([cell(value) for value in row])
    book.save(path)
