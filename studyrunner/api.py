"""Running and reading studies from Python. Each function does what the command of its name does.

`db` is a path or a URL, by default $STUDYRUNNER_DB or else studyrunner.db. `where` maps a column to a value, or to a
list of values of which any will do.
"""

import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import pandas as pd

from studyrunner.engine import actions, coordinator
from studyrunner.engine.admission import Permissions
from studyrunner.engine.cluster import Place
from studyrunner.engine.finding import find
from studyrunner.engine.reporter import Reporter
from studyrunner.store import adhoc, history
from studyrunner.store.address import Address
from studyrunner.store.compare import compare as compared
from studyrunner.store.database import NoDatabaseError, connect
from studyrunner.store.progress import Progress, Table, all_progress
from studyrunner.store.reading import open_study
from studyrunner.store.results import Coded
from studyrunner.store.results import results as results_of
from studyrunner.store.selecting import By, selection
from studyrunner.store.summary import summary as summary_of
from studyrunner.study.columns import Kind
from studyrunner.study.template import write_template
from studyrunner.study.where import Where

DTYPES = {"real": "float64", "integer": "Int64", "boolean": "boolean"}


def _frame(table: Table) -> pd.DataFrame:
    frame = pd.DataFrame(table.rows, columns=table.columns)
    return frame.astype({name: float for name in ("value", "mcse") if name in frame})


def _series(column: Coded | np.ndarray, kind: Kind) -> pd.Series:
    if not isinstance(column, Coded):
        return pd.Series(column)
    levels = pd.Series(column.levels, dtype=DTYPES.get(kind))
    return pd.Series(levels.array.take(column.codes), dtype=levels.dtype)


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


def list_studies(*, db: Address = None) -> pd.DataFrame:
    """The registered studies, and how far each has come."""
    try:
        with connect(db) as database:
            found = all_progress(database)
    except NoDatabaseError:
        found = []
    return pd.DataFrame(map(asdict, found), columns=[field.name for field in fields(Progress)])


def status(name: str, *, db: Address = None) -> Progress:
    """How far a study has come."""
    with open_study(name, db) as study:
        return study.progress()


def summary(
    name: str, *, by: By = None, where: Where | None = None, alpha: float = 0.05, db: Address = None
) -> pd.DataFrame:
    """The performance measures with their Monte Carlo errors, by method and by these factor columns and tags."""
    with open_study(name, db) as study:
        return _frame(summary_of(study, by, where, alpha))


def compare(
    name: str, *, by: By = None, where: Where | None = None, alpha: float = 0.05, db: Address = None
) -> pd.DataFrame:
    """The measures beside the study's published values."""
    with open_study(name, db) as study:
        return _frame(compared(study, by, where, alpha))


def results(name: str, *, where: Where | None = None, db: Address = None) -> pd.DataFrame:
    """The rows of the view NAME_results, in the order of condition, replication, method and target."""
    with open_study(name, db) as study:
        kinds = study.result_columns
        chunks = [
            pd.DataFrame({name: _series(chunk[name], kind) for name, kind in kinds.items()})
            for chunk in results_of(study, selection(study, where))
        ]
    if not chunks:
        chunks = [pd.DataFrame({name: pd.Series(dtype=DTYPES.get(kind)) for name, kind in kinds.items()})]
    frame = pd.concat(chunks, ignore_index=True)
    whole = [name for name, kind in kinds.items() if kind in ("integer", "boolean") and not frame[name].hasnans]
    return frame.astype({name: frame[name].dtype.numpy_dtype for name in whole}).infer_objects()


def sql(query: str, *, db: Address = None) -> pd.DataFrame:
    """The rows of one read-only SELECT."""
    with adhoc.query(query, db) as (columns, rows):
        return pd.DataFrame(rows, columns=columns)


def failures(name: str, *, db: Address = None) -> pd.DataFrame:
    """Failures and warnings grouped by cause, each with its first unit."""
    with open_study(name, db) as study:
        return _frame(history.problems(study))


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
