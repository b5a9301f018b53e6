"""The report of a fitted model."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from studyrunner.cdm.fitting.item_checks import falls, is_reversed
from studyrunner.cdm.fitting.posterior import PosteriorFit
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.results import ALPHA
from studyrunner.phrases import counted, listed
from studyrunner.report import canvas, parts, regression
from studyrunner.report.classes import Classes
from studyrunner.report.page import Block, Facts, Findings, Folded, Page, Panels, Z, grid_of

WEAK = 0.2  # the least gain in success from mastery that is not pointed out
TRACES, TRACE_POINTS = 9, 250


def page(fit: Fit, source: str = "", command: str = "") -> Page:
    items = fit.table("items") | {"item": fit.data.items}  # with partial credit, the names of the steps
    weak = [row for row in parts.rows_of(items) if 1 - row["slip"] - row["guess"] < WEAK]
    weak.sort(key=lambda row: -row["slip"] - row["guess"])
    names = [row["item"] for row in weak]
    findings: list[Block] = [
        f"On these items, mastering all that the item needs raises the chance of success by less than {WEAK * 100:.0f} "
        "points. That is a rule of thumb and no test of fit, which the command itemfit gives.",
        Findings([(row["item"], _weakness(row["guess"], 1 - row["slip"])) for row in weak]),
    ]
    reversed_items = is_reversed(fit.solution)
    steps = [fall for fall in falls(fit.solution) if fall.is_clear and not reversed_items[fall.item]]
    falling: list[Block] = [
        "On these items a further attribute lowers the chance of success; the clearest case comes first. That calls "
        "the item's row of the Q-matrix into question, unless few persons are in the groups compared.",
        Findings([(fit.data.items[fall.item], f"{fall.describe(fit.solution, fit.data)}.") for fall in steps]),
    ]
    structure = fit.design.structure.replace("_", "-")
    facts = {
        "Model": fit.model.upper() if fit.model != "mixed" else "mixed",
        "Estimator": fit.estimator.upper(),
        "Attribute structure": f"{structure}, with a hierarchy" if fit.design.hierarchy else structure,
        "Pseudo-log-likelihood" if fit.survey else "Log-likelihood": f"{fit.loglik:,.2f}",
        "Parameters": f"{fit.n_parameters:,}",
    }
    facts |= {"Sampling": fit.survey.describe()} if fit.survey else {"AIC": f"{fit.aic:,.1f}", "BIC": f"{fit.bic:,.1f}"}
    sections: dict[str, list[Block]] = {
        "Items to look at": (findings if weak else []) + (falling if steps else []),
        "The model": [Facts(facts)],
        "Mastery": parts.mastery(fit),
        "Mastery by group": _groups(fit) if fit.is_grouped else [],
        "Mastery and the covariates": regression.section(fit),
        "Guess and slip": _parameters(fit),
        "Observed against expected": Classes(fit).section(names),
        "Markov chains": _chains(fit) if isinstance(fit, PosteriorFit) else [],
        "About this analysis": parts.about(fit.data, fit.notes, command),
    }
    return Page("Model estimates", source, _verdict(fit, names, len(steps)), sections)


def _verdict(fit: Fit, weak: list[str], falling: int) -> str:
    """In too small a sample the items' estimates are mostly noise, so the verdict passes no judgement on them."""
    sentences = [] if fit.converged else [parts.UNCONVERGED.strip()]
    if too_small := fit.calibration.sample_notes:
        return " ".join([*too_small, *sentences])
    if fit.is_grouped:
        sentences.append(_differences(fit))
    if weak:
        sentences.append(parts.count_of(weak, len(fit.data.items), "tells", "tell", "masters from non-masters poorly"))
    else:
        sentences.append("Every item tells masters from non-masters.")
    if falling:
        sentences.append(f"On {counted(falling, 'item')}, success falls with a further attribute.")
    if unidentified := np.array(fit.data.attributes)[~fit.calibration.identified].tolist():
        sentences.append(f"The Q-matrix cannot identify {listed(unidentified)}.")
    return " ".join(sentences)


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


def _weakness(lacking: float, mastering: float) -> str:
    rates = f"{lacking:.0%} succeed with none of its attributes, and {mastering:.0%} with all."
    if mastering < lacking - 1e-6:
        return f"{rates} Masters do worse: check the answer key and the item's row of the Q-matrix."
    if lacking > 0.6:
        return f"{rates} It is easy, or can be solved another way."
    return f"{rates} It may ask for something that the Q-matrix does not list."


def _parameters(fit: Fit) -> list[Block]:
    items, images = fit.table("items"), []
    for name in ("guess", "slip"):
        estimate, reach = items[name], Z * np.nan_to_num(items[f"{name}_se"], nan=1)  # unknown: the whole range
        ends = np.clip([estimate, estimate - reach, estimate + reach], 0, 1)
        images.append(parts.intervals(fit.data.items, [ends], "Probability", name.capitalize()))
    tables = [Folded("The estimates as a table", [grid_of(items)])]
    if not fit.design.has_only_rules:
        tables.append(Folded("Success in each latent group of each item", [grid_of(fit.table("probabilities"))]))
    caption = "Lines reach 1.96 standard errors to each side."
    return [
        parts.GUESS_AND_SLIP,
        Panels(images, 2, caption=caption),
        *tables,
    ]


def _chains(fit: PosteriorFit) -> list[Block]:
    table = fit.table("posterior")
    rows = sorted(parts.rows_of(table), key=lambda row: -np.nan_to_num(row["r_hat"]))[:TRACES]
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
