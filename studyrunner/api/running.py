"""Making, running and removing studies. The commands of the same names call these functions."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from studyrunner.api.notebook import Study, as_file, interruptible
from studyrunner.engine import coordinator, finding
from studyrunner.engine import replay as replaying
from studyrunner.engine.admission.admit import Permissions
from studyrunner.engine.backends.cluster import ClusterSpec
from studyrunner.engine.reporter import Reporter
from studyrunner.errors import UserError
from studyrunner.store.connection import lease
from studyrunner.store.connection.address import Address
from studyrunner.store.connection.database import connect
from studyrunner.store.merging import merge as merging
from studyrunner.store.merging.merge import Merged
from studyrunner.store.queries.progress import Progress
from studyrunner.store.queries.reading import StoredStudy, open_study
from studyrunner.store.request import Request, Shard
from studyrunner.store.writing import catalogue
from studyrunner.study.definition.schema import MAX_REPLICATIONS
from studyrunner.study.definition.template import write_template
from studyrunner.study.definition.where import Where, listed

if TYPE_CHECKING:  # `new`, `register` and `delete` start sooner without it
    import pandas as pd

Consent = bool | Callable[[str], bool]  # an answer, or a function that is given the question and returns one


def new(name: str | Path) -> Path:
    """Write a small study to edit, which compares two t tests and runs as it is.

    Parameters
    ----------
    name : str or Path
        The study's name, perhaps after a folder. The files are NAME.toml and NAME.py.

    Returns
    -------
    Path
        The study file, NAME.toml.

    Raises
    ------
    UserError
        If either file exists, or if the name is not lower-case letters, digits and underscores.

    Examples
    --------
    >>> import tempfile, studyrunner
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     studyrunner.new(f"{folder}/two_means").name
    'two_means.toml'
    """
    return write_template(name)


def register(study: str | os.PathLike[str] | Study, *, db: Address = None) -> Progress:
    """Check a study and store its definition. Its code is imported, but no replication is run.

    Parameters
    ----------
    study : str, Path or Study
        A study file, a `Study`, or the name of a registered or bundled study.
    db : str or Path, optional
        A SQLite file or a Postgres URL. The default is $STUDYRUNNER_DB, or else studyrunner.db.

    Returns
    -------
    Progress
        The study's size, and how far it has come.

    Raises
    ------
    UserError
        For a mistake in the study, or if it has changed in a way that its stored results depend on.

    Examples
    --------
    >>> import tempfile, studyrunner
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     studyrunner.register(studyrunner.new(f"{folder}/two_means"), db=f"{folder}/results.db").total
    8000
    """
    reporter = Reporter()
    return coordinator.register(finding.find(as_file(study, reporter.tell), db, reporter.tell), db, reporter)


@interruptible()
def run(
    study: str | os.PathLike[str] | Study,
    *,
    db: Address = None,
    replications: int | None = None,
    where: Where | None = None,
    target_mcse: float | None = None,
    max_replications: int | None = None,
    shard: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    slurm: str | Path | None = None,
    dashboard: bool = False,
    dask_logs: bool = False,
    timeout: float | None = None,
    retry_failed: bool = False,
    redo: bool = False,
    accept_code_change: bool = False,
    yes: Consent = False,
    quiet: bool = False,
    on_start: Callable[[str], object] = lambda name: None,
) -> "pd.DataFrame":
    """Compute the units of a study that are missing, and return its summary.

    A unit is one analysis of one replication of one condition. Results are stored as they arrive, so a run can be
    stopped at any time and carried on with `resume`.

    Parameters
    ----------
    study : str, Path or Study
        A study file, a `Study`, or the name of a registered or bundled study.
    db : str or Path, optional
        A SQLite file or a Postgres URL. The default is $STUDYRUNNER_DB, or else studyrunner.db.
    replications : int, optional
        The number for each condition, instead of the study file's.
    where : dict, optional
        Run only the conditions with these values. It maps a factor column to a value, or to a list of values. The
        column's name may end in a comparison, as in ``{"n >=": 50}``.
    target_mcse : float, optional
        Add replications to each condition until the Monte Carlo errors of its rates, and of the study's own
        measures, are at most this.
    max_replications : int, optional
        The most that `target_mcse` may reach in one condition. The default is 10,000.
    shard : str, optional
        Such as ``"3/20"``: compute only the third of twenty equal parts of the replications. Each shard needs a
        SQLite file of its own as `db`, and `merge` joins those. It cannot be combined with `target_mcse`.
    workers : int, optional
        The number of processes on this machine. The default is one for each core.
    scheduler : str, optional
        The address or the scheduler file of a running Dask scheduler, to use instead of this machine.
    slurm : str or Path, optional
        A TOML file that says which SLURM jobs to submit as workers, instead of using this machine.
    dashboard : bool
        Serve Dask's dashboard on 127.0.0.1 during the run, and print its address. This needs bokeh. With
        `scheduler`, the address is that of the scheduler's own dashboard.
    dask_logs : bool
        Show Dask's log messages on standard error.
    timeout : float, optional
        Seconds after which a unit fails, instead of the study file's `timeout`.
    retry_failed : bool
        Also compute the units that failed before.
    redo : bool
        If the study has changed, delete and recompute the results that the change affects.
    accept_code_change : bool
        Go on after an edit to code, a file or an environment variable, if recomputed units agree with stored ones.
    yes : bool or callable
        Whether `redo` may delete results that this run does not compute again. A function is called with the
        question, if it arises, and returns the answer.
    quiet : bool
        Print no messages and no progress.
    on_start : callable, optional
        Called with the study's name once the study has been found, before anything is stored.

    Returns
    -------
    pandas.DataFrame
        What `summary` gives for the conditions that were asked for.

    Raises
    ------
    UserError
        For a mistake in the options or the study, or if new results would not match the stored ones.
    RunError
        If the run stops, as when the study's code never works. What has been stored is sound.

    Notes
    -----
    A rate p from n replications has the Monte Carlo error sqrt(p (1 - p) / n). So where `target_mcse` finds the error
    e, it raises n to n (e / target_mcse)², by a factor of at least 1.1 and at most 10, and looks again. Since
    stopping early would bias the results, every measure gets 100 replications, and a rate gets an effective sample size
    of 10 / target_mcse, or of 1 / (4 target_mcse²) if that is less. docs/measures.md gives the bias that remains.

    Examples
    --------
    >>> import tempfile, studyrunner
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study = studyrunner.new(f"{folder}/two_means")
    ...     summary = studyrunner.run(study, replications=5, workers=1, db=f"{folder}/results.db", quiet=True)
    >>> sorted(set(summary["method"]))
    ['student', 'welch']
    """
    _check_positive(target_mcse=target_mcse, timeout=timeout)
    if max_replications and not target_mcse:
        raise UserError("--max-replications caps what --target-mcse adds. Give both, or use --replications.")
    count, cap = _count("replications", replications), _count("max-replications", max_replications)
    levels = {name: listed(value) for name, value in (where or {}).items()}
    request = Request(count, levels, target_mcse, cap, timeout, None if shard is None else str(Shard.parse(shard)))
    spec, reporter = ClusterSpec(workers, scheduler, slurm, dashboard, dask_logs), Reporter(quiet)
    found = finding.find(as_file(study, reporter.tell), db, reporter.tell)
    on_start(found.definition.name)
    permissions = Permissions(retry_failed, redo, accept_code_change, yes)
    return coordinator.run(found, request, db, spec, permissions, reporter).to_frame()


@interruptible()
def resume(
    name: str | None = None,
    *,
    db: Address = None,
    workers: int | None = None,
    scheduler: str | None = None,
    slurm: str | Path | None = None,
    dashboard: bool = False,
    dask_logs: bool = False,
    timeout: float | None = None,
    retry_failed: bool = False,
    redo: bool = False,
    accept_code_change: bool = False,
    yes: Consent = False,
    quiet: bool = False,
    on_start: Callable[[str], object] = lambda name: None,
) -> "pd.DataFrame":
    """Carry on with the replications, conditions, precision and shard that the study's last run asked for.

    Parameters
    ----------
    name : str, optional
        A registered study. The default is the one unfinished study, or else the last that ran.
    db : str or Path, optional
        A SQLite file or a Postgres URL. The default is $STUDYRUNNER_DB, or else studyrunner.db.
    workers, scheduler, slurm, dashboard, dask_logs
        Where to run and what to show of Dask, as for `run`. These are not remembered from the last run.
    timeout : float, optional
        Seconds after which a unit fails, instead of the last run's.
    retry_failed, redo, accept_code_change, yes, quiet, on_start
        As for `run`. These are not remembered either.

    Returns
    -------
    pandas.DataFrame
        What `summary` gives for the conditions that were asked for.

    Raises
    ------
    UserError
        As for `run`, and if no name is given while several studies are unfinished.
    RunError
        If the run stops. What has been stored is sound.
    """
    _check_positive(timeout=timeout)
    spec, reporter = ClusterSpec(workers, scheduler, slurm, dashboard, dask_logs), Reporter(quiet)
    with connect(db) as database:
        stored = StoredStudy(database, finding.name_to_resume(database) if name is None else name)
        found = finding.current(stored, reporter.tell)
        request = replace(stored.request, timeout=timeout or stored.request.timeout)
    on_start(found.definition.name)
    permissions = Permissions(retry_failed, redo, accept_code_change, yes)
    return coordinator.run(found, request, db, spec, permissions, reporter).to_frame()


def merge(
    inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    db: Address = None,
    accept_versions: bool = False,
    quiet: bool = False,
) -> list[Merged]:
    """Join the databases of a study's shards into one, which is then like that of a single run.

    Either all inputs are merged or none is, and they are never changed. A merge can be repeated: it adds only the
    units that the target lacks, and replaces the failures that have since been retried. Shards that are missing or
    unfinished do not stop it. They are named, with the commands that compute them.

    Parameters
    ----------
    inputs : str, Path or list of those
        SQLite files, or patterns such as ``"part*.db"``. Every study in them is merged.
    db : str or Path, optional
        The target: a SQLite file or a Postgres URL, new or not. The default is $STUDYRUNNER_DB, or else studyrunner.db.
    accept_versions : bool
        Merge results that were computed with different versions of Python or of a library.
    quiet : bool
        Print no messages.

    Returns
    -------
    list of Merged
        One for each study, with its `name`, the number of units `added`, the number still `lacking`, and the numbers
        of the shards that are `missing` or `unfinished`.

    Raises
    ------
    UserError
        If the results were made with different seeds, settings, code, files, variables or versions, or if an input is
        no studyrunner database or is the target.

    Examples
    --------
    >>> import tempfile, studyrunner
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study, part = studyrunner.new(f"{folder}/two_means"), f"{folder}/part1.db"
    ...     _ = studyrunner.run(study, replications=6, shard="1/3", workers=1, db=part, quiet=True)
    ...     studyrunner.merge(f"{folder}/part*.db", db=f"{folder}/all.db", quiet=True)
    [Merged(name='two_means', added=16, lacking=32, missing=[2, 3], unfinished=[])]
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    return merging.merge(paths, db, accept_versions, Reporter(quiet).tell)


