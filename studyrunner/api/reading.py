"""Reading stored studies. Nothing here runs a study's code."""

from dataclasses import asdict, fields

import numpy as np
import pandas as pd

from studyrunner.store.connection.address import Address
from studyrunner.store.connection.database import NoDatabaseError, connect
from studyrunner.store.queries import adhoc, history
from studyrunner.store.queries.compare import compare as compared
from studyrunner.store.queries.progress import Progress, Table, all_progress
from studyrunner.store.queries.reading import open_study
from studyrunner.store.queries.results import Coded
from studyrunner.store.queries.results import results as results_of
from studyrunner.store.queries.selecting import By, selection
from studyrunner.store.queries.summary import summary as summary_of
from studyrunner.study.definition.columns import Kind
from studyrunner.study.definition.where import Where

DTYPES = {"real": "float64", "integer": "Int64", "boolean": "boolean"}


def _frame(table: Table) -> pd.DataFrame:
    frame = pd.DataFrame(table.rows, columns=table.columns)
    return frame.astype({name: float for name in ("value", "mcse") if name in frame})


def _series(column: Coded | np.ndarray, kind: Kind) -> pd.Series:
    if not isinstance(column, Coded):
        return pd.Series(column)
    levels = pd.Series(column.levels, dtype=DTYPES.get(kind))
    return pd.Series(levels.array.take(column.codes), dtype=levels.dtype)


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
