"""A measure against one factor, with a line for each method."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from studyrunner.errors import UserError
from studyrunner.report import canvas
from studyrunner.report.measures import Record, Summaries
from studyrunner.report.plots.panels import (
    LETTERS_PER_INCH,
    Key,
    Levels,
    Plot,
    chosen_results,
    given,
    label_levels,
    wrapped,
)
from studyrunner.store.queries.selecting import selection
from studyrunner.study.definition.schema import Figure
from studyrunner.study.definition.where import passes, split_key

LOG_RATIO = 15  # where the largest level is over so many times the least, a linear axis would crowd the small ones


class Lines(Plot):
    def __init__(self, summaries: Summaries, figure: Figure) -> None:
        if figure.x is None or figure.by:
            raise UserError("A line plot has one factor on its axis. Name it with --x, and leave out --by.")
        where = chosen_results(figure)
        solid, dashed = _split_baseline(summaries, where, figure.baseline)
        super().__init__(summaries, figure, [figure.x], given(figure.rows), given(figure.columns), solid)
        varying = [name for name in self.by if name not in dashed]
        self.baseline = summaries.records(figure.measure, varying, where | dashed) if dashed else []
        self.x, self.levels = figure.x, [levels[figure.x] for levels in self.combinations([figure.x])]
        self.is_numeric = all(type(level) in (int, float) and math.isfinite(level) for level in self.levels)
        if self.is_numeric:
            self.levels.sort()
        self.is_logarithmic = self.is_numeric and 0 < LOG_RATIO * self.levels[0] < self.levels[-1]

    def explanation(self) -> list[str]:
        return [
            "Bars are 95% Monte Carlo intervals.",
            "The horizontal axis is logarithmic." if self.is_logarithmic else "",
            f"Dashed lines: {self.summaries.describe(self.figure.baseline)}." if self.baseline else "",
            self.about_nominal(),
        ]

    def _style(self, number: int) -> dict[str, Any]:
        """Beside a baseline, dashes and hollow markers mean the baseline alone."""
        return canvas.series(number) if self.baseline else canvas.patterned(number)

    def legend(self) -> list[Key]:
        entries = [(self.labels.method(method), self._style(number)) for number, method in enumerate(self.methods)]
        return entries + [("baseline", {"color": canvas.GREY, "marker": "o", **canvas.HOLLOW})] * bool(self.baseline)

    def draw(self, fixed: Levels, axes: Axes) -> None:
        positions = self._numeric_axis(axes) if self.is_numeric else self._named_axis(axes)
        # A number's place is its value. Only around a name is there room to set the methods side by side.
        spread = 0 if self.is_numeric else min(0.5, 0.06 * len(self.methods))
        for number, method in self.methods_in(fixed):
            at, style = positions + spread * ((number + 0.5) / len(self.methods) - 0.5), self._style(number)
            if self.baseline:
                values = self._series(self.baseline, fixed | {"method": method})[0]
                axes.plot(at, values, markersize=4, linewidth=0.9, **style, **canvas.HOLLOW)
            values, lower, upper = self._series(self.points, fixed | {"method": method})
            axes.errorbar(
                at, values, [values - lower, upper - values], elinewidth=0.7, capsize=2, capthick=0.7, **style
            )
        if self.nominal is not None:
            axes.axhline(self.nominal, **canvas.NOMINAL)
        axes.set_ylim(self.limits(self.points + self.baseline))
        axes.set_ylabel(wrapped(self.measure_label, self.panel_height(self.panel_width)))
        axes.set_xlabel(wrapped(self.labels.column(self.x), self.panel_width))
        axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
        axes.grid(axis="y")

    def _series(self, points: list[Record], fixed: Levels) -> np.ndarray:
        """Values and interval ends, (3, levels). A baseline that lacks a column holds for each of its levels."""
        own = {point.get(self.x): point for point in points if all(point.get(n, v) == v for n, v in fixed.items())}
        found = [own.get(level, own.get(None, {})) for level in self.levels]
        return np.array([[point.get(name, np.nan) for name in ("value", "lower", "upper")] for point in found]).T

    def _named_axis(self, axes: Axes) -> np.ndarray:
        positions = np.arange(len(self.levels), dtype=float)
        names = [self.labels.level(self.x, level) for level in self.levels]
        label_levels(axes, positions.tolist(), names, self.panel_width)
        axes.set_xlim(-0.5, len(self.levels) - 0.5)
        return positions

    def _numeric_axis(self, axes: Axes) -> np.ndarray:
        """Every level has a tick, and a label unless that would run into the last one."""
        positions = np.array(self.levels, dtype=float)
        scaled = np.log(positions) if self.is_logarithmic else positions
        margin = 0.08 * np.ptp(scaled) or 1
        ends = np.array([scaled[0] - margin, scaled[-1] + margin])
        if self.is_logarithmic:
            axes.set_xscale("log")
            axes.minorticks_off()
        names, taken = [], -math.inf
        for level, inches in zip(self.levels, self.panel_width * (scaled - ends[0]) / np.ptp(ends), strict=True):
            name = canvas.clipped(self.labels.level(self.x, level))
            half_width = (len(name) + 0.5) / LETTERS_PER_INCH / 2
            is_clear = inches - half_width >= taken
            names.append(name if is_clear else "")
            taken = inches + half_width if is_clear else taken
        axes.set_xticks(positions, names)
        axes.set_xlim(*(np.exp(ends) if self.is_logarithmic else ends))
        return positions


def _split_baseline(summaries: Summaries, where: Levels, baseline: Levels) -> tuple[Levels, Levels]:
    """What the solid lines are kept to, which leaves out the baseline's levels; and what the baseline fixes.

    Naming one column of a table level may fix its other columns too.
    """
    if not baseline:
        return where, {}
    study = summaries.study
    selection(study, baseline)  # refuses a misspelt column or value
    solid, conditions = dict(where), summaries.conditions(baseline)
    for key, asked in baseline.items():
        if (name := split_key(key)[0]) not in study.groups:
            raise UserError(f"A baseline is chosen by factors or tags, and {name} is neither.")
        others = [level for level in study.levels(name) if not passes(level, key, asked)]
        if others and name not in where:
            solid[name] = others
    fixed = {name: value for name, value in conditions[0].items() if all(own[name] == value for own in conditions)}
    return solid, fixed | baseline
