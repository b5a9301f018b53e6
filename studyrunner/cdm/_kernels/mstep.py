"""The M-step of every response function, and the way from parameters to probabilities and back inside their bounds."""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place, in_place_kernel
from studyrunner.cdm._kernels.quadratic import constrained_step
from studyrunner.cdm.models.arrays import BOUND, FREE, IDENTITY, LOG, SMALLEST_ROOT, ModelArrays

RIDGE = 1e-4  # added to the information, so that a parameter on which no person bears stays where it is


class Scratch(NamedTuple):
    """Room for the steps of models with a link or a latent trait.

    Other models pass None in its place. Numba then leaves those steps out, which halves the time to compile.
    """

    information: np.ndarray  # (most parameters, most parameters): of one response function
    sweeps: np.ndarray  # for its `constrained_step`
    slack: np.ndarray  # (constraints,)
    joint: np.ndarray  # (points, profiles): P(θ, α) under a latent trait

    @classmethod
    def of(cls, model: ModelArrays) -> "Scratch | None":
        widest, points = model.design_matrix.shape[1], len(model.quadrature_weights)
        if not widest and not points:
            return None
        shapes = (widest, widest), (2 * widest + 3, widest), (len(model.floor),), (points, len(model.class_of))
        return cls(*(np.zeros(shape) for shape in shapes))


@in_place
def success_probabilities(model: ModelArrays, parameters: np.ndarray, p: np.ndarray, scratch: Scratch | None) -> None:
    """Fill `p` (latent groups,) with link⁻¹(M δ)."""
    if scratch is None:
        for g in range(len(p)):
            p[g] = parameters[g]
        return
    matrix, groups_at, parameters_at = model.design_matrix, model.latent_group_offsets, model.parameter_offsets
    for function, link in enumerate(model.link):
        first = parameters_at[function]
        for g in range(groups_at[function], groups_at[function + 1]):
            if link == FREE:
                p[g] = parameters[first + g - groups_at[function]]
                continue
            eta = 0.0
            for k in range(parameters_at[function + 1] - first):
                eta += matrix[g, k] * parameters[first + k]
            p[g] = eta if link == IDENTITY else math.exp(eta) if link == LOG else 1 / (1 + math.exp(-eta))


@in_place_kernel
def fill_answer_probabilities(latent_group: np.ndarray, p: np.ndarray, answer_probabilities: np.ndarray) -> None:
    """Fill the E-step's table from the latent groups' success `p`. `latent_group` is (classes, items)."""
    for item in range(latent_group.shape[1]):
        for c in range(len(latent_group)):
            right = p[latent_group[c, item]]
            answer_probabilities[2 * item, c], answer_probabilities[2 * item + 1, c] = 1 - right, right


@in_place
def pool_counts(latent_group: np.ndarray, counts: np.ndarray, answers: np.ndarray) -> None:
    """Add the E-step's counts by class to the latent groups' wrong and right `answers` (latent groups, 2)."""
    classes, items = latent_group.shape
    for first in range(0, classes, 8):  # a cache line of classes; items inside, so that sums don't wait in turn
        for c in range(first, min(first + 8, classes)):
            for item in range(items):
                answers[latent_group[c, item], 0] += counts[2 * item, c]
                answers[latent_group[c, item], 1] += counts[2 * item + 1, c]


