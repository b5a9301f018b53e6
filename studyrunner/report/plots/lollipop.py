"""The lollipop plot: each method's value at the end of a stem from what it should be, with its interval."""

from matplotlib.axes import Axes

from studyrunner.errors import UserError
from studyrunner.report import canvas
from studyrunner.report.measures import Summaries
from studyrunner.report.plots.panels import NARROW_NAME, Levels, Plot, given, wrapped
from studyrunner.study.definition.schema import Figure

MAX_LINES = 120
LINE_HEIGHT = 0.15  # inches


class Lollipop(Plot):
    def __init__(self, summaries: Summaries, figure: Figure) -> None:
        self.grouping = list(dict.fromkeys(name for name in given(*figure.by or (), figure.x) if name != "method"))
        super().__init__(summaries, figure, self.grouping, given(figure.rows), given(figure.columns))
        # From the top down: a line for each group's heading, which has no method, and one for each of its methods.
        self.lines = [
            (group, method)
            for group in self.combinations(self.grouping)
            for method in ([None] if group else []) + self.methods
        ]
        if len(self.lines) > MAX_LINES:
            raise UserError(
                f"That makes {len(self.lines):,} lines in a panel, and the limit is {MAX_LINES}. "
                "Keep fewer with --where, or choose --kind nested-loop."
            )
        names = (
            self.labels.method(method) if method else ", ".join(self.titles(group)) for group, method in self.lines
        )
        self.names = [canvas.clipped(name, 45) for name in names]
        self.is_wide = max(map(len, self.names)) > NARROW_NAME
        self.origin = self.nominal or 0

    def explanation(self) -> list[str]:
        return [f"Stems start at {self.origin:g}. Parentheses are 95% Monte Carlo intervals."]

    def panel_height(self, width: float) -> float:
        return 0.15 + LINE_HEIGHT * len(self.lines)

    def draw(self, fixed: Levels, axes: Axes) -> None:
        own = self.lookup(fixed, [*self.grouping, "method"])
        for place, (group, method) in enumerate(self.lines):
            if point := own.get((*group.values(), method)):
                style = canvas.series(self.methods.index(method))
                axes.plot([self.origin, point["value"]], [place] * 2, markevery=[1], markersize=4, linewidth=1, **style)
                for end, bracket in (("lower", "("), ("upper", ")")) if point["mcse"] is not None else ():
                    axes.text(point[end], place, bracket, ha="center", va="center_baseline", clip_on=True)
        axes.axvline(self.origin, **canvas.NOMINAL)
        axes.set_yticks(range(len(self.lines)), self.names)
        for label, (_, method) in zip(axes.get_yticklabels(), self.lines, strict=True):
            label.set_fontweight("normal" if method else "bold")
        axes.set_xlim(self.limits([*self.points, {"lower": self.origin, "upper": self.origin}]))
        axes.set(ylim=(len(self.lines) - 0.3, -0.7), xlabel=wrapped(self.measure_label, self.panel_width))
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.locator_params("x", nbins=4, steps=[1, 2, 5, 10])
        axes.grid(axis="x")
