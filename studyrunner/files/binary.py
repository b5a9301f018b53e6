"""Excel, SPSS, Stata and Parquet files. Their libraries come with the extra `formats`."""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from studyrunner.cdm.data import cells, refuse_size
from studyrunner.cdm.data.table import Table, vector
from studyrunner.errors import UserError
from studyrunner.files.layout import SAMPLE, Hints, locate
from studyrunner.files.optional import library
from studyrunner.files.text import MAX_BYTES, read_bytes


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


def excel(path: Path, hints: Hints) -> Table:
    openpyxl = library("openpyxl", path)
    with _opened(path, "an Excel workbook") as content:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MAX_BYTES:
            raise UserError(f"{path} unpacks to more than the limit of 1 GiB. Save the sheet as CSV.")
        sheet = _sheet(openpyxl.load_workbook(content, read_only=True, data_only=True), path, hints.sheet)
        rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
    source = f"{path} (sheet {sheet.title})"
    for row in rows:
        while row and row[-1] is None:
            row.pop()
    while rows and not rows[-1]:  # formatting alone can reach far below the table
        rows.pop()
    width = max(map(len, rows), default=0)
    layout = locate([row + [None] * (width - len(row)) for row in rows[:SAMPLE]], source, hints)
    body = rows[layout.start :]
    refuse_size(len(body), width, source)
    values = np.array([row + [None] * (width - len(row)) for row in body], dtype=object).reshape(len(body), width)
    return Table(source, layout.names, list(values.T), None, lambda row: f"row {layout.start + row + 1}", layout.notes)


def _sheet(workbook: Any, path: Path, name: str | None) -> Any:
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs state the size wrongly
    if name is None:
        visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        found = [sheet for sheet in visible if _holds_responses(sheet)] or visible
    else:
        found = [sheet for sheet in workbook.worksheets if cells.key(sheet.title) == cells.key(name)]
    if len(found) != 1:
        problem = "has several sheets" if found else f"has no sheet {name!r}"
        raise UserError(f"{path} {problem}. Choose from {cells.listed(workbook.sheetnames)} with --sheet or --q-sheet.")
    return found[0]


def _holds_responses(sheet: Any) -> bool:
    """A sheet of notes has no zeros and ones."""
    return any(cells.response(value) in (0, 1) for row in islice(sheet.values, SAMPLE) for value in row)


def _shown(cell: Any) -> Any:
    """An id such as 0007 is often the number 7 under the format 0000."""
    if type(cell.value) is int and len(form := cell.number_format) > 1 and not form.strip("0"):
        return str(cell.value).zfill(len(form))
    return cell.value


def _labelled(function: str, kind: str) -> Callable[[Path, Hints], Table]:
    def read(path: Path, hints: Hints) -> Table:
        reader = getattr(library("pyreadstat", path), function)
        with _opened(path, kind):
            about = reader(str(path), metadataonly=True)[1]
            refuse_size(about.number_rows or 0, about.number_columns, str(path))
            frame, about = reader(str(path))
        columns = [vector(frame[name]) for name in frame]
        labels = {place: about.variable_value_labels.get(name, {}) for place, name in enumerate(frame)}
        return Table(str(path), tuple(frame), columns, labels=labels)

    return read


def parquet(path: Path, hints: Hints) -> Table:
    reader = library("pyarrow.parquet", path)
    with _opened(path, "Parquet") as content:
        file = reader.ParquetFile(content)
        refuse_size(file.metadata.num_rows, file.metadata.num_columns, str(path))
        table = Table.of(file.read().to_pandas(), str(path))
    return Table(table.source, table.names, [table.column(place) for place in range(table.shape[1])], table.index)


def _unsupported(path: Path, hints: Hints) -> Table:
    raise UserError(f"{path}: files of the type {path.suffix} cannot be read. Save the table as .xlsx or as CSV.")


READERS: dict[str, Callable[[Path, Hints], Table]] = {
    **dict.fromkeys((".xlsx", ".xlsm"), excel),
    **dict.fromkeys((".sav", ".zsav"), _labelled("read_sav", "an SPSS file")),
    ".dta": _labelled("read_dta", "a Stata file"),
    **dict.fromkeys((".parquet", ".pq"), parquet),
    **dict.fromkeys(
        (".xls", ".xlsb", ".ods", ".numbers", ".rds", ".rda", ".rdata", ".json", ".zip", ".gz"), _unsupported
    ),
}
