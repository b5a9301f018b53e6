"""Commands that write a study's archive and check one. Each calls the function of its name in `api.archiving`."""

from pathlib import Path
from typing import Annotated

import typer

import studyrunner
from studyrunner.cli.options import DbOption, NameArgument, WhereOption, parse_where
from studyrunner.cli.output import Format, FormatOption, emit, note, show
from studyrunner.cli.running import WorkersOption

app = typer.Typer()


@app.command()
def archive(
    name: NameArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: NAME.zip.")] = None,
    allow_private: Annotated[
        bool,
        typer.Option("--allow-private", help="Go on if the study holds a local path, a host's name or a password."),
    ] = False,
    db: DbOption = None,
) -> None:
    """Write one zip file with a study's code, versions and results, for others to check."""
    note(f"Wrote {studyrunner.archive(name, output, allow_private=allow_private, db=db)}.")


@app.command()
def verify(
    path: Annotated[
        Path, typer.Argument(metavar="ARCHIVE", help="The zip file, or the folder that it is unzipped in.")
    ],
    condition: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="A condition_id, as cells.csv lists it. Repeatable.")
    ] = None,
    where: WhereOption = None,
    analysis: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this one. Repeatable.")] = None,
    replications: Annotated[
        int | None, typer.Option(help="The first so many of each cell. Default: all, or 2 if no condition is chosen.")
    ] = None,
    workers: WorkersOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Run an archive's code, and say whether its stored results come out again. The status is 0 only if they do."""
    found = studyrunner.verify(
        path,
        condition=condition or (),
        where=parse_where(where),
        analyses=analysis or (),
        replications=replications,
        workers=workers,
    )
    if len(found.cells):
        show(found.cells, format)
    sentences = str(found).splitlines()
    if format == Format.table:
        emit(sentences)
    else:
        note(*sentences)
    raise typer.Exit(0 if found.agrees else 1)
