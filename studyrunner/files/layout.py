"""Where the table is among the cells of a sheet or a text file: under a title, with a header or without."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, takewhile
from typing import Any

import numpy as np

from studyrunner.cdm.frames import ID_COLUMNS, INVALID, counts_rows, key, label
from studyrunner.errors import UserError
from studyrunner.files.table import Codes, Column, FileTable, meaning, score
from studyrunner.phrases import counted, shortened

SAMPLE = 200  # rows that the layout is read from

Merged = Sequence[tuple[tuple[int, int], tuple[int, int]]]  # the first and the last (row, column) of merged cells


@dataclass(frozen=True)
class Hints:
    """What is known of a file before it is read."""

    names: Collection[str] = ()  # keys that the header should hold
    missing: Codes = ()
    headed: bool = True  # False if it is known to have no header
    sheet: str | None = None
    encoding: str | None = None
    wrong: Codes = ()
    ignore: frozenset[str] = frozenset()  # keys of the columns that will not be used
    sheet_option: str = "--sheet"
    answers: Codes = ()  # the right ones, if the cells are raw answers
    item_counts: Collection[int] = ()  # how many items there may be

    def score(self, cell: Any) -> int:
        """A cell as 0, 1, MISSING or INVALID, to tell answers from names. An empty cell is no sign of either."""
        found = score(cell, {*self.missing, *self.wrong})
        is_raw = found == INVALID and self.answers and (len(key(cell)) == 1 or meaning(cell) in self.answers)
        return 1 if is_raw else found

    def is_run_of_answers(self, text: str) -> bool:
        """Whether a cell could be a person's answers with no separator, such as 010110."""
        letters = [answer for answer in self.answers if isinstance(answer, str) and len(answer) == 1]
        codes = "".join(code for code in (*self.missing, *self.wrong) if isinstance(code, str) and len(code) == 1)
        options = f"a-{max('e', *letters)}" if letters else ""
        is_possible = len(text) > 1 and len(text) in self.item_counts and text not in self.names
        return is_possible and bool(re.fullmatch(rf"[\d.*_\-{options}{re.escape(codes)}]+", text))


def find_table(
    columns: list[Column], source: str, row: Callable[[int], str], hints: Hints, merged: Merged = ()
) -> FileTable:
    """The table in these columns of a whole file. A row that stops early has None for the cells that it lacks."""
    head = [column.take(slice(SAMPLE)).each(lambda cell: cell if cell is None else label(cell)) for column in columns]
    rows = [[cell for cell in cells if cell is not None] for cells in zip(*head, strict=True)]
    names, start, notes = _header(rows, source, hints, merged)
    body = [column.take(slice(start, None)) for column in columns]
    table = FileTable(source, names, body, row=lambda number: row(start + number), notes=notes)
    return _rectangular(table, len(names or rows[start]))


def empty_rows(columns: list[Column]) -> np.ndarray:
    """The numbers of the rows with nothing in them. Each column rules out the rows that it fills."""
    rows = np.arange(len(columns[0]))
    for column in sorted(columns, key=lambda column: len(column.values)):
        rows = rows[column.take(rows).each(lambda cell: not label(cell), bool)]
    return rows


