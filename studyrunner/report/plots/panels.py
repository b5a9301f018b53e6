"""What every kind of figure shares: its values, its panels, and their layout in a file or in a report."""

import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from studyrunner.errors import UserError
from studyrunner.phrases import joined
from studyrunner.report import canvas
from studyrunner.report.measures import Record, Summaries
from studyrunner.report.page import Panels
from studyrunner.store.queries.reference import reference_level
from studyrunner.study.definition.schema import Figure

MAX_PANELS = 48
COLUMN_WIDTH, PAGE_WIDTH = 3.4, 7.0  # inches: one column of a journal, and both
LEAST_PANEL_WIDTH = 1.1  # inches; where panels would be narrower, the figure is wider than a page
NARROW_NAME = 26  # letters; a longer name beside a panel leaves it no room in a column
LETTERS_PER_INCH = 15  # of the figures' 8-point type

Levels = dict[str, Any]  # a level of each of some columns
Key = tuple[str, dict[str, Any]]  # an entry of the legend, and its line's style


class Plot(ABC):
    """A figure of one measure, in rows and columns of panels that share their axes.

    Parameters
    ----------
    within, down, across
        The columns whose levels are told apart within a panel, by the rows of panels, and by their columns.
    where
        The results to draw, if they are not those that the figure names.
    """

    is_wide = False  # whether even one panel needs the width of a page
    panel_width = canvas.PANEL[0]  # inches, which the layout sets before it draws

    def __init__(
        self,
        summaries: Summaries,
        figure: Figure,
        within: Sequence[str],
        down: Sequence[str],
        across: Sequence[str],
        where: Levels | None = None,
    ) -> None:
        self.summaries, self.figure, self.labels = summaries, figure, summaries.labels
        names = [*down, *across, *within]
        if len(set(names)) < len(names):
            raise UserError("The x axis, the rows and the columns of a figure each need a factor of their own.")
        if figure.baseline and figure.kind != "line":
            raise UserError("Only a line plot has a baseline. Leave it out, or choose --kind line.")
        self.by = [name for name in names if name != "method"]
        if summaries.versus and (figure.baseline or figure.kind == "zip"):
            raise UserError("A zip plot and a baseline show no differences. Leave out --versus, or draw another kind.")
        level = reference_level(summaries.study, summaries.versus) if summaries.versus else None
        if level and level.column not in self.by:
            raise UserError(f"The figure must show the levels of {level.column}. Name it in --x, --rows or --columns.")
        self.where = chosen_results(figure) if where is None else where
        self.points = summaries.records(figure.measure, self.by, self.where)
        if not self.points:
            raise UserError(
                f"No stored result gives {figure.measure} for these conditions. Run them, or choose others."
            )
        self.methods = [levels["method"] for levels in self.combinations(["method"])]
        self.down, self.across = self.combinations(down), self.combinations(across)
        if (panels := len(self.down) * len(self.across)) > MAX_PANELS:
            raise UserError(f"That makes {panels} panels, and the limit is {MAX_PANELS}. Keep fewer with --where.")
        self.caveat = summaries.caveat(self.by, self.where, self.points)
        self.nominal = summaries.nominal(figure.measure, self.methods)
        self.measure_label = self.labels.measure(figure.measure)
        if summaries.versus:
            self.measure_label += f" versus {summaries.reference(summaries.versus)}"

    @abstractmethod
    def draw(self, fixed: Levels, axes: Axes) -> None:
        """Draw the panel of these levels."""

    @abstractmethod
    def explanation(self) -> list[str]:
        """The sentences of the caption that say how to read this kind of figure."""

    def legend(self) -> list[Key]:
        return []

    def panel_height(self, width: float) -> float:
        """Inches, for a panel of this width."""
        return min(2.2, max(1.4, 0.8 * width))

    def finish(self, drawn: canvas.Canvas) -> None:  # noqa: B027 (most kinds add nothing)
        """Add what a figure has once, beside all its panels."""

    def combinations(self, names: Sequence[str]) -> list[Levels]:
        """The combinations of these columns' levels that have a value, in the study's order."""
        keys = self.summaries.in_order(names, self.points)
        return [dict(zip(names, key, strict=True)) for key in keys]

    def methods_in(self, fixed: Levels) -> list[tuple[int, str]]:
        """A panel's methods, each with the number of its style."""
        return [(number, method) for number, method in enumerate(self.methods) if fixed.get("method", method) == method]

    def lookup(self, fixed: Levels, names: Sequence[str]) -> dict[tuple[Any, ...], Record]:
        """A panel's values, by their levels of these columns."""
        return {tuple(own[name] for name in names): own for own in self.points if fixed.items() <= own.items()}

    def limits(self, points: list[Record]) -> tuple[float, float]:
        """The range of the measure's axis, which holds every interval."""
        ends = [end for point in points for end in (point["lower"], point["upper"]) if math.isfinite(end)]
        ends += [] if self.nominal is None else [self.nominal]
        low, high = min(ends, default=0), max(ends, default=1)
        if self.figure.measure in self.summaries.shares:
            low = low if low > 0.3 else 0
        margin = 0.04 * (high - low) or 0.04
        return low - margin, high + margin

    def about_nominal(self) -> str:
        return "" if self.nominal is None else f"The dotted line is at {self.nominal:g}."

    @property
    def caption(self) -> str:
        pooled = self.summaries.identifying(self.by, self.where)
        sentences = [
            self.summaries.about_differences(self.summaries.versus),
            *self.explanation(),
            f"Conditions: {self.summaries.describe(self.figure.where)}." if self.figure.where else "",
            f"Pooled over {joined(map(self.labels.column, pooled))}." if pooled else "",
            self.caveat,
        ]
        return " ".join(filter(None, sentences))

    def panels(self) -> Iterator[Levels]:
        """What each panel holds fixed, row by row."""
        return (row | column for row in self.down for column in self.across)

    def titles(self, fixed: Levels) -> list[str]:
        return [self.labels.heading(name, level) for name, level in fixed.items()]

    def _draw_panel(self, fixed: Levels, axes: Axes) -> None:
        self.draw(fixed, axes)
        if not self.lookup(fixed, []):
            axes.text(0.5, 0.5, "no results", transform=axes.transAxes, ha="center", color=canvas.GREY)

    def for_page(self) -> Panels:
        width = PAGE_WIDTH if self.is_wide else canvas.PANEL[0]
        self.panel_width = 0.9 * (width - 0.8)  # since the page's type is larger
        size = width, self.panel_height(width) + 0.3
        images = [
            canvas.image(partial(self._draw_panel, fixed), f"{self.figure.title}. {title}", title, size)
            for fixed in self.panels()
            for title in ["\n".join(self.titles(fixed))]
        ]
        across = 1 if self.is_wide else len(self.across) if len(self.across) <= 4 else 3
        legend = [canvas.key(name, **style) for name, style in self.legend()]
        return Panels(images, across, legend, self.caption, self.is_wide)

    def to_figure(self, *, captioned: bool = True, width: float | None = None) -> canvas.Canvas:
        """All panels in one figure. Its height follows from their number and from the text around them."""
        down, across = len(self.down), len(self.across)
        if width is None:
            width = max(PAGE_WIDTH, LEAST_PANEL_WIDTH * across) if across > 1 or self.is_wide else COLUMN_WIDTH
        self.panel_width = (width - 0.8) / across
        panel_height = self.panel_height(self.panel_width)
        entries = [(canvas.clipped(name, 45), style) for name, style in self.legend()]
        lengths = [0.55 + len(name) / LETTERS_PER_INCH for name, _ in entries]  # inches
        legend_columns = len(entries) if sum(lengths) < width else max(1, int(width / max(lengths)))
        title = textwrap.fill(self.figure.title, int(11 * width)) if captioned else ""
        caption = textwrap.fill(self.caption, int(17.5 * width)) if captioned else ""
        lines = (
            1.3 * len(title.splitlines()) + len(caption.splitlines()) + math.ceil(len(entries) / (legend_columns or 1))
        )
        with canvas.styled(for_print=True):
            drawn = canvas.Canvas((width, 0.75 + 0.15 * lines + down * panel_height), layout="constrained")
            grid = drawn.subplots(down, across, squeeze=False)
            for axes, fixed in zip(grid.flat, self.panels(), strict=True):
                self._draw_panel(fixed, axes)
                axes.label_outer()
            for axes, fixed in zip(grid[0], self.across, strict=True):
                axes.set_title("\n".join(wrapped(text, self.panel_width) for text in self.titles(fixed)))
            for axes, fixed in zip(grid[:, -1], self.down, strict=True):
                text = "\n".join(wrapped(text, panel_height) for text in self.titles(fixed))
                place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "center"}
                if text:
                    axes.annotate(text, (1, 0.5), (5, 0), rotation=-90, multialignment="center", **place)
            self.finish(drawn)
            if captioned:
                drawn.supxlabel(caption, x=0.1 / width, ha="left", fontsize=7, color="#454c55")
            heading: dict[str, Any] = {"size": 10, "weight": "bold", "multialignment": "center"}
            if entries:
                keys = [Line2D([], [], **style) for _, style in entries]
                names = [" " + name for name, _ in entries]  # a label that starts with _ is dropped
                legend = drawn.legend(keys, names, loc="outside upper center", ncols=legend_columns, handletextpad=0.3)
                legend.set_title(title)  # Matplotlib would draw the figure's own title on top of the legend
                legend.get_title().set(**heading)
            elif title:
                drawn.suptitle(title, **heading)
        return drawn


