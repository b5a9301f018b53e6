"""EM for many free classes, most of which are empty at the maximum: no more are filled than there are patterns.

EM runs on the active set of classes with non-zero probability. Between runs it drops those that have emptied, and adds
any class c whose KKT ratio Σᵢ Lᵢ(c) / (N Lᵢ) exceeds 1, as that class would raise the likelihood (Lindsay, 1983). It
ends when a run has converged and no class is to be added.
"""

import numpy as np

from studyrunner.cdm._kernels.em import CONVERGED, OUT_OF_ITERATIONS, Limits
from studyrunner.cdm._kernels.mstep import project_to_bounds
from studyrunner.cdm._kernels.priors import EMPTY_CLASS_GAIN
from studyrunner.cdm.estimation.iteration import Maximum, maximise_in_steps
from studyrunner.cdm.estimation.large import EStep
from studyrunner.cdm.models.arrays import SMALLEST_ROOT
from studyrunner.cdm.models.design import Design

EMPTY = 0.01  # a class with less than this much of a person counts as empty

# These settings change the time of a fit, and not the condition that its maximum must meet.
LEAST_CLASSES = 500  # with fewer, or with fewer than patterns, leaving the empty ones out saves nothing
MOST_KEPT = 0.6  # classes are dropped only if at most this share is left: a new run forgets what L-BFGS has learnt
NEARLY_WANTED = 0.9  # an empty class with a KKT ratio above this is kept
FIRST_RUN, LONGEST_RUN = 5, 200  # in iterations; runs grow fourfold while no class is dropped


def has_active_set(design: Design, patterns: int) -> bool:
    return not design.prior_model and design.classes >= max(LEAST_CLASSES, patterns)


def maximise_on_active_set(design: Design, e_step: EStep, start: np.ndarray, limits: Limits) -> Maximum:
    """What `maximise_in_steps` gives. The `e_step` is that of all the classes."""
    expected, active, found = (
        e_step.expected,
        np.ones(design.classes, bool),
        Maximum(start, -np.inf, 0, OUT_OF_ITERATIONS),
    )
    # Near a maximum, a start's empty classes are checked at once, before the items adapt to their absence.
    length, iterations = FIRST_RUN + limits.plain_iterations if limits.plain_iterations else 1, 0
    while True:
        run = limits._replace(max_iterations=min(length, limits.max_iterations - iterations))
        found = _maximise_over(active, design, e_step, found.parameters, run)
        iterations, limits = iterations + found.iterations, limits._replace(plain_iterations=0)
        persons = expected.persons.sum(axis=1, keepdims=True)
        kkt_ratio = expected.persons / (expected.prior * persons)
        # The gain that an empty class promises, EMPTY_CLASS_GAIN × N (ratio − 1)², must be within the tolerance too.
        is_wanted = kkt_ratio[:, ~active] > 1 + np.sqrt(limits.tolerance / (EMPTY_CLASS_GAIN * persons))
        ending = OUT_OF_ITERATIONS if found.ending == CONVERGED and is_wanted.any() else found.ending
        if ending != OUT_OF_ITERATIONS or iterations >= limits.max_iterations:
            return found._replace(iterations=iterations, ending=ending)
        needed = ((kkt_ratio > NEARLY_WANTED) | (expected.persons > EMPTY)).any(axis=0)
        if needed.sum() > MOST_KEPT * active.sum():
            needed, length = needed | active, min(4 * length, LONGEST_RUN)
        active, length = needed, max(length, FIRST_RUN)


def _maximise_over(active: np.ndarray, design: Design, e_step: EStep, start: np.ndarray, limits: Limits) -> Maximum:
    """One run on the `active` classes. An E-step of all the classes follows, which gives their KKT ratios."""
    if active.all():
        return maximise_in_steps(design, e_step, start, limits)
    smaller = e_step.model._replace(latent_group=e_step.model.latent_group.compress(active, axis=1))
    is_kept = np.concatenate([np.ones(design.n_item_parameters, bool), *[active] * design.n_groups])
    kept, parameters = start[is_kept], np.full(len(start), SMALLEST_ROOT)
    project_to_bounds(smaller, kept, kept.copy())
    found = maximise_in_steps(design, EStep(e_step.tiles, smaller, e_step.team), kept, limits)
    parameters[is_kept] = found.parameters
    maximise_in_steps(design, e_step, parameters, limits._replace(max_iterations=1))
    return found._replace(parameters=parameters)
