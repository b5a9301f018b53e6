"""The step from a summary to a paper's table, which `summary` and `export` share."""

from pathlib import Path
from typing import TYPE_CHECKING

from studyrunner.api.outputs import check_output
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.selecting import By, column_names
from studyrunner.study.definition.where import Where
from studyrunner.tables.columns import records
from studyrunner.tables.paper.layout import Style
from studyrunner.tables.paper.table import SUFFIXES, PaperTable

if TYPE_CHECKING:
    import pandas as pd


def table(
    study: StoredStudy,
    summary: "pd.DataFrame",
    style: Style,
    *,
    pivot: By,
    where: Where | None,
    alpha: float,
    output: str | Path | None,
) -> PaperTable:
    """Lay out a summary that has not been pivoted, and write it to `output` if there is one."""
    from studyrunner.report.measures import Summaries
    from studyrunner.report.paper import Arrangement, quantities
    from studyrunner.tables.pivot import pivot as widen

    check_output(study, output, SUFFIXES)
    across = column_names(pivot)
    pairs = quantities(summary.columns).items()
    frame = widen(summary, across, [name for value, error in pairs for name in (value, style.mcse and error) if name])
    versus = summary.attrs.get("versus")
    arrangement = Arrangement(Summaries(study, alpha), records(summary), across, where or {}, style, versus)
    found = PaperTable(arrangement.layout(), frame, max(arrangement.decimals.values()))
    if output is not None:
        found.write(output)
    return found
