"""EM's loop with Python taking part in each iteration: for large fits, and for a structure that is not compiled."""

from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.em import Expectations, Limits, fill_probabilities, fill_steps, run_em
from studyrunner.cdm._kernels.lbfgs import EM_STEP, GRADIENT, PARAMETERS, Search
from studyrunner.cdm._kernels.mstep import Scratch
from studyrunner.cdm.estimation.large import EStep
from studyrunner.cdm.models.arrays import SMALLEST_ROOT
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.latent_trait import LatentTrait

SINGLE_ROUNDING = float(np.finfo(np.float32).eps)  # the most that single precision adds to ℓ for each answer


class Maximum(NamedTuple):
    """Where a run of EM ended."""

    parameters: np.ndarray
    loglik: float
    iterations: int
    ending: int  # as `run_em` gives it


class _Gains:
    """Log-likelihoods whose differences are right to more digits than single precision gives.

    The gradient by the probabilities x stays accurate, and ℓ(x₁) − ℓ(x₀) is close to (∇ℓ(x₀) + ∇ℓ(x₁))'(x₁ − x₀) / 2
    over a short step. This trapezium rule is taken wherever it agrees with the rounded difference.
    """

    def __init__(self) -> None:
        self._best: tuple[np.ndarray, np.ndarray, float, float] | None = None

    def rounded(self, refined: float) -> float:
        """A `refined` log-likelihood near the best, back on the scale of the rounded ones."""
        if not self._best:
            return refined
        *_, best_rounded, best = self._best
        return refined - (best - best_rounded)

    def refine(self, rounded: float, expected: Expectations) -> float:
        p, (wrong, right) = expected.probabilities, expected.answers.T
        x = np.concatenate([p, *expected.prior])
        gradient = np.concatenate([right / p - wrong / (1 - p), *(expected.persons / expected.prior)])
        refined = rounded
        if self._best:
            best_x, best_gradient, best_rounded, best = self._best
            trapezium, difference = (gradient + best_gradient) @ (x - best_x) / 2, rounded - best_rounded
            agrees = abs(trapezium - difference) < SINGLE_ROUNDING * expected.answers.sum()
            refined = best + (trapezium if agrees else difference)
            if not refined >= best:
                return refined
        self._best = x, gradient, rounded, refined
        return refined


def maximise_in_steps(design: Design, e_step: EStep, start: np.ndarray, limits: Limits) -> Maximum:
    """The E-step's model may lack some of the design's classes. Its `expected` are left at the maximum."""
    model, expected, own = e_step.model, e_step.expected, slice(design.n_item_parameters, None)
    structure = None if isinstance(design.prior_model, LatentTrait) else design.prior_model
    scratch, gains = Scratch.of(model), _Gains() if e_step.precision is np.float32 else None

    def step(point: np.ndarray) -> tuple[float, float]:
        fill_probabilities(model, point[PARAMETERS], expected, scratch)
        if structure:  # no class is impossible
            prior = np.atleast_2d(structure.probabilities(point[PARAMETERS, own])) + SMALLEST_ROOT**2
            expected.prior[:] = design.class_totals(prior)
        loglik = gains.refine(e_step(), expected) if gains else e_step()
        kkt_violation = fill_steps(model, expected, point, scratch)
        if structure and np.isfinite(loglik):  # otherwise the step was too long, and is shortened
            persons, at = prior * (expected.persons / expected.prior)[:, design.class_of], point[PARAMETERS, own]
            point[GRADIENT, own] = persons.ravel() @ structure.scores(at).reshape(persons.size, -1)
            point[EM_STEP, own] = structure.m_step(at, persons) - at
        return np.float64(loglik), kkt_violation

    parameters, search = start.copy(), Search.of_size(len(start))
    with np.errstate(all="ignore"):
        loglik, iterations, ending = run_em.py_func(None, model, parameters, limits, None, expected, search, None, step)
    return Maximum(parameters, float(gains.rounded(loglik) if gains else loglik), int(iterations), ending)
