"""The report of a fitted model."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from studyrunner.cdm.fitting.posterior import PosteriorFit
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.results import ALPHA
from studyrunner.phrases import joined, listed
from studyrunner.report import canvas, parts, regression
from studyrunner.report.classes import Classes
from studyrunner.report.page import Block, Facts, Folded, Page, Panels, grid_of
from studyrunner.report.weak_items import MOST_SHOWN, WeakItems
from studyrunner.tables.columns import records

MOST_RATES = 5  # of mastery in the headline, which otherwise gives their range
MOST_PLOTTED = 40  # items whose plot is not folded away: they fill a screen
TRACES, TRACE_POINTS = 9, 250


def page(fit: Fit, source: str = "", command: str = "") -> Page:
    weak = WeakItems(fit)
    facts = {
        "Model": fit.model.upper() if fit.model != "mixed" else "mixed",
        "Estimator": fit.estimator.upper(),
        "Attribute structure": _structure(fit),
    }
    sections: dict[str, list[Block]] = {
        "Mastery": parts.mastery(fit),
        "Mastery by group": _groups(fit) if fit.is_grouped else [],
        "Mastery and the covariates": regression.section(fit),
        "Items to look at": weak.section(),
        "The model": [Facts(facts | parts.likelihood(fit))],
        "Guess and slip": _parameters(fit),
        "Observed against expected": Classes(fit).section(weak.names[:MOST_SHOWN]),
        "Markov chains": _chains(fit) if isinstance(fit, PosteriorFit) else [],
        "About this analysis": parts.about(fit.data, fit.notes, command),
    }
    return Page("Model estimates", source, _verdict(fit, weak), sections)


def _structure(fit: Fit) -> str:
    """The chain of an attribute's own levels is no hierarchy that the user gave."""
    levels, pairs = fit.data.levels, fit.design.hierarchy or ()
    has_hierarchy = any(not levels or levels.attribute[a] != levels.attribute[b] for a, b in pairs)
    extras = ["levels"] * bool(levels) + ["a hierarchy"] * has_hierarchy
    return fit.design.structure.replace("_", "-") + (f", with {joined(extras)}" if extras else "")


def _verdict(fit: Fit, weak: WeakItems) -> str:
    """In too small a sample the estimates are mostly noise, so the verdict passes no judgement on them."""
    sentences = [] if fit.converged else [parts.UNCONVERGED.strip()]
    if too_small := fit.calibration.sample_notes:
        return " ".join([*too_small, *sentences])
    sentences += _rates(fit)
    if unidentified := np.array(fit.data.attributes)[~fit.calibration.identified].tolist():
        sentences.append(f"The Q-matrix cannot identify {listed(unidentified)}.")
    if fit.is_grouped:
        sentences.append(_differences(fit))
    if fit.data.covariates:
        sentences.append(regression.verdict(fit))
    return " ".join([*sentences, weak.verdict()])


def _rates(fit: Fit) -> list[str]:
    """A sentence on the mastery of the attributes that are identified, if any are."""
    rows = zip(fit.data.attributes, fit.table("attributes")["mastery"], fit.calibration.identified, strict=True)
    rates = {f"{rate:.0%} for {name}": rate for name, rate, is_identified in rows if is_identified}
    if len(rates) > MOST_RATES:
        lowest, *_, highest = sorted(rates, key=rates.__getitem__)
        return [f"The share of masters runs from {lowest} to {highest}."]
    return [f"The share of masters is {joined(rates)}."] if rates else []


def _differences(fit: Fit) -> str:
    """The attributes on which any group differs from the reference group."""
    p_values = fit.table("differences")["p_adjusted"].reshape(-1, len(fit.data.attributes))
    if np.isnan(p_values).all():
        return "The groups' mastery cannot be compared."
    if differing := np.array(fit.data.attributes)[(p_values < ALPHA).any(axis=0)].tolist():
        return f"The groups differ in their mastery of {listed(differing)}."
    return "No difference in mastery between the groups is significant."


def _groups(fit: Fit) -> list[Block]:
    table, differences, names = fit.table("groups"), fit.table("differences"), fit.data.groups
    ends = np.reshape([table[column] for column in ("mastery", "lower", "upper")], (3, len(names), -1))
    images = [parts.intervals(names, [ends[:, :, k]], "Mastery", name) for k, name in enumerate(fit.data.attributes)]
    return [
        "The groups share the items, and each has its own distribution of profiles. The rates are estimated for each "
        "group as a whole, and so allow for the persons whom the test would classify wrongly.",
        Panels(images, caption="Lines are 95% intervals."),
        grid_of(table),
        f"Each group's mastery less that of {names[0]}. The adjusted p-value is Holm's, over the whole table.",
        grid_of(differences),
    ]


def _parameters(fit: Fit) -> list[Block]:
    items, images = fit.table("items"), []
    for name in ("guess", "slip"):
        ends = np.array([items[name], items[f"{name}_lower"], items[f"{name}_upper"]])
        images.append(parts.intervals(fit.data.items, [ends], "Probability", name.capitalize()))
    tables = [Folded("The estimates as a table", [grid_of(items)])]
    if not fit.design.has_only_rules:
        tables.append(Folded("Success in each latent group of each item", [grid_of(fit.table("probabilities"))]))
    plot: Block = Panels(images, 2, caption=_lines(fit))
    if len(fit.data.items) > MOST_PLOTTED:
        plot = Folded("The estimates as a plot", [plot])
    return [parts.GUESS_AND_SLIP, plot, *tables]


def _lines(fit: Fit) -> str:
    """What the lines of the plot of guess and slip mean, if it has any."""
    fixed = fit.design.fixed
    if fixed.all():
        return "These values are fixed at those of an earlier fit, and so have no standard errors."
    return "Lines are 95% intervals." + " A fixed item has no line." * bool(fixed.any())


def _chains(fit: PosteriorFit) -> list[Block]:
    table = fit.table("posterior")
    rows = sorted(records(table), key=lambda row: -(row["r_hat"] or 0))[:TRACES]
    images = [
        canvas.image(
            partial(_trace, fit.chains[row["parameter"]]),
            f"The draws of {row['parameter']} in each chain.",
            f"{row['parameter']}: R-hat {row['r_hat']:.3f}, ESS {row['ess']:,.0f}",
            (3.5, 1.9),
        )
        for row in rows
    ]
    return [
        f"Traces of the {len(rows)} parameters with the highest split R-hat, after burn-in. The chains stand side by "
        "side: once they have converged, all wander about the same level, and R-hat is close to 1. "
        "ESS is the effective sample size.",
        Panels(images),
        Folded("The posterior of every parameter", [grid_of(table)]),
    ]


def _trace(draws: np.ndarray, axes: Axes) -> None:
    chains, length = draws.shape
    kept = np.arange(0, length, -(-length // TRACE_POINTS))
    for number, chain in enumerate(draws):
        axes.plot(number + 0.94 * kept / length, chain[kept], linewidth=0.5, color=canvas.series(number)["color"])
    axes.axhline(draws.mean(), color=canvas.INK, linewidth=0.8, linestyle="--")
    axes.set_xticks(np.arange(chains) + 0.47, [str(number + 1) for number in range(chains)])
    axes.tick_params("x", length=0)
    axes.set_xlabel(f"Chain, each of {length:,} draws")
