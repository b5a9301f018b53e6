"""Which figures of a study to draw."""

from typing import Any

from studyrunner.errors import UserError
from studyrunner.report.measures import Summaries
from studyrunner.report.plots import KINDS
from studyrunner.study.definition.columns import suggest
from studyrunner.study.definition.schema import Figure

# What fits on a page when no factor is named.
MAX_DEFAULT_ROWS = 30  # of a heat map; with more conditions, a factor goes across
MAX_DEFAULT_GROUPS = 5  # rows of zip plots, or groups of lollipops


def default_figures(summaries: Summaries) -> list[Figure]:
    """For a study that declares none: each measure against a numeric factor, in panels by two small ones."""
    definition = summaries.study.as_shown
    sizes = {name: len(definition.values_of(name)) for name in definition.columns}
    numeric = [name for name, kind in definition.columns.items() if kind in ("integer", "real") and sizes[name] > 1]
    if not (x := max(numeric or sizes, key=sizes.__getitem__, default=None)):
        return []
    others = [next(iter(levels[0])) for levels in definition.levels.values() if x not in levels[0]]
    columns, rows, *_ = [*(name for name in others if 1 < sizes[name] <= 4), None, None]
    figures = (
        Figure(title="", measure=measure, x=x, rows=rows, columns=columns)
        for measure in summaries.measures
        if measure not in ("relative_bias", "mse")  # drawn as bias and RMSE
    )
    return [_titled(summaries, figure) for figure in figures]


def choose_figure(summaries: Summaries, number: int | None, where: dict[str, Any], **changes: Any) -> Figure:
    """A figure of the report with the `changes`, or a new one if they name its `x` or a kind that the report lacks."""
    changes = {name: value for name, value in changes.items() if value}
    kind = changes.get("kind")
    if kind is not None and kind not in KINDS:
        raise UserError(f"There is no kind of figure {kind!r}. {suggest(kind, KINDS)}")
    figures = summaries.study.definition.figures or default_figures(summaries)
    if number is None:
        figures = [figure for figure in figures if kind in (None, figure.kind)]
        if changes.get("measure", "coverage") != "coverage":
            figures = [figure for figure in figures if figure.kind != "zip"]
        if "x" in changes or "by" in changes or (changes.keys() & {"kind", "measure"} and not figures):
            figures = _new_figure(summaries, changes)
    if not figures:
        raise UserError(f"The study {summaries.study.name} has nothing to draw. It needs a factor, and results.")
    if number is not None and not 1 <= number <= len(figures):
        titles = "; ".join(f"{place}, {figure.title}" for place, figure in enumerate(figures, 1))
        raise UserError(f"There is no figure {number}. Choose from {titles}.")
    matching = (figure for figure in figures if figure.measure == changes.get("measure"))
    base = figures[number - 1] if number else next(matching, figures[0])
    taken = [changes[name] for name in ("x", "rows", "columns") if name in changes]
    freed: dict[str, Any] = {name: None for name in ("rows", "columns") if getattr(base, name) in taken}
    if kind not in (None, base.kind):
        freed |= {"baseline": {}} | ({"measure": "coverage"} if kind == "zip" else {})
    figure = base.model_copy(update=freed | changes | {"where": base.where | where})
    if "title" not in changes and (not base.title or where or (figure.measure, figure.x) != (base.measure, base.x)):
        return _titled(summaries, figure)
    return figure


def _new_figure(summaries: Summaries, changes: dict[str, Any]) -> list[Figure]:
    """A figure to start from, or none if there are no results."""
    if not summaries.measures:
        return []
    kind = changes.get("kind", "line")
    figure = Figure(title="", kind=kind, measure="coverage" if kind == "zip" else summaries.measures[0])
    usual = default_figures(summaries)
    if not usual or kind == "nested-loop" or changes.keys() & {"x", "by"}:
        return [figure]
    x, conditions = usual[0].x, summaries.study.definition.conditions
    if kind == "heat":
        is_needed = len(conditions) > MAX_DEFAULT_ROWS
    else:
        is_needed = kind == "line" or len(summaries.study.levels(str(x))) <= MAX_DEFAULT_GROUPS
    if not is_needed or x in (changes.get("rows"), changes.get("columns")):
        return [figure]
    return [figure.model_copy(update={"x": x, "columns": usual[0].columns if kind in ("line", "lollipop") else None})]


def _titled(summaries: Summaries, figure: Figure) -> Figure:
    labels = summaries.labels
    by = f" by {labels.column(figure.x)}" if figure.x and figure.kind == "line" else ""
    return figure.model_copy(update={"title": labels.measure(figure.measure) + by})
