"""A table for a terminal of a given width, or for a pipe. No value is ever cut short."""

import io
import re
from collections import Counter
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
    states its constant columns once, and turns its leading columns into subheadings. Failing that, it states the usual
    value of a column once, and any other under its row. Only what then still does not fit continues below.
    """
    if not _fits(columns, width) and len(columns[0].cells) == 1:
        names, values = [column.heading for column in columns], [column.cells[0] for column in columns]
        columns = [TextColumn("column", names, False), TextColumn("value", values, False)]
    # rich pads the last column too, and that padding is stripped below.
    console = Console(file=(text := io.StringIO()), width=width + GAP, color_system=None, force_jupyter=False)
    usual = {} if _fits(columns, width) else _usual_values(columns, width)
    remarks = [
        ", ".join(_setting(column, row) for column, value in usual.items() if column.cells[row] != value)
        for row in range(len(columns[0].cells))
    ]
    if stated := ", ".join(f"{column.heading}={value}" for column, value in usual.items() if value):
        lead = "Unless a row says otherwise" if any(remarks) else "In every row below"
        console.print(Text(f"{lead}: {stated}"), width=width)
    columns = [column for column in columns if column not in usual]
    leading = _count_subheadings(columns, width)
    for number, block in enumerate(_blocks(columns[leading:], width)):
        console.line(bool(number))
        _print(console, width, block, columns[:leading], remarks)
    return (line.rstrip() for line in text.getvalue().split("\n")[:-1])


def _print(
    console: Console, width: int, columns: list[TextColumn], subheadings: list[TextColumn], remarks: list[str]
) -> None:
    gap = GAP if _fits(columns, width, GAP) else 1
    widths = _widths(columns, width - gap * (len(columns) - 1))

    def print_rows(rows: Iterable[Iterable[str]]) -> None:
        table = Table.grid(padding=(0, gap, 0, 0), pad_edge=True, collapse_padding=False)
        for column, room in zip(columns, widths, strict=True):
            table.add_column(width=room, overflow="fold", justify="right" if column.numeric else "left")
        for row in rows:
            table.add_row(*map(Text, row))  # as Text, a name is never markup
        console.print(table)

    print_rows([map(_broken, (column.heading for column in columns), widths), ("-" * room for room in widths)])
    for subheading, rows in groupby(range(len(remarks)), lambda row: ", ".join(_setting(c, row) for c in subheadings)):
        if subheading:
            console.print(Text("\n" + subheading), width=width)
        for remark, run in groupby(rows, lambda row: remarks[row] and (row, remarks[row])):
            print_rows([column.cells[row] for column in columns] for row in run)
            if remark:
                console.print(Text("  " + remark[1]), width=width)


def _words(heading: str) -> list[str]:
    return re.findall(r"[^ _]*[ _]+|[^ _]+", heading)


def _broken(heading: str, width: int) -> str:
    """rich breaks lines only at spaces, and most headings have underscores."""
    lines = [""]
    for word in _words(heading):
        if lines[-1] and cell_len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(map(str.rstrip, lines))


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


def _setting(column: TextColumn, row: int) -> str:
    return f"{column.heading}={column.cells[row]}"


def _usual_values(columns: list[TextColumn], width: int) -> dict[TextColumn, str]:
    """The columns to take out of a table that is too wide, each with its commonest value.

    They are the constant ones. If subheadings then cannot make room, they are also the fewest of those with one value
    in most rows that can. A heading with = in it is a level of a pivoted factor, and stays.
    """
    length = len(columns[0].cells)
    modes = {own: Counter(own.cells).most_common(1)[0] for own in columns[1:] if length and "=" not in own.heading}
    constant = [column for column in modes if modes[column][1] == length]
    others = sorted((own for own in modes if length / 2 < modes[own][1] < length), key=_least_width, reverse=True)
    for count in range(len(others) + 1):
        kept = [column for column in columns if column not in constant + others[:count]]
        if _fits(kept[_count_subheadings(kept, width) :], width):
            return {column: modes[column][0] for column in columns if column not in kept}
    return {column: modes[column][0] for column in constant}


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
