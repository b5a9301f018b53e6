"""A Wald test that holds its size in small groups, and where the model is only roughly right."""

from dataclasses import replace

import numpy as np

from studyrunner.cdm.differential import wald
from studyrunner.cdm.differential.fits import UNINFORMED, Estimates, GroupFits, is_manageable
from studyrunner.cdm.differential.outcome import Outcome, chi_square, homogeneity
from studyrunner.cdm.differential.sample import MOST_CLIMBS, Sample
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import complete_covariance, itemwise_covariance
from studyrunner.cdm.estimation.starts import SAME_MAXIMUM
from studyrunner.cdm.models.arrays import BOUND
from studyrunner.cdm.models.items import MODELS

SUSPECT = 0.2  # an item with a p-value under this is tested again
MOST_CROWDED = 0.6  # parameters for each person, up to which the complete outer product is worth inverting
BOUNDARY_EFFICIENCY = 0.25  # the share of a cell's persons that count, where the outer product cannot tell


def compare(sample: Sample, alone: GroupFits) -> Outcome:
    """Test the groups' own fits, then the suspect items again with the others as anchors.

    Groups fitted alone can draw the line between masters and non-masters in different places, which moves the
    parameters of every item of that attribute. Anchors hold the line still.
    """
    outcome, joint = _compare(sample, alone)
    for _ in range(MOST_CLIMBS):
        if joint is None or joint.loglik <= alone.loglik + SAME_MAXIMUM:
            break
        alone = alone.climbed_from(joint, tolerances.STATISTIC)
        outcome, joint = _compare(sample, alone)
    return outcome if sample.is_maximum(alone, joint) else outcome.without(np.ones(len(outcome.df), bool))


def _compare(sample: Sample, alone: GroupFits) -> tuple[Outcome, Solution | None]:
    """The tests, and the fit with anchors if there was one. Its model is nested in that of the groups alone."""
    differs, solution = alone.differs, None
    statistic, df, ends = _test(sample, alone, differs, np.ones(len(differs), bool))
    suspect = sample.tested & (differs | (chi_square(statistic, df).p_value < SUSPECT))
    if suspect.any() and alone.solutions[0].design.structure == "free":
        plan = sample.joint_design(suspect, alone.q)
        if is_manageable(plan):
            joint = GroupFits([solution := sample.best(plan, alone)])
            statistic[suspect], df[suspect], anchored = _test(sample, joint, differs, suspect)
            df[suspect] *= sample.is_maximum(joint)
            ends.values[suspect], ends.covariance[suspect] = anchored.values[suspect], anchored.covariance[suspect]
    return wald.with_effects(chi_square(statistic, df), alone, ends), solution


def _test(
    sample: Sample, fits: GroupFits, differs: np.ndarray, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Estimates]:
    """All parameters, where they mean the same in every group; otherwise guess and slip, which always do."""
    covariances = [_covariance(*pair) for pair in zip(fits.solutions, fits.information, strict=True)]
    ends = fits.ends(covariances)
    statistic, df = homogeneity(ends.values, ends.covariance, ends.known)
    is_gated, is_additive = np.array([(bool(MODELS[m].rule), MODELS[m].additive) for m in sample.models]).T
    sizes = np.where(chosen & (is_gated | ~differs), fits.n_parameters[0], 0)
    for size, additive in {pair for pair in zip(sizes.tolist(), is_additive.tolist(), strict=True) if pair[0]}:
        items = (sizes == size) & (is_additive == additive)
        found = fits.parameters(covariances, items, size)
        found = found if additive else _under_null(found, fits.persons(items, size))
        statistic[items], df[items] = homogeneity(found.values, found.covariance, found.known)
    return statistic[chosen], df[chosen], ends


def _covariance(solution: Solution, matrices: list[np.ndarray]) -> np.ndarray:
    """The complete covariance, less the inflation by 1 / (1 − parameters / persons) of an inverted outer product."""
    plan, size = solution.design, solution.design.n_item_parameters
    persons, counts = solution.expected.persons.sum(axis=1), plan.parameter_counts
    is_shared = (plan.function_of == plan.function_of[0]).all(axis=0)
    own = counts @ ~is_shared + [len(matrix) - size for matrix in matrices]
    crowding = own / persons + counts @ is_shared / persons.sum()
    if crowding.max() > MOST_CROWDED:
        return itemwise_covariance(solution, *matrices)
    return complete_covariance(solution, *(m / (1 - share) for m, share in zip(matrices, crowding, strict=True)))


def _under_null(found: Estimates, persons: np.ndarray) -> Estimates:
    """Probabilities with their variances at the groups' common value, as in the test of two proportions.

    A probability on the boundary has no scores to speak of, so its variance comes from its number of persons.
    """
    p, total = found.values, np.maximum(persons.sum(axis=1, keepdims=True), 1e-9)
    common = np.clip((p * persons).sum(axis=1, keepdims=True) / total, BOUND, 1 - BOUND)
    spread = common * (1 - common)
    is_extreme = persons * np.minimum(p, 1 - p) < 0.5
    scale = (~is_extreme * np.sqrt(spread / (p * (1 - p)))).reshape(len(p), -1)
    own = is_extreme * spread / np.maximum(BOUNDARY_EFFICIENCY * persons, 1e-9)
    own[persons < 1] = 2 * UNINFORMED
    covariance = found.covariance * scale[:, :, None] * scale[:, None, :]
    return replace(found, covariance=covariance + own.reshape(len(p), -1, 1) * np.eye(scale.shape[1]))
