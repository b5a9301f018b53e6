"""Turning a stored study into a report, a figure or a file of data. Nothing here runs a study's code.

Each function imports Matplotlib or pandas only if it needs it, since either takes longer than most of the work.
"""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from studyrunner.api import paper
from studyrunner.api.outputs import check_output
from studyrunner.errors import UserError
from studyrunner.store.connection.address import Address
from studyrunner.store.queries.reading import StoredStudy, open_study
from studyrunner.store.queries.results import Coded, results
from studyrunner.store.queries.selecting import By, column_names, selection
from studyrunner.study.definition.where import Where
from studyrunner.tables.paper.layout import Style
from studyrunner.tables.paper.table import SUFFIXES
from studyrunner.tables.write import TABLE_SUFFIXES, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STREAMED = (".csv", ".parquet", ".json")  # the formats that can be written a chunk at a time
MIN_WIDTH, MAX_WIDTH = 2, 40  # inches, of a figure
ARROW_TYPES = {"boolean": "bool", "integer": "int64", "real": "double", "text": "string"}


def report(name: str, output: str | Path, *, by: By = None, alpha: float = 0.05, db: Address = None) -> None:
    """Write a study's report as one HTML file.

    It holds the design, the failures, the figures, the factors that matter most, each measure with its 95% Monte Carlo
    interval, any published values, and what is needed to reproduce the study.

    Parameters
    ----------
    name : str
        A registered study.
    output : str or Path
        The file to write, which ends in ``.html``.
    by : str or list of str, optional
        The factor columns and tags whose levels are the rows of the tables. The others are pooled.
    alpha : float, default 0.05
        A p-value below this is a rejection.
    db : str or Path, optional
        The database's path or URL. By default, ``$STUDYRUNNER_DB``, or else ``studyrunner.db``.

    Warns
    -----
    UserWarning
        If the study is not finished.

    Examples
    --------
    >>> studyrunner.report("demo", "demo.html", by=["n"])  # doctest: +SKIP
    """
    with _publishing(name, db, output, (".html", ".htm")) as study:
        from studyrunner.report.study import page

        page(study, by, alpha).write(output)


