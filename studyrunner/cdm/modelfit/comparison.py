"""Models side by side: information criteria, and likelihood-ratio tests where one lies inside another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.bootstrap import check_resamples, resample
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.starts import refit_as
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.results import Columns, Result, chi_square_p
from studyrunner.errors import UserError

GENERALITY = {"independent": 0, "higher_order": 1, "free": 2}


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    table: Columns
    notes: tuple[str, ...]

    def columns(self) -> Columns:
        return self.table


def compare_models(*fits: Fit, resamples: int = 199, rng: Any = 0, progress: Progress | None = None) -> Comparison:
    """AIC and BIC of fits to the same responses, and a test of each against the one with the most parameters.

    `p_value` is from a parametric bootstrap. `p_chi_square`, the usual one, is too small in samples of the usual size
    and has no basis when a constraint lies on a boundary, as a hierarchy's does. With no resamples it stands alone.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) and fit.estimator == "em" for fit in fits):
        raise UserError("A comparison takes two or more fits by EM.")
    if not all(np.array_equal(fit.data.responses, fits[0].data.responses) for fit in fits):
        raise UserError("Likelihoods can be compared only on the same responses. Fit each model to the same data.")
    check_resamples(resamples, least=0)
    full = max(fits, key=lambda fit: (fit.n_parameters, not fit.design.monotone))
    rng = np.random.default_rng(rng)
    notes, rows = list(full.data.notes), []
    for fit in fits:
        test = [np.nan] * 4
        if fit is full:
            pass
        elif not nested(fit.design, full.design):
            notes.append(f"{label(fit)} is no special case of {label(full)}: judge it by AIC or BIC.")
        elif nested(full.design, fit.design):
            notes.append(f"With this Q-matrix, {label(fit)} and {label(full)} are the same model.")
        else:
            climbed, df = _gain(fit.solution, full.design), full.n_parameters - fit.n_parameters
            statistic = 2 * max(full.loglik - fit.loglik, climbed, 0)
            p_value = _bootstrap(fit.solution, full.design, climbed, resamples, rng, progress) if resamples else np.nan
            test = [statistic, df, p_value, float(chi_square_p(np.array(statistic), df))]
        rows.append((label(fit), fit.loglik, fit.n_parameters, fit.aic, fit.bic, *test))
    names = "model", "loglik", "n_parameters", "aic", "bic", "statistic", "df", "p_value", "p_chi_square"
    return Comparison(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)), tuple(notes))


def label(fit: Fit) -> str:
    design = fit.design
    extras = {"monotone": design.monotone, "hierarchy": design.hierarchy, design.structure: design.structure != "free"}
    return " + ".join([fit.model, *(name for name, present in extras.items() if present)])


def nested(small: Design, large: Design) -> bool:
    """Whether the large model can give every distribution that the small one can."""
    if small.q.shape != large.q.shape or GENERALITY[small.structure] > GENERALITY[large.structure]:
        return False
    profiles, allowed = numbers(small.profiles), numbers(large.profiles)
    if not np.isin(profiles, allowed).all() or (large.monotone and not small.monotone):
        return False
    own = small.latent_group[0, small.class_of]
    other = large.latent_group[0, large.class_of[np.searchsorted(allowed, profiles)]]
    cells = np.zeros(large.n_latent_groups, dtype=np.intp)
    cells[other] = own
    pairs = zip(small.item_functions, large.item_functions, strict=True)
    fits = all(b.is_saturated or a.model == b.model or a.size == 1 for a, b in pairs)
    return fits and bool((cells[other] == own).all())


def _gain(solution: Solution, large: Design) -> float:
    """What the large model adds to the log-likelihood, climbing from the small one."""
    return refit_as(solution, large).loglik - solution.loglik


def _bootstrap(
    solution: Solution, large: Design, gain: float, resamples: int, rng: np.random.Generator, progress: Progress | None
) -> float:
    exceeded = np.zeros(resamples, dtype=bool)

    def use(number: int, responses: np.ndarray) -> None:
        refit = estimate(solution.design, responses, start=solution.parameters, tolerance=tolerances.COMPARISON)
        exceeded[number] = _gain(refit, large) >= gain - tolerances.COMPARISON

    resample(solution, use, resamples, rng, progress=progress)
    return (exceeded.sum() + 1) / (resamples + 1)
