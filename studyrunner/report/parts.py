"""The sections that several reports on a user's data share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from studyrunner.cdm.data import Data
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.fitting.scoring import DECISIVE
from studyrunner.cdm.results import ALPHA
from studyrunner.files.read import describe
from studyrunner.phrases import joined, named
from studyrunner.report import canvas
from studyrunner.report.page import Bar, Block, Code, Folded, Grid, Image, Notes, grid_of
from studyrunner.tables.columns import records

MOST_CLAUSES = 3  # findings of one kind that a headline spells out
UNCONVERGED = "The estimation has not converged, so nothing below is final. "
GUESS_AND_SLIP = (
    "Guess is the chance of success with none of the item's attributes, and slip the chance of failure with all."
)
FLAGGING = (
    "An item is flagged if its p-value is below 0.05 after Holm's adjustment for the number of items, "
    "which allows each method a 5% chance of any false flag."
)


def unit(data: Data) -> str:
    """What has a row in the tables of items."""
    return "step" if data.steps else "item"


def count_of(names: Sequence[str], among: str, one: str, many: str, rest: str) -> str:
    """Such as `Of 28 items, 2 do not fit: E1 and E9.` The verb is `one` or `many`, and `rest` follows it."""
    return f"Of {among}, {len(names)} {one if len(names) == 1 else many} {rest}{named(names)}."


def likelihood(fit: Fit) -> dict[str, str]:
    """The facts on a fit as a whole."""
    facts = {
        "Pseudo-log-likelihood" if fit.survey else "Log-likelihood": f"{fit.loglik:,.2f}",
        "Parameters": f"{fit.n_parameters:,}",
    }
    if fit.survey:
        return facts | {"Sampling": fit.survey.describe()}
    return facts | {"AIC": f"{fit.aic:,.1f}", "BIC": f"{fit.bic:,.1f}"}


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def significant(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [row for row in rows if row["p_adjusted"] is not None and row["p_adjusted"] < ALPHA]


def flagged_by(rows: Iterable[Mapping[str, Any]]) -> str:
    """The sentence that names the methods of one item's flagged `rows`."""
    tests = joined(f"{row['method']} (adjusted {p_text(row['p_adjusted'])})" for row in rows)
    return f"Flagged by {tests}."


def flags(table: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The flagged rows of a table of tests, by item, the strongest evidence first."""
    found: dict[str, list[dict[str, Any]]] = {}
    flagged = [row for row in records(table) if row["flagged"]]
    for row in sorted(flagged, key=lambda row: (row["p_adjusted"], -(row["statistic"] or 0))):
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
        (
            name,
            Bar(row["mastery"], f"{row['mastery']:.0%}"),
            "" if row["mastery_se"] in (None, np.inf) else f"{row['mastery_se']:.1%}",
            f"{row['accuracy']:.0%}" if row["identified"] else "not identified",
            f"{row['undecided']:.0%}",
        )
        for name, row in zip(fit.data.attributes, records(fit.table("attributes")), strict=True)
    ]
    table = fit.table("profiles")
    shares = table["probability"]
    common = [
        (str(table["profile"][row]), Bar(shares[row], f"{shares[row]:.1%}"), needs(fit.data, fit.design.profiles[row]))
        for row in np.argsort(-shares, kind="stable")[:12]
    ]
    correlations = fit.table("correlations")
    return [
        "The share of persons who master each attribute, the share whom the test is expected to classify rightly, and "
        f"the share left undecided, for whom neither mastery nor its lack has a probability of {DECISIVE:.0%}. "
        f"The test is expected to find the whole profile of {fit.scores.profile_accuracy:.0%} of the persons. "
        "These figures hold if the model does; where mastery is a matter of degree, they are too high.",
        *fit.calibration.identification_notes,
        *(["A row with >= is about reaching that level of the attribute, or a higher one."] if fit.data.levels else []),
        Grid(
            ["Attribute", "Mastery", "Standard error", "Classified rightly", "Undecided"],
            rows,
            [False] * 2 + [True] * 3,
        ),
        Folded("The commonest profiles", [Grid(["Profile", "Share", "Masters"], common, [False] * 3)]),
        *([Folded("Correlations of the attributes", [grid_of(correlations)])] if len(correlations["other"]) else []),
    ]


def intervals(
    names: Sequence[str],
    series: Sequence[np.ndarray],
    label: str,
    caption: str,
    zero: bool = False,
    span: Sequence[float] = (),
) -> Image:
    """A row for each name. Each series is (3, names): estimates, then the lower and the upper ends of intervals.

    The axis also covers the values of `span`, so that panels can share a scale.
    """

    def draw(axes: Axes) -> None:
        for number, (estimate, lower, upper) in enumerate(series):
            rows = np.arange(len(names)) + 0.6 * ((number + 0.5) / len(series) - 0.5)
            style = canvas.series(number)
            axes.hlines(rows, lower, upper, color=style["color"], linewidth=1.1)
            axes.plot(estimate, rows, linestyle="", markersize=4, **style)
        axes.update_datalim([(value, 0) for value in span])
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
