"""Text files whose cells are parted by commas, semicolons, tabs, bars or spaces."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path

import numpy as np

from studyrunner.cdm.data import cells
from studyrunner.cdm.data.table import Table
from studyrunner.errors import UserError
from studyrunner.files import regular
from studyrunner.files.layout import SAMPLE, Hints, Layout, locate
from studyrunner.files.text import open_text

BLOCK = 1 << 18  # cells held as lists at a time

Record = tuple[int, list[str]]  # the line on which a row starts, from 1, and its cells


def read(path: Path, hints: Hints) -> Table:
    stream = open_text(path)
    separator = _separator("".join(islice(stream, SAMPLE)), hints)

    def records() -> Iterator[Record]:
        stream.seek(0)
        return _records(stream, separator, str(path))

    head = list(islice(records(), SAMPLE))
    layout = locate([row for _, row in head], str(path), hints)

    def body() -> Iterator[Record]:
        """Without empty lines. A full row of bare separators stays, as it may be a person who gave no answers."""
        rows = islice(records(), layout.start, None)
        return ((line, row) for line, row in rows if len(row) == layout.width > 1 or "".join(row).strip())

    columns = None
    if layout.start < len(head) and layout.width > 1:
        stream.seek(0)
        for _ in range(head[layout.start][0] - 1):
            stream.readline()
        columns = regular.columns(stream, separator, layout.width, layout.least)
    columns = columns or _irregular(body(), layout, str(path))
    notes = layout.notes
    if not stream.encoding.lower().startswith(("ascii", "utf")):
        notes += (f"{path} was read as {stream.encoding}. If its names look wrong, save it as UTF-8.",)
    return Table(
        str(path), layout.names, columns, None, lambda row: f"line {next(islice(body(), row, None))[0]}", notes
    )


def _records(lines: Iterable[str], separator: str, source: str) -> Iterator[Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            if reader.line_num > line and any(regular.swallows_rows(cell, separator, len(row)) for cell in row):
                raise csv.Error
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(f"{source}, line {line}: a quotation mark is not closed. Close it, or remove it.") from None


def _separator(text: str, hints: Hints) -> str:
    """The separator that yields the most responses. Names hold spaces, so a space is the last choice."""
    parts = text.split('"')
    parts[1::2] = (quoted.replace("\n", " ") for quoted in parts[1::2])
    lines = "".join(parts).split("\n")
    is_response = cache(lambda cell: cells.response(cell, hints.missing) != cells.INVALID)
    scores = {}
    for separator in ",;\t|":
        rows = [line.split(separator) for line in lines if line.strip()]
        if rows and (width := Counter(map(len, reversed(rows))).most_common(1)[0][0]) > 1:
            scores[separator] = sum(map(is_response, chain.from_iterable(rows))), width
    return max(scores, key=scores.__getitem__, default=" ")


def _irregular(body: Iterator[Record], layout: Layout, source: str) -> list[np.ndarray]:
    """The columns of a file that `regular` declined, or else its first fault."""
    width, names = layout.width, layout.names

    def fitted(record: Record) -> list[str]:
        line, row = record
        if len(row) < layout.least or any(cell.strip() for cell in row[width:]):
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
