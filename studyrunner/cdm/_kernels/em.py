"""The EM loop of every model, accelerated by L-BFGS. docs/estimation.md gives its equations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel
from studyrunner.cdm._kernels.estep import Workspace, e_step, workspace
from studyrunner.cdm._kernels.hessian import inverse_class_hessian, is_hessian_worth_it
from studyrunner.cdm._kernels.lbfgs import EM_STEP, GRADIENT, MEMORY, PARAMETERS, lbfgs_direction, store_difference
from studyrunner.cdm._kernels.mstep import (
    fill_answer_probabilities,
    m_step,
    pool_counts,
    project_to_bounds,
    success_probabilities,
)
from studyrunner.cdm._kernels.patterns import Patterns
from studyrunner.cdm._kernels.priors import free_prior_step, trait_counts, trait_prior
from studyrunner.cdm.models.arrays import ModelArrays

# The Hessian of the class probabilities is computed at this iteration, and again whenever their number has doubled,
# but only if an iteration still gains this share of the one before last, and promises this many times the tolerance.
# These settings change the time of a fit, and not the rule by which it stops.
FIRST_HESSIAN, SLOW_PROGRESS, FAR_FROM_THE_END = 6, 0.15, 100


class Expectations(NamedTuple):
    """What an E-step gives, beside the probabilities that it took. A latent trait's latent groups follow the items'."""

    probabilities: np.ndarray  # (latent groups,): of success
    prior: np.ndarray  # (groups, classes)
    counts: np.ndarray  # (groups, items, 2, classes): wrong and right answers
    persons: np.ndarray  # (groups, classes)
    answers: np.ndarray  # (latent groups, 2): wrong and right
    joint: np.ndarray  # (points, profiles): scratch for a latent trait


@inner
def empty_expectations(model: ModelArrays) -> Expectations:
    (groups, classes, items), latent_groups = model.latent_group.shape, model.latent_group_offsets[-1]
    return Expectations(
        np.zeros(latent_groups),
        np.zeros((groups, classes)),
        np.zeros((groups, items, 2, classes)),
        np.zeros((groups, classes)),
        np.zeros((latent_groups, 2)),
        np.zeros((len(model.quadrature_weights), len(model.class_of))),
    )


@inner
def em_step(
    patterns: Patterns, model: ModelArrays, work: Workspace, expected: Expectations, point: np.ndarray
) -> tuple[float, float]:
    """One E-step and M-step. It fills a point's gradient and EM step, and returns its log-likelihood and KKT violation.

    A structure that is neither free nor a latent trait puts its prior into `expected`, and takes its own M-step.
    """
    groups, classes, items = model.latent_group.shape
    parameters, gradient, step = point[PARAMETERS], point[GRADIENT], point[EM_STEP]
    p, priors, counts, persons, answers, joint = expected
    prior, ratios, counts_by_row = work.prior, work.persons, work.counts
    success_probabilities(model, parameters, p)
    for g in range(len(answers)):
        answers[g, 0] = answers[g, 1] = 0
    loglik, kkt_violation = 0.0, 0.0
    for group in range(groups):
        first, latent_group = model.parameter_offsets[-1] + group * classes, model.latent_group[group]
        for c in range(classes):
            prior[c] = parameters[first + c] ** 2 if model.has_free_prior else priors[group, c]
        if len(joint):
            trait_prior(model, p, joint, prior)
        fill_answer_probabilities(latent_group, p, work.answer_probabilities)
        loglik += e_step(patterns, work, group)
        pool_counts(latent_group, counts_by_row, answers)
        for row in range(2 * items):
            for c in range(classes):
                counts[group, row // 2, row % 2, c] = counts_by_row[row, c]
        total = 0.0
        for c in range(classes):  # the E-step's persons in each class become Σᵢ Lᵢ(c) / Lᵢ
            priors[group, c], persons[group, c] = prior[c], ratios[c]
            total += ratios[c]
            ratios[c] /= prior[c]
        if model.has_free_prior:
            own = slice(first, first + classes)
            kkt_violation = max(
                kkt_violation, free_prior_step(parameters[own], ratios, total, gradient[own], step[own])
            )
        elif len(joint):
            trait_counts(model, joint, ratios, answers)
    m_step(model, parameters, p, answers, gradient, step)
    return loglik, kkt_violation


@kernel
def em_step_from_python(
    patterns: Patterns, model: ModelArrays, work: Workspace, expected: Expectations, point: np.ndarray
) -> tuple[float, float]:
    return em_step(patterns, model, work, expected, point)


@kernel
def run_em(
    patterns: Patterns,
    model: ModelArrays,
    start: np.ndarray,
    tolerance: float,
    max_iterations: int,
    plain_iterations: int,
    own_step: Callable[[Workspace, Expectations, np.ndarray], tuple[float, float]] | None,
) -> tuple[np.ndarray, float, int, bool, Expectations]:
    """The parameters, log-likelihood, iterations, convergence and expectations at a maximum of the likelihood.

    The first `plain_iterations` are not accelerated, so that a rough start leads to the maximum that EM would reach.
    EM has converged when three iterations in a row neither gain nor promise as much as the `tolerance`.
    A structure written in Python runs this same function uncompiled, with its `own_step` in the place of `em_step`.

    Each `trial` lies a step `length` along the L-BFGS `direction` from the `best` point, and the gain `promised` is the
    gradient times that direction. `history` has `stored` differences. An empty `inverse_hessian` stands for none.
    """
    (_, classes, items), expected = model.latent_group.shape, empty_expectations(model)
    work = workspace(len(patterns.parent), len(patterns.weight), items, classes)
    best, trial, history = np.zeros((3, len(start))), np.zeros((3, len(start))), np.zeros((MEMORY, 3, len(start)))
    direction, inverse_hessian = np.zeros(len(start)), np.zeros((0, 0, 0))
    for k in range(len(start)):
        trial[PARAMETERS, k] = start[k]
    loglik, promised, length, last_gain, earlier_gain = -math.inf, 0.0, 1.0, math.inf, math.inf
    iterations, stored, small_gains, hessian_due = 0, 0, 0, FIRST_HESSIAN
    may_use_hessian = is_hessian_worth_it(patterns, model)
    while True:
        iterations += 1
        if own_step is None:
            reached, kkt_violation = em_step(patterns, model, work, expected, trial)
        else:
            reached, kkt_violation = own_step(work, expected, trial)
        if reached >= loglik - 1e-13 * abs(loglik) or length == 0:  # the trial is accepted
            curvature = store_difference(best, trial, history, stored) if iterations > 1 else 0.0
            is_flat = iterations > plain_iterations and curvature < 0.1 * promised * length  # as beside a saddle
            best, trial, stored = trial, best, stored + (curvature > 0)
            length = 2 * length if is_flat else 1.0
            is_slow = reached - loglik > SLOW_PROGRESS * earlier_gain and promised > FAR_FROM_THE_END * tolerance
            loglik, last_gain, earlier_gain = reached, reached - loglik, last_gain
            if may_use_hessian and is_slow and iterations >= hessian_due:
                inverse_hessian = inverse_class_hessian(patterns, model, work, expected, best[PARAMETERS])
                hessian_due = 2 * iterations
            usable = stored if iterations >= plain_iterations else 0
            promised = lbfgs_direction(best, history, usable, inverse_hessian, direction)
            if not promised > 0:  # back to the EM step
                stored, inverse_hessian = 0, inverse_hessian[:0]
                promised = lbfgs_direction(best, history, stored, inverse_hessian, direction)
            small_gains = small_gains + 1 if max(promised, last_gain, kkt_violation) < tolerance else 0
            if small_gains == 3 or iterations >= max_iterations:
                return best[PARAMETERS], loglik, iterations, small_gains == 3, expected
        elif length < 0.05 and stored:  # the direction is poor: back to the EM step
            stored, length, inverse_hessian = 0, 1.0, inverse_hessian[:0]
            promised = lbfgs_direction(best, history, stored, inverse_hessian, direction)
        else:
            length = backtrack(length, promised, loglik, reached)
        move(best, direction, length, trial)
        project_to_bounds(model, trial[PARAMETERS], trial[EM_STEP])


@inner
def backtrack(length: float, slope: float, loglik: float, reached: float) -> float:
    """A shorter step: to the top of the parabola through what is known, within 0.1 to 0.5 of the last; finally 0."""
    top = slope * length / (2 * (slope * length + loglik - reached))
    return length * (min(top, 0.5) if top > 0.1 else 0.1) if 1e-9 < length < math.inf else 0.0


@inner
def move(best: np.ndarray, direction: np.ndarray, length: float, trial: np.ndarray) -> None:
    """Put the `trial` along the direction.

    Until it is evaluated, its row `EM_STEP` holds the point along the EM step, which always meets the constraints.
    """
    for k in range(len(direction)):
        trial[EM_STEP, k] = best[PARAMETERS, k] + min(length, 1.0) * best[EM_STEP, k]
        trial[PARAMETERS, k] = best[PARAMETERS, k] + length * direction[k]
