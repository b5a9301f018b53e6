"""Reading stored studies. Nothing here runs a study's code.

pandas is slow to import, so it is imported only where a data frame is made: `list` and `status` do without it.
"""

import warnings
from collections.abc import Iterator
from dataclasses import astuple, fields
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from studyrunner.errors import UserError
from studyrunner.store.connection.address import Address
from studyrunner.store.connection.database import NoDatabaseError, connect
from studyrunner.store.queries import adhoc, history
from studyrunner.store.queries.compare import compare as comparison_table
from studyrunner.store.queries.progress import Progress, all_progress
from studyrunner.store.queries.reading import open_study
from studyrunner.store.queries.selecting import By, column_names, selection
from studyrunner.store.queries.summary import summary as summary_table
from studyrunner.store.queries.table import Table
from studyrunner.study.definition.where import Where

if TYPE_CHECKING:
    import pandas as pd

    from studyrunner.tables.paper.table import PaperTable


def list_studies(*, db: Address = None, as_frame: bool = True) -> "pd.DataFrame | list[Progress]":
    """List the registered studies, and say how far each has come.

    Parameters
    ----------
    db : str or path, optional
        A SQLite file or a Postgres URL. By default $STUDYRUNNER_DB, or else studyrunner.db.
    as_frame : bool, default True
        If false, return a list with an object for each study, whose attributes are the frame's columns.

    Returns
    -------
    pandas.DataFrame or list
        A row for each study, in order of name, with the state and the counts that `status` describes. It is empty if
        the database does not exist.

    Examples
    --------
    >>> len(list_studies(db="no such file.db"))
    0
    """
    try:
        with connect(db) as database:
            studies = all_progress(database)
    except NoDatabaseError:
        studies = []
    return Table([f.name for f in fields(Progress)], list(map(astuple, studies))).to_frame() if as_frame else studies


def status(name: str, *, db: Address = None) -> history.Status:
    """Say how far a study has come.

    Parameters
    ----------
    name : str
        A registered study.
    db : str or path, optional
        A SQLite file or a Postgres URL. By default $STUDYRUNNER_DB, or else studyrunner.db.

    Returns
    -------
    Status
        Its `state` is registered, running, interrupted, stopped (by an error), partial or finished. `conditions`,
        `analyses` and `replications` give the design. `done`, `total`, `failed` and `warned` count units, each of which
        is one analysis of one replication of one condition; `done` includes the failed ones. `file` is the study
        file's path, `request` is what was last asked for, `runs` lists the runs, oldest first, and `updated` is the
        time of the last write.
    """
    with open_study(name, db) as study:
        return history.status(study)


def summary(
    name: str,
    *,
    by: By = None,
    where: Where | None = None,
    versus: str | None = None,
    alpha: float = 0.05,
    pivot: By = None,
    digits: int | None = None,
    caption: str | None = None,
    note: str | None = None,
    mcse: bool = True,
    leading_zero: bool | None = None,
    output: str | Path | None = None,
    db: Address = None,
) -> "pd.DataFrame | PaperTable":
    """Compute a study's performance measures, with their Monte Carlo errors.

    Parameters
    ----------
    name : str
        A registered study.
    by : str or list of str, optional
        Factor columns, tags, extra columns, "target" or "is_null". Each of their levels gets rows of its own, and all
        else is pooled. By default these are the study file's choice, or else every factor column.
    where : dict, optional
        Keep to the results that have, in each of these columns, this value or one of this list. A key may also end in
        one of !=, <, <=, > and >=, as in {"n >=": 50}. The columns are those that `by` takes, the standard ones such as
        "se", "method" and "measure". The measure "analysis_seconds", a unit's mean time, is given only if named here.
    versus : str, optional
        A method. Each value is then another method's less this one's, on the replications that both have, and the
        measure `relative_precision` is added. Or a level of a factor in `same_data`, as in "trim=0.1": each value is
        then a method's at another level less its own at this one.
    alpha : float, default 0.05
        A p-value below this is a rejection, and an interval made from a standard error has the level 1 − alpha.
    pivot : str or list of str, optional
        Give each level of these columns a column of values, as a paper's table does.
    digits : int, optional
        The decimals of a table for a paper, 3 by default. This and each of the next five ask for such a table.
    caption, note : str, optional
        Its caption, and text that starts the note below it.
    mcse : bool, default True
        If false, the note states the largest Monte Carlo error, and the cells have none.
    leading_zero : bool, optional
        Whether to write 0.87 or .87. By default only proportions lack the zero.
    output : str or path, optional
        A .tex, .docx, .html or .md file to write it to.
    db : str or path, optional
        A SQLite file or a Postgres URL. By default $STUDYRUNNER_DB, or else studyrunner.db.

    Returns
    -------
    pandas.DataFrame or PaperTable
        The `by` columns, `method`, `measure`, `value`, its Monte Carlo standard error `mcse`, and the numbers of
        replications `n_used` and `n_failed`. With `pivot`, only the values are kept. A table for a paper is a
        `PaperTable`, which a notebook shows.

    Warns
    -----
    UserWarning
        If one of the study's own measures cannot be computed, no measure applies to a method, or there are no rows.
        Also if methods are pooled over different conditions, and so cannot be compared.

    Notes
    -----
    With one condition and one target in each of R replications, the Monte Carlo error is √(p (1 − p) / R) for a rate
    p, s / √R for a mean of numbers with the standard deviation s, and s / √(2 (R − 1)) for s itself [1]_. Otherwise
    replications are taken as clusters and conditions as strata. docs/sql.md defines the standard measures, and
    docs/measures.md a study's own measures and paired differences.

    References
    ----------
    .. [1] Morris, T. P., White, I. R., and Crowther, M. J. (2019). Using simulation studies to evaluate statistical
       methods. Statistics in Medicine, 38, 2074-2102.
    """
    from studyrunner.api import paper  # these import pandas
    from studyrunner.tables.paper.layout import Style

    with open_study(name, db) as study:
        table = _with_warnings(summary_table(study, by, where, alpha, versus))
        if (style := Style(digits, caption, note, mcse, leading_zero)) != Style() or output is not None:
            return paper.table(study, table.to_frame(), style, pivot=pivot, where=where, alpha=alpha, output=output)
    return _pivoted(table, pivot, ["value"])


