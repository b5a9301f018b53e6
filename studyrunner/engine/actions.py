"""What can be done to a study, by name or by file. The commands and the Python functions both come here."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from studyrunner.engine import coordinator, replay
from studyrunner.engine.admission.admit import Permissions
from studyrunner.engine.backends.cluster import Place
from studyrunner.engine.finding import current
from studyrunner.engine.reporter import Reporter
from studyrunner.errors import Tell, UserError
from studyrunner.store.connection import lease
from studyrunner.store.connection.address import Address
from studyrunner.store.connection.database import NoDatabaseError, connect
from studyrunner.store.queries.progress import Table, all_progress
from studyrunner.store.queries.reading import StoredStudy, open_study
from studyrunner.store.queries.summary import summary
from studyrunner.store.request import Request
from studyrunner.store.writing import catalogue
from studyrunner.study.definition.columns import suggest
from studyrunner.study.definition.load import Study
from studyrunner.study.definition.schema import MAX_REPLICATIONS
from studyrunner.study.definition.where import Where, describe, listed


def request(
    replications: int | None,
    where: Where | None,
    target_mcse: float | None,
    max_replications: int | None,
    timeout: float | None,
) -> Request:
    for name, count in {"replications": replications, "max-replications": max_replications}.items():
        if count is not None and not (1 <= count <= MAX_REPLICATIONS and count == int(count)):
            raise UserError(f"--{name} is {count}, but it must be a whole number from 1 to {MAX_REPLICATIONS:,}.")
    _check_positive("target-mcse", target_mcse)
    _check_positive("timeout", timeout)
    if max_replications and not target_mcse:
        raise UserError("--max-replications caps what --target-mcse adds. Give both, or use --replications.")
    chosen = {name: listed(value) for name, value in (where or {}).items()}
    counts = [None if count is None else int(count) for count in (replications, max_replications)]
    return Request(counts[0], chosen, target_mcse, counts[1], timeout)


def _check_positive(option: str, number: float | None) -> None:
    if number is not None and not 0 < number < math.inf:
        raise UserError(f"--{option} is {number}, but it must be above 0.")


def last_asked(name: str | None, db: Address, timeout: float | None, tell: Tell) -> tuple[Study, Request]:
    """A study and its last request. With no name it is the one unfinished study, or else the last that ran."""
    _check_positive("timeout", timeout)
    with connect(db) as database:
        if name is None:
            studies = all_progress(database)
            if not studies:
                raise NoDatabaseError(database.url)
            unfinished = [study for study in studies if study.state in ("interrupted", "stopped", "registered")]
            begun = [study for study in unfinished if study.state != "registered"] or unfinished
            if len(begun) > 1:
                raise UserError(f"Several studies are unfinished. Name one: {', '.join(s.name for s in begun)}.")
            name = max(begun or studies, key=lambda study: study.updated or "").name
        stored = StoredStudy(database, name)
        return current(stored, tell), replace(stored.request, timeout=timeout or stored.request.timeout)


def run(study: Study, asked: Request, db: Address, place: Place, may: Permissions, reporter: Reporter) -> Table:
    """Compute what is missing, and return the summary of the conditions that were asked for."""
    coordinator.run(study, asked, db, place, may, reporter)
    with open_study(study.definition.name, db) as stored:
        return summary(stored, where=asked.where)


def rerun(
    name: str, condition_id: int, replication: int, analyses: Sequence[str], save: Path | None, db: Address, tell: Tell
) -> Table:
    with open_study(name, db) as stored:
        if condition_id not in stored.condition_ids:
            raise UserError(
                f"{name} has no condition {condition_id}. Its ids run from {min(stored.condition_ids)} to "
                f"{max(stored.condition_ids)}; `studyrunner failures` and the view {name}_results show them."
            )
        condition = stored.definition.conditions[stored.condition_ids.index(condition_id)]
        study = current(stored, tell)
        if study.source != stored.source or not study.files.items() <= stored.files().items():
            tell("The study's files have been edited since its last run. They are replayed as they are now.")
    if replication < 1:
        raise UserError(f"There is no replication {replication}. They count from 1.")
    if study.definition.columns.keys() != condition.keys():
        raise UserError(f"The factors in {study.path} are no longer those of the stored conditions. Undo that edit.")
    for analysis in analyses:
        if analysis not in study.definition.analyses:
            raise UserError(f"{name} has no analysis {analysis!r}. {suggest(analysis, study.definition.analyses)}")
    tell(f"Replication {replication} of {describe(condition) or name}")
    records = replay.replay(study, condition, replication, analyses or list(study.definition.analyses), save, tell)
    columns = list(dict.fromkeys(column for record in records for column in record))
    return Table(columns, [tuple(map(record.get, columns)) for record in records])


def delete(name: str, db: Address, tell: Tell) -> None:
    with open_study(name, db):  # refuses an unknown study without making a database
        pass
    with connect(db, write=True, tell=tell) as database, lease.hold(database, name):
        database.write(lambda connection: catalogue.remove(connection, StoredStudy(database, name).id, name))
