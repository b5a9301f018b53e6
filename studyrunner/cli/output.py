"""What commands print: tables to standard output, notes and progress to standard error."""

import io
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

import typer

from studyrunner.tables import terminal
from studyrunner.tables import text as tables
from studyrunner.tables.values import one_line

SCREENFUL = 200  # rows that a terminal is shown
SAMPLE = 40  # rows that it is shown of a longer table


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the table.")]

_WRITERS = {
    Format.csv: tables.csv_lines,
    Format.json: tables.json_lines,
    Format.markdown: tables.markdown_lines,
    Format.latex: tables.latex_lines,
}


def show(table: Any, *rest: Any) -> None:
    """Print a data frame or a dict of columns: `show(table, format)`."""
    if isinstance(table, list | tuple):
        _show_rows(table, *rest)
    else:
        columns = [column.tolist() if hasattr(column, "tolist") else column for _, column in table.items()]
        _show_rows(list(table), zip(*columns, strict=True), *rest)


def _show_rows(columns: Sequence[str], rows: tables.Rows, format: Format = Format.table) -> None:
    """Print a table. CSV and JSON keep every digit and stream. Only a terminal is spared the rows of a long table."""
    columns, rows = list(columns), iter(rows)
    if format != Format.table:
        emit(_WRITERS[format](columns, rows))
        return
    shown, left_out = list(islice(rows, SCREENFUL + 1 if sys.stdout.isatty() else None)), 0
    if sys.stdout.isatty() and len(shown) > SCREENFUL:
        shown, left_out = shown[:SAMPLE], len(shown) - SAMPLE + sum(1 for _ in rows)
    emit(terminal.lines(columns, shown, shutil.get_terminal_size().columns))
    if left_out:
        note(f"{left_out:,} more rows. Ask for fewer, pipe the output into a pager, or save it with --format csv.")


def emit(lines: Iterable[str]) -> None:
    """Print lines, and stop without a word when the reader has had enough, as `head` does."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(encoding="utf-8")  # on Windows a pipe would get a code page, which lacks most letters
    try:
        sys.stdout.writelines(line + "\n" for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit() from None


def note(*sentences: str) -> None:
    for sentence in map(one_line, sentences):
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns
            sentence = textwrap.fill(sentence, width, break_long_words=False, break_on_hyphens=False)
        print(sentence, file=sys.stderr, flush=True)


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A callback `(done, total)`. Work that lasts gets a bar on a terminal, and elsewhere a line now and then."""
    due = time.monotonic() + (0.5 if sys.stderr.isatty() else 10)
    bars: list[Any] = []

    def advance(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        if not sys.stderr.isatty():
            due = time.monotonic() + 10
            note(f"{title}: {done:,} of {total:,}")
            return
        if not bars:
            from rich.console import Console
            from rich.progress import Progress

            bars.append(stack.enter_context(Progress(console=Console(stderr=True), transient=True)))
            bars[0].add_task(title, completed=done, total=total)
        bars[0].update(bars[0].task_ids[0], completed=done, total=total)

    with ExitStack() as stack:
        yield advance
