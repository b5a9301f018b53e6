"""The sections that several reports on a user's data share."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from studyrunner.cdm.data import Data
from studyrunner.cdm.fitted import Fit
from studyrunner.cdm.models import labels
from studyrunner.files.read import describe
from studyrunner.files.tables import split
from studyrunner.report import canvas
from studyrunner.report.page import Bar, Block, Code, Folded, Grid, Image, Notes, Panels, Z, joined

MOST_CLASSES = 32
LEAST_PERSONS = 5
UNCONVERGED = "The estimation has not converged, so nothing below is final. "
GUESS_AND_SLIP = (
    "Guess is the chance of success with none of the item's attributes, and slip the chance of failure with all."
)
FLAGGING = (
    "An item is flagged if its p-value is below 0.05 after Holm's adjustment for the number of items, "
    "which allows each method a 5% chance of any false flag."
)


def rows_of(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    names, rows = split(table)
    return [dict(zip(names, row, strict=True)) for row in rows]


def count_of(names: Sequence[str], total: int, one: str, many: str, rest: str) -> str:
    """Such as `2 of 28 items do not fit: E1 and E9.` The verb is `one` or `many`, and `rest` follows it."""
    shown = f": {joined(names)}" if len(names) <= 8 else ""
    return f"{len(names)} of {total} items {one if len(names) == 1 else many} {rest}{shown}."


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def flags(table: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The flagged rows of a table of tests, by item, the strongest evidence first."""
    found: dict[str, list[dict[str, Any]]] = {}
    flagged = [row for row in rows_of(table) if row["flagged"]]
    for row in sorted(flagged, key=lambda row: (row["p_adjusted"], -row["statistic"])):
        found.setdefault(row["item"], []).append(row)
    return found


def flagged_first(table: Mapping[str, Any]) -> dict[str, np.ndarray]:
    order = np.argsort(~np.asarray(table["flagged"]), kind="stable")
    return {name: np.asarray(table[name])[order] for name in table}


def needs(data: Data, row: Iterable[Any]) -> str:
    return joined([name for name, needed in zip(data.attributes, row, strict=True) if needed] or ["nothing"])


def about(data: Data, notes: Iterable[str], command: str) -> list[Block]:
    blocks: list[Block] = [Notes([describe(data), *dict.fromkeys((*data.notes, *notes))])]
    return [*blocks, "This command made the report:", Code(command)] if command else blocks


def mastery(fit: Fit) -> list[Block]:
    rows = [
        (row["attribute"], Bar(row["mastery"], f"{row['mastery']:.0%}"), f"{row['accuracy']:.0%}")
        for row in rows_of(fit.table("attributes"))
    ]
    profiles = sorted(rows_of(fit.table("profiles")), key=lambda row: -row["probability"])[:12]
    common = [
        (
            row["profile"],
            Bar(row["probability"], f"{row['probability']:.1%}"),
            needs(fit.data, map(int, row["profile"])),
        )
        for row in profiles
    ]
    return [
        "The share of persons who master each attribute, and the share whom the test is expected to classify rightly. "
        f"It is expected to find the whole profile of {fit.scores.profile_accuracy:.0%} of them.",
        Grid(["Attribute", "Mastery", "Classified rightly"], rows, [False, False, True]),
        Folded("The commonest profiles", [Grid(["Profile", "Share", "Masters"], common, [False] * 3)]),
    ]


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
            canvas.key("range of chance", color="#dde1e6", linewidth=8, solid_capstyle="butt"),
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
        foot = 0.25 if self._upright(item) else 0.12 + 0.072 * len(self.data.attributes)  # inches
        height = 2.1 + foot
        box = (0.14, foot / height, 0.85, 2 / height)
        description = f"Item {name}. {self.largest_gap(item)}"
        return canvas.image(partial(self._draw, item), description, caption, (3.5, height), box)

    def _upright(self, item: int) -> bool:
        """Whether the profiles fit side by side on the axis."""
        return len(self.shown(item)) * (len(self.data.attributes) + 1) <= 36

    def _draw(self, item: int, axes: Axes) -> None:
        shown = self.shown(item)
        expected, reach = self.expected[item, shown], Z * self.error[item, shown]
        edges = np.arange(len(shown) + 1) - 0.5
        axes.stairs(
            (expected + reach).clip(0, 1), edges, baseline=(expected - reach).clip(0, 1), fill=True, color="#dde1e6"
        )
        axes.stairs(expected, edges, baseline=None, color=canvas.INK, linewidth=1.2)
        axes.plot(self.observed[item, shown], linestyle="", markersize=4, clip_on=False, **canvas.series(0))
        style: dict[str, Any] = {
            "rotation": 0 if self._upright(item) else 90,
            "fontsize": 8 if len(shown) <= 20 else 6.5,
        }
        axes.set_xticks(range(len(shown)), labels(self.profiles[shown]), **style)
        axes.tick_params("x", length=0)
        axes.set(xlim=edges[[0, -1]], ylim=(0, 1), yticks=[0, 0.5, 1], ylabel="Success")


def intervals(
    names: Sequence[str], series: Sequence[np.ndarray], label: str, caption: str, zero: bool = False
) -> Image:
    """A row for each name. Each series is (3, names): estimates, then the lower and the upper ends of intervals."""

    def draw(axes: Axes) -> None:
        for number, (estimate, lower, upper) in enumerate(series):
            rows = np.arange(len(names)) + 0.6 * ((number + 0.5) / len(series) - 0.5)
            style = canvas.series(number)
            axes.hlines(rows, lower, upper, color=style["color"], linewidth=1.1)
            axes.plot(estimate, rows, linestyle="", markersize=4, **style)
        if zero:
            axes.axvline(0, color=canvas.INK, linewidth=0.8)
        else:
            axes.set_xlim(left=-0.02 * axes.get_xlim()[1])
        axes.set_yticks(range(len(names)), [canvas.clipped(name, 18) for name in names], fontsize=8)
        axes.tick_params("y", length=0)
        axes.locator_params("x", nbins=5)
        axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=label)
        axes.grid()

    height = 0.6 + len(names) * (0.11 + 0.06 * min(len(series), 8))
    return canvas.image(draw, f"{caption}, with a 95% interval for each row.", caption, (3.7, height))
