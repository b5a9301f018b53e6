"""A study's measure against one factor, in panels by others: as one figure, or as part of a report."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from studyrunner.errors import UserError
from studyrunner.phrases import joined
from studyrunner.report import canvas
from studyrunner.report.labels import Labels, format_level
from studyrunner.report.measures import Summaries, interval
from studyrunner.report.page import Panels
from studyrunner.store.queries.selecting import selection
from studyrunner.study.definition.columns import SHARES
from studyrunner.study.definition.schema import Figure
from studyrunner.study.definition.where import listed, matches

MAX_PANELS = 48
Point = dict[str, Any]  # a row of a summary


@dataclass(frozen=True)
class Curves:
    figure: Figure
    points: list[Point]
    baseline: list[Point]
    levels: dict[str | None, list[Any]]  # of x, rows, columns and method; one level, None, for what is not used
    nominal: float | None  # what the measure should be
    caption: str

    @classmethod
    def of(cls, summaries: Summaries, figure: Figure) -> "Curves":
        by = [name for name in (figure.rows, figure.columns, figure.x) if name]
        if len(set(by)) < len(by):
            raise UserError("The x axis, the rows and the columns of a figure each need a factor of their own.")
        where = figure.where | ({"method": figure.methods} if figure.methods else {})
        solid, dashed = _split_baseline(summaries, where, figure.baseline)
        points = summaries.records(figure.measure, by, solid)
        if not points:
            raise UserError(
                f"No stored result gives {figure.measure} for these conditions. Run them, or choose others."
            )
        varying = [name for name in by if name not in dashed]
        baseline = summaries.records(figure.measure, varying, where | dashed) if dashed else []
        levels: dict[str | None, list[Any]] = {None: [None]}
        levels |= {name: summaries.levels(name, points) for name in (*by, "method")}
        if (panels := len(levels[figure.rows]) * len(levels[figure.columns])) > MAX_PANELS:
            raise UserError(f"That makes {panels} panels, and the limit is {MAX_PANELS}. Keep fewer with --where.")
        nominal = _nominal(summaries, figure.measure, levels["method"])
        pooled = summaries.pooled(by, solid)
        caption = [
            "Bars are 95% Monte Carlo intervals.",
            f"Conditions: {Labels().conditions(figure.where)}." if figure.where else "",
            f"Pooled over {joined(pooled)}." if pooled else "",
            f"Dashed lines: {Labels().conditions(figure.baseline)}." if baseline else "",
            f"The dotted line is at {nominal:g}." if nominal is not None else "",
        ]
        return cls(figure, points, baseline, levels, nominal, " ".join(filter(None, caption)))

    def panels(self) -> Iterator[tuple[dict[str, Any], str]]:
        """What each panel holds fixed, and its title, row by row."""
        for row in self.levels[self.figure.rows]:
            for column in self.levels[self.figure.columns]:
                fixed = {
                    name: level for name, level in ((self.figure.rows, row), (self.figure.columns, column)) if name
                }
                yield fixed, "\n".join(Labels().conditions({name: level}) for name, level in fixed.items())

    def legend(self) -> list[tuple[str, dict[str, Any]]]:
        entries = [(method, canvas.series(number)) for number, method in enumerate(self.levels["method"])]
        if self.baseline:
            entries.append(("baseline", {"color": canvas.GREY, "marker": "o", **canvas.HOLLOW}))
        return entries

    def draw(self, fixed: dict[str, Any], axes: Axes) -> None:
        x, methods = self.figure.x, self.levels["method"]
        positions = self._x_axis(axes)
        gap = min(np.diff(sorted(positions.values())), default=1.0)
        spread = min(0.5 * gap, 0.032 * len(methods) * max(np.ptp(list(positions.values())), gap))
        for number, method in enumerate(methods):
            shift, style = spread * ((number + 0.5) / len(methods) - 0.5), canvas.series(number)
            at = [position + shift for position in positions.values()]
            if self.baseline:
                values = self._series(self.baseline, fixed | {"method": method}, x, list(positions))[0]
                axes.plot(at, values, markersize=4, linewidth=0.9, **style, **canvas.HOLLOW)
            values, lower, upper = self._series(self.points, fixed | {"method": method}, x, list(positions))
            axes.errorbar(at, values, [values - lower, upper - values], elinewidth=0.9, **style)
        if not any(fixed.items() <= point.items() for point in self.points):
            axes.text(0.5, 0.5, "no results", transform=axes.transAxes, ha="center", color=canvas.GREY)
        if self.nominal is not None:
            axes.axhline(self.nominal, color=canvas.INK, linestyle=":", linewidth=0.9, zorder=1)
        axes.set(ylim=self._y_limits(), ylabel=Labels().measure(self.figure.measure), xlabel=canvas.clipped(x, 40))
        axes.set_xlim(min(positions.values()) - 0.35 * gap, max(positions.values()) + 0.35 * gap)
        axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
        axes.grid(axis="y")

    @staticmethod
    def _series(points: list[Point], fixed: dict[str, Any], x: str, levels: list[Any]) -> np.ndarray:
        """Values and interval ends, (3, levels). A baseline that lacks a column holds for each of its levels."""
        own = {point.get(x): point for point in points if all(point.get(n, v) == v for n, v in fixed.items())}
        found = [own.get(level, own.get(None, {})) for level in levels]
        return np.array([(point["value"], *interval(point)) if point else [np.nan] * 3 for point in found]).T

    def _x_axis(self, axes: Axes) -> dict[Any, float]:
        """Each level's position. Numbers keep their distances, on a log scale if they span a wide range.

        They are spaced evenly where two would otherwise be drawn on top of each other.
        """
        levels = self.levels[self.figure.x]
        positions = list(map(float, range(len(levels))))
        if all(type(level) in (int, float) and math.isfinite(level) for level in levels):
            levels = sorted(levels)
            scaled = [math.log(level) for level in levels] if 0 < 15 * levels[0] < levels[-1] else levels
            gaps = np.diff(scaled)
            if len(gaps) and gaps.min() > gaps.mean() / 20:
                positions = scaled
        names = [canvas.clipped(format_level(level)) for level in levels]
        step = math.ceil(len(names) / 12)
        crowded = (max(map(len, names)) + 1) * len(names[::step]) > 36
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        axes.set_xticks(positions[::step], names[::step], **slant)
        return dict(zip(levels, positions, strict=True))

    def _y_limits(self) -> tuple[float, float]:
        """The same in all panels."""
        ends = [end for point in self.points + self.baseline for end in interval(point)]
        ends = [end for end in ends if math.isfinite(end)] + ([] if self.nominal is None else [self.nominal])
        low, high = min(ends, default=0), max(ends, default=1)
        if self.figure.measure in SHARES:
            low = low if low > 0.3 else 0
        margin = 0.04 * (high - low) or 0.04
        return low - margin, high + margin

    def for_page(self) -> Panels:
        images = [
            canvas.image(partial(self.draw, fixed), f"{self.figure.title}. {title}", title)
            for fixed, title in self.panels()
        ]
        across = len(self.levels[self.figure.columns])
        legend = [canvas.key(name, **style) for name, style in self.legend()]
        return Panels(images, across if across <= 4 else 3, legend, self.caption)

    def to_figure(self, *, captioned: bool = True) -> canvas.Canvas:
        """All panels in one figure, whose size in inches follows from their number and from the text around them."""
        down, across = len(self.levels[self.figure.rows]), len(self.levels[self.figure.columns])
        entries, width = self.legend(), max(5.2, 0.6 + (2.9 if across == 2 else 2.3) * across)
        lengths = [0.5 + 0.066 * min(30, len(name)) for name, _ in entries]  # inches
        legend_columns = len(entries) if sum(lengths) < width else max(1, int(width / max(lengths)))
        title = textwrap.fill(self.figure.title, int(10.5 * width)) if captioned else ""
        caption = textwrap.fill(self.caption, int(17 * width)) if captioned else ""
        text_height = 0.25 * len(title.splitlines()) + 0.2 * math.ceil(len(entries) / legend_columns) + 0.74
        height = text_height + 0.16 * len(caption.splitlines()) + down * (2.7 if down == across == 1 else 2.15)
        with canvas.styled():
            drawn = canvas.Canvas((width, height), layout="constrained")
            grid = drawn.subplots(down, across, squeeze=False)
            for axes, (fixed, name) in zip(grid.flat, self.panels(), strict=True):
                self.draw(fixed, axes)
                axes.set_title("\n".join(canvas.clipped(line, 32) for line in name.splitlines()), fontsize=8.5)
                axes.label_outer()
            if captioned:
                drawn.supxlabel(caption, x=0.1 / width, ha="left", fontsize=7.5, color="#454c55")
            lines = [Line2D([], [], **style) for _, style in entries]
            names = [" " + canvas.clipped(name, 30) for name, _ in entries]  # a label that starts with _ is dropped
            # The legend carries the title, since Matplotlib would draw a figure's own title on top of it.
            legend = drawn.legend(lines, names, loc="outside upper center", ncols=legend_columns, handletextpad=0.3)
            legend.set_title(title)
            legend.get_title().set(size=11, weight="bold", multialignment="center")
        return drawn


def _nominal(summaries: Summaries, measure: str, methods: list[str]) -> float | None:
    """What the measure should be, if that is the same for all these methods."""
    if measure != "coverage":
        return {"type_i_error": summaries.alpha, "bias": 0, "relative_bias": 0}.get(measure)
    # An analysis's own intervals are taken to be of 95%. Those made from its standard errors follow alpha.
    study = summaries.study
    nominal = {
        0.95 if "lower" in study.columns.returned[study.analysis_ids[analysis]] else 1 - summaries.alpha
        for analysis, own in study.definition.methods_of.items()
        if set(own) & set(methods)
    }
    return nominal.pop() if len(nominal) == 1 else None


def _split_baseline(summaries: Summaries, where: Point, baseline: Point) -> tuple[Point, Point]:
    """What the solid lines are kept to, which leaves out the baseline's levels; and what the baseline fixes.

    Naming one column of a table level may fix its other columns too.
    """
    if not baseline:
        return where, {}
    study = summaries.study
    selection(study, baseline)  # refuses a misspelt column or value
    solid, conditions = dict(where), summaries.conditions(baseline)
    for name, asked in baseline.items():
        if name not in study.groups:
            raise UserError(f"A baseline is chosen by factors or tags, and {name} is neither.")
        others = [level for level in study.levels(name) if not any(matches(level, value) for value in listed(asked))]
        if others and name not in where:
            solid[name] = others
    fixed = {name: value for name, value in conditions[0].items() if all(own[name] == value for own in conditions)}
    return solid, fixed | baseline
