"""Commands that read studies. None runs a study's code."""

from dataclasses import astuple, fields
from typing import TYPE_CHECKING, Annotated

import typer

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
from studyrunner.cli.output import SCREENFUL, Format, FormatOption, emit, note, show
from studyrunner.tables.text import pivot as widen

if TYPE_CHECKING:
    from studyrunner.store.queries.progress import Table
    from studyrunner.store.queries.reading import StoredStudy

app = typer.Typer()


@app.command("list")
def list_studies(db: DbOption = None, format: FormatOption = Format.table) -> None:
    """List the registered studies, and name the bundled ones."""
    from studyrunner.folders import bundled_studies
    from studyrunner.store.connection.database import NoDatabaseError, connect
    from studyrunner.store.queries.progress import all_progress

    try:
        with connect(db) as database:
            studies = all_progress(database)
    except NoDatabaseError as error:
        studies = []
        note(str(error))
    columns = ["name", "state", "conditions", "replications", "done", "total", "failed"]
    if studies or format != Format.table:
        show(columns, [[getattr(study, column) for column in columns] for study in studies], format)
    if others := [name for name in bundled_studies() if name not in {study.name for study in studies}]:
        note(f"Bundled studies that `studyrunner run` takes by name: {', '.join(others)}.")


@app.command()
def status(name: NameArgument, db: DbOption = None, format: FormatOption = Format.table) -> None:
    """Say how far a study has come. Counts are of units: one analysis of one replication."""
    from studyrunner.store.queries import history
    from studyrunner.store.queries.reading import open_study
    from studyrunner.study.definition.where import describe

    with open_study(name, db) as study:
        progress, runs, asked = study.progress(), history.runs(study), study.request
    if format != Format.table:
        show([field.name for field in fields(progress)], [astuple(progress)], format)
        return
    lines = {
        "study": f"{name}, {progress.state}",
        "file": study.path,
        "design": progress.design,
        "slice": describe({column: " or ".join(map(str, values)) for column, values in asked.where.items()}),
        "target": asked.target_mcse and f"a Monte Carlo error of {asked.target_mcse}",
        "units": f"{progress.done:,} of {progress.total:,} done, {progress.failed:,} failed, "
        f"{progress.warned:,} warned",
    }
    for run in runs[-5:]:
        lines[f"run {run.id}"] = f"{run.started}, {run.units:,} units, {run.state}"
    emit(f"{label:8} {text}" for label, text in lines.items() if text)


@app.command()
def summary(
    name: NameArgument,
    by: ByOption = None,
    where: WhereOption = None,
    alpha: AlphaOption = 0.05,
    pivot: PivotOption = None,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Print a study's performance measures, with their Monte Carlo errors."""
    from studyrunner.store.queries.reading import open_study
    from studyrunner.store.queries.summary import summary

    with open_study(name, db) as study:
        _show(study, summary(study, parse_by(by), parse_where(where), alpha), pivot, ["value"], format)


@app.command()
def compare(
    name: NameArgument,
    by: ByOption = None,
    where: WhereOption = None,
    alpha: AlphaOption = 0.05,
    pivot: PivotOption = None,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Print a study's measures beside its published values."""
    from studyrunner.store.queries.compare import compare
    from studyrunner.store.queries.reading import open_study

    with open_study(name, db) as study:
        _show(study, compare(study, parse_by(by), parse_where(where), alpha), pivot, ["value", "published"], format)


def _show(study: "StoredStudy", table: "Table", pivot: str | None, values: list[str], format: Format) -> None:
    progress = study.progress()
    study.database.close()  # a pager may hold the output for hours, and a reader can hold up a run
    across = parse_by(pivot)
    columns, rows = widen(*table, across, values) if across else table
    show(columns, rows, format)
    if progress.done < progress.total:
        note(f"This is from {progress.done:,} of {progress.total:,} units: {progress.name} is {progress.state}.")
    if across and progress.failed:
        note(f"{progress.failed:,} units failed. Without --pivot, n_failed shows where.")


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT, usually on the view NAME_results or NAME_summary.")],
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Run a read-only SQL query."""
    from studyrunner.store.queries import adhoc

    with adhoc.query(query, db) as (columns, rows):
        show(columns, rows, format)


@app.command()
def failures(
    name: NameArgument,
    tracebacks: Annotated[bool, typer.Option("--tracebacks", help="Add a traceback for each cause.")] = False,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Group a study's failures and warnings by cause, each with a unit to replay."""
    from studyrunner.store.queries import history
    from studyrunner.store.queries.reading import open_study

    with open_study(name, db) as study:
        columns, rows = history.problems(study)
    if format != Format.table:
        width = len(columns) if tracebacks else -1
        show(columns[:width], [row[:width] for row in rows], format)
        return
    for kind, analysis, category, units, condition, replication, message, traceback in rows[:SCREENFUL]:
        emit([f"{analysis}: {units:,} {'failed' if kind == 'failure' else 'warned'} with {category}"])
        emit(f"  {line}" for line in (traceback if tracebacks and traceback else message).splitlines())
        emit([f"  studyrunner replay {name} --condition {condition} --replication {replication}"])
    if len(rows) > SCREENFUL:
        note(f"{len(rows) - SCREENFUL:,} rarer causes are left out. --format csv gives all.")
    if not rows:
        note(f"{name} has no failures and no warnings.")
