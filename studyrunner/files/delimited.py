"""Text files whose cells are parted by commas, semicolons, tabs, bars or spaces. pyarrow parses them."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from studyrunner.cdm.answers import check_size
from studyrunner.cdm.frames import INVALID
from studyrunner.errors import UserError
from studyrunner.files.layout import SAMPLE, Hints, find_table
from studyrunner.files.table import Column, FileTable
from studyrunner.files.text import decode

ENCODING_CURE = "Name its encoding (--encoding cp1252, for one), save it as UTF-8, or give it its format's extension."
OPEN_QUOTE = "a quotation mark is not closed. Close it, or remove it."


def read(path: Path, hints: Hints) -> FileTable:
    text, encoding = decode(path, hints.encoding, ENCODING_CURE)
    separator = _separator(_first_lines(text), hints)
    text = _unpadded(text, separator)
    unquoted = re.sub(r'"[^"]*"', "", "\n".join(_first_lines(text)))
    width = _usual_width([line.split(separator) for line in unquoted.split("\n")])
    columns = _columns(text, separator, width, path)
    of_several_lines = [column for column in columns if '"' in text and "\n" in "".join(filter(None, column.values))]

    def line(row: int) -> str:
        """pyarrow counts rows, but an editor counts lines: also the empty ones, and those within a quoted cell."""
        for column in [column.take(slice(row)) for column in of_several_lines]:
            row += int(column.each(lambda cell: len(re.findall("\n+", cell or "")), int).sum())
        filled = (number for number, content in enumerate(text.split("\n"), 1) if content)
        return f"line {next(islice(filled, row, None))}"

    for column in of_several_lines:
        # A remark may run over several lines, but a cell with a row's worth of separators has swallowed rows.
        swallows = column.each(lambda cell: "\n" in (cell or "") and cell.count(separator) >= max(3, width - 1), bool)
        if swallows.any():
            raise UserError(f"{path}, {line(int(swallows.argmax()))}: {OPEN_QUOTE}")
    table = find_table(columns, str(path), line, hints)
    if hints.encoding or encoding.startswith("utf"):
        return replace(table, may_be_garbled=bool(hints.encoding))
    note = f"{path} was read as {encoding}. If its names look wrong, give --encoding, or save it as UTF-8."
    return replace(table, notes=(*table.notes, note), may_be_garbled=True)


def _first_lines(text: str) -> list[str]:
    return [line[0] for line in islice(re.finditer(".+", text), SAMPLE)]


def _usual_width(rows: list[list[str]]) -> int:
    """The commonest number of cells. A tie goes to the later rows, since titles come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 1


def _separator(lines: list[str], hints: Hints) -> str:
    """The separator that parts all lines alike and yields the most responses. Names hold spaces, so those come last."""
    parts = "\n".join(lines).split('"')
    parts[1::2] = (quoted.replace("\n", " ") for quoted in parts[1::2])
    lines = [line for line in "".join(parts).split("\n") if line.strip()]
    is_response = cache(lambda cell: hints.score(cell) != INVALID)
    merits = {}
    for separator in ",;\t|":
        rows = [line.split(separator) for line in lines]
        if (width := _usual_width(rows)) > 1:
            is_regular = all(len(row) == width for row in rows)
            merits[separator] = is_regular, sum(map(is_response, chain.from_iterable(rows))), width
    return max(merits, key=merits.__getitem__, default=" ")


def _unpadded(text: str, separator: str) -> str:
    """The text without the spaces that pyarrow would misread: those that align columns, or precede a quoted cell."""
    if separator == " ":
        text = text.replace("\t", " ")
        while "  " in text:
            text = text.replace("  ", " ")
        return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
    if " " in text and ' "' in text:  # the search for one character is many times quicker
        return re.sub(rf'(?<![^{separator}\n]) *("[^"]*(?:""[^"]*)*")', r"\1", text)
    return text


def _columns(text: str, separator: str, width: int, path: Path) -> list[Column]:
    """Every line's cells, titles and header included. Empty lines are skipped.

    pyarrow reads rows of one width and hands back the others, which are then read with the others of their width.
    """
    others = defaultdict(list)

    def set_aside(row: Any) -> str:
        others[row.actual_columns].append((row.number - 1, row.text))
        return "skip"

    def parse(lines: str, width: int) -> list[Column]:
        names = list(map(str, range(width)))
        table = csv.read_csv(
            pa.py_buffer(lines.encode() or b"\n"),
            csv.ReadOptions(column_names=names, use_threads=False),  # with threads, rows have no numbers
            csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        encoded = (column.combine_chunks().dictionary_encode() for column in table.columns)
        # `to_numpy` would import pandas, which takes longer than reading most files.
        return [Column(column.dictionary.to_pylist(), np.from_dlpack(column.indices)) for column in encoded]

    try:
        usual = parse(text, width)
    except pa.ArrowInvalid:  # a row is longer than pyarrow's block of 1 MB
        line = next((number for number, line in enumerate(text.split("\n"), 1) if line.count('"') % 2), None)
        fault = f"line {line}: {OPEN_QUOTE}" if line else "a line is longer than 1 MB. Give each row its own line."
        raise UserError(f"{path}, {fault}") from None
    if not others:
        return usual
    count, widest = len(usual[0]) + sum(map(len, others.values())), max(width, *others)
    check_size(count, widest, path)
    is_usual, parts = np.ones(count, bool), []
    for size, rows in others.items():
        numbers, lines = zip(*rows, strict=True)
        is_usual[list(numbers)] = False
        parts.append((np.array(numbers), parse("\n".join(lines), size)))
    columns = [Column([None], np.zeros(count, np.int32)) for _ in range(widest)]
    for where, part in [(is_usual, usual), *parts]:
        for whole, column in zip(columns, part, strict=False):
            whole.codes[where] = column.codes + len(whole.values)
            whole.values.extend(column.values)
    return columns
