"""Starts for EM from what is already known: probabilities, or another model's fit to the same responses."""

from collections.abc import Sequence

import numpy as np

from studyrunner.cdm._kernels.mstep import BOUND, confine
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import numbers

TOLERANCE = 0.01  # of a refit whose log-likelihood is only compared with others


def start_from(design: Design, p: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The allowed parameters nearest to probabilities `p` of the items' cells, and `prior` (groups, profiles)."""
    theta, layout = design.start.copy(), design.layout
    p = np.clip(p, BOUND, 1 - BOUND)
    for curve, cells, parameters in design.batches:
        theta[parameters] = curve.parameters(p[cells])
    if design.structure == "free":
        theta[layout.parameters[-1] :] = np.sqrt([np.bincount(design.class_of, row) for row in prior]).ravel()
    confine(layout, theta, design.start)
    return theta


def start_like(design: Design, solutions: Sequence[Solution], groups: Sequence[int] | None = None) -> np.ndarray:
    """The expected counts of the solutions' groups, pooled into the cells of a design that allows their profiles.

    `groups` says which of the solutions' groups stands for each of the design's. By default they are the same.
    """
    old, size = solutions[0].design, design.n_item_cells
    places = np.searchsorted(numbers(design.profiles), numbers(old.profiles))
    answers = np.full((2, size), 0.01)  # so that a cell with nobody starts at a half
    expected = [group for solution in solutions for group in solution.profile_counts]
    groups = range(len(expected)) if groups is None else groups
    for cell, (held, counts) in zip(design.layout.cell, (expected[g] for g in groups), strict=True):
        cells = cell[design.class_of[places[held]]].T.ravel()
        answers += [np.bincount(cells, counts[:, answer].ravel(), size) for answer in (0, 1)]
    prior = np.full((len(design.curve_of), len(design.profiles)), 1e-6 / len(design.profiles))
    prior[:, places] += np.concatenate([solution.profile_probabilities for solution in solutions])[groups]
    start = start_from(design, answers[1] / answers.sum(axis=0), prior)
    if design.structure == old.structure != "free":
        start[design.n_item_parameters :] = solutions[0].theta[old.n_item_parameters :]
    return start


def reshaped(solution: Solution, design: Design, tolerance: float = TOLERANCE) -> Solution:
    """Another model of the same responses, climbed from this one."""
    start = start_like(design, [solution])
    return estimate(design, solution.responses, patterns=solution.patterns, start=start, tolerance=tolerance)
