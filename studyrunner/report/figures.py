"""Which figures of a study to draw."""

from typing import Any

from studyrunner.errors import UserError
from studyrunner.report.measures import Summaries
from studyrunner.study.definition.schema import Figure


def default_figures(summaries: Summaries) -> list[Figure]:
    """For a study that declares none: each measure against a numeric factor, in panels by two small ones."""
    definition = summaries.study.as_shown
    sizes = {
        name: len({str(level[name]) for level in levels}) for levels in definition.levels.values() for name in levels[0]
    }
    numeric = [name for name, kind in definition.columns.items() if kind in ("integer", "real") and sizes[name] > 1]
    if not (x := max(numeric or sizes, key=sizes.__getitem__, default=None)):
        return []
    others = [next(iter(levels[0])) for levels in definition.levels.values() if x not in levels[0]]
    columns, rows, *_ = [*(name for name in others if 1 < sizes[name] <= 4), None, None]
    return [
        Figure(title=f"{summaries.labels.measure(measure)} by {x}", measure=measure, x=x, rows=rows, columns=columns)
        for measure in summaries.measures
        if measure not in ("relative_bias", "mse")  # drawn as bias and RMSE
    ]


def choose_figure(summaries: Summaries, number: int | None, where: dict[str, Any], **changes: Any) -> Figure:
    """A figure of the report with the `changes`, or, given `x` or `measure` alone, a new one."""
    changes = {name: value for name, value in changes.items() if value}
    declared = summaries.study.definition.figures
    if number is None and "x" in changes:
        measure = changes.get("measure") or next(iter(summaries.measures), None)
        figures = [Figure(title="", measure=measure, x=changes["x"])] if measure else []
    else:
        figures = declared or default_figures(summaries)
    if not figures:
        raise UserError(f"The study {summaries.study.name} has nothing to draw. It needs a factor, and results.")
    if number is not None and not 1 <= number <= len(figures):
        titles = "; ".join(f"{place}, {figure.title}" for place, figure in enumerate(figures, 1))
        raise UserError(f"There is no figure {number}. Choose from {titles}.")
    matching = (figure for figure in figures if figure.measure == changes.get("measure"))
    base = figures[number - 1] if number else next(matching, figures[0])
    taken = [changes[name] for name in ("x", "rows", "columns") if name in changes]
    freed = {name: None for name in ("rows", "columns") if getattr(base, name) in taken}
    figure = base.model_copy(update=freed | changes | {"where": base.where | where})
    if "title" not in changes and (not base.title or where or (figure.measure, figure.x) != (base.measure, base.x)):
        return figure.model_copy(update={"title": f"{summaries.labels.measure(figure.measure)} by {figure.x}"})
    return figure
