"""Creating and replacing a study's views. They are plain SQL, so that any client can read them."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from sqlalchemy import Connection, select, text, update
from sqlalchemy.exc import DBAPIError

from studyrunner.store import schema
from studyrunner.store.sql import privileges
from studyrunner.store.sql.columns import Selection, StudyColumns
from studyrunner.store.sql.statements import results_query, seconds_query, summary_query

ALPHA = 0.05  # the significance level of the view <name>_summary
LOCK_NOT_AVAILABLE, DEPENDENT_OBJECTS, INSUFFICIENT_PRIVILEGE = "55P03", "2BP01", "42501"
COLUMNS_DIFFER = "42P16"


def drop(connection: Connection, study: str) -> None:
    for view in _names(study):
        connection.execute(text(f"DROP VIEW IF EXISTS {view}"))


def refresh(connection: Connection, study_id: int) -> bool:
    """Rebuild the views if their SQL has changed, as when the study gains a column. False if that must wait.

    Postgres cannot replace a view that a client is reading or that another role owns, nor change the columns of one
    that a user's own view rests on. None of these may stop a run.
    """
    columns, studies = StudyColumns.read(connection, study_id), schema.studies.c
    by, whole = list(columns.factors), Selection()
    statements = results_query(columns), summary_query(columns, by, whole, ALPHA), seconds_query(columns, by, whole)
    queries = dict(zip(_names(columns.name), map(columns.render, statements), strict=True))
    digest = hashlib.sha256("".join(queries.values()).encode()).hexdigest()
    if connection.scalar(select(studies.views).where(studies.id == study_id)) == digest:
        return True
    if columns.is_sqlite:
        drop(connection, columns.name)
        for view, query in queries.items():
            connection.execute(text(f"CREATE VIEW {view} AS {query}"))
    else:
        connection.execute(text("SET LOCAL lock_timeout = '200ms'"))
        obstacles = LOCK_NOT_AVAILABLE, DEPENDENT_OBJECTS, INSUFFICIENT_PRIVILEGE
        done = [_succeeds(connection, partial(_replace, connection, *pair), *obstacles) for pair in queries.items()]
        connection.execute(text("SET LOCAL lock_timeout TO DEFAULT"))
        digest = digest if all(done) else ""
    connection.execute(update(schema.studies).where(studies.id == study_id).values(views=digest))
    return bool(digest)


def _replace(connection: Connection, view: str, query: str) -> None:
    """On Postgres. In place where the columns allow it, which leaves users' own views on this one standing."""
    old, statement = privileges.read(connection, view), text(f"CREATE OR REPLACE VIEW {view} AS {query}")
    if old and _succeeds(connection, partial(connection.execute, statement), COLUMNS_DIFFER, INSUFFICIENT_PRIVILEGE):
        return
    connection.execute(text(f"DROP VIEW IF EXISTS {view}"))  # which the schema's owner may do, too
    connection.execute(statement)
    privileges.apply(connection, view, old)


def why_stale(connection: Connection, study_id: int, command: Callable[..., str]) -> str:
    """What to tell the user when `refresh` must wait. `command` words a command on this database."""
    study = StudyColumns.read(connection, study_id).name
    for view in _names(study):
        role = privileges.owner(connection, view)
        if role and not connection.scalar(text("SELECT pg_has_role(CAST(:role AS regrole), 'USAGE')"), {"role": role}):
            return (
                f"The study's views are out of date, since Postgres lets only their owner, {role}, and its members "
                f"rebuild them. All results are stored. `{command('register', study)}` as one of those rebuilds them."
            )
    return (
        "The study's views are out of date, since a client is reading them, a view rests on them, or this role may "
        f"not create in the schema. Once that has ended, `{command('resume', study)}` rebuilds them."
    )


@contextmanager
def rebuilt(connection: Connection, has_tables: bool) -> Iterator[None]:
    """Take every study's views away while the tables are altered, and build them anew afterwards.

    A Postgres view that cannot be dropped stays, and holds up only a change of the columns that it reads.
    """
    studies, dropped = schema.studies.c, {}
    for name in connection.scalars(select(studies.name)).all() if has_tables else ():
        if connection.dialect.name == "sqlite":
            drop(connection, name)
            continue
        for view in _names(name):
            old, work = privileges.read(connection, view), partial(connection.execute, text(f"DROP VIEW {view}"))
            if old and _succeeds(connection, work, DEPENDENT_OBJECTS, INSUFFICIENT_PRIVILEGE):
                dropped[view] = old
    yield
    connection.execute(update(schema.studies).values(views=""))
    for study_id in connection.scalars(select(studies.id)).all():
        refresh(connection, study_id)
    for view, old in dropped.items():
        privileges.apply(connection, view, old)


def _succeeds(connection: Connection, work: Callable[[], object], *obstacles: str) -> bool:
    """Do the work, or undo it if Postgres answers with one of these error codes."""
    try:
        with connection.begin_nested():
            work()
    except DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) not in obstacles:
            raise
        return False
    return True


def _names(study: str) -> list[str]:
    return ['"' + study.replace('"', '""') + f'_{view}"' for view in ("results", "summary", "seconds")]
