"""The EM loop of every model, accelerated by L-BFGS. docs/estimation.md gives its equations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place, in_place_kernel
from studyrunner.cdm._kernels.estep import Workspace, e_step
from studyrunner.cdm._kernels.lbfgs import EM_STEP, GRADIENT, PARAMETERS, Search, lbfgs_direction, store_difference
from studyrunner.cdm._kernels.mstep import (
    Scratch,
    fill_answer_probabilities,
    m_step,
    pool_counts,
    project_to_bounds,
    success_probabilities,
)
from studyrunner.cdm._kernels.patterns import Patterns
from studyrunner.cdm._kernels.priors import free_prior_step, trait_counts, trait_prior
from studyrunner.cdm.models.arrays import ModelArrays

OUT_OF_ITERATIONS, CONVERGED, JOINED, BEATEN = range(4)  # how a run can end

# The classes' own curvature is used once an iteration gains less than this. From the outset it would empty classes
# early, and more often end at a lower maximum.
NEAR_A_MAXIMUM = 0.5

# The race of starts. With these, docs/findings/local_maxima.md measures how often the highest maximum is missed.
SAME_BASIN = 3  # a start has joined the rival if its `distance` from it is less
HOPE, HEAD_START = 30, 1  # a start is beaten if it lags by more than HOPE times its last three gains, plus HEAD_START


class Expectations(NamedTuple):
    """What an E-step gives, beside the probabilities that it took. A latent trait's latent groups follow the items'."""

    probabilities: np.ndarray  # (latent groups,): of success
    prior: np.ndarray  # (groups, classes)
    counts: np.ndarray  # (groups, items, 2, classes): wrong and right answers
    persons: np.ndarray  # (groups, classes): the sums of their posteriors
    squares: np.ndarray  # (groups, classes): the sums of their squared posteriors
    answers: np.ndarray  # (latent groups, 2): wrong and right

    @classmethod
    def empty(cls, model: ModelArrays) -> "Expectations":
        (groups, classes, items), latent_groups = model.latent_group.shape, len(model.design_matrix)
        return cls(
            np.zeros(latent_groups),
            np.zeros((groups, classes)),
            np.zeros((groups, items, 2, classes)),
            np.zeros((groups, classes)),
            np.zeros((groups, classes)),
            np.zeros((latent_groups, 2)),
        )


class Limits(NamedTuple):
    """When EM is accelerated, and when it stops."""

    tolerance: float  # it has converged when three iterations in a row neither gain nor promise this much
    max_iterations: int
    plain_iterations: int  # the first so many are plain, so that a rough start leads to the maximum that EM would reach
    rival: np.ndarray = np.empty(0)  # (latent groups,): a known maximum's probabilities. EM stops once it is near them
    to_beat: float = -math.inf  # EM stops once it has no hope of this log-likelihood


@in_place_kernel
def fill_probabilities(
    model: ModelArrays, parameters: np.ndarray, expected: Expectations, scratch: Scratch | None
) -> None:
    """Before the E-step: the probabilities of success, and those of the classes unless a structure in Python does."""
    success_probabilities(model, parameters, expected.probabilities, scratch)
    (groups, classes), first = expected.prior.shape, model.parameter_offsets[-1]
    for group in range(groups * model.has_free_prior):
        for c in range(classes):
            root = parameters[first + group * classes + c]
            expected.prior[group, c] = root * root
    if scratch is not None and len(scratch.joint):
        trait_prior(model, expected.probabilities, scratch.joint, expected.prior[0])


@in_place_kernel
def fill_expectations(patterns: Patterns, latent_group: np.ndarray, expected: Expectations, work: Workspace) -> float:
    """The E-step, for each group in turn. It returns the log-likelihood."""
    groups, classes, items = latent_group.shape
    loglik = 0.0
    for g in range(len(expected.answers)):
        expected.answers[g, 0] = expected.answers[g, 1] = 0
    for group in range(groups):
        for c in range(classes):
            work.prior[c] = expected.prior[group, c]
        fill_answer_probabilities(latent_group[group], expected.probabilities, work.answer_probabilities)
        loglik += e_step(patterns, work, group)
        pool_counts(latent_group[group], work.counts, expected.answers)
        for row in range(2 * items):
            for c in range(classes):
                expected.counts[group, row >> 1, row & 1, c] = work.counts[row, c]
        for c in range(classes):
            expected.persons[group, c], expected.squares[group, c] = work.persons[c], work.squares[c]
    return loglik


@in_place_kernel
def fill_steps(model: ModelArrays, expected: Expectations, point: np.ndarray, scratch: Scratch | None) -> float:
    """The M-step. It fills a point's gradient, EM step and curvature, and returns the KKT violation."""
    (groups, classes), kkt_violation = expected.prior.shape, 0.0
    for group in range(groups * model.has_free_prior):
        first = model.parameter_offsets[-1] + group * classes
        violation = free_prior_step(expected.persons[group], expected.squares[group], point, first)
        kkt_violation = max(kkt_violation, violation)
    if scratch is not None and len(scratch.joint):
        trait_counts(model, scratch.joint, expected.prior[0], expected.persons[0], expected.answers)
    p, answers = expected.probabilities, expected.answers
    m_step(model, point[PARAMETERS], p, answers, point[GRADIENT], point[EM_STEP], scratch)
    return kkt_violation


