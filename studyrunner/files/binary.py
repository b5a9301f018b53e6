"""Workbooks, and the files of SPSS, Stata and Parquet."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from studyrunner.cdm.data import check_size
from studyrunner.cdm.frames import Table, factorize, key
from studyrunner.errors import UserError
from studyrunner.files.layout import SAMPLE, Hints, find_table
from studyrunner.files.optional import library
from studyrunner.files.table import Column, FileTable, score
from studyrunner.files.text import MAX_BYTES, read_bytes
from studyrunner.phrases import listed


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[io.BytesIO]:
    """The libraries raise errors of many types for a damaged file, and warn of styles that don't matter here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield io.BytesIO(read_bytes(path))
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(
            f"{path} cannot be read as {kind} ({error}). Save it again, with no password, or as CSV."
        ) from None


def workbook(path: Path, hints: Hints) -> FileTable:
    from python_calamine import CalamineWorkbook, CellError

    with _opened(path, "a workbook") as content:
        archive = zipfile.ZipFile(content) if zipfile.is_zipfile(content) else None
        if archive and sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise UserError(f"{path} unpacks to more than the limit of 1 GiB. Save the sheet as CSV.")
        content.seek(0)
        sheet = _sheet(CalamineWorkbook.from_filelike(content), path, hints.sheet)
        check_size(sheet.total_height, sheet.total_width, path)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        if (
            archive
            and "xl/styles.xml" in archive.namelist()
            and re.search(b'Code="00+"', archive.read("xl/styles.xml"))
        ):
            _restore_leading_zeros(rows, library("openpyxl", path).load_workbook(content, read_only=True)[sheet.name])
    cells = ([cell.value if type(cell) is CellError else cell for cell in column] for column in zip(*rows, strict=True))
    columns = [Column(*factorize(column)) for column in cells]
    return find_table(columns, f"{path} (sheet {sheet.name})", lambda row: f"row {row + 1}", hints)


def _sheet(book: Any, path: Path, name: str | None) -> Any:
    """The sheet of that name, or else the only visible one that holds a 0 or a 1, as a sheet of notes does not."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if name is None:
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [sheet.name for sheet in sheets if key(sheet.name) == key(name)]
    found = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    found = [
        sheet
        for sheet in found
        if any(score(cell, ()) in (0, 1) for row in sheet.to_python(nrows=SAMPLE) for cell in row)
    ] or found
    if len(found) != 1:
        problem = "has several sheets" if found else f"has no sheet {name!r}"
        raise UserError(f"{path} {problem}. Choose from {listed(book.sheet_names)} with --sheet or --q-sheet.")
    return found[0]


def _restore_leading_zeros(rows: list[list[Any]], sheet: Any) -> None:
    """An id such as 0007 is often the number 7 under the format 0000. calamine reads no formats, but openpyxl does."""
    sheet.reset_dimensions()  # some programs state the size wrongly
    for values, cells in zip(rows, sheet.iter_rows(), strict=False):
        for place, (value, cell) in enumerate(zip(values, cells, strict=False)):
            if type(value) in (int, float) and value % 1 == 0 and re.fullmatch("00+", cell.number_format or ""):
                values[place] = str(int(value)).zfill(len(cell.number_format))


def _with_value_labels(function: str, kind: str, path: Path, hints: Hints) -> FileTable:
    reader = getattr(library("pyreadstat", path), function)
    with _opened(path, kind):
        about = reader(str(path), metadataonly=True)[1]
        check_size(about.number_rows or 0, about.number_columns, path)
        frame, about = reader(str(path))
    return _from_frame(frame, path, about.variable_value_labels)


def _parquet(path: Path, hints: Hints) -> FileTable:
    from pyarrow.parquet import ParquetFile

    with _opened(path, "Parquet") as content:
        file = ParquetFile(content)
        check_size(file.metadata.num_rows, file.metadata.num_columns, path)
        return _from_frame(file.read().to_pandas(), path, {})


def _from_frame(frame: Any, path: Path, labels: Mapping[str, Mapping[Any, str]]) -> FileTable:
    columns = []
    for name, cells in frame.items():
        try:
            codes, values = cells.factorize()
        except TypeError:  # the cells are lists or records
            codes, values = cells.astype(str).factorize()
        columns.append(Column(["", *values.tolist()], codes + 1, labels.get(name, {})))  # a missing cell had code -1
    table = Table.of(frame, str(path))
    return FileTable(table.source, table.names, columns, table.index)


def _unsupported(path: Path, hints: Hints) -> FileTable:
    raise UserError(f"{path}: files of the type {path.suffix} cannot be read. Save the table as .xlsx or as CSV.")


READERS: dict[str, Callable[[Path, Hints], FileTable]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), workbook),
    **dict.fromkeys((".sav", ".zsav"), partial(_with_value_labels, "read_sav", "an SPSS file")),
    ".dta": partial(_with_value_labels, "read_dta", "a Stata file"),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".numbers", ".rds", ".rda", ".rdata", ".json", ".zip", ".gz"), _unsupported),
}
