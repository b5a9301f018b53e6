"""The tables as the newest migration leaves them, for writing queries. A test checks that the two agree.

Columns of JSON are plain text, so that they read the same on both databases. docs/storage.md explains the layout.
"""

from typing import Any

from sqlalchemy import Connection, Select, TableClause, column, select, table

from studyrunner.study.definition.columns import MAX_EXTRA_COLUMNS, STANDARD

VERSION_TABLE = "studyrunner_version"
UNIT = ("condition_id", "analysis_id", "replication")
RESULT_KEY = ("condition_id", "replication", "stratum_id", "target_id")


def _table(name: str, *columns: str) -> TableClause:
    return table(name, *map(column, columns))


studies = _table(
    "studies", "id", "name", "definition", "source", "path", "published", "request", "views", "relative_path"
)
files = _table("files", "study_id", "path", "content")
# A condition or an analysis that has left the study file has no position: its results are kept, but not shown.
conditions = _table("conditions", "id", "study_id", "key", "position", "levels")
analyses = _table("analyses", "id", "study_id", "name", "position", "reports", "tags")
recipes = _table("recipes", "id", "analysis_id", "recipe")
# A cell is hidden if its condition and its analysis are in the study file, but the analysis's `where` leaves it out.
cells = _table("cells", "condition_id", "analysis_id", "recipe_id", "reads", "is_hidden")
methods = _table("methods", "id", "analysis_id", "name")
strata = _table("strata", "id", "method_id", "is_null", "tags")
labels = _table("labels", "id", "study_id", "label")
runs = _table(
    "runs",
    "id",
    "study_id",
    "source",
    "request",
    "recipes",
    "versions",
    "state",
    "started",
    "updated",
    "writes",
    "units",
)
units = _table("units", *UNIT, "run_id", "seconds")
failures = _table("failures", *UNIT, "category", "cause", "message", "traceback")
warnings = _table("warnings", *UNIT, "position", "category", "cause", "message")
results = _table("results", *RESULT_KEY, "truth", *STANDARD, *(f"further_{slot}" for slot in range(MAX_EXTRA_COLUMNS)))


def shown_rows(table: TableClause, study_id: int, *columns: str) -> Select[Any]:
    """A query for the conditions or the analyses that are in the study's file, in its order."""
    query = select(*(table.c[name] for name in columns))
    return query.where(table.c.study_id == study_id, table.c.position.is_not(None)).order_by(table.c.position)


def ids_by(column: str, table: TableClause, connection: Connection, study_id: int) -> dict[str, int]:
    """The ids of all a study's conditions or analyses, hidden ones included, by their keys or names."""
    query = select(table.c[column], table.c.id).where(table.c.study_id == study_id)
    return dict(connection.execute(query).all())


def stored_name(name: str, slot: int | None) -> str:
    """The column of `results` that holds a column that an analysis returns. Only an extra column has a slot."""
    return name if slot is None else f"further_{slot}"
