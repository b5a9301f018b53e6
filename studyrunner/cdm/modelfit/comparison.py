"""Models side by side: information criteria, and likelihood-ratio tests where one lies inside another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.bootstrap import check_resamples, resample
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.starts import refit_as, start_from, start_like
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.modelfit.scope import require_one_population, require_simple_sample
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import ItemResponseFunction
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.models.response_functions import apply_link, inverse_link
from studyrunner.cdm.models.structure import Structure
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.candidates import spans
from studyrunner.cdm.results import Columns, Result, chi_square_p
from studyrunner.errors import UserError

BATCH = 20  # resamples, after each of which the bootstrap may stop
ENOUGH_EXCEEDANCES = 10  # among 199 resamples they put the p-value above 0.05, whatever the rest would give
FAR_BEYOND = 10  # SDs above the resamples' mean. Even χ² on one degree of freedom gets there only once in 10,000 times


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """The result of `compare_models`."""

    table: Columns
    notes: tuple[str, ...]
    fits: tuple[Fit, ...]  # as they were compared: one that lay below a model nested in it has been restarted

    @property
    def headline(self) -> str:
        aic, bic = (self.table["model"][np.argmin(self.table[criterion])] for criterion in ("aic", "bic"))
        return f"Of {len(self.table['model'])} models, AIC prefers {aic} and BIC prefers {bic}."

    def columns(self) -> Columns:
        return self.table


def compare_models(*fits: Fit, resamples: int = 199, rng: Any = 0, progress: Progress | None = None) -> Comparison:
    """Compare fits by AIC and BIC, and test each against the one with the most parameters.

    Parameters
    ----------
    *fits : Fit
        Two or more fits by EM to the same responses.
    resamples : int
        The most that the parametric bootstrap takes. With 0, there is only `p_chi_square`.
    rng : seed or Generator
        Of the resamples.
    progress : callable, optional
        Called with the resamples that are done and their total, for each test in turn.

    Returns
    -------
    Comparison
        Its `to_frame()` has a row for each fit. A model that is no special case of the largest gets no test, and
        `notes` says so. A fit with a lower likelihood than a model nested in it is at a local maximum, and is first
        restarted from that model's estimates. `fits` holds the fits that were compared.

    Notes
    -----
    With k parameters and N persons, AIC = 2k − 2 log L and BIC = k log N − 2 log L. The likelihood ratio is

        LR = 2 (log L of the larger model − log L of the smaller).

    Both models are refitted to B data sets drawn from the smaller. If b of those give no smaller LR, `p_value` is
    (b + 1) / (B + 1). The resampling stops once its answer is settled. If the tenth of the b comes at resample n,
    `p_value` is 10 / n (Besag and Clifford, 1991). If b is 0 and LR lies ten SDs above the resamples so far, it is
    1 / (B + 1).

    `p_chi_square` refers LR to χ² on the difference in k. That is too small in samples of the usual size, and has no
    basis when a constraint lies on a boundary, as a hierarchy's does.

    References
    ----------
    Besag and Clifford (1991). Sequential Monte Carlo p-values. Biometrika, 78.

    McLachlan (1987). On bootstrapping the likelihood ratio test statistic for the number of components in a normal
    mixture. Applied Statistics, 36.

    Examples
    --------
    >>> cdm.compare_models(fit, cdm.fit(responses, q, model="G-DINA"), resamples=19).headline
    'Of 2 models, AIC prefers dina and BIC prefers dina.'
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) and fit.estimator == "em" for fit in fits):
        raise UserError("A comparison takes two or more fits by EM.")
    if not all(np.array_equal(fit.data.responses, fits[0].data.responses) for fit in fits):
        raise UserError("Likelihoods can be compared only on the same responses. Fit each model to the same data.")
    for fit in fits:
        require_one_population(fit, "A comparison of models")
        require_simple_sample(fit, "The likelihood-ratio test", "Judge one model at a time, by its M2 and SRMSR.")
    check_resamples(resamples, least=0)
    given, fits = fits, _above_nested(fits)
    full = max(fits, key=lambda fit: (fit.n_parameters, not fit.design.monotone))
    rng = np.random.default_rng(rng)
    notes, rows = list(full.data.notes), []
    for before, fit in zip(given, fits, strict=True):
        if fit is not before:
            notes.append(
                f"{fit.label} had stopped at a log-likelihood of {before.loglik:.2f}, below a model nested in it. "
                f"Restarted from that model, it reaches {fit.loglik:.2f}."
            )
        test = [np.nan] * 4
        if fit is full:
            pass
        elif not nested(fit.design, full.design):
            notes.append(f"{fit.label} is no special case of {full.label}: judge it by AIC or BIC.")
        elif not nested(full.design, fit.design):
            gain, df = _gain(fit.solution, full.design), full.n_parameters - fit.n_parameters
            statistic = 2 * max(full.loglik - fit.loglik, gain, 0)
            p_value = _bootstrap(fit.solution, full.design, gain, resamples, rng, progress) if resamples else np.nan
            test = [statistic, df, p_value, float(chi_square_p(np.array(statistic), df))]
        else:
            notes.append(f"With this Q-matrix, {fit.label} and {full.label} are the same model.")
        rows.append((fit.label, fit.loglik, fit.n_parameters, fit.aic, fit.bic, *test))
    names = "model", "loglik", "n_parameters", "aic", "bic", "statistic", "df", "p_value", "p_chi_square"
    return Comparison(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)), tuple(notes), fits)


