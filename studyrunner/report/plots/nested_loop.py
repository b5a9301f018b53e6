"""The nested-loop plot: every condition along one axis, in the order in which nested loops over the factors visit them.

References
----------
Rücker, G., and Schwarzer, G. (2014). Presenting simulation results in a nested loop plot. BMC Medical Research
Methodology, 14, 129.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from studyrunner.errors import UserError
from studyrunner.report import canvas
from studyrunner.report.measures import Summaries
from studyrunner.report.plots.panels import LETTERS_PER_INCH, Key, Levels, Plot, given, other_factors, wrapped
from studyrunner.study.definition.schema import Figure

MAX_STEPS = 2_000  # on a page, a step is then one dot of a 300 dpi print
MAX_BARS = 100  # side by side in a panel; more intervals are drawn as bands
MARKERS_PER_INCH = 4  # along a line, so that they tell the methods apart and hide no step
VALUES_HEIGHT, LOOP_HEIGHT = 2.3, 0.33  # inches for the measure, and for each factor's steps and name


class NestedLoop(Plot):
    is_wide = True

    def __init__(self, summaries: Summaries, figure: Figure) -> None:
        self.loops = other_factors(summaries, figure) + given(figure.x)  # from the outermost to the innermost
        if not self.loops:
            raise UserError("A nested-loop plot needs a factor that varies within a panel. Choose --kind lollipop.")
        super().__init__(summaries, figure, self.loops, given(figure.rows), given(figure.columns))
        self.steps = summaries.in_order(self.loops, self.points)
        if len(self.steps) > MAX_STEPS:
            raise UserError(
                f"That makes {len(self.steps):,} steps, and the limit is {MAX_STEPS:,}. Name fewer factors with --by."
            )
        self.has_bars = len(self.steps) * len(self.methods) <= MAX_BARS

    def explanation(self) -> list[str]:
        return [
            "Each step is one combination of levels. The grey lines give each factor's level, rising as listed.",
            f"{'Bars' if self.has_bars else 'Bands'} are 95% Monte Carlo intervals.",
            self.about_nominal(),
        ]

    def legend(self) -> list[Key]:
        return [(self.labels.method(method), canvas.patterned(number)) for number, method in enumerate(self.methods)]

    def panel_height(self, width: float) -> float:
        return VALUES_HEIGHT + LOOP_HEIGHT * len(self.loops)

    def draw(self, fixed: Levels, axes: Axes) -> None:
        edges = np.arange(len(self.steps) + 1)
        every = max(1, round(len(self.steps) / (MARKERS_PER_INCH * self.panel_width)))
        for number, method in self.methods_in(fixed):
            own, style = self.lookup(fixed | {"method": method}, self.loops), canvas.patterned(number)
            values, lower, upper = (
                np.array([own[step][name] if step in own else np.nan for step in self.steps])
                for name in ("value", "lower", "upper")
            )
            at = edges[:-1] + (number + 1) / (len(self.methods) + 1)  # along its step, each method has its own place
            if self.has_bars:
                axes.vlines(at, lower, upper, color=style["color"], linewidth=0.6)
            else:
                axes.stairs(upper, edges, baseline=lower, fill=True, color=style["color"], alpha=0.1, linewidth=0)
            axes.stairs(values, edges, baseline=None, color=style["color"], linestyle=style["linestyle"], linewidth=1)
            marked = slice(number * every // len(self.methods), None, every)
            style.update(linestyle="none", markersize=3.5)
            axes.plot(at[marked], values[marked], **style)
        if self.nominal is not None:
            axes.axhline(self.nominal, **canvas.NOMINAL)
        low, high = self.limits(self.points)
        band = (high - low) * LOOP_HEIGHT / VALUES_HEIGHT
        for number in range(len(self.loops)):
            self._draw_loop(axes, number, low - (number + 1) * band, band)
        bottom = low - (len(self.loops) + 0.15) * band
        ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high)
        axes.set(xlim=(0, len(self.steps)), xticks=[], yticks=[tick for tick in ticks if low <= tick <= high])
        axes.set(ylim=(bottom, high), xlabel=f"{len(self.steps):,} combinations of levels, in nested order")
        axes.set_ylabel(wrapped(self.measure_label, VALUES_HEIGHT), y=((low + high) / 2 - bottom) / (high - bottom))
        axes.spines["left"].set_bounds(low, high)
        axes.spines["bottom"].set_visible(False)
        axes.grid(axis="y")

    def _draw_loop(self, axes: Axes, number: int, bottom: float, height: float) -> None:
        """One factor's staircase in the lower part of a band, under its name and its levels."""
        name = self.loops[number]
        ranks = {level: rank for rank, (level,) in enumerate(self.summaries.in_order([name], self.points))}
        heights = np.array([ranks[step[number]] for step in self.steps]) / max(1, len(ranks) - 1)
        axes.stairs(bottom + 0.42 * height * heights, baseline=None, color=canvas.GREY, linewidth=0.8)
        text = f"{self.labels.column(name)}: {', '.join(self.labels.level(name, level) for level in ranks)}"
        text = canvas.clipped(text, int(1.15 * LETTERS_PER_INCH * self.panel_width))
        axes.text(0, bottom + 0.48 * height, text, fontsize=7, va="bottom", in_layout=False)