@in_place_kernel
def run_em(
    patterns: Patterns,
    model: ModelArrays,
    parameters: np.ndarray,
    limits: Limits,
    work: Workspace,
    expected: Expectations,
    search: Search,
    scratch: Scratch | None,
    own_step: Callable[[np.ndarray], tuple[float, float]] | None,
) -> tuple[float, int, int]:
    """Move the `parameters` to a maximum. It returns the log-likelihood, the iterations, and how the run ended.

    Where Python must take part in each iteration, this same function runs uncompiled. Its `own_step` then fills a
    point, and returns the log-likelihood and the KKT violation there.

    Each `trial` lies a step `length` along the L-BFGS direction from the `best` point, and the gain `promised` is the
    gradient times that direction. The search has `stored` differences.
    """
    tolerance, max_iterations, plain_iterations, rival, to_beat = limits
    best, trial = search.points[0], search.points[1]
    copy(parameters, trial[PARAMETERS])
    loglik, promised, length, gains = -math.inf, 0.0, 1.0, (math.inf, math.inf, math.inf)
    iterations, stored, small_gains, is_near = 0, np.intp(0), 0, False
    while True:
        iterations += 1
        if own_step is None:
            fill_probabilities(model, trial[PARAMETERS], expected, scratch)
            reached = fill_expectations(patterns, model.latent_group, expected, work)
            kkt_violation = fill_steps(model, expected, trial, scratch)
        else:
            reached, kkt_violation = own_step(trial)
        if reached >= loglik - 1e-13 * abs(loglik) or length == 0:  # the trial is accepted
            curvature = store_difference(best, trial, search.history, stored) if iterations > 1 else 0.0
            is_flat = iterations > plain_iterations and curvature < 0.1 * promised * length  # as beside a saddle
            best, trial, stored = trial, best, stored + (curvature > 0)
            length = 2 * length if is_flat else 1.0
            loglik, gains = reached, (reached - loglik, gains[0], gains[1])
            usable = stored if iterations >= plain_iterations else np.intp(0)
            is_near |= bool(usable) and gains[0] < NEAR_A_MAXIMUM
            promised = lbfgs_direction(best, search, usable, np.bool_(is_near))
            if not promised > 0:  # back to the EM step
                stored = np.intp(0)
                promised = lbfgs_direction(best, search, stored, np.bool_(False))
            small_gains = small_gains + 1 if max(promised, gains[0], kkt_violation) < tolerance else 0
            ending = CONVERGED if small_gains == 3 else OUT_OF_ITERATIONS
            if len(rival) and distance(expected, rival) < SAME_BASIN:
                ending = JOINED
            elif to_beat - loglik > HOPE * (gains[0] + gains[1] + gains[2]) + HEAD_START:
                ending = BEATEN
            if ending != OUT_OF_ITERATIONS or iterations >= max_iterations:
                copy(best[PARAMETERS], parameters)
                return loglik, iterations, ending
        elif length < 0.05 and stored:  # the direction is poor: back to the EM step
            stored, length = np.intp(0), 1.0
            promised = lbfgs_direction(best, search, stored, np.bool_(False))
        else:
            length = backtrack(length, promised, loglik, reached)
        move(best, search.direction, length, trial)
        project_to_bounds(model, trial[PARAMETERS], trial[EM_STEP])


@in_place_kernel
def distance(expected: Expectations, rival: np.ndarray) -> float:
    """Σ N (P − P*)² / (P̄ (1 − P̄)) over the latent groups, where P̄ is the mean of the two probabilities."""
    squares = 0.0
    for g in range(len(rival)):
        gap, mean = expected.probabilities[g] - rival[g], (expected.probabilities[g] + rival[g]) / 2
        squares += (expected.answers[g, 0] + expected.answers[g, 1]) * gap * gap / (mean * (1 - mean))
    return squares


@in_place_kernel
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@in_place
def backtrack(length: float, slope: float, loglik: float, reached: float) -> float:
    """A shorter step: to the top of the parabola through what is known, within 0.1 to 0.5 of the last; finally 0."""
    top = slope * length / (2 * (slope * length + loglik - reached))
    return length * (min(top, 0.5) if top > 0.1 else 0.1) if 1e-9 < length < math.inf else 0.0


@in_place_kernel
def move(best: np.ndarray, direction: np.ndarray, length: float, trial: np.ndarray) -> None:
    """Put the `trial` along the direction.

    Until it is evaluated, its row `EM_STEP` holds the point along the EM step, which always meets the constraints.
    """
    for k in range(len(direction)):
        trial[EM_STEP, k] = best[PARAMETERS, k] + min(length, 1.0) * best[EM_STEP, k]
        trial[PARAMETERS, k] = best[PARAMETERS, k] + length * direction[k]
