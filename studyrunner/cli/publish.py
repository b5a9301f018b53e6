"""Commands that turn a stored study into a report, a figure or a file of data."""

from pathlib import Path
from typing import Annotated

import typer

import studyrunner
from studyrunner.cli.inputs import option
from studyrunner.cli.options import (
    AlphaOption,
    ByOption,
    DbOption,
    NameArgument,
    PivotOption,
    VersusOption,
    WhereOption,
    parse_by,
    parse_where,
)
from studyrunner.cli.output import (
    CaptionOption,
    DigitsOption,
    LeadingZeroOption,
    McseOption,
    NoteOption,
    progress,
    warnings_as_notes,
)

app = typer.Typer()

Output = Annotated[Path, option("--output", "-o", metavar="FILE", help="The file to write.")]


@app.command()
def report(
    name: NameArgument, output: Output, by: ByOption = None, alpha: AlphaOption = 0.05, db: DbOption = None
) -> None:
    """Write a study's report as one HTML file."""
    with warnings_as_notes(output):
        studyrunner.report(name, output, by=parse_by(by), alpha=alpha, db=db)


@app.command()
def plot(
    name: NameArgument,
    output: Output,
    kind: Annotated[
        str | None, option("--kind", metavar="KIND", help="line, nested-loop, zip, lollipop or heat.")
    ] = None,
    figure: Annotated[int | None, option(metavar="N", min=1, help="Start from this figure of the report.")] = None,
    measure: Annotated[str | None, option(metavar="NAME", help="The measure to draw.")] = None,
    x: Annotated[str | None, option("--x", metavar="COLUMN", help="The factor on the x axis.")] = None,
    by: Annotated[
        str | None, option(metavar="COLUMN,COLUMN", help="The loops, rows or groups of the other kinds.")
    ] = None,
    rows: Annotated[str | None, option(metavar="COLUMN", help="A row of panels for each level.")] = None,
    columns: Annotated[str | None, option(metavar="COLUMN", help="A column of panels for each level.")] = None,
    method: Annotated[list[str] | None, option(metavar="NAME", help="A method to draw. May be repeated.")] = None,
    where: WhereOption = None,
    baseline: Annotated[
        list[str] | None, option(metavar="COLUMN=VALUE", help="Conditions to draw as dashed lines. May be repeated.")
    ] = None,
    versus: VersusOption = None,
    title: Annotated[str | None, option(metavar="TEXT", help="The title.")] = None,
    bare: Annotated[bool, option("--bare", help="Leave out the title and the caption, as for a journal.")] = False,
    width: Annotated[
        float | None, option(metavar="INCHES", help="The width. A journal's column has about 3.4.")
    ] = None,
    alpha: AlphaOption = 0.05,
    db: DbOption = None,
) -> None:
    """Draw a measure of each method, as PNG, SVG or PDF.

    With no options, it draws the first figure of the report.
    """
    drawn = {"figure": figure, "measure": measure, "x": x, "rows": rows, "columns": columns, "methods": method}
    conditions = {"where": parse_where(where), "baseline": parse_where(baseline, "--baseline"), "versus": versus}
    look = {"title": title, "bare": bare, "width": width}
    with warnings_as_notes(output):
        studyrunner.plot(name, output, kind=kind, by=parse_by(by), **drawn, **conditions, **look, alpha=alpha, db=db)


@app.command()
def export(
    name: NameArgument,
    output: Output,
    table: Annotated[
        str | None, option(metavar="NAME", help="results, summary or compare. By default, results where they fit.")
    ] = None,
    by: ByOption = None,
    where: WhereOption = None,
    versus: VersusOption = None,
    pivot: PivotOption = None,
    digits: DigitsOption = None,
    caption: CaptionOption = None,
    note: NoteOption = None,
    mcse: McseOption = True,
    leading_zero: LeadingZeroOption = None,
    alpha: AlphaOption = 0.05,
    db: DbOption = None,
) -> None:
    """Write a study's results, or a summary, to a file.

    Results go to .csv, .parquet or .json. A summary may also go to .xlsx, .md, .tex, .docx or .html.
    Those, --by and --pivot choose the summary.
    """
    with warnings_as_notes(output), progress("Exporting conditions") as advance:
        chosen = {"by": parse_by(by), "where": parse_where(where), "pivot": parse_by(pivot)}
        style = {"digits": digits, "caption": caption, "note": note, "mcse": mcse, "leading_zero": leading_zero}
        studyrunner.export(
            name, output, table=table, versus=versus, **chosen, **style, alpha=alpha, db=db, progress=advance
        )
