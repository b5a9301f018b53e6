"""Commands that read studies. Each calls the function of its name in `api.reading`, and prints what that returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Annotated

import typer

import studyrunner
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
    SCREENFUL,
    CaptionOption,
    DigitsOption,
    Format,
    FormatOption,
    LeadingZeroOption,
    McseOption,
    NoteOption,
    TableFileOption,
    emit,
    note,
    show,
    warnings_as_notes,
)

app = typer.Typer()


@app.command("list")
def list_studies(db: DbOption = None, format: FormatOption = Format.table) -> None:
    """List the registered studies, and name the bundled ones."""
    from studyrunner.folders import bundled_studies
    from studyrunner.store.connection.address import locate
    from studyrunner.store.connection.database import NoDatabaseError

    studies = studyrunner.list_studies(db=db, as_frame=False)
    if not studies:
        note(str(NoDatabaseError(locate(db))))
    columns = ["name", "state", "conditions", "replications", "done", "total", "failed"]
    if studies or format != Format.table:
        show({column: [getattr(study, column) for study in studies] for column in columns}, format)
    if others := [name for name in bundled_studies() if name not in {study.name for study in studies}]:
        note(f"Bundled studies that `studyrunner run` takes by name: {', '.join(others)}.")


@app.command()
def status(name: NameArgument, db: DbOption = None, format: FormatOption = Format.table) -> None:
    """Say how far a study has come. Counts are of units: one analysis of one replication."""
    from studyrunner.study.definition.where import describe

    study = studyrunner.status(name, db=db)
    if format != Format.table:
        show({field.name: [getattr(study, field.name)] for field in fields(study) if field.repr}, format)
        return
    lines = {
        "study": f"{name}, {study.state}",
        "file": study.file,
        "design": study.design,
        "slice": describe({column: " or ".join(map(str, values)) for column, values in study.request.where.items()}),
        "shard": study.request.shard,
        "target": study.request.target_mcse and f"a Monte Carlo error of {study.request.target_mcse}",
        "units": f"{study.done:,} of {study.total:,} done, {study.failed:,} failed, {study.warned:,} warned",
    }
    for run in study.runs[-5:]:
        lines[f"run {run.id}"] = f"{run.started}, {run.units:,} units, {run.state}"
    emit(f"{label:8} {text}" for label, text in lines.items() if text)


@app.command()
def summary(
    name: NameArgument,
    by: ByOption = None,
    where: WhereOption = None,
    versus: VersusOption = None,
    alpha: AlphaOption = 0.05,
    pivot: PivotOption = None,
    digits: DigitsOption = None,
    caption: CaptionOption = None,
    note: NoteOption = None,
    mcse: McseOption = True,
    leading_zero: LeadingZeroOption = None,
    output: TableFileOption = None,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Print a study's performance measures, with their Monte Carlo errors."""
    options = {"by": parse_by(by), "where": parse_where(where), "alpha": alpha, "pivot": parse_by(pivot)}
    style = {"digits": digits, "caption": caption, "note": note, "mcse": mcse, "leading_zero": leading_zero}
    with _caveats(name, pivot, db), warnings_as_notes(output):
        table = studyrunner.summary(name, **options, **style, versus=versus, output=output, db=db)
        if output is None:
            show(table, format)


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
    options = {"by": parse_by(by), "where": parse_where(where), "alpha": alpha, "pivot": parse_by(pivot)}
    with _caveats(name, pivot, db), warnings_as_notes():
        show(studyrunner.compare(name, **options, db=db), format)


@contextmanager
def _caveats(name: str, pivot: str | None, db: str | None) -> Iterator[None]:
    """After a table of measures, say what it does not show. That is found first, or a run might finish in between."""
    study, caveats = studyrunner.status(name, db=db), []
    if shard := study.request.shard:
        caveats.append(f"This database holds only shard {shard} of {name}. Join the shards with `studyrunner merge`.")
    if study.done < study.total:
        caveats.append(f"This is from {study.done:,} of {study.total:,} units: {name} is {study.state}.")
    if pivot and study.failed:
        caveats.append(f"{study.failed:,} units failed. Without --pivot, n_failed shows where.")
    yield
    note(*caveats)


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT, usually on the view NAME_results or NAME_summary.")],
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Run a read-only SQL query."""
    show(studyrunner.sql(query, db=db, chunksize=10_000), format)


@app.command()
def failures(
    name: NameArgument,
    tracebacks: Annotated[bool, typer.Option("--tracebacks", help="Add a traceback for each cause.")] = False,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Group a study's failures and warnings by cause, each with a unit to replay."""
    causes = studyrunner.failures(name, tracebacks=tracebacks, db=db)
    if format != Format.table:
        show(causes, format)
        return
    from studyrunner.store.connection.address import command, locate

    for cause in causes.head(SCREENFUL).itertuples():
        is_failure = cause.kind == "failure"
        details = cause.traceback if tracebacks and is_failure and cause.traceback else cause.message
        emit([f"{cause.analysis}: {cause.units:,} {'failed' if is_failure else 'warned'} with {cause.category}"])
        emit(f"  {line}" for line in details.splitlines())
        unit = "--condition", cause.condition_id, "--replication", cause.replication
        emit([f"  {command(locate(db), 'replay', name, *unit)}"])
    if len(causes) > SCREENFUL:
        note(f"{len(causes) - SCREENFUL:,} rarer causes are left out. --format csv gives all.")
    if causes.empty:
        note(f"{name} has no failures and no warnings.")
