"""The heat map: a shaded table of a measure, with its values and their errors written in."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from studyrunner.errors import UserError
from studyrunner.report import canvas
from studyrunner.report.measures import Record, Summaries
from studyrunner.report.plots.panels import (
    LETTERS_PER_INCH,
    NARROW_NAME,
    Levels,
    Plot,
    given,
    label_levels,
    other_factors,
    wrapped,
)
from studyrunner.study.definition.schema import Figure
from studyrunner.tables.paper.layout import EMPTY, number

MAX_CELLS = 2_400
MAX_ROWS = 120
ROW_HEIGHT = 0.25  # inches, for a value above its error
SHADES = "Blues"  # whose lightness falls steadily, so that it keeps its order in grey


class Heat(Plot):
    """The columns of cells are the methods, or else the levels of `x`, and then each method has its panel."""

    def __init__(self, summaries: Summaries, figure: Figure) -> None:
        self.x, self.y = figure.x or "method", other_factors(summaries, figure)
        across = given(figure.columns)
        if "method" not in (self.x, figure.rows, figure.columns):
            (self.y if across or not self.y else across).append("method")
        super().__init__(summaries, figure, [*self.y, self.x], given(figure.rows), across)
        self.rows, self.columns = (summaries.in_order(names, self.points) for names in (self.y, [self.x]))
        if len(self.rows) > MAX_ROWS or len(self.points) > MAX_CELLS:
            raise UserError(
                f"That makes {len(self.points):,} cells in {len(self.rows):,} rows, and the limits are "
                f"{MAX_CELLS:,} and {MAX_ROWS}. Name fewer factors with --by, or choose --kind nested-loop."
            )
        self.names = [canvas.clipped(", ".join(map(self.labels.level, self.y, row)), 45) for row in self.rows]
        self.is_wide = len(self.columns) > 3 or max(map(len, self.names)) > NARROW_NAME
        depths = [depth for depth in map(self._depth, self.points) if math.isfinite(depth)]
        self.scale = Normalize(min(depths, default=0) if self.nominal is None else 0, max(depths, default=1))
        self.decimals = _decimals(self.points)

    def _depth(self, point: Record) -> float:
        """Grey cannot show a sign, so where there is a right value, the shade is the distance from it."""
        return point["value"] if self.nominal is None else abs(point["value"] - self.nominal)

    def explanation(self) -> list[str]:
        shade = "higher" if self.nominal is None else f"further from {self.nominal:g}"
        has_gaps = len(self.points) < len(self.rows) * len(self.columns) * len(self.down) * len(self.across)
        return [
            f"Darker cells are {shade}. Monte Carlo standard errors are in parentheses.",
            "A dash marks a cell that has no result." if has_gaps else "",
        ]

    def panel_height(self, width: float) -> float:
        return 0.6 + ROW_HEIGHT * len(self.rows)

    def draw(self, fixed: Levels, axes: Axes) -> None:
        own = self.lookup(fixed, [*self.y, self.x])
        points = [[own.get(row + column) for column in self.columns] for row in self.rows]
        depths = np.array([[self._depth(point) if point else np.nan for point in row] for row in points])
        axes.pcolormesh(depths, cmap=SHADES, norm=self.scale, edgecolors="white", linewidth=0.5)
        axes.set_yticks(np.arange(len(self.rows)) + 0.5, self.names)
        # The rows' names and the scale take their room from the panels.
        inches = self.panel_width - (max(map(len, self.names)) / LETTERS_PER_INCH + 0.3) / len(self.across)
        inches = max(inches, 0.5)
        size = float(np.clip(72 * inches / len(self.columns) / (0.62 * (self.decimals + 3)), 4.5, 7))
        for (row, column), depth in np.ndenumerate(depths):
            colour = "white" if self.scale(depth) > 0.58 else canvas.INK
            text = self._text(points[row][column])
            axes.text(
                column + 0.5,
                row + 0.5,
                text,
                size=size,
                color=colour,
                ha="center",
                va="center",
                linespacing=1,
                in_layout=False,
            )
        levels = [self.labels.level(self.x, level) for (level,) in self.columns]
        label_levels(axes, [place + 0.5 for place in range(len(levels))], levels, inches)
        axes.set_xlabel(wrapped(self.labels.column(self.x), inches))
        axes.set_ylabel(wrapped(", ".join(map(self.labels.column, self.y)), self.panel_height(inches)))
        axes.set_ylim(len(self.rows), 0)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    def _text(self, point: Record | None) -> str:
        if point is None:
            return str(EMPTY)
        leading_zero = self.figure.measure not in self.summaries.shares
        error = "" if point["mcse"] is None else f"\n({number(point['mcse'], self.decimals, leading_zero)})"
        return number(point["value"], self.decimals, leading_zero) + error

    def finish(self, drawn: canvas.Canvas) -> None:
        label = self.measure_label + ("" if self.nominal is None else f": distance from {self.nominal:g}")
        height = len(self.down) * self.panel_height(self.panel_width)
        shrink = min(1, 2.5 / height)
        bar = drawn.colorbar(ScalarMappable(self.scale, SHADES), ax=drawn.axes, shrink=shrink, aspect=25, pad=0.02)
        bar.set_label(wrapped(label, shrink * height))


def _decimals(points: list[Record]) -> int:
    """As many as show the first digit of the median Monte Carlo error."""
    errors = [point["mcse"] for point in points if point["mcse"] and math.isfinite(point["mcse"])]
    return int(np.clip(-math.floor(math.log10(np.median(errors))), 0, 6)) if errors else 2
