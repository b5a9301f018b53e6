"""A study's two views. They are plain SQL, so that any client can read them."""

import hashlib

from sqlalchemy import Connection, select, text, update
from sqlalchemy.exc import DBAPIError

from studyrunner.store import tables
from studyrunner.store.layout import Layout, Selection, quoted
from studyrunner.store.queries import results_query, summary_query

ALPHA = 0.05
LOCK_NOT_AVAILABLE, DEPENDENT_OBJECTS = "55P03", "2BP01"


def drop(connection: Connection, study: str) -> None:
    for view in ("results", "summary"):
        connection.execute(text(f"DROP VIEW IF EXISTS {quoted(f'{study}_{view}')}"))


def create(connection: Connection, study_id: int) -> None:
    layout = Layout.read(connection, study_id)
    for statement in _statements(layout):
        connection.execute(text(statement))
    connection.execute(update(tables.studies).where(tables.studies.c.id == study_id).values(views=_digest(layout)))


def refresh(connection: Connection, study_id: int) -> bool:
    """Rebuild the views if the study's columns have changed. False if that must wait.

    Postgres cannot replace a view that a client is reading, or that a user's own view rests on. Neither may stop a run.
    """
    layout = Layout.read(connection, study_id)
    if connection.scalar(select(tables.studies.c.views).where(tables.studies.c.id == study_id)) == _digest(layout):
        return True
    try:
        with connection.begin_nested():
            if not layout.is_sqlite:
                connection.execute(text("SET LOCAL lock_timeout = '200ms'"))
            drop(connection, layout.name)
            create(connection, study_id)
    except DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) not in (LOCK_NOT_AVAILABLE, DEPENDENT_OBJECTS):
            raise
        return False
    return True


def _statements(layout: Layout) -> list[str]:
    summary, _ = summary_query(layout, list(layout.factors), Selection(), ALPHA)
    queries = {"results": results_query(layout), "summary": summary}
    return [f"CREATE VIEW {quoted(f'{layout.name}_{view}')} AS {sql}" for view, sql in queries.items()]


def _digest(layout: Layout) -> str:
    return hashlib.sha256("".join(_statements(layout)).encode()).hexdigest()
