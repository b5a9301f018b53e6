"""A table for a terminal of a given width, or for a pipe. No value is ever cut short."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby, islice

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


def fitted(columns: list[TextColumn], width: int) -> list[str]:
    """One table no wider than `width`.

    Headings break and prose wraps first. If that is not enough, leading columns become subheadings, and others are
    taken out of the grid: their usual value is stated once, and any other value stands under its row.
    """
    subheadings, grid, taken_out = _arrange(columns, width)
    gap = GAP if _fits(grid, width, GAP) else 1
    widths = _widths(grid, width - gap * (len(grid) - 1))
    # rich pads the last column too, and that padding is stripped at the end.
    console = Console(file=(text := io.StringIO()), width=width + gap, color_system=None, force_jupyter=False)

    def print_line(line: str) -> None:
        console.print(Text(line), width=width)  # as Text, a name is never markup

    def print_rows(rows: Iterable[Iterable[str]]) -> None:
        table = Table.grid(padding=(0, gap, 0, 0), pad_edge=True, collapse_padding=False)
        for column, room in zip(grid, widths, strict=True):
            table.add_column(width=room, overflow="fold", justify="right" if column.numeric else "left")
        for row in rows:
            table.add_row(*map(Text, row))
        console.print(table)

    def under(row: int) -> str:
        unusual = (column for column, usual in taken_out.items() if column.cells[row] != usual)
        return ", ".join(f"{column.heading}: {column.cells[row] or 'none'}" for column in unusual)

    if stated := ", ".join(f"{column.heading}: {usual}" for column, usual in taken_out.items() if usual):
        print_line(f"Unless a row says otherwise, {stated}")
    # rich breaks a line only at a space, and most headings have underscores.
    names = zip((column.heading for column in grid), widths, strict=True)
    headings = (name.replace("_", "_ ") if cell_len(name) > room else name for name, room in names)
    print_rows([headings, ("-" * room for room in widths)])
    for subheading, rows in _runs(subheadings, len(grid[0].cells)):
        if subheading:
            print_line("\n" + subheading)
        for last, run in groupby(rows, lambda row: row if under(row) else None):
            print_rows([column.cells[row] for column in grid] for row in run)
            if last is not None:
                print_line("  " + under(last))
    return [line.rstrip() for line in text.getvalue().split("\n")[:-1]]


def _arrange(columns: list[TextColumn], width: int) -> tuple[list[TextColumn], list[TextColumn], dict[TextColumn, str]]:
    """The columns of the subheadings, those of the grid, and those taken out, each with its usual value or "".

    Constant columns are taken out first, then those with one value in most rows, the widest first, and then the last.
    """
    length = len(columns[0].cells)
    counts = {column: Counter(column.cells).most_common(1) for column in columns[1:]}
    usual = {column: value for column in counts for value, count in counts[column] if count > max(1, length / 2)}
    order = sorted(usual, key=lambda column: (len(set(column.cells)) > 1, -_least_width(column)))
    order += [column for column in reversed(counts) if column not in usual]
    kept = list(columns)
    while True:
        leading = bisect_left(range(len(kept)), True, key=lambda start: _fits(kept[start:], width))
        if leading == len(kept) or any(islice(_runs(kept[:leading], length), length // 2, None)):
            leading = 0  # a subheading should stand over two rows on average
        if not order or _fits(kept[leading:], width):
            return kept[:leading], kept[leading:], {own: usual.get(own, "") for own in columns if own not in kept}
        kept.remove(order.pop(0))


def _runs(columns: list[TextColumn], length: int) -> Iterator[tuple[str, Iterator[int]]]:
    """Each subheading that these columns make, with the numbers of its rows."""
    return groupby(range(length), lambda row: ", ".join(f"{column.heading}={column.cells[row]}" for column in columns))


@cache
def _least_width(column: TextColumn) -> int:
    """With the heading broken into its words, and prose wrapped."""
    return min(PROSE, max(map(cell_len, [" ", *column.heading.replace("_", "_ ").split(), *column.cells])))


def _fits(columns: list[TextColumn], width: int, gap: int = 1) -> bool:
    return sum(_least_width(column) + gap for column in columns) - gap <= width


def _widths(columns: list[TextColumn], room: int) -> list[int]:
    """Spare room goes first to the columns that need least of it: to unbreak a heading, or to wrap prose less."""
    widths = [_least_width(column) for column in columns]
    wanted = [max(map(cell_len, [" ", column.heading, *column.cells])) for column in columns]
    for place in sorted(range(len(columns)), key=lambda place: wanted[place] - widths[place]):
        widest = max(1, widths[place] + room - sum(widths))
        if wanted[place] <= widest or widths[place] == PROSE:
            widths[place] = min(wanted[place], widest)
    return widths
