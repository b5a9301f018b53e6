"""A panel for each item, of its observed and expected success in each class.

The panels come from an SVG template: matplotlib would take some hundredths of a second for each of hundreds.
"""

from collections.abc import Sequence

import numpy as np

from studyrunner.cdm.data import MISSING, Data
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.fitting.calibration import labels_in_levels
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.intervals import Z_95
from studyrunner.report import canvas
from studyrunner.report.page import TEMPLATES, Block, Folded, Image, Panels
from studyrunner.report.parts import needs

MOST_CLASSES = 32  # in a panel: more labels would overlap
LEAST_PERSONS = 5  # in a class that is shown: with fewer, the band of chance covers nearly the whole axis
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 252, 35, 249, 7, 151  # points: the panel, and the edges of its axes
BAND = "#dde1e6"


class ItemClasses:
    """One item's observed and expected success in each class, from posterior pseudo-counts."""

    def __init__(self, solution: Solution, item: int, design_effect: float = 1.0) -> None:
        counts, design = solution.counts[0, item], solution.design
        self.persons = counts.sum(axis=0)  # (classes,), as are the next four
        self.observed = counts[1] / (self.persons + 1e-300)
        self.expected = solution.success[0, item]
        self.error = np.sqrt(design_effect * self.expected * (1 - self.expected) / (self.persons + 1e-300))
        self.merged = design.class_sizes > 1
        self.profiles = design.class_profiles

    def shown(self) -> np.ndarray:
        """The largest classes, in order of expected success and then of the attributes mastered."""
        largest = np.argsort(-self.persons, kind="stable")[:MOST_CLASSES]
        kept = largest[: max(2, np.count_nonzero(self.persons[largest] >= LEAST_PERSONS))]
        return kept[np.lexsort((kept, self.profiles[kept].sum(axis=1), self.expected[kept].round(4)))]


def weighting_effect(data: Data, item: int) -> float:
    """Kish's factor Σw² / Σw, by which a share's variance exceeds p (1 − p) / Σw, among those who answered an item."""
    if data.survey is None:
        return 1.0
    weights = data.survey.weight[data.responses[:, item] != MISSING]
    return float(weights @ weights / weights.sum())


class Classes:
    """The panels of a fit's items. With `solutions`, each item is drawn from the one that judged it."""

    def __init__(self, fit: Fit, solutions: Sequence[Solution] | None = None) -> None:
        self.data = fit.data
        self.attributes = (fit.data.levels or fit.data).attributes
        solutions = solutions or [fit.solution] * len(fit.data.items)
        self.is_purified = any(solution is not fit.solution for solution in solutions)
        self.by_item = [
            ItemClasses(solution, item, weighting_effect(fit.data, item)) for item, solution in enumerate(solutions)
        ]

    def largest_gap(self, item: int) -> str:
        """A sentence on the class whose observed success is the most standard errors from the expected."""
        own = self.by_item[item]
        shown = own.shown()
        worst = shown[(np.abs(own.observed - own.expected)[shown] / own.error[shown]).argmax()]
        exact = 0 < own.profiles[worst].mean() < 1 and not own.merged[worst]  # the class lacks all other attributes
        return (
            f"The clearest gap is among the {own.persons[worst]:,.0f} or so persons who master "
            f"{needs(self.data, own.profiles[worst])}{' only' if exact else ''}: "
            f"{own.observed[worst]:.0%} succeed, where the model expects {own.expected[worst]:.0%}."
        )

    def section(self, flagged: Sequence[str] = (), negligible: Sequence[str] = ()) -> list[Block]:
        """The panels of the `flagged` items, and then those of the others, folded away."""
        items = self.data.items
        legend = [
            canvas.key("observed", linestyle="", **canvas.series(0)),
            canvas.key("expected", color=canvas.INK),
            canvas.key("range of chance", color=BAND, linewidth=8, solid_capstyle="butt"),
        ]
        lead = (
            "If an item fits, each class succeeds about as often as the model expects, and nearly all dots lie in the "
            "grey band (expected ± 1.96 binomial standard errors). Persons are spread over the classes by their "
            f"posterior probabilities. Shown are up to {MOST_CLASSES} classes of {LEAST_PERSONS} persons or more. "
            f"A class is written as its profile, in the order {', '.join(self.attributes)}."
        )
        if any(own.merged.any() for own in self.by_item):
            lead += " Profiles that no item tells apart are one class, written as the first of them."
        if survey := self.data.survey:
            lead += " The band allows for the sampling weights." * survey.is_weighted
            if survey.cluster is not None or survey.n_replicates:
                lead += " Only the tests allow for an item's being easier in some clusters than in others."
        if self.is_purified:
            lead += " Each item is drawn as it was tested, with the other misfitting items freed."
        blocks: list[Block] = [lead]
        if flagged:
            blocks.append(Panels([self._image(items.index(item), " (flagged)") for item in flagged], legend=legend))
        remarks = dict.fromkeys(negligible, " (negligible misfit)")
        others = [self._image(place, remarks.get(item, "")) for place, item in enumerate(items) if item not in flagged]
        if others:
            blocks.append(Folded("The other items" if flagged else "Every item", [Panels(others, legend=legend)]))
        return blocks

    def _image(self, item: int, remark: str) -> Image:
        name = self.data.items[item]
        caption = f"{name}{remark}: needs {needs(self.data, self.data.q[item])}"
        return Image.of(self._svg(item).encode(), f"Item {name}. {self.largest_gap(item)}", caption)

    def _svg(self, item: int) -> str:
        own, attributes = self.by_item[item], len(self.attributes)
        shown = own.shown()
        expected, half_width = own.expected[shown], Z_95 * own.error[shown]
        shares = np.clip([expected + half_width, expected - half_width, expected, own.observed[shown]], 0, 1)
        edges, step = np.linspace(LEFT, RIGHT, len(shown), endpoint=False, retstep=True)
        places = np.vstack([edges, BOTTOM - shares * (BOTTOM - TOP)]).round(2).tolist()
        horizontal_labels = len(shown) * (attributes + 1) <= 36  # the characters that fit side by side
        return TEMPLATES.get_template("classes.svg").render(
            {"width": WIDTH, "left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM},
            height=BOTTOM + (18 if horizontal_labels else round(9 + 5.2 * attributes)),
            steps=list(zip(labels_in_levels(own.profiles[shown], self.data.levels), *places, strict=True)),
            step=round(float(step), 2),
            horizontal_labels=horizontal_labels,
            band=BAND,
            ink=canvas.INK,
            dot=canvas.COLOURS[0],
        )
