"""The files of SPSS, Stata and Parquet, and the reader of each format that is not text."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from studyrunner.cdm.answers import check_size
from studyrunner.cdm.frames import Table
from studyrunner.errors import UserError
from studyrunner.files.layout import Hints
from studyrunner.files.optional import library
from studyrunner.files.table import Column, FileTable, UserMissing
from studyrunner.files.text import opened
from studyrunner.files.workbooks import workbook


def _with_value_labels(function: str, kind: str, path: Path, hints: Hints) -> FileTable:
    reader = getattr(library("pyreadstat", path), function)
    with opened(path, kind):
        about = reader(str(path), metadataonly=True)[1]
        check_size(about.number_rows or 0, about.number_columns, path)
        frame, about = reader(str(path), user_missing=True)
    table = _from_frame(frame, path, about.variable_value_labels)
    columns = [
        _with_user_missing(column, about.missing_ranges.get(name, ()), about.missing_user_values.get(name, ()))
        for name, column in zip(frame.columns, table.values, strict=True)
    ]
    return replace(table, values=columns)


def _with_user_missing(column: Column, ranges: list[dict[str, Any]], letters: list[str]) -> Column:
    """SPSS declares ranges of values missing, and Stata has the missing values .a to .z."""

    def marked(cell: Any) -> Any:
        if cell in letters:
            return UserMissing.of(f".{cell}", column.labels.get(cell, ""))
        if cell != "" and any(bounds["lo"] <= cell <= bounds["hi"] for bounds in ranges):
            return UserMissing.of(cell, column.labels.get(cell, ""))
        return cell

    return replace(column, values=list(map(marked, column.values))) if ranges or letters else column


def _parquet(path: Path, hints: Hints) -> FileTable:
    from pyarrow.parquet import ParquetFile

    with opened(path, "Parquet") as content:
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
        # A missing cell had the code -1.
        columns.append(Column(["", *values.tolist()], codes + 1, labels.get(name, {}), cells.dtype))
    table = Table.of(frame, str(path))
    return FileTable(table.source, table.names, columns, table.index, table.numbers, index_name=table.index_name)


def _unsupported(path: Path, hints: Hints) -> FileTable:
    raise UserError(f"{path}: files of the type {path.suffix} cannot be read. Save the table as .xlsx or as CSV.")


READERS: dict[str, Callable[[Path, Hints], FileTable]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), workbook),
    **dict.fromkeys((".sav", ".zsav"), partial(_with_value_labels, "read_sav", "an SPSS file")),
    ".dta": partial(_with_value_labels, "read_dta", "a Stata file"),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".numbers", ".rds", ".rda", ".rdata", ".json", ".zip", ".gz"), _unsupported),
}
