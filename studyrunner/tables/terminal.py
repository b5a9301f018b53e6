"""A table laid out for a terminal of a given width. No value is ever cut short."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, zip_longest

from rich.cells import cell_len, chop_cells

from studyrunner.tables.text import Rows, readable_columns
from studyrunner.tables.values import one_line

GAP = 2
PROSE = 28  # text longer than this may wrap


@dataclass
class Column:
    name: str
    cells: list[str]
    numeric: bool

    @cached_property
    def is_ascii(self) -> bool:
        return "".join(self.cells).isascii()

    @cached_property
    def widest(self) -> int:
        return max(map(len if self.is_ascii else cell_len, self.cells), default=0)

    @property
    def full(self) -> int:
        return max(self.widest, cell_len(self.name))

    @property
    def least(self) -> int:
        """The width with the heading broken at its underscores and spaces, and prose wrapped."""
        return min(PROSE, max([1, self.widest, *(cell_len(word.rstrip()) for word in _words(self.name))]))

    def padded(self, text: str, width: int) -> str:
        pad = " " * (width - cell_len(text))
        return pad + text if self.numeric else text + pad


def lines(names: Sequence[str], rows: Rows, width: int) -> Iterator[str]:
    """A table that is too wide gives up, in turn: columns that never change, which are stated once; leading
    columns that change slowly, which become headings; and its last columns, which continue below."""
    held = list(rows)
    done = zip(names, readable_columns(len(names), held), strict=True)
    columns = [Column(one_line(name), cells, numeric) for name, (cells, numeric) in done]
    if not _fits(columns, width) and len(held) == 1:
        yield from lines(["column", "value"], [(column.name, column.cells[0]) for column in columns], width)
        return
    if not _fits(columns, width) and held:
        constant = [column for column in columns[1:] if len(set(column.cells)) == 1 and "=" not in column.name]
        if stated := [column for column in constant if column.cells[0]]:
            yield from _wrapped("In every row below: " + _settings(stated, 0), width)
        columns = [column for column in columns if not any(column is other for other in constant)]
    folded = _foldable(columns, width)
    for number, block in enumerate(_blocks(columns[folded:], width)):
        if number:
            yield ""
        yield from _block(columns[:folded], block, width)


def _words(text: str) -> list[str]:
    return re.findall(r"[^ _]*[ _]+|[^ _]+", text)


def _fits(columns: list[Column], width: int) -> bool:
    return sum(column.least + GAP for column in columns) - GAP <= width


def _settings(columns: list[Column], row: int) -> str:
    return ", ".join(f"{column.name}={column.cells[row]}" for column in columns)


def _foldable(columns: list[Column], width: int) -> int:
    """How many leading columns become headings: the fewest that make room, if their values come in runs."""
    count = next((count for count in range(len(columns)) if _fits(columns[count:], width)), 0)
    runs = sum(1 for _ in groupby(zip(*(column.cells for column in columns[:count]), strict=True)))
    return count if count and 2 * runs <= len(columns[0].cells) else 0


def _blocks(columns: list[Column], width: int) -> Iterator[list[Column]]:
    """Sets of columns that fit, each led by those that tell the rows apart."""
    keys = 1
    while keys < len(columns) and _fits(columns[: keys + 1], 2 * width // 3):
        if len(set(zip(*(column.cells for column in columns[:keys]), strict=True))) == len(columns[0].cells):
            break
        keys += 1
    block = columns[:keys]
    for column in columns[keys:]:
        if len(block) > keys and not _fits([*block, column], width):
            yield block
            block = columns[:keys]
        block.append(column)
    yield block


def _widths(columns: list[Column], width: int) -> list[int]:
    """Spare room goes first to the columns that need least of it: to unbreak a heading, or to wrap prose less."""
    widths = [column.least for column in columns]
    for place in sorted(range(len(columns)), key=lambda place: columns[place].full - widths[place]):
        column, spare = columns[place], max(0, width - sum(widths) - GAP * (len(widths) - 1))
        if column.full <= widths[place] + spare or column.widest > widths[place]:
            widths[place] = max(1, min(column.full, widths[place] + spare))
    return widths


def _block(headings: list[Column], columns: list[Column], width: int) -> Iterator[str]:
    widths = _widths(columns, width)

    def row(cells: Sequence[str]) -> Iterator[str]:
        for parts in zip_longest(*map(_wrapped, cells, widths), fillvalue=""):
            yield (" " * GAP).join(map(Column.padded, columns, parts, widths)).rstrip()

    # Where nothing wraps and every letter is one space wide, as in a table of persons, a template lays out a row.
    places = list(zip(columns, widths, strict=True))
    is_simple = all(column.is_ascii and column.widest <= room for column, room in places)
    template = (" " * GAP).join(f"%{room if column.numeric else -room}s" for column, room in places)

    yield from row([column.name for column in columns])
    yield from row(["-" * room for room in widths])
    last = ""
    for number, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        if headings and (heading := _settings(headings, number)) != last:
            yield from ["", *_wrapped(heading, width)]
            last = heading
        yield from [(template % cells).rstrip()] if is_simple else row(cells)


def _wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    done = [""]
    for word in re.findall(r"\S+ *", text):
        for part in _words(word) if cell_len(word.rstrip()) > width else [word]:
            if done[-1] and cell_len(done[-1] + part.rstrip()) > width:
                done.append("")
            done[-1] += part
    return [piece for line in done for piece in chop_cells(line.rstrip(), width)]
