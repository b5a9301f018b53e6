"""The report of whole models' fit."""

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.modelfit.item_sets import LEAST_PERSONS
from studyrunner.cdm.modelfit.margins import ModelFit
from studyrunner.cdm.modelfit.overview import Overview
from studyrunner.cdm.results import ALPHA
from studyrunner.report import parts
from studyrunner.report.page import Block, Estimate, Grid, Page, grid_of

USUAL_LIMIT = 0.05  # of RMSEA2 for a close fit, and of SRMSR for an adequate one (Maydeu-Olivares and Joe, 2014)
ITEMS_AT_A_TIME = 256  # whose pairs are counted, so that memory does not grow with the square of the items


def page(result: Overview | ModelFit, source: str = "", command: str = "") -> Page:
    if isinstance(result, ModelFit):
        result = Overview([result.fit.label], [result])
    data, names = result.checks[0].fit.data, list(map(_name, result.names, result.checks))
    table, noise = result.columns() | {"model": names}, _srmsr_by_chance(data)
    headings = {"m2": "M2", "m2_df": "df", "m2_p_value": "p_value", "rmsea2": "RMSEA2", "srmsr": "SRMSR"}
    sections: dict[str, list[Block]] = {
        "Which model is best": _comparison(table) if result.comparison else [],
        "How well each model fits" if result.comparison else "How well the model fits": [
            "M2 tests whether the model gives the success rates of single items and of pairs. With enough persons it "
            "rejects any model, so the size of the misfit matters more. RMSEA2 is the misfit for each degree of "
            "freedom, and SRMSR is the typical gap between the observed and the expected correlation of two items. "
            f"The usual limit for both is {USUAL_LIMIT}, which is a rule of thumb.",
            *(
                [f"With these numbers of answers, chance alone gives an SRMSR of roughly {noise:.3f}."]
                if np.isfinite(noise)
                else []
            ),
            grid_of({"model": names} | {heading: table[name] for name, heading in headings.items()}),
            "The command itemfit finds the items that misfit, and qcheck looks for wrong rows of the Q-matrix.",
        ],
        "Mastery": _mastery(names, result),
        "About this analysis": parts.about(data, result.notes, command),
    }
    return Page("Model fit", source, _verdict(names, result, noise), sections)


def _name(name: str, check: ModelFit) -> str:
    return f"{name} (mixed)" if check.fit.model == "mixed" and "mixed" not in name else name


def _srmsr_by_chance(data: Data) -> float:
    """A weak correlation among n persons has a variance of about 1 / n. This is the root of its mean over the pairs."""
    answered = ((data.steps.scores(data.responses) if data.steps else data.responses) >= 0).astype(np.float32)
    variance, pairs = 0.0, 0
    for first in range(0, answered.shape[1], ITEMS_AT_A_TIME):
        persons = np.triu(answered[:, first : first + ITEMS_AT_A_TIME].T @ answered[:, first:], 1)
        persons = persons[persons >= LEAST_PERSONS]
        variance, pairs = variance + float(np.sum(1 / persons)), pairs + len(persons)
    return float(np.sqrt(variance / pairs)) if pairs else np.nan


def _verdict(names: list[str], result: Overview, noise: float) -> str:
    fits = [check.fit for check in result.checks]
    sentences, best = [] if all(fit.converged for fit in fits) else [parts.UNCONVERGED.strip()], 0
    if result.comparison:
        by_aic, best = int(np.argmin([fit.aic for fit in fits])), int(np.argmin([fit.bic for fit in fits]))
        if by_aic == best:
            sentences.append(f"Of {len(fits)} models, both AIC and BIC prefer {names[best]}.")
        else:
            sentences.append(f"Of {len(fits)} models, AIC prefers {names[by_aic]} and BIC prefers {names[best]}.")
    check = result.checks[best]
    if check.fit.calibration.sample_notes:
        sentences.append(f"The sample is too small for {names[best]}, so its fit is only a rough guide.")
    if check.m2_df:
        finding = "rejects" if check.m2_p_value < ALPHA else "finds no misfit in"
        sentences.append(f"The test M2 {finding} {names[best]} ({parts.p_text(check.m2_p_value)}).")
    else:
        sentences.append(check.notes[-1])  # why there is no M2
    sizes = {name: size for name, size in (("RMSEA2", check.rmsea2), ("SRMSR", check.srmsr)) if np.isfinite(size)}
    for side, is_above in (("within", False), ("above", True)):
        if own := [f"{name} ({size:.3f})" for name, size in sizes.items() if (size > USUAL_LIMIT) == is_above]:
            verb = "are" if len(own) > 1 else "is"
            sentences.append(f"Its {' and '.join(own)} {verb} {side} the usual limit of {USUAL_LIMIT}.")
    if check.srmsr > USUAL_LIMIT:
        sentences.append(f"Chance alone gives an SRMSR of roughly {noise:.3f} here.")
    return " ".join(sentences)


def _comparison(table: dict) -> list[Block]:
    aic, bic = np.array(table["aic"]), np.array(table["bic"])
    criteria = {"model": table["model"], "log-likelihood": table["loglik"], "parameters": table["n_parameters"]}
    criteria |= {"AIC": aic.round(1), "AIC above the best": (aic - aic.min()).round(1)}
    criteria |= {"BIC": bic.round(1), "BIC above the best": (bic - bic.min()).round(1)}
    blocks: list[Block] = [
        "AIC and BIC weigh a model's fit against its number of parameters, and lower is better. BIC charges more for "
        "each parameter. The best of these models may still fit badly.",
        grid_of(criteria),
    ]
    if (tested := np.isfinite(table["lr_statistic"])).any():
        columns = ("model", "lr_statistic", "lr_df", "lr_p_value", "lr_p_chi_square")
        bootstrap = "p_value is from a bootstrap, and with B resamples is at least 1 / (B + 1). "
        blocks += [
            "Each model that is a special case of the largest is tested against it by the likelihood ratio. A small "
            "p-value says that the larger model fits better. "
            f"{bootstrap if np.isfinite(table['lr_p_value']).any() else ''}"
            "p_chi_square is from χ², and is too small in samples of the usual size.",
            grid_of({name.removeprefix("lr_"): np.array(table[name])[tested] for name in columns}),
        ]
    return blocks


def _mastery(names: list[str], result: Overview) -> list[Block]:
    fits = [check.fit for check in result.checks]
    rows: list[list[str | Estimate]] = [[name] for name in fits[0].data.attributes]
    for fit in fits:
        figures = fit.scores.rates, fit.scores.attribute_accuracy, fit.calibration.identified
        for row, rate, accuracy, is_identified in zip(rows, *figures, strict=True):
            row.append(Estimate(f"{rate:.0%}", [f"{accuracy:.0%} rightly" if is_identified else "not identified"]))
    rows.append(["Whole profile", *(Estimate("", [f"{fit.scores.profile_accuracy:.0%} rightly"]) for fit in fits)])
    return [
        "The share of persons who master each attribute, and under it the share whom the test is expected to classify "
        "rightly. Both take the model as true, so a higher accuracy is no reason to prefer a model.",
        Grid(["Attribute", *names], rows, [False] + [True] * len(names)),
    ]
