"""A stored study's performance measures, with their Monte Carlo errors."""

from studyrunner.errors import UserError
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.selecting import By, grouping, selection
from studyrunner.store.queries.table import Table
from studyrunner.store.sql.columns import Selection
from studyrunner.store.sql.statements import summary_query
from studyrunner.study.definition.columns import SUMMARY, shown
from studyrunner.study.definition.where import Where


def summary(study: StoredStudy, by: By = None, where: Where | None = None, alpha: float = 0.05) -> Table:
    """A row for each level of the `by` columns, method and measure."""
    return summarise(study, grouping(study, by), selection(study, where), alpha)


def summarise(study: StoredStudy, by: list[str], chosen: Selection, alpha: float) -> Table:
    """The same as `summary`, for columns and a selection that have been checked."""
    if not 0 < alpha < 1:
        raise UserError(f"alpha is {alpha}, but it must lie between 0 and 1, as 0.05 does.")
    study.database.expect_many_rows()
    rows = [list(row) for row in study.execute(summary_query(study.columns, by, chosen, float(alpha)))]
    for place, name in enumerate(by):
        if study.groups[name] == "boolean":  # SQLite gives 0 and 1
            for row in rows:
                row[place] = shown(row[place], "boolean")
    keys = [study.sort_key(column) for column in (*by, "method", "measure")]
    rows.sort(key=lambda row: [key(value) for key, value in zip(keys, row, strict=False)])
    return Table([*by, *SUMMARY], list(map(tuple, rows)))
