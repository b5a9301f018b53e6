"""What commands print: tables to standard output, notes and progress to standard error."""

import io
import os
import shutil
import sys
import textwrap
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from studyrunner.tables import formats
from studyrunner.tables.columns import Table, columns
from studyrunner.tables.paper.table import PaperTable
from studyrunner.tables.readable import one_line, readable

SCREENFUL = 200  # rows that a terminal is shown
SAMPLE = 40  # rows that it is shown of a longer table
BAR_AFTER, LINE_AFTER, LINE_EVERY = 0.5, 2.0, 10.0  # seconds of work before progress is shown, and between its lines


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the table.")]


def _paper_option(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="A paper's table", show_default=False, **details)


DigitsOption = Annotated[int | None, _paper_option(metavar="N", help="Decimals of each value, as in .87 (.01).")]
CaptionOption = Annotated[str | None, _paper_option(metavar="TEXT", help="The table's caption.")]
NoteOption = Annotated[str | None, _paper_option("--note", metavar="TEXT", help="Text to start the table's note.")]
McseOption = Annotated[
    bool, _paper_option("--mcse/--no-mcse", help="Give each Monte Carlo error, or only the largest.")
]
LeadingZeroOption = Annotated[
    bool | None,
    _paper_option("--leading-zero/--no-leading-zero", help="Write 0.87 or .87. By default, only proportions are .87."),
]
TableFileOption = Annotated[
    Path | None, _paper_option("--output", "-o", metavar="FILE", help="Write it to a .tex, .docx, .html or .md file.")
]


def show(table: Table, format: Format = Format.table) -> None:
    """Print a table. Only a terminal is spared the rows of a long one, and only a terminal or $COLUMNS sets a width."""
    if isinstance(table, PaperTable):
        _show_paper(table, format)
        return
    if format != Format.table:
        _write(piece.decode() for piece in getattr(formats, format)(table))
        return
    from studyrunner.tables import terminal

    found, length = columns(table, SCREENFUL if sys.stdout.isatty() else None)
    is_sampled = sys.stdout.isatty() and length > SCREENFUL
    shown = [readable(column.rows(0, SAMPLE) if is_sampled else column) for column in found]
    width = shutil.get_terminal_size(fallback=(80 if sys.stdout.isatty() else 0, 0)).columns
    is_fitted = width and (is_sampled or 0 < length <= SCREENFUL)
    emit(terminal.fitted(shown, width) if is_fitted else terminal.unbounded(shown))
    if is_sampled:
        left_out = length - SAMPLE
        note(f"{left_out:,} more rows. Ask for fewer, pipe the output into a pager, or save it with --format csv.")


def _show_paper(table: PaperTable, format: Format) -> None:
    if format == Format.table:
        emit([str(table)])
    elif format in (Format.csv, Format.json):
        show(table.rounded(), format)
    else:
        with warnings_as_notes():
            _write([table.to_latex() if format == Format.latex else table.to_markdown()])


@contextmanager
def warnings_as_notes(output: Path | None = None) -> Iterator[None]:
    """Print a function's warnings as plain notes, and then name the file that it wrote, if any."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    note(*dict.fromkeys(str(warning.message) for warning in caught))
    if output is not None:
        note(f"Wrote {output}.")


def emit(lines: Iterable[str]) -> None:
    _write(line + "\n" for line in lines)


def _write(pieces: Iterable[str]) -> None:
    """Print text, and stop without a word when the reader has had enough, as `head` does."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(encoding="utf-8")  # on Windows a pipe would get a code page, which lacks most letters
    try:
        sys.stdout.writelines(pieces)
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
        print(sentence + "\n", end="", file=sys.stderr, flush=True)  # one write, which no line of progress can split


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """Work that lasts gets a bar on a terminal, and elsewhere a line now and then. Print no results meanwhile.

    The work may report its counts to the callback `(done, total)`. A thread shows the time that passes even if it
    never does, as in one long call.
    """
    counts: tuple[int, int | None] = 0, None
    started, finished = time.monotonic(), threading.Event()

    def advance(done: int, total: int) -> None:
        nonlocal counts
        counts = done, total

    def draw_bar() -> None:
        if finished.wait(BAR_AFTER):
            return
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        layout = *Progress.get_default_columns(), TimeElapsedColumn()
        with Progress(*layout, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=None)
            while not finished.wait(0.1):
                bar.update(task, completed=counts[0], total=counts[1])

    def print_lines() -> None:
        pause = LINE_AFTER
        while not finished.wait(pause):
            (done, total), pause = counts, LINE_EVERY
            so_far = f"{done:,} of {total:,}" if total else "still at work"
            note(f"{title}: {so_far} after {time.monotonic() - started:,.0f} s")

    thread = threading.Thread(target=draw_bar if sys.stderr.isatty() else print_lines, daemon=True)
    thread.start()
    try:
        yield advance
    finally:
        finished.set()
        thread.join()
