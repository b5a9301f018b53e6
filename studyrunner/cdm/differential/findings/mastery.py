"""The share of each group that masters each attribute, from one fit in which the groups share the fair items."""

import numpy as np
from scipy.special import stdtrit

from studyrunner.cdm.differential.propensity.covariates import LEAST_DF
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.differential.sampling import Sampling
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import MANY_CLASSES, Solution, estimate
from studyrunner.cdm.estimation.starts import best_of_starts, start_like
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.intervals import Z_95, wilson_interval
from studyrunner.cdm.results import ALPHA, Columns

# B refits give a standard error to within 1 / √(2B) of itself, so 7% and 13%. With many classes each refit is slow.
RESAMPLES, RESAMPLES_WITH_MANY_CLASSES = 100, 30


def mastery_by_group(sample: Sample, rows: np.ndarray, separate: np.ndarray) -> Columns:
    """Each group's rates, with 95% intervals. Groups have their own `rows` and, on `separate` items, own parameters.

    Standard errors are from the Bayesian bootstrap (Rubin, 1981), which refits with random weights on the persons, and
    so includes the error in the item parameters. The interval is Wilson's, for the number of perfectly classified
    persons who would give that error. That number is at most the group's size times the reliability of mastery,
    which keeps an interval open where an estimate of 0 or 1 does not vary between refits.

    Under a design the refits are its replicates, or else the random weights are the clusters'. A group's size is then
    Kish's effective one, and the interval is widened for few degrees of freedom as by Korn and Graubard (1998).
    """
    data, pooled = sample.data, sample.pooled
    design, patterns = sample.joint_design(separate, rows), sample.patterns
    start = start_like(design, [pooled] * len(sample.sizes))
    solution = best_of_starts(design, sample.responses, None, 0, patterns=patterns, first=start)[0]
    resamples, sizes = RESAMPLES if design.classes < MANY_CLASSES else RESAMPLES_WITH_MANY_CLASSES, sample.sizes
    if sample.survey:
        variance, df = _design_variance(sample, solution, resamples)
        variance *= (stdtrit(df.clip(1), ALPHA / 2) / Z_95) ** 2
        sizes = np.bincount(sample.group, sample.survey.weight) ** 2 / np.bincount(
            sample.group, sample.survey.weight**2
        )
        sizes *= df[:, 0] >= LEAST_DF  # one or two clusters say nothing of the error, so the interval is from 0 to 1
    else:
        rng, refits = np.random.default_rng(sample.rng), []
        for _ in range(resamples):
            weighted = patterns._replace(weight=rng.gamma(patterns.weight))
            refit = estimate(design, sample.responses, patterns=weighted, start=start, tolerance=tolerances.COMPARISON)
            refits.append(_rates(refit))
        variance = np.var(refits, axis=0, ddof=1)
    rates = _rates(solution).clip(0, 1)
    effective = rates * (1 - rates) / (variance + 1e-12)
    most = sizes[:, None] * _reliability(pooled)
    is_inside = sizes[:, None] * np.minimum(rates, 1 - rates) >= 1
    lower, upper = wilson_interval(rates, np.where(is_inside, np.minimum(effective, most), most) + 1e-9)

    took = sample.answers > 0
    is_shared = took & (took.sum(axis=0) > 1) & ~separate
    is_measured = (is_shared[:, :, None] & rows).any(axis=1)  # or nothing ties the group's scale to the others'
    group, attribute = np.meshgrid(data.groups, data.attributes, indexing="ij")
    mastery, lower, upper = np.where(is_measured, [rates, lower, upper], np.nan).clip(0, 1).reshape(3, -1)
    fitted = pooled.design, pooled.probabilities, pooled.profile_probabilities[0]
    identified = np.tile(Calibration(data.items, data.attributes, *fitted).identified, len(rates))
    columns = {"group": group.ravel(), "attribute": attribute.ravel(), "mastery": mastery}
    return columns | {"lower": lower, "upper": upper, "identified": identified}


def _design_variance(sample: Sample, solution: Solution, resamples: int) -> tuple[np.ndarray, np.ndarray]:
    """That of the rates (groups, attributes), and its degrees of freedom (groups, 1)."""
    survey, patterns = sample.survey, solution.patterns
    assert survey
    sampling, rng = Sampling.of(survey), np.random.default_rng(sample.rng)
    df = np.array([[sampling.effective_df(sample.group == g)] for g in range(len(sample.sizes))])
    drawn = (survey.weight * (rng.exponential(size=sampling.units) @ sampling.contrasts) for _ in range(resamples))
    refits = []
    for weights in survey.replicate_weights() if survey.n_replicates else drawn:
        weighted = patterns._replace(weight=np.bincount(patterns.pattern, weights))
        refits.append(_rates(estimate(solution.design, sample.responses, patterns=weighted, start=solution.parameters)))
    if survey.n_replicates:
        return survey.variance_factor * ((refits - _rates(solution)) ** 2).sum(axis=0), df
    # Among C clusters the Bayesian bootstrap gives (C − 1) / (C + 1) of a mean's variance.
    return np.var(refits, axis=0, ddof=1) * (1 + 2 / df.clip(1)), df


def _rates(solution: Solution) -> np.ndarray:
    """(groups, attributes)"""
    return solution.profile_probabilities @ solution.design.profiles


def _reliability(solution: Solution) -> np.ndarray:
    """(attributes,): the variance of persons' posterior mastery, as a share of that of mastery itself."""
    by_class, weight = solution.design.masters(solution.within_class[0]), solution.patterns.weight
    rates = _rates(solution)[0]
    squares = sum(weight[rows] @ (posterior @ by_class - rates) ** 2 for rows, posterior in solution.posterior_tiles())
    return squares / weight.sum() / (rates * (1 - rates) + 1e-9)
