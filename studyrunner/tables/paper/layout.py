"""What a paper's table holds, whatever its format, and how its numbers are written."""

import math
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from studyrunner.errors import UserError

DEFAULT_DIGITS = 3
MAX_DIGITS = 12
MINUS = "−"
PAGE_WIDTH = 468  # points between the one-inch margins of a manuscript on Letter paper
GAP = 0.8  # ems between columns
_HEADING_LINE = 12  # letters that a heading may always have on a line
_NO_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]+")  # XML, and so Word, cannot hold these


@dataclass(frozen=True)
class Style:
    """The choices that make a summary a paper's table. `studyrunner.summary` describes each."""

    digits: int | None = None
    caption: str | None = None
    note: str | None = None
    mcse: bool = True
    leading_zero: bool | None = None

    def __post_init__(self) -> None:
        if self.digits is not None and self.digits not in range(MAX_DIGITS + 1):
            raise UserError(f"digits is {self.digits!r}, but it must be a whole number from 0 to {MAX_DIGITS}.")

    @property
    def decimals(self) -> int:
        return DEFAULT_DIGITS if self.digits is None else int(self.digits)


class Cell(NamedTuple):
    """A cell's text, cut at its value's decimal point, which lines up down a column."""

    left: str
    right: str

    def __str__(self) -> str:
        return self.left + self.right


EMPTY = Cell("", "—")


class Span(NamedTuple):
    """A heading over `width` columns of values, of which the first is number `start`, counted from 0."""

    text: str
    start: int
    width: int


def number(value: float, decimals: int, leading_zero: bool = True) -> str:
    """A number with a true minus sign, which a value that rounds to zero does not get.

    Examples
    --------
    >>> number(0.8749, 2, leading_zero=False), number(-1234.5, 1), number(-0.001, 2)
    ('.87', '−1,234.5', '0.00')
    """
    if math.isinf(value):
        return "∞" if value > 0 else MINUS + "∞"
    text = f"{value:z,.{decimals}f}" if abs(value) < 1e12 else f"{value:.{decimals}e}"
    return (text if leading_zero else re.sub(r"^(-?)0\.", r"\1.", text)).replace("-", MINUS)


def cell(value: float | None, error: float | None, decimals: int, leading_zero: bool) -> Cell:
    """A value, with its error in parentheses if it has one."""
    if value is None:
        return EMPTY
    whole, point, fraction = number(value, decimals, leading_zero).partition(".")
    return Cell(whole, point + fraction + ("" if error is None else f" ({number(error, decimals, leading_zero)})"))


def printable(text: str) -> str:
    """Text on one line, without the characters that some format cannot hold."""
    return _NO_TEXT.sub(" ", text)


def ems(text: str) -> float:
    """About how wide a text is in a roman type, in units of the type's size. Digits are exactly half of one."""
    return sum(
        0.33 if letter in " .,()-fijlrt" else 0.75 if letter.isupper() or letter in "mw−—=%" else 0.5 for letter in text
    )


@dataclass(frozen=True)
class Layout:
    """A table's text. The *stub* is the columns on the left, which name the rows."""

    stub_headings: list[str]
    stub_is_numeric: list[bool]
    stubs: list[tuple[str, ...]]  # for each row
    headings: list[tuple[str, ...]]  # for each column of values, from the top down; all are equally long
    cells: list[list[Cell]]  # (rows, columns of values)
    caption: str
    note: str

    def heading_rows(self) -> list[list[Span]]:
        """From the top down. Neighbours share a heading if they agree in it and in all those above it."""
        depth = len(self.headings[0])
        rows = []
        for level in range(1, depth):
            above = [heading[:level] for heading in self.headings]
            runs = [list(run) for _, run in groupby(range(len(above)), key=above.__getitem__)]
            rows.append([Span(above[run[0]][-1], run[0], len(run)) for run in runs])
        return [*rows, [Span(heading[-1], place, 1) for place, heading in enumerate(self.headings)]]

    def rows(self) -> Iterator[tuple[list[str], list[Cell], bool]]:
        """Each row's stub, blank where it repeats the row above; its cells; and whether it starts a further group."""
        above: tuple[str, ...] = ()
        are_groups = len({stub[:1] for stub in self.stubs}) < len(self.stubs)
        for stub, cells in zip(self.stubs, self.cells, strict=True):
            repeats = [place < len(stub) - 1 and stub[: place + 1] == above[: place + 1] for place in range(len(stub))]
            shown = ["" if is_repeated else text for text, is_repeated in zip(stub, repeats, strict=True)]
            yield shown, cells, are_groups and bool(above) and stub[:1] != above[:1]
            above = stub

    def columns(self) -> list[tuple[Cell, ...]]:
        return list(zip(*self.cells, strict=True))

    def sides(self) -> list[tuple[float, float]]:
        """How far each column's values reach to the left and to the right of the decimal point, in ems."""
        return [(max(ems(own.left) for own in cells), max(ems(own.right) for own in cells)) for cells in self.columns()]

    def widths(self, lines: Callable[[str, int], list[str]]) -> list[float]:
        """The ems that each column needs, the stub's first, with its gap, when `lines` breaks the headings."""

        def heading(text: str, columns: int = 1) -> float:
            return max(map(ems, lines(text, columns)))

        stub = [max(heading(name), *(ems(row[at]) for row in self.stubs)) for at, name in enumerate(self.stub_headings)]
        values = [left + right for left, right in self.sides()]
        for spans in reversed(self.heading_rows()):
            for text, start, width in spans:
                lacking = heading(text, width) - sum(values[start : start + width]) - GAP * (width - 1)
                values[start : start + width] = [own + max(lacking, 0) / width for own in values[start : start + width]]
        return [width + GAP for width in stub + values]

    def parts(self, fits: Callable[["Layout"], bool]) -> list["Layout"]:
        """The table, halved until each part `fits`, and between its outermost headings where possible.

        Every part has the whole stub. A table stays whole if one of its columns would not fit even alone.
        """
        count = len(self.headings)
        if fits(self) or not all(fits(self._cut(at, at + 1)) for at in range(count)):
            return [self]
        spans = next(row for row in self.heading_rows() if len(row) > 1)
        middle = min((span.start for span in spans[1:]), key=lambda start: abs(2 * start - count))
        return [*self._cut(0, middle).parts(fits), *self._cut(middle, count).parts(fits)]

    def _cut(self, start: int, stop: int) -> "Layout":
        return replace(self, headings=self.headings[start:stop], cells=[row[start:stop] for row in self.cells])


def unbroken(text: str, columns: int) -> list[str]:
    return [text]


def between_words(text: str, columns: int) -> list[str]:
    """A heading over so many columns, broken between words."""
    return textwrap.wrap(text, _HEADING_LINE * columns, break_long_words=False, break_on_hyphens=False) or [""]
