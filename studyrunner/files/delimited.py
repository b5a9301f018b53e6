"""Text files whose cells are parted by commas, semicolons, tabs, bars or spaces."""

import csv
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from studyrunner.cdm.data import cells
from studyrunner.cdm.data.table import Table
from studyrunner.errors import UserError
from studyrunner.files.layout import SAMPLE, Hints, Layout, locate
from studyrunner.files.text import open_text

BLOCK = 1 << 18  # cells parsed at a time, few enough to stay in the processor's cache

Record = tuple[int, list[str]]  # the line on which a row starts, from 1, and its cells


def read(path: Path, hints: Hints) -> Table:
    stream = open_text(path)
    separator = _separator(list(islice(stream, SAMPLE)), hints)

    def records() -> Iterator[Record]:
        stream.seek(0)
        return _records(stream, separator, str(path))

    head = list(islice(records(), SAMPLE))
    layout = locate([row for _, row in head], str(path), hints)

    def body() -> Iterator[Record]:
        return ((line, row) for line, row in islice(records(), layout.start, None) if "".join(row).strip())

    sample = [(line, row) for line, row in head[layout.start :] if "".join(row).strip()]
    columns = _regular(stream, separator, sample, layout, hints) or _irregular(body(), layout, str(path))
    return Table(
        str(path), layout.names, columns, None, lambda row: f"line {next(islice(body(), row, None))[0]}", layout.notes
    )


def _records(lines: Iterable[str], separator: str, source: str) -> Iterator[Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            if reader.line_num > line and any(cell.count(separator) > 2 and "\n" in cell for cell in row):
                raise csv.Error  # rows were swallowed into one cell
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(f"{source}, line {line}: a quotation mark is not closed. Close it, or remove it.") from None


def _separator(lines: list[str], hints: Hints) -> str:
    """The separator that yields the most responses. Names hold spaces, so those count only if nothing else parts cells."""
    is_response = cache(lambda cell: cells.response(cell, hints.missing) != cells.INVALID)
    scores = {}
    for separator in ",;\t|":
        rows = [line.split(separator) for line in lines if line.strip()]
        if rows and (width := Counter(map(len, reversed(rows))).most_common(1)[0][0]) > 1:
            scores[separator] = sum(is_response(cell.strip('"\n')) for row in rows for cell in row), width
    return max(scores, key=scores.__getitem__, default=" ")


def _regular(
    stream: TextIO, separator: str, sample: list[Record], layout: Layout, hints: Hints
) -> list[np.ndarray] | None:
    """NumPy's reader, which is several times as fast as the csv module; None unless it is sure to give the same.

    Columns that begin with responses are read as short bytes, so that no cell of them becomes a Python object.
    """
    if not sample or any(len(row) != layout.width for _, row in sample):
        return None
    kinds = [_kind(set(column), hints) for column in zip(*(row for _, row in sample), strict=True)]
    dtype = np.dtype([(f"c{place}", kind) for place, kind in enumerate(kinds)])
    stream.seek(0)
    lines, size = islice(stream, sample[0][0] - 1, None), max(1, BLOCK // layout.width)
    parts: list[list[np.ndarray]] = [[] for _ in kinds]
    delimiter = None if separator == " " else separator
    while chunk := list(islice(lines, size)):
        try:
            with warnings.catch_warnings(action="ignore"):  # of a block with only empty lines
                block = np.loadtxt(chunk, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
        except ValueError:
            return None
        spans_lines = len(block) != len(chunk) - chunk.count("\n") or chunk[-1].count('"') % 2
        if spans_lines or (delimiter and f'{delimiter} "' in "".join(chunk)):  # NumPy keeps a quote after a space
            return None
        for part, name in zip(parts, dtype.names or (), strict=True):
            part.append(block[name].copy())
    columns = [np.concatenate(parts.pop(0)) for _ in kinds]
    if any(
        column.dtype.kind == "S" and column.view("u1")[column.itemsize - 1 :: column.itemsize].any()
        for column in columns
    ):
        return None  # a cell may have been cut short
    return _without_empty_rows(columns)


def _kind(values: set[str], hints: Hints) -> str:
    longest = max(map(len, values))
    if longest > 7 or any(cells.response(value, hints.missing) == cells.INVALID for value in values):
        return "O"
    return "S4" if longest < 4 else "S8"


def _without_empty_rows(columns: list[np.ndarray]) -> list[np.ndarray]:
    """Spreadsheets save rows of bare separators."""
    empty = np.arange(len(columns[0]))
    for column in sorted(columns, key=lambda column: column.dtype.kind != "S"):
        part = column if len(empty) == len(column) else column[empty]
        empty = empty[np.strings.str_len(np.strings.strip(part if part.dtype.kind == "S" else part.astype(str))) == 0]
    return [np.delete(column, empty) for column in columns] if len(empty) else columns


def _irregular(body: Iterator[Record], layout: Layout, source: str) -> list[np.ndarray]:
    width, names = layout.width, layout.names
    least = width if names is None else max(place for place, name in enumerate(names) if name) + 1

    def fitted(record: Record) -> list[str]:
        line, row = record
        if len(row) < least or any(cell.strip() for cell in row[width:]):
            raise UserError(
                f"{source}, line {line} ({cells.shortened(row[0])!r}) has {cells.counted(len(row), 'cell')}, but the "
                f"{'header' if names else 'first row'} has {width}. Give it a cell for each column "
                "(NA for a missing one), or remove the line if it is not part of the table."
            )
        return row if len(row) == width else (row + [""] * width)[:width]

    blocks = [np.zeros((0, width), dtype=object)]
    while rows := list(map(fitted, islice(body, max(1, BLOCK // width)))):
        blocks.append(np.array(rows, dtype=object))
    return list(np.concatenate(blocks).T)
