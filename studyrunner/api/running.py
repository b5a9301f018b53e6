"""Making, running and removing studies."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from studyrunner.api.reading import _frame
from studyrunner.engine import actions, coordinator
from studyrunner.engine.admission.admit import Permissions
from studyrunner.engine.backends.cluster import Place
from studyrunner.engine.finding import find
from studyrunner.engine.reporter import Reporter
from studyrunner.store.connection.address import Address
from studyrunner.store.queries.progress import Progress
from studyrunner.study.definition.template import write_template
from studyrunner.study.definition.where import Where


def new(name: str | Path) -> Path:
    """Write a small study to edit, NAME.toml and NAME.py, and return the path of the first."""
    return write_template(name)


def register(study: str | os.PathLike[str], *, db: Address = None) -> Progress:
    """Check a study and store its definition, running nothing."""
    reporter = Reporter()
    return coordinator.register(find(study, db, reporter.tell), db, reporter)


def run(
    study: str | os.PathLike[str],
    *,
    db: Address = None,
    replications: int | None = None,
    where: Where | None = None,
    target_mcse: float | None = None,
    max_replications: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    slurm: str | Path | None = None,
    timeout: float | None = None,
    retry_failed: bool = False,
    redo: bool = False,
    accept_code_change: bool = False,
    yes: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Run what is missing of a study.

    Parameters
    ----------
    study
        A study file, or the name of a registered or bundled study.
    db
        A path or a URL.
    replications
        For each condition, instead of the study file's number.
    where
        Run only the conditions with these values.
    target_mcse, max_replications
        Add replications until each rate's Monte Carlo error is this small, up to this many.
    workers, scheduler, slurm
        Where to run: a number of local processes, a Dask scheduler's address, or a file of SLURM settings.
    timeout
        Seconds after which a unit fails.
    retry_failed
        Try the units that failed again.
    redo
        Delete and recompute the results that a change affects.
    accept_code_change
        Go on with edited code, files or variables, if stored units come out the same.
    yes
        Let `redo` delete results that this run does not compute again, which is otherwise refused.
    quiet
        Print no messages and no progress.

    Returns
    -------
    pandas.DataFrame
        The summary of the conditions that were asked for.

    Raises
    ------
    UserError
        For a mistake, or if new results would not match the stored ones.
    RunError
        If the run stops. What is stored is sound.
    """
    asked, reporter = actions.request(replications, where, target_mcse, max_replications, timeout), Reporter(quiet)
    place, may = Place(workers, scheduler, slurm), Permissions(retry_failed, redo, accept_code_change, lambda _: yes)
    return _frame(actions.run(find(study, db, reporter.tell), asked, db, place, may, reporter))


def resume(
    name: str | None = None,
    *,
    db: Address = None,
    workers: int | None = None,
    scheduler: str | None = None,
    slurm: str | Path | None = None,
    timeout: float | None = None,
    retry_failed: bool = False,
    redo: bool = False,
    accept_code_change: bool = False,
    yes: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Carry on with what was last asked for, and return the summary. The options are those of `run`."""
    reporter = Reporter(quiet)
    place, may = Place(workers, scheduler, slurm), Permissions(retry_failed, redo, accept_code_change, lambda _: yes)
    return _frame(actions.run(*actions.last_asked(name, db, timeout, reporter.tell), db, place, may, reporter))


def replay(
    name: str,
    *,
    condition: int,
    replication: int,
    analyses: Sequence[str] = (),
    save: str | Path | None = None,
    db: Address = None,
) -> pd.DataFrame:
    """Run one replication again in this process, and return its results. An exception in it is raised as it is."""
    path = Path(save) if save else None
    return _frame(actions.rerun(name, condition, replication, analyses, path, db, Reporter().tell))


def delete(name: str, *, db: Address = None) -> None:
    """Remove a study and all its results. Unlike the command, this does not ask."""
    actions.delete(name, db, Reporter().tell)
