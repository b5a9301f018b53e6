"""Copying one study, from a database of either kind, into a new SQLite file."""

from pathlib import Path

from sqlalchemy import Connection, select, update

from studyrunner.store import schema
from studyrunner.store.connection.database import connect
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.sql import views


def extract(study: StoredStudy, path: Path, relative_path: str | None = None) -> None:
    """Write all that is stored of a study, under the same ids, to a file that nothing else uses yet.

    `relative_path` says where the study file lies, seen from the new database. After an error the file is of no use.
    """
    own = {"study_id": select(schema.studies.c.id).where(schema.studies.c.id == study.id)}
    for column, table, parent in (
        ("condition_id", schema.conditions, "study_id"),
        ("analysis_id", schema.analyses, "study_id"),
        ("method_id", schema.methods, "analysis_id"),
    ):
        own[column] = select(table.c.id).where(table.c[parent].in_(own[parent]))
    tables = {  # parents come before their children
        "id": [schema.studies],
        "study_id": [schema.files, schema.conditions, schema.analyses, schema.labels, schema.runs],
        "analysis_id": [schema.recipes, schema.methods],
        "method_id": [schema.strata],
        "condition_id": [schema.cells, schema.units, schema.failures, schema.warnings, schema.results],
    }

    def copy(connection: Connection) -> None:
        for column, children in tables.items():
            for table in children:
                rows = study.database.stream(select(table).where(table.c[column].in_(own.get(column, [study.id]))))
                into = f"{table.name} ({', '.join(table.c.keys())}) VALUES ({', '.join('?' * len(table.c))})"
                database.driver.executemany(f"INSERT OR FAIL INTO {into}", map(tuple, rows))
        connection.execute(update(schema.studies).values(views="", relative_path=relative_path))
        views.refresh(connection, study.id)

    with connect(path, write=True, standing_for=str(path)) as database:
        database.write(copy)
