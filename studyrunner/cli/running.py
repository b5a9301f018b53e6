"""Commands that make, run and remove studies. Each calls the function of its name in `api.running`, and prints."""

import faulthandler
import logging
import os
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import studyrunner
from studyrunner.cli.options import DbOption, NameArgument, WhereOption, parse_where
from studyrunner.cli.output import Format, FormatOption, note, show
from studyrunner.errors import OutageError, RunError, UserError

app = typer.Typer()

GRACE_SECONDS = 2.0

StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", help="A TOML file, or a bundled or registered study.")]
WorkersOption = Annotated[int | None, typer.Option(help="Worker processes on this machine. Default: one a core.")]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this running Dask scheduler.")]
SlurmOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Submit workers to SLURM, as this file says.")]
DashboardOption = Annotated[bool, typer.Option("--dashboard", help="Serve Dask's dashboard, and print its address.")]
LogsOption = Annotated[bool, typer.Option("--dask-logs", help="Show Dask's log messages.")]
TimeoutOption = Annotated[float | None, typer.Option(metavar="SECONDS", help="Fail a unit that takes longer.")]
RetryOption = Annotated[bool, typer.Option("--retry-failed", help="Also try the units that failed again.")]
RedoOption = Annotated[bool, typer.Option("--redo", help="Delete and recompute the results that a change affects.")]
AcceptOption = Annotated[
    bool, typer.Option("--accept-code-change", help="Go on after an edit, if stored units come out the same.")
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before deleting results.")]


@app.command()
def run(
    context: typer.Context,
    study: StudyArgument,
    replications: Annotated[int | None, typer.Option(help="For each condition. Default: the study file's.")] = None,
    target_mcse: Annotated[
        float | None, typer.Option(help="Add replications until each rate's Monte Carlo error is this small.")
    ] = None,
    max_replications: Annotated[int | None, typer.Option(help="The cap on --target-mcse. Default: 10000.")] = None,
    where: WhereOption = None,
    shard: Annotated[
        str | None, typer.Option(metavar="K/N", help="Compute only the Kth of N parts, for `merge` to join.")
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    slurm: SlurmOption = None,
    dashboard: DashboardOption = False,
    dask_logs: LogsOption = False,
    timeout: TimeoutOption = None,
    retry_failed: RetryOption = False,
    redo: RedoOption = False,
    accept_code_change: AcceptOption = False,
    yes: YesOption = False,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Run what is missing of a study, and print its summary."""
    _compute("run", context.params | {"where": parse_where(where)}, format)


@app.command()
def resume(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: the unfinished study.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    slurm: SlurmOption = None,
    dashboard: DashboardOption = False,
    dask_logs: LogsOption = False,
    timeout: TimeoutOption = None,
    retry_failed: RetryOption = False,
    redo: RedoOption = False,
    accept_code_change: AcceptOption = False,
    yes: YesOption = False,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Carry on with what was last asked for."""
    _compute("resume", context.params, format)


def _compute(function: str, options: dict[str, Any], format: Format) -> None:
    """Call `run` or `resume`, with each of the command's options as the keyword of its name, and print the summary."""
    keywords = {name: value for name, value in options.items() if name != "format"} | {"yes": options["yes"] or _ask}
    with resumable(options) as on_start:  # it also covers the slow imports that the first use of a function makes
        summary = getattr(studyrunner, function)(**keywords, on_start=on_start)
    show(summary, format)


def _ask(question: str) -> bool:
    try:
        return typer.confirm(question, err=True)
    except typer.Abort:
        raise UserError("There was no answer, so nothing was deleted. Add --yes to delete without asking.") from None


@contextmanager
def resumable(options: dict[str, Any], carry_on: str | None = None) -> Iterator[Callable[[str], None]]:
    """Stop promptly on Ctrl-C or SIGTERM, saying how to go on. Gives a function to call with the study's name.

    `carry_on` is the advice for work that `resume` would not finish.
    """
    names: list[str] = []
    received: list[int] = []

    def hint() -> str:
        if not names:
            return "Nothing was started."
        if carry_on:
            return f"What was stored is safe. {carry_on}"
        from studyrunner.store.connection.address import display, locate

        given = {name: options[name] for name in ("workers", "scheduler", "slurm", "db")}
        if "://" in (given["db"] or ""):
            given["db"] = display(locate(given["db"]))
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
        yield names.append
    except OutageError as error:
        raise RunError(f"{error} {hint()}") from None
    finally:
        if received:
            deadline.cancel()
            leave()
        for number, handler in previous.items():
            signal.signal(number, handler)


@app.command()
def merge(
    inputs: Annotated[list[str], typer.Argument(metavar="FILE...", help="The shards' databases, such as part*.db.")],
    accept_versions: Annotated[
        bool, typer.Option("--accept-versions", help="Merge results of different versions of Python or a library.")
    ] = False,
    db: DbOption = None,
) -> None:
    """Join the databases of a study's shards into the one that --db names."""
    studyrunner.merge(inputs, db=db, accept_versions=accept_versions)


@app.command()
def register(study: StudyArgument, db: DbOption = None) -> None:
    """Check a study and store its definition, running nothing."""
    from studyrunner.store.connection.address import command, locate

    found = studyrunner.register(study, db=db)
    note(f"Registered {found.name}: {found.design}. Start it with: {command(locate(db), 'run', found.name)}")


@app.command()
def new(name: Annotated[str, typer.Argument(metavar="NAME", help="Such as my_study.")]) -> None:
    """Write a small study to edit: NAME.toml and NAME.py."""
    path = studyrunner.new(name)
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
    faulthandler.enable(2)
    table = studyrunner.replay(
        name, condition=condition, replication=replication, analyses=analysis or (), save=save, db=db
    )
    show(table, format)


@app.command()
def delete(name: NameArgument, yes: YesOption = False, db: DbOption = None) -> None:
    """Remove a study and all its results, after asking."""
    if not studyrunner.delete(name, yes=yes or _ask, db=db):
        note("Nothing was deleted.")
        raise typer.Exit(1)
    note(f"Deleted {name}.")