@in_place
def m_step(
    model: ModelArrays,
    parameters: np.ndarray,
    p: np.ndarray,
    answers: np.ndarray,
    gradient: np.ndarray,
    step: np.ndarray,
    scratch: Scratch | None,
) -> None:
    """Fill each response function's part of the gradient, and of the `step` from `parameters` to better ones.

    A latent group with R right answers among N adds R log P + (N − R) log(1 − P) to the expected log-likelihood. A free
    probability moves to its maximum R / N. Other parameters take one step of Fisher scoring inside their constraints,
    from the gradient Σ (R − N P) / (P (1 − P)) ∂P/∂δ and the information Σ N / (P (1 − P)) ∂P/∂δ ∂P/∂δ'.
    """
    for function in range(len(model.link)):
        first, last = model.parameter_offsets[function], model.parameter_offsets[function + 1]
        if model.link[function] == FREE:
            for k in range(first, last):
                g = model.latent_group_offsets[function] + k - first
                right, asked = answers[g, 1], answers[g, 0] + answers[g, 1]
                step[k] = min(max(right / asked, BOUND), 1 - BOUND) - p[g] if asked > 0 else 0.0
                gradient[k] = asked * step[k] / (p[g] * (1 - p[g]))
        elif scratch is not None:
            own = slice(first, last)
            _scoring_step(model, function, parameters[own], p, answers, gradient[own], step[own], scratch)


@in_place
def _scoring_step(
    model: ModelArrays,
    function: int,
    parameters: np.ndarray,
    p: np.ndarray,
    answers: np.ndarray,
    gradient: np.ndarray,
    step: np.ndarray,
    scratch: Scratch,
) -> None:
    """The same for one response function with a link, whose own `parameters`, `gradient` and `step` these are."""
    matrix, link, size, information = model.design_matrix, model.link[function], len(step), scratch.information
    for k in range(size):
        for other in range(size):
            information[k, other] = 0
        gradient[k], information[k, k] = 0, RIDGE
    for g in range(model.latent_group_offsets[function], model.latent_group_offsets[function + 1]):
        asked, variance = answers[g, 0] + answers[g, 1], p[g] * (1 - p[g])
        slope = 1.0 if link == IDENTITY else p[g] if link == LOG else variance
        score, weight = (answers[g, 1] - asked * p[g]) * slope / variance, asked * slope * slope / variance
        for k in range(size):
            if matrix[g, k] != 0:
                gradient[k] += score * matrix[g, k]
                for other in range(size):
                    information[k, other] += weight * matrix[g, k] * matrix[g, other]
    rows = slice(model.constraint_offsets[function], model.constraint_offsets[function + 1])
    constraints, floor, slack = model.constraints[rows], model.floor[rows], scratch.slack[rows]
    for row in range(len(slack)):
        slack[row] = -floor[row]
        for k in range(size):
            slack[row] += constraints[row, k] * parameters[k]
    constrained_step(information, gradient, constraints, slack, step, scratch.sweeps)


@in_place_kernel
def project_to_bounds(model: ModelArrays, parameters: np.ndarray, feasible: np.ndarray) -> None:
    """Make `parameters` allowed again.

    Free probabilities are clipped, a constrained response function goes back along the line to its `feasible`
    parameters, and free class probabilities are scaled to sum to 1.
    """
    constraints = model.constraints
    for function, link in enumerate(model.link):
        first, last = model.parameter_offsets[function], model.parameter_offsets[function + 1]
        share = 1.0
        for row in range(model.constraint_offsets[function], model.constraint_offsets[function + 1]):
            slack = feasible_slack = -model.floor[row]
            for k in range(first, last):
                slack += constraints[row, k - first] * parameters[k]
                feasible_slack += constraints[row, k - first] * feasible[k]
            if slack < -1e-8:
                share = min(share, feasible_slack / (feasible_slack - slack) if feasible_slack > 0 else 0)
        for k in range(first, last):
            if link == FREE:
                parameters[k] = min(max(parameters[k], BOUND), 1 - BOUND)
            else:
                parameters[k] = feasible[k] + share * (parameters[k] - feasible[k])
    if model.has_free_prior:
        classes = model.latent_group.shape[1]
        for first in range(model.parameter_offsets[-1], len(parameters), classes):
            squares = 0.0
            for k in range(first, first + classes):
                squares += parameters[k] * parameters[k]
            scale = 1 / math.sqrt(squares)
            for k in range(first, first + classes):
                parameters[k] = math.copysign(max(abs(parameters[k]) * scale, SMALLEST_ROOT), parameters[k])