def plot(
    name: str,
    output: str | Path | None = None,
    *,
    kind: str | None = None,
    figure: int | None = None,
    measure: str | None = None,
    x: str | None = None,
    by: By = None,
    rows: str | None = None,
    columns: str | None = None,
    methods: str | Sequence[str] | None = None,
    where: Where | None = None,
    baseline: Where | None = None,
    versus: str | None = None,
    title: str | None = None,
    bare: bool = False,
    width: float | None = None,
    alpha: float = 0.05,
    db: Address = None,
) -> "Figure":
    """Draw a measure of each method, with its Monte Carlo error.

    With no keywords, it draws the first figure of the study's report. Factors that the figure does not show are
    pooled, and the caption names them.

    Parameters
    ----------
    name : str
        A registered study.
    output : str or Path, optional
        A file to write, which ends in ``.png``, ``.svg`` or ``.pdf``.
    kind : {"line", "nested-loop", "zip", "lollipop", "heat"}, optional
        A line for each method against `x`; steps through all the conditions [1]_; the confidence intervals themselves
        [2]_; a stem for each method; or a shaded table. By default, that of the figure that it starts from.
    figure : int, optional
        The number of the report's figure to start from, counted from 1. The other keywords change it.
    measure : str, optional
        The measure to draw.
    x : str, optional
        The factor on the x axis of a line plot or a heat map. In the other kinds it follows those of `by`.
    by : str or list of str, optional
        The loops of a nested-loop plot, outermost first, or the rows of a heat map: by default, all the other factors.
        Also the rows of zip plots, or the groups of lollipops.
    rows, columns : str, optional
        A factor or a tag, each of whose levels gets a row, or a column, of panels.
    methods : str or list of str, optional
        The methods to draw. By default, all.
    where : dict, optional
        The conditions to draw: for a column, a value, or a list of values of which any will do.
    baseline : dict, optional
        Conditions to draw as dashed lines, in the form of `where`.
    versus : str, optional
        Draw the paired differences from this method or level, as `summary` gives them.
    title : str, optional
        The title.
    bare : bool, default False
        Leave out the title and the caption, as for a journal.
    width : float, optional
        In inches. By default 3.4, a journal's column, or 7, its page, if there are panels side by side or many steps.
    alpha : float, default 0.05
        A p-value below this is a rejection.
    db : str or Path, optional
        The database's path or URL. By default, ``$STUDYRUNNER_DB``, or else ``studyrunner.db``.

    Returns
    -------
    matplotlib.figure.Figure
        Its `axes` are the panels, row by row. A notebook shows it; pyplot does not know of it.

    Warns
    -----
    UserWarning
        If the study is not finished, methods are pooled over different conditions, or the font of a PNG or PDF file
        lacks some letters.

    References
    ----------
    .. [1] Rücker, G., and Schwarzer, G. (2014). Presenting simulation results in a nested loop plot. BMC Medical
       Research Methodology, 14, 129.
    .. [2] Morris, T. P., White, I. R., and Crowther, M. J. (2019). Using simulation studies to evaluate statistical
       methods. Statistics in Medicine, 38, 2074-2102.

    Examples
    --------
    >>> figure = studyrunner.plot("demo", measure="coverage", x="n", bare=True)  # doctest: +SKIP
    >>> figure.axes[0].set_xlabel("Persons in each group")  # doctest: +SKIP
    >>> figure.savefig("coverage.pdf")  # doctest: +SKIP
    """
    if width is not None and not MIN_WIDTH <= width <= MAX_WIDTH:
        raise UserError(
            f"width is {width}, but it must be from {MIN_WIDTH} to {MAX_WIDTH} inches. A column has about 3.4."
        )
    with _publishing(name, db, output, (".png", ".svg", ".pdf")) as study:
        from studyrunner.report import canvas
        from studyrunner.report.figures import choose_figure
        from studyrunner.report.measures import Summaries
        from studyrunner.report.plots import plot_of

        summaries = Summaries(study, alpha, versus)
        changes = {"measure": measure, "x": x, "rows": rows, "columns": columns, "title": title, "baseline": baseline}
        chosen = choose_figure(
            summaries,
            figure,
            dict(where or {}),
            kind=kind,
            by=column_names(by),
            methods=column_names(methods),
            **changes,
        )
        plotted = plot_of(summaries, chosen)
        if plotted.caveat:  # which a bare figure has no caption for
            warnings.warn(plotted.caveat, stacklevel=2)
        drawn = plotted.to_figure(captioned=not bare, width=width)
        if output is not None:
            canvas.save(drawn, Path(output))
        return drawn