def replay(
    name: str,
    *,
    condition: int,
    replication: int,
    analyses: str | Sequence[str] = (),
    save: str | Path | None = None,
    db: Address = None,
) -> "pd.DataFrame":
    """Run one replication again in this process, from the study's files as they now are. Nothing is stored.

    The random streams are those of the run. An exception in the study's code is raised as it is, so a debugger works.

    Parameters
    ----------
    name : str
        A registered study.
    condition : int
        A `condition_id`, as `failures` and `results` show it.
    replication : int
        Its number, from 1.
    analyses : str or list of str, optional
        The analyses to run, like the command's repeated ``--analysis``. The default is all of them.
    save : str or Path, optional
        A new file in which to pickle the generated data, before any analysis sees them.
    db : str or Path, optional
        A SQLite file or a Postgres URL. The default is $STUDYRUNNER_DB, or else studyrunner.db.

    Returns
    -------
    pandas.DataFrame
        A row for each method and target.

    Raises
    ------
    UserError
        If the study has no such condition or analysis, or if `save` exists.

    Examples
    --------
    >>> import tempfile, studyrunner
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     name = studyrunner.register(studyrunner.new(f"{folder}/two_means"), db=f"{folder}/results.db").name
    ...     results = studyrunner.replay(name, condition=1, replication=3, analyses="welch", db=f"{folder}/results.db")
    >>> results[["method", "target"]].values.tolist()
    [['welch', 'difference']]
    """
    path = Path(save) if save else None
    return replaying.replay(name, condition, replication, listed(analyses), path, db, Reporter().tell).to_frame()


