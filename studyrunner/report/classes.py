"""A panel for each item, of its observed and expected success in each class.

The panels come from an SVG template: matplotlib would take some hundredths of a second for each of hundreds.
"""

from collections.abc import Sequence

import numpy as np

from studyrunner.cdm.fitted import Fit
from studyrunner.cdm.models import labels
from studyrunner.report import canvas
from studyrunner.report.page import TEMPLATES, Block, Folded, Image, Panels, Z
from studyrunner.report.parts import needs

MOST_CLASSES = 32
LEAST_PERSONS = 5
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 252, 35, 249, 7, 151  # points: the panel, and the edges of its axes
BAND = "#dde1e6"


class Classes:
    """Each item's observed and expected success in each class, from posterior pseudo-counts."""

    def __init__(self, fit: Fit) -> None:
        counts, design = fit.solution.expected.counts[0], fit.design
        self.data = fit.data
        self.persons = counts.sum(axis=1)  # (items, classes), as are the next three
        self.observed = counts[:, 1] / (self.persons + 1e-300)
        self.expected = fit.solution.success[0]
        self.error = np.sqrt(self.expected * (1 - self.expected) / (self.persons + 1e-300))
        self.merged = design.class_sizes > 1
        self.profiles = design.class_profiles

    def shown(self, item: int) -> np.ndarray:
        """The largest classes, in order of expected success and then of the attributes mastered."""
        largest = np.argsort(-self.persons[item], kind="stable")[:MOST_CLASSES]
        kept = largest[: max(2, np.count_nonzero(self.persons[item, largest] >= LEAST_PERSONS))]
        return kept[np.lexsort((kept, self.profiles[kept].sum(axis=1), self.expected[item, kept].round(4)))]

    def largest_gap(self, item: int) -> str:
        shown = self.shown(item)
        worst = shown[(np.abs(self.observed - self.expected)[item, shown] / self.error[item, shown]).argmax()]
        exact = 0 < self.profiles[worst].mean() < 1 and not self.merged[worst]
        return (
            f"The clearest gap is among the {self.persons[item, worst]:,.0f} or so persons who master "
            f"{needs(self.data, self.profiles[worst])}{' only' if exact else ''}: "
            f"{self.observed[item, worst]:.0%} succeed, where the model expects {self.expected[item, worst]:.0%}."
        )

    def section(self, flagged: Sequence[str] = ()) -> list[Block]:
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
            f"A class is written as its profile, in the order {', '.join(self.data.attributes)}."
        )
        if self.merged.any():
            lead += " Profiles that no item tells apart are one class, written as the first of them."
        blocks: list[Block] = [lead]
        if flagged:
            blocks.append(Panels([self._image(items.index(item), " (flagged)") for item in flagged], legend=legend))
        if others := [self._image(place, "") for place, item in enumerate(items) if item not in flagged]:
            panels = Panels(others, legend=legend)
            blocks.append(Folded("The other items" if flagged else "Every item", [panels]))
        return blocks

    def _image(self, item: int, remark: str) -> Image:
        name = self.data.items[item]
        caption = f"{name}{remark}: needs {needs(self.data, self.data.q[item])}"
        return Image.of(self._svg(item).encode(), f"Item {name}. {self.largest_gap(item)}", caption)

    def _svg(self, item: int) -> str:
        shown, attributes = self.shown(item), len(self.data.attributes)
        expected, reach = self.expected[item, shown], Z * self.error[item, shown]
        shares = np.clip([expected + reach, expected - reach, expected, self.observed[item, shown]], 0, 1)
        edges, step = np.linspace(LEFT, RIGHT, len(shown), endpoint=False, retstep=True)
        places = np.vstack([edges, BOTTOM - shares * (BOTTOM - TOP)]).round(2).tolist()
        upright = len(shown) * (attributes + 1) <= 36  # the profiles fit side by side
        return TEMPLATES.get_template("classes.svg").render(
            {"width": WIDTH, "left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM},
            height=BOTTOM + (18 if upright else round(9 + 5.2 * attributes)),
            steps=list(zip(labels(self.profiles[shown]), *places, strict=True)),
            step=round(float(step), 2),
            upright=upright,
            band=BAND,
            ink=canvas.INK,
            dot=canvas.COLOURS[0],
        )
