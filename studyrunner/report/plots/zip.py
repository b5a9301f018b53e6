"""The zip plot: the confidence intervals themselves, ranked by how nearly they miss the truth.

The intervals that miss come to lie at the top, so the zip opens at the coverage. It leans where there is bias.

References
----------
Morris, T. P., White, I. R., and Crowther, M. J. (2019). Using simulation studies to evaluate statistical methods.
Statistics in Medicine, 38, 2074-2102.
"""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri, stdtrit

from studyrunner.errors import UserError
from studyrunner.report import canvas
from studyrunner.report.measures import Summaries
from studyrunner.report.plots.panels import Key, Levels, Plot, given, wrapped
from studyrunner.store.queries.results import results_frame
from studyrunner.store.queries.selecting import selection
from studyrunner.study.definition.schema import Figure

if TYPE_CHECKING:
    import pandas as pd

MAX_DRAWN = 400  # intervals in a panel: at the thinnest line that journals print, no more fit its height
COVERING, MISSING = "#a9cbe6", "#7a2600"  # light and dark, to differ in grey
SHOWN_SHARE = 0.99  # the axis holds this share of the ends on each side, so that a few wild intervals do not set it


class Zip(Plot):
    """Each method has a column of panels, and each combination of the factors that are named has a row."""

    def __init__(self, summaries: Summaries, figure: Figure) -> None:
        if figure.measure != "coverage":
            raise UserError(f"A zip plot shows coverage, not {figure.measure}. Leave out --measure.")
        named = dict.fromkeys(given(*figure.by or (), figure.rows, figure.columns, figure.x))
        super().__init__(summaries, figure, [], [name for name in named if name != "method"], ["method"])
        results = results_frame(summaries.study, selection(summaries.study, self.where | {"method": self.methods}))
        self.intervals = ranked_intervals(results, summaries.with_own_intervals, summaries.alpha)
        truths = self.intervals["truth"].unique()
        self.is_centred = len(truths) > 1
        self.truth = 0.0 if self.is_centred else float(truths[0])
        if self.is_centred:
            self.intervals[["lower", "upper"]] = self.intervals[["lower", "upper"]].sub(self.intervals["truth"], axis=0)
        ends = (self.intervals[["lower", "upper"]] - self.truth).abs().to_numpy()
        finite = ends[np.isfinite(ends)]
        self.reach = 1.05 * (np.quantile(finite, SHOWN_SHARE) if finite.size else 0) or 1.0
        self.is_cut = bool((ends > self.reach).any())

    def _of_panel(self, fixed: Levels) -> "pd.DataFrame":
        own = self.intervals
        for name, level in fixed.items():
            own = own[own[name].isna() if level is None else own[name] == level]
        return own

    def explanation(self) -> list[str]:
        is_thinned = any(len(self._of_panel(fixed)) > MAX_DRAWN for fixed in self.panels())
        return [
            "Intervals are ranked by |z|, the estimate's distance from the truth relative to the half-width.",
            "Dashed lines are the 95% Monte Carlo interval of the coverage.",
            "" if self.nominal is None else f"The dotted line is at {100 * self.nominal:g}%.",
            f"A panel shows at most {MAX_DRAWN} intervals, at evenly spaced ranks." if is_thinned else "",
            "The axis cuts off the furthest ends." if self.is_cut else "",
        ]

    def legend(self) -> list[Key]:
        return [
            ("Covers the truth", {"color": COVERING, "linewidth": 4}),
            ("Misses it", {"color": MISSING, "linewidth": 4}),
        ]

    def draw(self, fixed: Levels, axes: Axes) -> None:
        own = self._of_panel(fixed)
        if count := min(len(own), MAX_DRAWN):
            shares = (np.arange(count) + 0.5) / count
            own = own.iloc[(shares * len(own)).astype(int)]
            lower, upper = (
                own[end].clip(self.truth - self.reach, self.truth + self.reach) for end in ("lower", "upper")
            )
            thickness = np.clip(72 * self.panel_height(self.panel_width) / count, 0.4, 2)  # points
            colours = [COVERING if covers else MISSING for covers in own["covers"]]
            axes.hlines(100 * shares, lower, upper, colours, linewidth=thickness)
        for point in self.lookup(fixed, []).values():
            for end in ("lower", "upper"):
                axes.axhline(100 * point[end], color=canvas.INK, linestyle="--", linewidth=0.6)
        if self.nominal is not None:
            axes.axhline(100 * self.nominal, **canvas.NOMINAL | {"zorder": 3})
        axes.axvline(self.truth, color=canvas.INK, linewidth=0.7)
        axes.set(xlim=(self.truth - self.reach, self.truth + self.reach), ylim=(0, 101), yticks=[5, 50, 95])
        axes.set_xlabel(wrapped("Interval − truth" if self.is_centred else "Interval", self.panel_width))
        axes.set_ylabel("Centile of |z|")
        axes.locator_params("x", nbins=3, steps=[1, 2, 5, 10])


def ranked_intervals(results: "pd.DataFrame", with_own: set[str], alpha: float) -> "pd.DataFrame":
    """The results that have an interval and a truth, with `lower`, `upper` and `covers`, from the least |z| up.

    The methods `with_own` give their intervals. Any other's is the estimate ± its standard error times the normal
    quantile, or t's where there is a column `df`. An interval that is not symmetric is ranked by the half on the
    truth's side, so that here too all that miss rank above all that cover.
    """
    estimate, se, truth = (results[name].astype(float) for name in ("estimate", "se", "truth"))
    has_df = "df" in results and results["df"].dtype.kind in "iuf"
    df = results["df"].astype(float).fillna(np.inf) if has_df else np.inf
    half_width = se * np.where(np.isinf(df), ndtri(1 - alpha / 2), stdtrit(df, 1 - alpha / 2))
    half_width = half_width.where(np.isfinite(half_width) & np.isfinite(estimate))
    is_own = results["method"].isin(with_own)
    lower, upper = (
        results["lower"].where(is_own, estimate - half_width),
        results["upper"].where(is_own, estimate + half_width),
    )
    centre = estimate.where(estimate.between(lower, upper), (lower + upper) / 2)
    distance = ((truth - centre) / (upper.where(truth > centre, lower) - centre)).abs().fillna(0)
    found = results.assign(lower=lower, upper=upper, covers=truth.between(lower, upper))
    order = np.lexsort([distance, ~found["covers"]])
    return found.iloc[order].dropna(subset=["lower", "upper", "truth"])