def delete(name: str, *, yes: Consent = True, db: Address = None) -> bool:
    """Remove a study and all its results. Unlike the command, this asks nothing by default.

    Parameters
    ----------
    name : str
        A registered study.
    yes : bool or callable
        Whether to delete. A function is called with a question that says how much would go, and returns the answer.
    db : str or Path, optional
        A SQLite file or a Postgres URL. The default is $STUDYRUNNER_DB, or else studyrunner.db.

    Returns
    -------
    bool
        Whether the study was deleted.

    Raises
    ------
    UserError
        If there is no such study, or if it is running.
    """
    with open_study(name, db) as study:  # refuses an unknown study without making a database
        question = f"Delete {name} and its {study.progress().done:,} computed units from {study.database.name}?"
    if not (yes(question) if callable(yes) else yes):
        return False
    with connect(db, write=True, tell=Reporter().tell) as database, lease.hold(database, name):
        database.write(lambda connection: catalogue.remove(connection, StoredStudy(database, name).id, name))
    return True


def _count(option: str, count: int | None) -> int | None:
    if count is not None and not (1 <= count <= MAX_REPLICATIONS and count == int(count)):
        raise UserError(f"--{option} is {count}, but it must be a whole number from 1 to {MAX_REPLICATIONS:,}.")
    return None if count is None else int(count)


def _check_positive(**options: float | None) -> None:
    for name, number in options.items():
        if number is not None and not 0 < number < math.inf:
            raise UserError(f"--{name.replace('_', '-')} is {number}, but it must be above 0.")
