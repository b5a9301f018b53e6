"""Commands that turn a stored study into a report, a figure or a file of data."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from studyrunner.cli.inputs import HTML, option
from studyrunner.cli.options import (
    AlphaOption,
    ByOption,
    DbOption,
    NameArgument,
    PivotOption,
    WhereOption,
    parse_by,
    parse_where,
)
from studyrunner.cli.output import note, progress
from studyrunner.errors import UserError
from studyrunner.tables import text as tables
from studyrunner.tables.write import WRITERS, check_outputs, write_table

if TYPE_CHECKING:
    from studyrunner.store.queries.reading import StoredStudy

app = typer.Typer()

Output = Annotated[Path, option("--output", "-o", metavar="FILE", help="The file to write.")]
STREAMED = (".csv", ".parquet", ".json")


@contextmanager
def _publishing(name: str, db: str | None, output: Path, suffixes: Collection[str]) -> Iterator["StoredStudy"]:
    from studyrunner.store.queries.reading import open_study

    with open_study(name, db) as study:
        own = [Path(study.path).parent / file for file in study.files()]
        if study.definition.published:
            own.append(Path(study.path).parent / study.definition.published.file)
        check_outputs([(output, suffixes)], [study.database.path, Path(study.path), *own])
        yield study
        if (state := study.progress()).done < state.total:
            note(f"The study is not finished: {state.done:,} of {state.total:,} units are done.")
    note(f"Wrote {output}.")


@app.command()
def report(
    name: NameArgument, output: Output, by: ByOption = None, alpha: AlphaOption = 0.05, db: DbOption = None
) -> None:
    """Write a study's report as one HTML file."""
    with _publishing(name, db, output, HTML) as study:
        from studyrunner.report.study import page

        page(study, parse_by(by), alpha).write(output)


@app.command()
def plot(
    name: NameArgument,
    output: Output,
    figure: Annotated[int | None, option(metavar="N", min=1, help="Start from this figure of the report.")] = None,
    measure: Annotated[str | None, option(metavar="NAME", help="The measure on the y axis.")] = None,
    x: Annotated[str | None, option("--x", metavar="COLUMN", help="The factor on the x axis.")] = None,
    rows: Annotated[str | None, option(metavar="COLUMN", help="A row of panels for each level.")] = None,
    columns: Annotated[str | None, option(metavar="COLUMN", help="A column of panels for each level.")] = None,
    method: Annotated[list[str] | None, option(metavar="NAME", help="A method to draw. May be repeated.")] = None,
    where: WhereOption = None,
    baseline: Annotated[
        list[str] | None, option(metavar="COLUMN=VALUE", help="Conditions to draw as dashed lines. May be repeated.")
    ] = None,
    title: Annotated[str | None, option(metavar="TEXT", help="The title.")] = None,
    bare: Annotated[bool, option("--bare", help="Leave out the title and the caption, as for a journal.")] = False,
    alpha: AlphaOption = 0.05,
    db: DbOption = None,
) -> None:
    """Draw a measure against a factor, as PNG, SVG or PDF.

    With neither --measure nor --x, it draws the first figure of the report.
    """
    with _publishing(name, db, output, (".png", ".svg", ".pdf")) as study:
        from studyrunner.report.curves import Curves
        from studyrunner.report.figures import choose_figure
        from studyrunner.report.measures import Summaries

        summaries = Summaries(study, alpha)
        asked = {"measure": measure, "x": x, "rows": rows, "columns": columns, "methods": method, "title": title}
        chosen = choose_figure(
            summaries, figure, parse_where(where), baseline=parse_where(baseline, "--baseline"), **asked
        )
        note(*Curves.of(summaries, chosen).save(output, captioned=not bare))


@app.command()
def export(
    name: NameArgument,
    output: Output,
    table: Annotated[
        str | None, option(metavar="NAME", help="results, summary or compare. By default, results where they fit.")
    ] = None,
    by: ByOption = None,
    where: WhereOption = None,
    pivot: PivotOption = None,
    alpha: AlphaOption = 0.05,
    db: DbOption = None,
) -> None:
    """Write a study's results, or a summary, to a file.

    Results go to .csv, .parquet or .json. A summary may also go to .xlsx, .md or .tex.
    Those, --by and --pivot choose the summary.
    """
    summarised = by is not None or pivot is not None or output.suffix.lower() not in STREAMED
    table = table or ("summary" if summarised else "results")
    if table not in ("results", "summary", "compare"):
        raise UserError(f"There is no table {table!r}. Choose results, summary or compare.")
    if table == "results" and summarised:
        raise UserError(f"Results are written as they are, to {' or '.join(STREAMED)}. Choose --table summary.")
    with _publishing(name, db, output, WRITERS) as study:
        if table == "results":
            _export_results(study, parse_where(where), output)
            return
        from studyrunner.store.queries.compare import compare
        from studyrunner.store.queries.summary import summary

        compute, beside = (compare, "published") if table == "compare" else (summary, "mcse")
        found = compute(study, parse_by(by), parse_where(where), alpha)
        across = parse_by(pivot)
        columns, rows = tables.pivot(*found, across, ["value", beside]) if across else found
        write_table(output, columns, rows)


def _export_results(study: "StoredStudy", where: dict[str, Any], output: Path) -> None:
    from studyrunner.report.export import write_results
    from studyrunner.store.queries.results import results
    from studyrunner.store.queries.selecting import selection

    chosen = selection(study, where)
    places = {id: place for place, id in enumerate(chosen.conditions or study.condition_ids)}
    with progress("Conditions written") as advance:

        def chunks() -> Iterator[Any]:
            for chunk in results(study, chosen):
                ids, _ = chunk["condition_id"]
                advance(min(places[id] for id in ids), len(places))
                yield chunk

        write_results(output, study.result_columns, chunks())