def _above_nested(fits: Sequence[Fit]) -> tuple[Fit, ...]:
    """The fits, with each one restarted from any that is nested in it and has a higher likelihood."""
    fits, has_risen = list(fits), True
    while has_risen:  # a restarted fit may in turn pass one that contains it
        has_risen = False
        for inner, outer in permutations(range(len(fits)), 2):
            small, large = fits[inner], fits[outer]
            if small.loglik > large.loglik + tolerances.COMPARISON and nested(small.design, large.design):
                other = _restarted_from(small.solution, large.design)
                if other.loglik > large.loglik + tolerances.COMPARISON:
                    fits[outer] = replace(large, solution=other, start_logliks=(*large.start_logliks, other.loglik))
                    has_risen = True
    return tuple(fits)


def _restarted_from(small: Solution, large: Design) -> Solution:
    """The better of the large model's fits from the small one's success probabilities and from its expected counts.

    The counts alone will not do: an additive item that is fitted to them can start, and end, below the small model.
    """
    start, items = start_like(large, [small]), slice(large.n_item_parameters)
    own, other = _latent_groups_by_profile(small.design, large)
    success = np.full(large.n_latent_groups, np.nan)
    success[other] = small.probabilities[own]
    for function, latent_groups, _ in large.item_blocks:
        for groups in latent_groups[np.isnan(success[latent_groups]).any(axis=1)]:  # some are barred by a hierarchy
            success[groups] = _extended(function, success[groups])
    start[items] = start_from(large, success, np.ones((1, len(large.profiles))))[items]
    exact = estimate(large, small.responses, start=start)
    return max(exact, refit_as(small, large, tolerances.FINAL), key=lambda solution: solution.loglik)


def _extended(function: ItemResponseFunction, success: np.ndarray) -> np.ndarray:
    """An item's success in all latent groups, from parameters that match it wherever it is not NaN."""
    is_known, matrix = ~np.isnan(success), function.design_matrix
    effects = np.linalg.lstsq(matrix[is_known], apply_link(function.link, success[is_known]))[0]
    return inverse_link(function.link, matrix @ effects)


def _latent_groups_by_profile(small: Design, large: Design) -> tuple[np.ndarray, np.ndarray]:
    """Each design's latent groups (profiles, items), for the profiles that the small one allows."""
    rows = np.searchsorted(numbers(large.profiles), numbers(small.profiles))
    return small.latent_group[0, small.class_of], large.latent_group[0, large.class_of[rows]]


def nested(small: Design, large: Design) -> bool:
    """Whether the large model can give every distribution that the small one can."""
    profiles, allowed = numbers(small.profiles), numbers(large.profiles)
    if small.q.shape != large.q.shape or not np.isin(profiles, allowed).all() or large.monotone > small.monotone:
        return False
    own, other = _latent_groups_by_profile(small, large)
    enclosing = np.full(large.n_latent_groups, -1)  # the small model's latent group that holds each of the large one's
    enclosing[other] = own
    if (enclosing[other] != own).any():
        return False
    for item, (inner, outer) in enumerate(zip(small.item_functions, large.item_functions, strict=True)):
        if outer.is_saturated or inner is outer:
            continue
        rows = enclosing[large.latent_groups(item)] - small.latent_groups(item).start
        same_scale = inner.is_saturated or inner.link == outer.link  # free probabilities are free on any scale
        if not (same_scale and spans(outer.design_matrix[rows >= 0], inner.design_matrix[rows[rows >= 0]])):
            return False
    if large.prior_model is None or large.structure == small.structure:
        return True
    return small.prior_model is not None and _can_match(large.prior_model, small.prior_model)


def _can_match(large: Structure, small: Structure) -> bool:
    """Whether the large structure can give the small one's profile probabilities, at a point with no symmetry.

    If it can, the squared gaps between the logarithms fall to rounding error. Otherwise they stay far above it.
    """
    from scipy.optimize import least_squares

    target = np.log(small.probabilities(small.start() + np.sin(1 + np.arange(len(small.start()))) / 5))
    with np.errstate(all="ignore"):  # a step may leave the structure's range, and is then shortened
        return least_squares(lambda x: np.log(large.probabilities(x)) - target, large.start(), large.scores).cost < 1e-9


def _gain(solution: Solution, large: Design) -> float:
    """What the large model adds to the log-likelihood, with EM started from the small one's fit."""
    return refit_as(solution, large).loglik - solution.loglik


def _bootstrap(
    solution: Solution, large: Design, gain: float, resamples: int, rng: np.random.Generator, progress: Progress | None
) -> float:
    """The p-value of the `gain`, among data sets drawn from the small model's `solution`."""
    gains, done = np.zeros(resamples), 0

    def analyse(number: int, responses: np.ndarray) -> None:
        refit = estimate(solution.design, responses, start=solution.parameters, tolerance=tolerances.COMPARISON)
        gains[done + number] = _gain(refit, large)

    def report(own: int, _: int) -> None:
        if progress:
            progress(done + own, resamples)

    while done < resamples:
        count = min(max(BATCH, done // 4), resamples - done)
        resample(solution, analyse, count, rng, progress=report)
        done += count
        exceeding = np.flatnonzero(gains[:done] >= gain - tolerances.COMPARISON)
        is_far_beyond = not len(exceeding) and gain > gains[:done].mean() + FAR_BEYOND * max(gains[:done].std(), 1)
        if is_far_beyond or len(exceeding) >= ENOUGH_EXCEEDANCES:
            break
    report(resamples - done, resamples)
    if len(exceeding) >= ENOUGH_EXCEEDANCES:
        return ENOUGH_EXCEEDANCES / float(exceeding[ENOUGH_EXCEEDANCES - 1] + 1)
    return (len(exceeding) + 1) / (resamples + 1)
