"""A table for a terminal of a given width, or for a pipe. No value is ever cut short."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from studyrunner.tables.readable import TextColumn

GAP = 2  # spaces between columns, or one where that makes the table fit
PROSE = 28  # text longer than this may wrap


def unbounded(columns: list[TextColumn]) -> Iterator[str]:
    """Each row on one line, as wide as it needs. This is for pipes, where rich would take minutes over many rows."""
    padded = []
    for column in columns:
        measure = len if "".join([column.heading, *column.cells]).isascii() else cell_len
        width = max(map(measure, [column.heading, *column.cells]))
        pad = str.rjust if column.numeric else str.ljust
        cells = [column.heading, "-" * width, *column.cells]
        padded.append([pad(text, width + len(text) - measure(text)) for text in cells])
    return ((" " * GAP).join(row).rstrip() for row in zip(*padded, strict=True))


def fitted(columns: list[TextColumn], width: int) -> Iterator[str]:
    """A table no wider than `width`.

    Headings break and prose wraps first. If that is not enough, a single row is turned on its side. A longer table
    states its constant columns once, and turns its leading columns into subheadings. Only what then still does not
    fit continues below.
    """
    console = Console(file=(text := io.StringIO()), width=width, color_system=None, force_jupyter=False)
    if not _fits(columns, width) and len(columns[0].cells) == 1:
        names, values = [column.heading for column in columns], [column.cells[0] for column in columns]
        columns = [TextColumn("column", names, False), TextColumn("value", values, False)]
    elif not _fits(columns, width):
        constant = [column for column in columns[1:] if len(set(column.cells)) == 1 and "=" not in column.heading]
        if stated := [column for column in constant if column.cells[0]]:
            console.print(Text("In every row below: " + _settings(stated, 0)))
        columns = [column for column in columns if not any(column is other for other in constant)]
    leading = _count_subheadings(columns, width)
    for number, block in enumerate(_blocks(columns[leading:], width)):
        console.line(bool(number))
        _print(console, block, columns[:leading])
    return (line.rstrip() for line in text.getvalue().split("\n")[:-1])


def _print(console: Console, columns: list[TextColumn], subheadings: list[TextColumn]) -> None:
    gap = GAP if _fits(columns, console.width, GAP) else 1
    widths = _widths(columns, console.width - gap * (len(columns) - 1))

    def grid(rows: Iterable[Iterable[str]]) -> Table:
        table = Table.grid(padding=(0, gap, 0, 0))
        for column, width in zip(columns, widths, strict=True):
            table.add_column(width=width, overflow="fold", justify="right" if column.numeric else "left")
        for row in rows:
            table.add_row(*map(Text, row))  # as Text, a name is never markup
        return table

    headings = [_broken(column.heading, width) for column, width in zip(columns, widths, strict=True)]
    console.print(grid([headings, ["-" * width for width in widths]]))
    for subheading, rows in groupby(range(len(columns[0].cells)), lambda row: _settings(subheadings, row)):
        if subheading:
            console.print(Text("\n" + subheading))
        console.print(grid([column.cells[row] for column in columns] for row in rows))


def _words(heading: str) -> list[str]:
    return re.findall(r"[^ _]*[ _]+|[^ _]+", heading)


def _broken(heading: str, width: int) -> str:
    """rich breaks lines only at spaces, and most headings have underscores."""
    return heading if cell_len(heading) <= width else "\n".join(word.rstrip() for word in _words(heading))


def _least_width(column: TextColumn) -> int:
    """With the heading broken into its words, and prose wrapped."""
    return min(PROSE, max(map(cell_len, [" ", *map(str.rstrip, _words(column.heading)), *column.cells])))


def _fits(columns: list[TextColumn], width: int, gap: int = 1) -> bool:
    return sum(_least_width(column) + gap for column in columns) - gap <= width


def _widths(columns: list[TextColumn], room: int) -> list[int]:
    """Spare room goes first to the columns that need least of it: to unbreak a heading, or to wrap prose less."""
    widths = [_least_width(column) for column in columns]
    wanted = [max(map(cell_len, [" ", column.heading, *column.cells])) for column in columns]
    for place in sorted(range(len(columns)), key=lambda place: wanted[place] - widths[place]):
        widest = widths[place] + max(0, room - sum(widths))
        if wanted[place] <= widest or widths[place] == PROSE:
            widths[place] = min(wanted[place], widest)
    return widths


def _settings(columns: list[TextColumn], row: int) -> str:
    return ", ".join(f"{column.heading}={column.cells[row]}" for column in columns)


def _count_runs(columns: list[TextColumn]) -> int:
    return sum(1 for _ in groupby(zip(*(column.cells for column in columns), strict=True)))


def _count_subheadings(columns: list[TextColumn], width: int) -> int:
    """The fewest leading columns that make room, if their subheadings would stand over two rows each on average."""
    count = next((count for count in range(len(columns)) if _fits(columns[count:], width)), 0)
    return count if 2 * _count_runs(columns[:count]) <= len(columns[0].cells) else 0


def _blocks(columns: list[TextColumn], width: int) -> Iterator[list[TextColumn]]:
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
