"""A workbook's sheet as its user sees it. calamine reads the values, and `sheet_xml` what calamine leaves out."""

import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from studyrunner.cdm.answers import check_size
from studyrunner.cdm.frames import factorize, key
from studyrunner.errors import UserError
from studyrunner.files import sheet_xml
from studyrunner.files.layout import SAMPLE, Hints, Merged, find_table
from studyrunner.files.optional import library
from studyrunner.files.table import Column, FileTable
from studyrunner.files.text import MAX_BYTES, opened
from studyrunner.phrases import counted, listed

UNCALCULATED = "=..."  # stands for a formula whose value was not stored


def workbook(path: Path, hints: Hints) -> FileTable:
    from python_calamine import CalamineWorkbook, CellError

    with opened(path, "a workbook") as content:
        archive = zipfile.ZipFile(content) if zipfile.is_zipfile(content) else None
        if archive and sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise UserError(f"{path} unpacks to more than the limit of 1 GiB. Save the sheet as CSV.")
        has_merges = not (archive and "content.xml" in archive.namelist())  # calamine finds none in OpenDocument
        content.seek(0)
        sheet = _sheet(CalamineWorkbook.from_filelike(content), path, hints, has_merges)
        hidden, uncalculated = sheet_xml.hidden_and_uncalculated(archive, sheet.name) if archive else ([], [])
        height = max([sheet.total_height, *(row for row, _ in uncalculated)])
        width = max([sheet.total_width, *(place for _, place in uncalculated)])
        check_size(height, width, path)
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        if archive and re.search(b'Code="00+"', sheet_xml.part(archive, "xl/styles.xml")):
            _restore_leading_zeros(
                rows, sheet_xml.transitional(archive) if sheet_xml.is_strict(archive) else content, path, sheet.name
            )
        merged = sheet.merged_cell_ranges if has_merges else []
    if uncalculated:
        rows = [[*row, *[""] * (width + 1 - len(row))] for row in [*rows, *[[]] * (height + 1 - len(rows))]]
        for row, place in uncalculated:
            rows[row][place] = UNCALCULATED
    _fill_down(rows, merged)
    cells = ([cell.value if type(cell) is CellError else cell for cell in column] for column in zip(*rows, strict=True))
    columns = [Column(*factorize(column)) for column in cells]
    table = find_table(columns, f"{path} (sheet {sheet.name})", lambda row: f"row {row + 1}", hints, merged)
    if uncalculated:
        _refuse_uncalculated(table, hints)
    first = len(rows) - table.shape[0]
    if hidden := [row for row in hidden if first <= row < len(rows) and any(cell != "" for cell in rows[row])]:
        note = (
            f"{table.source}: {counted(len(hidden), 'hidden row')} (first at row {hidden[0] + 1}) "
            f"{'was' if len(hidden) == 1 else 'were'} read like the others. To leave a row out, delete it."
        )
        table = replace(table, notes=(*table.notes, note))
    return table


def _sheet(book: Any, path: Path, hints: Hints, has_merges: bool) -> Any:
    """The sheet that is named, or else the only visible one that holds an answer, as a sheet of notes does not."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if not sheets:
        raise UserError(f"{path} holds no sheet of cells that can be read. Save it again as .xlsx, or as CSV.")
    if hints.sheet is None:
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [sheet.name for sheet in sheets if key(sheet.name) == key(hints.sheet)]
    found = [book.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names]
    found = [
        sheet
        for sheet in found
        if any(hints.score(cell) in (0, 1) for row in sheet.to_python(nrows=SAMPLE) for cell in row)
    ] or found
    if len(found) != 1:
        problem = (
            "has several sheets" if found else f"has no sheet {hints.sheet!r}" if hints.sheet else "shows no sheet"
        )
        raise UserError(f"{path} {problem}. Choose from {listed(book.sheet_names)} with {hints.sheet_option}.")
    return found[0]


def _restore_leading_zeros(rows: list[list[Any]], content: io.BytesIO, path: Path, name: str) -> None:
    """An id such as 0007 is often the number 7 under the format 0000. calamine reads no formats, but openpyxl does."""
    sheet = library("openpyxl", path).load_workbook(content, read_only=True)[name]
    sheet.reset_dimensions()  # some programs state the size wrongly
    for values, cells in zip(rows, sheet.iter_rows(), strict=False):
        for place, (value, cell) in enumerate(zip(values, cells, strict=False)):
            if type(value) in (int, float) and value % 1 == 0 and re.fullmatch("00+", cell.number_format or ""):
                values[place] = str(int(value)).zfill(len(cell.number_format))


def _fill_down(rows: list[list[Any]], merged: Merged) -> None:
    """A cell that is merged over several rows, such as a heading or a class, holds for each of them."""
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]


def _refuse_uncalculated(table: FileTable, hints: Hints) -> None:
    for place, column in enumerate(table.values):
        marked = column.each(lambda cell: cell == UNCALCULATED, bool)
        is_ignored = table.keys[place] in hints.ignore or (not table.names and str(place + 1) in hints.ignore)
        if (marked.any() and not is_ignored) or table.name(place) == UNCALCULATED:
            row = table.row(int(np.argmax(marked))) if marked.any() else "the header"
            raise UserError(
                f"{table.source}, {row}, column {table.name(place)}: the formula has no stored value, as happens when "
                "a script writes the file. Open it in a spreadsheet program, recalculate it and save it."
                + (
                    f" If the column is not needed, {table.how_to_leave_out(table.name(place))}."
                    if marked.any()
                    else ""
                )
            )
