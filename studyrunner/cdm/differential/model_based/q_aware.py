"""A Wald test with each group's own Q-matrix, which tells DIF from a difference in the attributes asked for.

The statistic is the W of `wald`, with three changes that keep its size in small groups. They are this package's own,
and docs/findings/dif_q_aware.md and dif_groups.md have the error rates that they give together.

1. The covariance is multiplied by 1 − parameters / persons, by which an inverted outer product of scores is too large.
2. A probability's variance is taken at the groups' common value, as in the test of two proportions.
3. Suspect items are tested again in one multiple-group model, with the others as anchors. Groups that are fitted
   separately can divide masters from non-masters in different places, which moves the parameters of every item of
   that attribute. Anchors prevent that.
"""

from dataclasses import replace

import numpy as np

from studyrunner.cdm.differential.model_based.fits import (
    GroupFits,
    at_maximum,
    fit_jointly,
    fit_separately,
    fits_in_memory,
    has_converged,
)
from studyrunner.cdm.differential.model_based.long_tests import EMPTY, MOST_PARAMETERS_PER_PERSON
from studyrunner.cdm.differential.model_based.wald import with_effects
from studyrunner.cdm.differential.outcome import UNINFORMED, Estimates, Outcome, chi_square
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.differential.verdicts import changed_rows, rows_differ, verdict_columns
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import complete_covariance, itemwise_covariance
from studyrunner.cdm.models.arrays import BOUND
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.results import ALPHA, holm

RETEST_ALPHA = 0.2  # an item with a lower p-value is suspect. A higher level leaves fewer anchors, but purer ones
# The share of a latent group's persons that count towards a probability of 0 or 1. A lower share flags less.
BOUNDARY_EFFICIENCY = 0.25


def compare(sample: Sample) -> Outcome:
    """The p-value is for the parameters. The verdict names different attributes first, whatever the parameters do."""
    q = sample.own_rows(sample.tested)
    designs = [sample.design_of(own, sample.affordable_structure) for own in q]
    fits = fit_separately(sample, designs, tolerances.STATISTIC)
    outcome = at_maximum(sample, fits, in_two_stages, tolerances.STATISTIC)[0]
    is_flagged = holm(np.where(sample.tested, outcome.p_value, np.nan)) < ALPHA
    if changes := changed_rows(sample.data, q):
        sample.notes.append(f"wald_q_aware changed these rows of the Q-matrix; see qcheck. {changes}")
    return replace(outcome, effects=outcome.effects | verdict_columns(sample.data, q, is_flagged, outcome.df > 0))


def in_two_stages(sample: Sample, separate: GroupFits) -> tuple[Outcome, Solution | None]:
    """The tests, and the fit with anchors if there was one. Its model is nested in that of the `separate` fits."""
    q = np.array([solution.design.q for solution in separate.solutions])
    differs, solution = rows_differ(q), None
    statistic, df, guess_slip = _test(sample, separate, differs, np.ones(len(differs), bool))
    suspect = sample.tested & (differs | (chi_square(statistic, df).p_value < RETEST_ALPHA))
    is_free = separate.solutions[0].design.structure == "free"
    if suspect.any() and is_free and fits_in_memory(design := sample.joint_design(suspect, q)):
        joint = GroupFits([solution := fit_jointly(sample, design, separate, tolerance=tolerances.STATISTIC)])
        statistic[suspect], df[suspect], anchored = _test(sample, joint, differs, suspect)
        df[suspect] *= has_converged(sample, joint)
        guess_slip.values[suspect] = anchored.values[suspect]
        guess_slip.covariance[suspect] = anchored.covariance[suspect]
    return with_effects(chi_square(statistic, df), guess_slip), solution


def _test(
    sample: Sample, fits: GroupFits, differs: np.ndarray, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Estimates]:
    """All parameters, where they mean the same in every group; otherwise guess and slip, which always do."""
    covariances = fits.covariances(_covariance)
    guess_slip = fits.guess_slip(covariances)
    statistic, df = guess_slip.homogeneity()
    has_rule, has_terms = np.array([(bool(MODELS[m].rule), bool(MODELS[m].terms)) for m in sample.models]).T
    sizes = np.where(chosen & (has_rule | ~differs), fits.n_parameters, 0)
    for size, are_coefficients in {pair for pair in zip(sizes.tolist(), has_terms.tolist(), strict=True) if pair[0]}:
        items = (sizes == size) & (has_terms == are_coefficients)
        estimates = fits.parameters(covariances, items, size)
        estimates = estimates if are_coefficients else _under_null(estimates, fits.persons(items, size))
        statistic[items], df[items] = estimates.homogeneity()
    return statistic[chosen], df[chosen], guess_slip


def _covariance(solution: Solution, *matrices: np.ndarray) -> np.ndarray:
    """The complete covariance from each group's information matrix, corrected for its parameters per person."""
    design, persons = solution.design, solution.expected.persons.sum(axis=1)
    is_shared, counts = (design.function_of == design.function_of[0]).all(axis=0), design.parameter_counts
    own = counts @ ~is_shared + [len(matrix) - design.n_item_parameters for matrix in matrices]
    per_person = own / persons + counts @ is_shared / persons.sum()
    if per_person.max() > MOST_PARAMETERS_PER_PERSON:
        return itemwise_covariance(solution, *matrices)
    return complete_covariance(solution, *(m / (1 - share) for m, share in zip(matrices, per_person, strict=True)))


def _under_null(probabilities: Estimates, persons: np.ndarray) -> Estimates:
    """The probabilities of latent groups with these `persons`, with their variances at the groups' common value.

    The scores say nothing of a probability of 0 or 1, so its variance is the binomial one.
    """
    p, total = probabilities.values, np.maximum(persons.sum(axis=1, keepdims=True), 1e-9)
    common = np.clip((p * persons).sum(axis=1, keepdims=True) / total, BOUND, 1 - BOUND)
    variance = common * (1 - common)
    is_at_bound = persons * np.minimum(p, 1 - p) < EMPTY
    scale = (~is_at_bound * np.sqrt(variance / (p * (1 - p)))).reshape(len(p), -1)
    binomial = is_at_bound * variance / np.maximum(BOUNDARY_EFFICIENCY * persons, 1e-9)
    binomial[persons < 1] = 2 * UNINFORMED
    covariance = probabilities.covariance * scale[:, :, None] * scale[:, None, :]
    return Estimates(p, covariance + binomial.reshape(len(p), -1, 1) * np.eye(scale.shape[1]))
