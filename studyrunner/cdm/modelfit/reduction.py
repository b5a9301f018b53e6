"""Whether an item needs all of G-DINA: the Wald test of de la Torre and Lee (2013)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.bootstrap import check_resamples, resample
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.information import covariance, invert
from studyrunner.cdm.estimation.starts import best_of_starts, refit_as
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.models.items import MODELS, item_response_function
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.models.response_functions import apply_link, link_slope
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.results import ALPHA, Columns, ItemTests, chi_square_p, holm
from studyrunner.errors import UserError

REDUCED = tuple(name for name, model in MODELS.items() if not model.is_saturated)
LEAST_PERSONS = 5  # a pattern with fewer is left out of the test
AMPLE_PERSONS = 1000  # with this many in every pattern, χ² needs no scaling
PLAUSIBLE = 1e-6  # a p-value below this is a rejection at any scale


@dataclass(frozen=True, repr=False)
class Reduction(ItemTests):
    suggested: dict[str, str]  # for every item, a model: `cdm.fit` takes this as it is


def reduce_items(
    fit: Fit, models: Sequence[str] = REDUCED, *, resamples: int = 30, rng: Any = 0, progress: Progress | None = None
) -> Reduction:
    """Test each reduced model against G-DINA, on every item with two attributes or more.

    In samples of the usual size the statistic runs well above or below its χ² distribution. So the p-value is from a
    scaled χ² with the mean and variance that the statistic has in `resamples` data sets drawn under the reduced model,
    over items with as many attributes (Satterthwaite, 1946). `p_chi_square` is the plain one.

    The suggested model is one that is not flagged: that with the fewest parameters, and of those the largest p-value.
    It is G-DINA only if every reduced model is flagged. A fit of any other model is first refitted as G-DINA.
    """
    models = [models] if isinstance(models, str) else list(models)
    if not models or not set(models) <= set(REDUCED):
        raise UserError(f"The reduced models are {', '.join(REDUCED)}. Choose from those.")
    check_resamples(resamples, least=0)
    plan, data, rng = fit.design, fit.data, np.random.default_rng(rng)
    if plan.monotone or any(curve.model in REDUCED for curve in plan.item_functions):
        plan = make_design(data.q, "gdina", structure=plan.structure, hierarchy=plan.hierarchy)
        fit = Fit(data, best_of_starts(plan, data.responses, None, 0)[0])
    tested = np.flatnonzero(data.q.sum(axis=1) > 1)
    ample = fit.solution.expected.answers[: plan.n_item_parameters].sum(axis=1).min() >= AMPLE_PERSONS
    spread = covariance(fit.solution)
    methods: dict[str, Columns] = {}
    for done, name in enumerate(models):
        statistic, df = _wald(fit.solution, spread, tested, name)
        plain = p_value = chi_square_p(statistic, df)
        if resamples and not ample and len(null := tested[plain > PLAUSIBLE]):
            mean, variance = _moments(fit.solution, null, name, resamples, rng, _share(progress, done, len(models)))[
                :, data.q[tested].sum(axis=1)
            ]
            p_value = chi_square_p(2 * statistic * mean / variance, 2 * df * mean**2 / variance)
        methods[name] = {"statistic": statistic, "df": df, "p_value": p_value, "p_chi_square": plain}
    suggested = dict.fromkeys(data.items, "gdina")
    suggested |= zip([data.items[item] for item in tested], _simplest_unflagged(methods), strict=True)
    notes = list(fit.model_notes)
    if not len(tested):
        notes.append("Every item has one attribute, and on such items all models are the same.")
    elif any((columns["df"] == 0).any() for columns in methods.values()):
        notes.append("Where there is no p-value, the patterns that persons hold cannot tell the model from G-DINA.")
    return Reduction([data.items[item] for item in tested], methods, tuple(notes), suggested)


def _simplest_unflagged(methods: dict[str, Columns]) -> list[str]:
    """For each tested item, the model to suggest. One that could not be tested comes after those that passed."""
    names, p_values = list(methods), np.array([columns["p_value"] for columns in methods.values()])
    flagged = np.array([holm(row) < ALPHA for row in p_values])
    additive = np.broadcast_to([[MODELS[name].additive] for name in names], p_values.shape)
    best = np.lexsort((-p_values, additive, np.isnan(p_values), flagged), axis=0)[0]
    return ["gdina" if flagged[model, item] else names[model] for item, model in enumerate(best)]


def _share(progress: Progress | None, before: int, models: int) -> Progress | None:
    """One model's resamples as their part of the whole, in hundredths of a model."""
    return progress and (lambda done, total: progress(100 * before + 100 * done // total, 100 * models))


@lru_cache(maxsize=1024)
def _contrasts(name: str, size: int, patterns: tuple[int, ...]) -> np.ndarray:
    """Rows that give 0 on the linear predictors of these patterns exactly when the model holds."""
    curve = item_response_function(name, size)
    basis, values, _ = np.linalg.svd(curve.design_matrix[curve.latent_group[list(patterns)]])
    return basis[:, np.count_nonzero(values > 1e-9) :].T


def _wald(solution: Solution, spread: np.ndarray, items: np.ndarray, name: str) -> np.ndarray:
    """(2, items): the distance to the nearest probabilities that the model allows, and its degrees of freedom."""
    p, link, result = solution.probabilities[: len(spread)], MODELS[name].link, np.zeros((2, len(items)))
    eta, slopes, filled = (
        apply_link(link, p),
        link_slope(link, p),
        solution.expected.answers.sum(axis=1) >= LEAST_PERSONS,
    )
    for column, item in enumerate(items):
        curve, cells = solution.design.item_functions[item], solution.design.latent_groups(item)
        held = np.flatnonzero(filled[cells])
        contrasts, held = (
            _contrasts(name, curve.size, tuple(numbers(curve.mastered[held]).tolist())),
            held + cells.start,
        )
        gaps, rows = contrasts @ eta[held], contrasts / slopes[held]
        result[:, column] = gaps @ invert(rows @ spread[held[:, None], held] @ rows.T) @ gaps, len(gaps)
    return result


def _moments(
    solution: Solution,
    items: np.ndarray,
    name: str,
    resamples: int,
    rng: np.random.Generator,
    progress: Progress | None,
) -> np.ndarray:
    """(2, attributes + 1): the statistic's mean and variance a degree of freedom, when `items` follow the model."""
    plan = solution.design
    names = [name if item in items else "gdina" for item in range(len(plan.q))]
    null = refit_as(solution, make_design(plan.q, names, structure=plan.structure, hierarchy=plan.hierarchy))
    sizes = plan.q[items].sum(axis=1)
    resamples *= min(4, -(-10 // np.unique(sizes, return_counts=True)[1].min()))  # few items alike need more
    results = np.zeros((2, resamples, len(items)))

    def use(number: int, responses: np.ndarray) -> None:
        refit = estimate(plan, responses, tolerance=tolerances.STATISTIC)
        results[:, number] = _wald(refit, covariance(refit), items, name)

    resample(null, use, resamples, rng, progress=progress)
    moments = np.repeat([[1.0], [2.0]], plan.q.shape[1] + 1, axis=1)
    for size in np.unique(sizes):
        statistic, df = results[:, :, sizes == size]
        if statistic.any():
            mean = statistic.sum() / df.sum()
            moments[:, size] = mean, max(((statistic - mean * df) ** 2).sum() / df.sum(), 2 * mean**2)
    return moments