def _header(
    rows: list[list[str]], source: str, hints: Hints, merged: Merged
) -> tuple[tuple[str, ...] | None, int, tuple[str, ...]]:
    """The columns' names if there are any, the number of the first row of data, and notes."""
    key_of, score_of = cache(key), cache(hints.score)
    keys = [list(map(key_of, row)) for row in rows]
    filled = [number for number, row in enumerate(keys) if any(row)]
    if not filled:
        raise UserError(f"{source} is empty. Save or export it again.")
    expected = set(hints.names)
    widest = max(sum(map(bool, row)) for row in keys)

    def is_data(row: Sequence[str]) -> bool:
        """Responses outnumber the different words in a row of data. A header is words, or numbers that count up."""
        if len(numbers := [cell for cell in row if cell.isdecimal()]) > 2 and counts_rows(numbers):
            return False
        scores = [score_of(cell) for cell in row if cell]
        if len(named := expected.intersection(row)) > 1 and 2 * len(named) > len(scores) > 3 and hints.answers:
            return False  # items may be called a, b and c, but then no name repeats
        if not named and any(len(scores) < len(cell) and hints.is_run_of_answers(cell) for cell in row):
            return True
        words = {cell for cell in row if score_of(cell) == INVALID}
        return scores.count(0) + scores.count(1) >= len(words) or len(scores) - scores.count(INVALID) > len(words)

    def is_title(row: Sequence[str]) -> bool:
        """A title has few cells, and no responses unless it is too short to be a row of the table."""
        count = sum(map(bool, row))
        return len(row) == 1 < widest or (count <= 2 and count < widest - 1 and not is_data(row))

    # The header stands above the data, whose own numbers may happen to be the names of items.
    first_data = next((row for row in filled if sum(map(bool, keys[row])) > 2 and is_data(keys[row])), len(keys))
    top = max([row for row in filled if row <= first_data], key=lambda number: len(expected.intersection(keys[number])))
    headed = len(expected.intersection(keys[top])) >= 2 and not is_data(keys[top])
    if not headed:
        # In a table of two columns a title is as wide as the header, which only a usual name then tells from it.
        above_data = takewhile(lambda number: not is_data(keys[number]), filled if widest <= 2 else ())
        usual = (number for number in above_data if any(cell in ID_COLUMNS for cell in keys[number]))
        top = next(chain(usual, (number for number in filled if not is_title(keys[number]))), filled[0])
        headed = hints.headed and not is_data(keys[top])
    notes = []
    if headed:
        top = max([top, *(bottom for (first, _), (bottom, _) in merged if first <= top and bottom in filled)])
    if above := filled.index(top):
        text = shortened(label(" ".join(rows[filled[0]])))
        notes.append(f"{source}: skipped {counted(above, 'line')} above the table, from {text!r}.")
    if not headed:
        return None, top, tuple(notes)
    names = _names(rows, top, merged)
    if _has_row_names(len(names), [keys[number] for number in filled[above + 1 :]]):
        notes.append(f"{source}: the header is one name short, so the first column was read as the names of the rows.")
        names = ("", *names)
    return names, top + 1, tuple(notes)


def _names(rows: list[list[str]], top: int, merged: Merged) -> tuple[str, ...]:
    """The header's names. A filled column without one takes that of the merged cell, or the upper header, over it."""
    names, upper = list(rows[top]), rows[top - 1] if top and sum(map(bool, rows[top - 1])) > 1 else []
    for place, name in enumerate(names):
        if not name and any(any(row[place : place + 1]) for row in rows[top + 1 :]):
            over = (left for (first, left), (last, right) in merged if first <= top <= last and left < place <= right)
            names[place] = next((names[left] for left in over), "".join(upper[place : place + 1]))
    return tuple(names)


def _has_row_names(width: int, body: list[list[str]]) -> bool:
    """R's write.table leaves the first column without a heading."""
    if not body or any(len(row) != width + 1 for row in body) or not any(row[-1] for row in body):
        return False
    return len({row[0] for row in body}) == len(body)


def _rectangular(table: FileTable, width: int) -> FileTable:
    """The table cut to its width, without lines of mere padding. A row with too few or too many cells is refused.

    A row may run on with empty cells, and may leave off last columns that have no name.
    """
    columns = table.values
    last = max(place for place, name in enumerate(table.names) if name) if table.names else width - 1
    uneven = columns[last].each(lambda cell: cell is None, bool)
    for column in columns[width:]:
        uneven |= column.each(lambda cell: bool(label(cell)), bool)
    table = replace(table, values=columns[:width])
    if not uneven.any():
        return table
    if len(faulty := np.setdiff1d(np.flatnonzero(uneven), empty_rows(columns))):
        cells = [cell for column in columns if (cell := column.values[column.codes[faulty[0]]]) is not None]
        raise UserError(
            f"{table.source}, {table.row(faulty[0])} ({shortened(label(cells[0]))!r}) has "
            f"{counted(len(cells), 'cell')}, but the {'header' if table.names else 'first row'} has {width}. Give it "
            "a cell for each column (NA for a missing one), or remove the line if it is not part of the table."
        )
    return table.take(np.flatnonzero(~uneven))