def compare(
    name: str, *, by: By = None, where: Where | None = None, alpha: float = 0.05, pivot: By = None, db: Address = None
) -> "pd.DataFrame":
    """Set a study's performance measures beside the published values that its file names.

    Parameters
    ----------
    name : str
        A registered study with a [published] section.
    by : str or list of str, optional
        By default, the columns of the published table. Where fewer pool its rows, their values are averaged.
    where, alpha, pivot, db
        As for `summary`.

    Returns
    -------
    pandas.DataFrame
        The rows of `summary` that have a published value, with two more columns, `published` and `difference`,
        which is value − published. With `pivot`, the values and the published values are kept.
    """
    with open_study(name, db) as study:
        table = _with_warnings(comparison_table(study, by, where, alpha))
    return _pivoted(table, pivot, ["value", "published"])


def _with_warnings(table: Table) -> Table:
    for note in table.notes:
        warnings.warn(note, stacklevel=3)  # the line that called summary or compare
    return table


def _pivoted(table: Table, across: By, values: list[str]) -> "pd.DataFrame":
    from studyrunner.tables.pivot import pivot

    return pivot(table.to_frame(), column_names(across), values)


def results(name: str, *, where: Where | None = None, db: Address = None) -> "pd.DataFrame":
    """Read a study's results, with a row for each replication, method and target.

    Parameters
    ----------
    name : str
        A registered study.
    where : dict, optional
        Keep to the results that have, in each of these columns, this value or one of this list. A key may also end in
        one of !=, <, <=, > and >=, as in {"se >": 10}. Any column will do but "condition_id" and "replication".
    db : str or path, optional
        A SQLite file or a Postgres URL. By default $STUDYRUNNER_DB, or else studyrunner.db.

    Returns
    -------
    pandas.DataFrame
        The columns of the view NAME_results, in the order of condition, replication, method and target. A unit that
        failed has no rows. Integers and booleans with missing values have pandas's nullable types.
    """
    from studyrunner.store.queries.results import results_frame  # which imports NumPy

    with open_study(name, db) as study:
        return results_frame(study, selection(study, where))


def sql(query: str, *, db: Address = None, chunksize: int | None = None) -> "pd.DataFrame | Iterator[pd.DataFrame]":
    """Run one SELECT statement, which cannot write.

    Parameters
    ----------
    query : str
        The statement, usually on the view NAME_results or NAME_summary.
    db : str or path, optional
        A SQLite file or a Postgres URL. By default $STUDYRUNNER_DB, or else studyrunner.db.
    chunksize : int, optional
        Read a large result in frames of this many rows. Their columns have the type `object`, so that no value depends
        on the rows that it happens to share a frame with.

    Returns
    -------
    pandas.DataFrame or iterator of pandas.DataFrame
        The rows. With `chunksize` there is at least one frame, which may be empty.
    """
    import pandas as pd

    def chunks(size: int) -> Iterator[pd.DataFrame]:
        with adhoc.query(query, db) as (columns, rows):
            yield pd.DataFrame(list(islice(rows, size)), columns=columns, dtype=object)
            while chunk := list(islice(rows, size)):
                yield pd.DataFrame(chunk, columns=columns, dtype=object)

    if chunksize is None:
        with adhoc.query(query, db) as (columns, rows):
            return pd.DataFrame(rows, columns=columns)
    if chunksize < 1:
        raise UserError(f"chunksize is {chunksize}, but it must be a number of rows, 1 or more.")
    return chunks(chunksize)


def failures(name: str, *, tracebacks: bool = True, db: Address = None) -> "pd.DataFrame":
    """Group a study's failures and warnings by cause.

    Parameters
    ----------
    name : str
        A registered study.
    tracebacks : bool, default True
        Whether to include the column `traceback`.
    db : str or path, optional
        A SQLite file or a Postgres URL. By default $STUDYRUNNER_DB, or else studyrunner.db.

    Returns
    -------
    pandas.DataFrame
        A row for each cause: its `kind` (failure or warning), `analysis`, `category` and number of `units`, and the
        `condition_id`, `replication`, `message` and `traceback` of its first unit, which `replay` can run again.
        Failures come first, and the commonest of each kind first.

    Notes
    -----
    Two problems have the same cause if the first lines of their messages differ only in their numbers.
    """
    with open_study(name, db) as study:
        causes = history.problems(study).to_frame()
    return causes if tracebacks else causes.drop(columns="traceback")
