"""EM for many free classes, most of which are empty at the maximum: no more are filled than there are patterns.

EM runs on the active set of classes with non-zero probability. Between runs it drops those that have emptied, and adds
any class c whose KKT ratio Σᵢ Lᵢ(c) / (N Lᵢ) exceeds 1, as that class would raise the likelihood (Lindsay, 1983). It
ends when a run has converged and no class is to be added.
"""

import numpy as np

from studyrunner.cdm._kernels.em import Expectations, run_em
from studyrunner.cdm._kernels.estep import add_kkt_ratios
from studyrunner.cdm._kernels.mstep import fill_answer_probabilities, project_to_bounds
from studyrunner.cdm._kernels.priors import EMPTY_CLASS_GAIN
from studyrunner.cdm._kernels.vectors import aligned, whole_vectors
from studyrunner.cdm.estimation.patterns import Patterns
from studyrunner.cdm.estimation.posteriors import workspace_at
from studyrunner.cdm.models.arrays import SMALLEST_ROOT, ModelArrays

Maximum = tuple[np.ndarray, float, int, bool, Expectations]  # what `run_em` returns

EMPTY = 0.01  # a class with less than this much of a person counts as empty

# These settings change the time of a fit, and not the condition that its maximum must meet.
LEAST_COVERED = 0.9  # the share of a start's persons that its filled classes must hold, or EM begins with all classes
MOST_KEPT = 0.8  # classes are dropped only if at most this share is left: fewer save too little for what they can lose
FIRST_INNER_ITERATIONS, MOST_INNER_ITERATIONS = 6, 200  # of one run; they double while the active set stays the same


def run_em_on_active_set(
    patterns: Patterns,
    model: ModelArrays,
    start: np.ndarray,
    tolerance: float,
    max_iterations: int,
    plain_iterations: int,
) -> Maximum:
    """What `run_em` gives."""
    persons = np.add.reduceat(patterns.weight, patterns.bounds[:-1])[:, None]
    items, roots = np.split(start, model.parameter_offsets[-1:])
    roots = roots.reshape(len(persons), -1)
    active = (roots**2 * persons > EMPTY).any(axis=0)
    if plain_iterations or (roots**2 @ active).min() < LEAST_COVERED:
        active[:] = True
    only_checks = not active.all()  # a start's empty classes are checked before the items adapt to their absence
    iterations, inner_iterations = 0, FIRST_INNER_ITERATIONS
    while True:
        smaller = model._replace(latent_group=model.latent_group.compress(active, axis=1))
        parameters = np.append(items, roots[:, active])
        project_to_bounds(smaller, parameters, parameters.copy())
        limit = 1 if only_checks else min(inner_iterations + plain_iterations, max_iterations - iterations)
        parameters, loglik, taken, converged, expected = run_em(
            patterns, smaller, parameters, tolerance, limit, plain_iterations, None
        )
        items, roots = parameters[: len(items)], np.full(roots.shape, SMALLEST_ROOT)
        roots[:, active] = parameters[len(items) :].reshape(len(roots), -1)
        iterations += taken

        kkt_ratio = _likelihood_ratio_sums(patterns, model.latent_group, active, expected) / persons
        # The gain that an empty class promises, EMPTY_CLASS_GAIN × N (ratio − 1)², must be within the tolerance too.
        converged = (
            converged and not (kkt_ratio[:, ~active] > 1 + np.sqrt(tolerance / (EMPTY_CLASS_GAIN * persons))).any()
        )
        if converged or iterations >= max_iterations:
            return np.append(items, roots), loglik, iterations, converged, _with_empty_classes(expected, active)
        kept = ((kkt_ratio > 1) | (roots**2 * kkt_ratio * persons > EMPTY)).any(axis=0)
        if not only_checks and kept.sum() > MOST_KEPT * active.sum():
            kept, inner_iterations = kept | active, min(2 * inner_iterations, MOST_INNER_ITERATIONS)
        active, only_checks, plain_iterations = kept, False, 0


def _likelihood_ratio_sums(
    patterns: Patterns, latent_group: np.ndarray, active: np.ndarray, expected: Expectations
) -> np.ndarray:
    """(groups, classes): Σᵢ Lᵢ(c) / Lᵢ. For an active class that is its expected persons over its probability."""
    sums, inactive = np.empty(latent_group.shape[:2]), np.flatnonzero(~active)
    sums[:, active] = expected.persons / expected.prior
    if len(inactive):
        padded = whole_vectors(len(inactive))
        answer_probabilities = aligned(2 * latent_group.shape[2] * padded).reshape(-1, padded)
        for group, own in enumerate(latent_group):
            fill_answer_probabilities(own[inactive], expected.probabilities, answer_probabilities)
            work = workspace_at(patterns, expected.probabilities[own[active].T], expected.prior[group])
            found = np.zeros(padded)
            add_kkt_ratios(patterns, work, group, answer_probabilities, found)
            sums[group, inactive] = found[: len(inactive)]
    return sums


def _with_empty_classes(expected: Expectations, active: np.ndarray) -> Expectations:
    def widened(values: np.ndarray, inactive: float = 0.0) -> np.ndarray:
        result = np.full((*values.shape[:-1], len(active)), inactive)
        result[..., active] = values
        return result

    prior = widened(expected.prior, SMALLEST_ROOT**2)
    return expected._replace(prior=prior, counts=widened(expected.counts), persons=widened(expected.persons))
