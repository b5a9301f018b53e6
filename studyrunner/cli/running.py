"""Commands that make, run and remove studies."""

import logging
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from studyrunner.cli.options import DbOption, NameArgument, WhereOption, parse_where
from studyrunner.cli.output import Format, FormatOption, note, show
from studyrunner.errors import OutageError, RunError, UserError

app = typer.Typer()

GRACE_SECONDS = 2.0

StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", help="A TOML file, or a bundled or registered study.")]
WorkersOption = Annotated[int | None, typer.Option(help="Worker processes on this machine. Default: one a core.")]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this running Dask scheduler.")]
SlurmOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Submit workers to SLURM, as this file says.")]
TimeoutOption = Annotated[float | None, typer.Option(metavar="SECONDS", help="Fail a unit that takes longer.")]
RetryOption = Annotated[bool, typer.Option("--retry-failed", help="Also try the units that failed again.")]
RedoOption = Annotated[bool, typer.Option("--redo", help="Delete and recompute the results that a change affects.")]
AcceptOption = Annotated[
    bool, typer.Option("--accept-code-change", help="Go on after an edit, if stored units come out the same.")
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before deleting results.")]


@app.command()
def run(
    study: StudyArgument,
    replications: Annotated[int | None, typer.Option(help="For each condition. Default: the study file's.")] = None,
    target_mcse: Annotated[
        float | None, typer.Option(help="Add replications until each rate's Monte Carlo error is this small.")
    ] = None,
    max_replications: Annotated[int | None, typer.Option(help="The cap on --target-mcse. Default: 10000.")] = None,
    where: WhereOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    slurm: SlurmOption = None,
    timeout: TimeoutOption = None,
    retry_failed: RetryOption = False,
    redo: RedoOption = False,
    accept_code_change: AcceptOption = False,
    yes: YesOption = False,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Run what is missing of a study, and print its summary."""
    with _resumable(db, workers=workers, scheduler=scheduler, slurm=slurm) as names:
        from studyrunner.engine import actions, finding

        asked = actions.request(replications, parse_where(where), target_mcse, max_replications, timeout)
        place = actions.Place(workers, scheduler, slurm)
        may = actions.Permissions(retry_failed, redo, accept_code_change, partial(_may_lose, yes=yes))
        found = finding.find(study, db, note)
        names.append(found.definition.name)
        summary = actions.run(found, asked, db, place, may, actions.Reporter())
    show(*summary, format)


@app.command()
def resume(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: the unfinished study.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    slurm: SlurmOption = None,
    timeout: TimeoutOption = None,
    retry_failed: RetryOption = False,
    redo: RedoOption = False,
    accept_code_change: AcceptOption = False,
    yes: YesOption = False,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Carry on with what was last asked for."""
    with _resumable(db, workers=workers, scheduler=scheduler, slurm=slurm) as names:
        from studyrunner.engine import actions

        place = actions.Place(workers, scheduler, slurm)
        may = actions.Permissions(retry_failed, redo, accept_code_change, partial(_may_lose, yes=yes))
        found, asked = actions.last_asked(name, db, timeout, note)
        names.append(found.definition.name)
        summary = actions.run(found, asked, db, place, may, actions.Reporter())
    show(*summary, format)


def _agrees(question: str, yes: bool) -> bool:
    try:
        return yes or typer.confirm(question, err=True)
    except typer.Abort:
        raise UserError("There was no answer, so nothing was deleted. Add --yes to delete without asking.") from None


def _may_lose(loss: str, yes: bool) -> bool:
    return _agrees(f"{loss} Delete them?", yes)


@contextmanager
def _resumable(db: str | None, **options: Any) -> Iterator[list[str]]:
    """Stop promptly on Ctrl-C or SIGTERM, saying how to go on. The caller adds the study's name to the list."""
    names: list[str] = []
    received: list[int] = []

    def hint() -> str:
        if not names:
            return "Nothing was started."
        from studyrunner.store.connection.address import display, locate

        given = options | {"db": display(locate(db)) if db and "://" in db else db}
        words = [word for name, value in given.items() if value for word in (f"--{name}", str(value))]
        return f"What was stored is safe. Carry on with: {shlex.join(['studyrunner', 'resume', *names, *words])}"

    def leave() -> None:
        print(f"\nInterrupted. {hint()}", file=sys.stderr, flush=True)
        os._exit(128 + received[0])

    def interrupt(number: int, _: object) -> None:
        if not received:
            received.append(number)
            # Ending abruptly loses nothing, so tidying up gets only a moment.
            deadline.start()
            logging.disable()  # libraries that are cut off midway would print their tracebacks
            sys.unraisablehook = lambda _: None
            raise KeyboardInterrupt

    deadline = threading.Timer(GRACE_SECONDS, leave)
    previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield names
    except OutageError as error:
        raise RunError(f"{error} {hint()}") from None
    finally:
        if received:
            deadline.cancel()
            leave()
        for number, handler in previous.items():
            signal.signal(number, handler)


@app.command()
def register(study: StudyArgument, db: DbOption = None) -> None:
    """Check a study and store its definition, running nothing."""
    from studyrunner.engine import actions, coordinator, finding

    found = coordinator.register(finding.find(study, db, note), db, actions.Reporter())
    note(f"Registered {found.name}: {found.design}. Start it with: studyrunner run {found.name}")


@app.command()
def new(name: Annotated[str, typer.Argument(metavar="NAME", help="Such as my_study.")]) -> None:
    """Write a small study to edit: NAME.toml and NAME.py."""
    from studyrunner.study.definition.template import write_template

    path = write_template(name)
    note(f"Wrote {path} and {path.with_suffix('.py')}. Run it with: studyrunner run {shlex.quote(str(path))}")


@app.command()
def replay(
    name: NameArgument,
    condition: Annotated[int, typer.Option(metavar="ID", help="A condition_id, as `failures` and the views show it.")],
    replication: Annotated[int, typer.Option(help="From 1.")],
    analysis: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this one. Repeatable.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Pickle the generated data to this file.")] = None,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Run one replication again in this process, with the real traceback. Nothing is stored."""
    import faulthandler

    from studyrunner.engine import actions

    faulthandler.enable(2)
    show(*actions.rerun(name, condition, replication, analysis or [], save, db, note), format)


@app.command()
def delete(
    name: NameArgument,
    yes: YesOption = False,
    db: DbOption = None,
) -> None:
    """Remove a study and all its results, after asking."""
    from studyrunner.engine import actions

    with actions.open_study(name, db) as study:
        question = f"Delete {name} and its {study.progress().done:,} computed units from {study.database.name}?"
    if not _agrees(question, yes):
        note("Nothing was deleted.")
        raise typer.Exit(1)
    actions.delete(name, db, note)
    note(f"Deleted {name}.")