def export(
    name: str,
    output: str | Path,
    *,
    table: str | None = None,
    by: By = None,
    where: Where | None = None,
    versus: str | None = None,
    pivot: By = None,
    digits: int | None = None,
    caption: str | None = None,
    note: str | None = None,
    mcse: bool = True,
    leading_zero: bool | None = None,
    alpha: float = 0.05,
    db: Address = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write a study's results, or a summary of them, to a file.

    Parameters
    ----------
    name : str
        A registered study.
    output : str or Path
        The file to write. Results go to ``.csv``, ``.parquet`` or ``.json``, a chunk at a time, so that memory does not
        grow with the study. A summary may also go to ``.xlsx``, ``.md``, ``.tex``, ``.docx`` or ``.html``.
    table : {"results", "summary", "compare"}, optional
        The table of the function of this name. By default the results, unless `output`, `by` or `pivot` calls for the
        summary.
    by : str or list of str, optional
        The factor columns and tags that a summary is grouped by. The others are pooled.
    where : dict, optional
        The rows to keep: for a column, a value, or a list of values of which any will do.
    versus : str, optional
        A method or a level, from which a summary gives paired differences.
    pivot : str or list of str, optional
        Columns of a summary to spread across the page. Each value has its Monte Carlo error beside it, or, for
        ``table="compare"``, the published value.
    digits, caption, note, mcse, leading_zero
        As for `summary`. Any of them, or a ``.docx`` or ``.html`` file, makes the summary a paper's table.
    alpha : float, default 0.05
        A p-value below this is a rejection.
    db : str or Path, optional
        The database's path or URL. By default, ``$STUDYRUNNER_DB``, or else ``studyrunner.db``.
    progress : callable, optional
        While results are written, it is called with the number of conditions that are done, and the number in all.

    Warns
    -----
    UserWarning
        If the study is not finished.

    Examples
    --------
    >>> studyrunner.export("demo", "results.parquet")  # doctest: +SKIP
    >>> studyrunner.export("demo", "power.tex", where={"measure": "power"}, pivot="method")  # doctest: +SKIP
    """
    path, style = Path(output), Style(digits, caption, note, mcse, leading_zero)
    is_for_paper = style != Style() or path.suffix.lower() not in TABLE_SUFFIXES
    needs_summary = (
        is_for_paper or any(option is not None for option in (by, versus, pivot)) or path.suffix.lower() not in STREAMED
    )
    table = table or ("summary" if needs_summary else "results")
    if table not in ("results", "summary", "compare"):
        raise UserError(f"There is no table {table!r}. Choose results, summary or compare.")
    if table == "results" and needs_summary:
        raise UserError(f"Results are written as they are, to {' or '.join(STREAMED)}. Choose --table summary.")
    if table == "compare" and versus is not None:
        raise UserError(
            "Published values are set beside a method's own. Leave out --versus, or choose --table summary."
        )
    with _publishing(name, db, path, SUFFIXES) as study:
        if table == "results":
            write_table(path, _result_chunks(study, where, progress))
            return
        from studyrunner.api.reading import compare, summary
        from studyrunner.tables.pivot import pivot as widen

        chosen: dict[str, Any] = {"by": by, "where": where, "alpha": alpha, "db": db}
        found = compare(name, **chosen) if table == "compare" else summary(name, versus=versus, **chosen)
        beside = "published" if table == "compare" else "mcse"
        if is_for_paper:
            paper.table(study, found, style, pivot=pivot, where=where, alpha=alpha, output=path)
        else:
            write_table(path, widen(found, column_names(pivot), ["value", beside]))


@contextmanager
def _publishing(name: str, db: Address, output: str | Path | None, suffixes: Collection[str]) -> Iterator[StoredStudy]:
    """Open a study, refuse an output that is one of its own files, and warn afterwards if it is not finished."""
    with open_study(name, db) as study:
        check_output(study, output, suffixes)
        yield study
        if (state := study.progress()).done < state.total:
            message = f"The study is not finished: {state.done:,} of {state.total:,} units are done."
            warnings.warn(message, stacklevel=4)  # the line that called report, plot or export


def _result_chunks(
    study: StoredStudy, where: Where | None, progress: Callable[[int, int], None] | None
) -> Iterator[dict[str, Any]]:
    """The results as Arrow's arrays, after a chunk of no rows that gives even an empty file its columns."""
    import pyarrow as pa

    types = {name: ARROW_TYPES[kind] for name, kind in study.result_columns.items()}
    chosen = selection(study, where)
    places = {id: place for place, id in enumerate(chosen.conditions or study.condition_ids)}
    yield {name: pa.array([], kind) for name, kind in types.items()}
    for chunk in results(study, chosen):
        if progress:
            ids, _ = chunk["condition_id"]
            progress(min(places[id] for id in ids), len(places))
        yield {
            name: pa.array(values.levels, types[name]).take(values.codes) if isinstance(values, Coded) else values
            for name, values in chunk.items()
        }