def chosen_results(figure: Figure) -> Levels:
    """The `where` of a figure's summary."""
    return figure.where | ({"method": figure.methods} if figure.methods else {})


def given(*names: str | None) -> list[str]:
    return [name for name in names if name]


def other_factors(summaries: Summaries, figure: Figure) -> list[str]:
    """The figure's `by`, or else the columns that tell apart the conditions which its `x` and its panels leave."""
    placed = given(figure.x, figure.rows, figure.columns)
    if figure.by is not None:
        return [name for name in figure.by if name not in (*placed, "method")]
    return summaries.identifying(placed, figure.where)


def wrapped(text: str, inches: float) -> str:
    """A label on as many lines as it needs in so little room."""
    return textwrap.fill(canvas.clipped(text, 70), max(8, int(LETTERS_PER_INCH * inches)), break_long_words=False)


def label_levels(axes: Axes, positions: Sequence[float], names: Sequence[str], inches: float) -> None:
    """Name evenly spaced levels along an x axis of this length: on two lines, or slanted, where they would meet."""
    step = math.ceil(len(names) / (6 * inches))
    positions, names = positions[::step], [canvas.clipped(name, 30) for name in names[::step]]
    room = inches / len(names)
    upright = [textwrap.wrap(name, max(1, int(LETTERS_PER_INCH * room)), break_long_words=False) for name in names]
    if all(len(lines) <= 2 and all(len(line) < LETTERS_PER_INCH * room for line in lines) for lines in upright):
        axes.set_xticks(positions, ["\n".join(lines) for lines in upright])
    else:
        axes.set_xticks(positions, names, rotation=40, ha="right", rotation_mode="anchor")
