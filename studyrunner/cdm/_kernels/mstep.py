"""From parameters to probabilities, and from expected counts back to better parameters.

Every model is a set of *curves*. A curve gives the success probability of each of its *cells*: an item's curve has a
cell for each set of classes that the item treats alike, and an attribute's has one for each level of the trait behind
it. Parameters are the curves', in order, and then, if they are free, the square roots of the class probabilities.
On that scale an empty class is an ordinary maximum at zero and not a boundary.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel
from studyrunner.cdm._kernels.quadratic import constrained_step

FREE, IDENTITY, LOGIT, LOG = range(4)  # a curve's link; a free curve's parameters are its cells' probabilities
BOUND = 1e-4  # item probabilities stay this far from 0 and 1
LEAST_ROOT = 1e-15  # of a class probability: an empty class keeps a likelihood, and so a score


class Layout(NamedTuple):
    cell: np.ndarray  # (groups, classes, items), uint32
    link: np.ndarray  # (curves,)
    cells: np.ndarray  # (curves + 1,): each curve's run of cells
    parameters: np.ndarray  # (curves + 1,): and of parameters
    ruled: np.ndarray  # (curves + 1,): and of rules
    design: np.ndarray  # (cells, widest): a cell's linear predictor, from its curve's parameters
    rules: np.ndarray  # (rules, widest): constraints, rules × parameters ≥ floor
    floor: np.ndarray  # (rules,)
    levels: np.ndarray  # (levels,): weights of the trait's levels; empty if class probabilities are free
    class_of: np.ndarray  # (profiles,): used with `levels`, where the last curves are the attributes'


@inner
def cell_probabilities(layout: Layout, theta: np.ndarray, p: np.ndarray) -> None:
    design, cells, parameters = layout.design, layout.cells, layout.parameters
    for curve, link in enumerate(layout.link):
        first = parameters[curve]
        for cell in range(cells[curve], cells[curve + 1]):
            if link == FREE:
                p[cell] = theta[first + cell - cells[curve]]
                continue
            eta = 0.0
            for k in range(parameters[curve + 1] - first):
                eta += design[cell, k] * theta[first + k]
            p[cell] = eta if link == IDENTITY else math.exp(eta) if link == LOG else 1 / (1 + math.exp(-eta))


@kernel
def spread_cells(cell: np.ndarray, p: np.ndarray, chance: np.ndarray) -> None:
    """Fill the E-step's table from cell probabilities. `cell` is (classes, items)."""
    for item in range(cell.shape[1]):
        for c in range(len(cell)):
            right = p[cell[c, item]]
            chance[2 * item, c], chance[2 * item + 1, c] = 1 - right, right


@inner
def pool_cells(cell: np.ndarray, counts: np.ndarray, answers: np.ndarray) -> None:
    """Add the E-step's counts to `answers` (cells, 2): wrong, right."""
    for first in range(0, len(cell), 8):  # a cache line of classes; items inside, so that sums don't wait in turn
        for c in range(first, min(first + 8, len(cell))):
            for item in range(cell.shape[1]):
                answers[cell[c, item], 0] += counts[2 * item, c]
                answers[cell[c, item], 1] += counts[2 * item + 1, c]


@inner
def trait_prior(layout: Layout, p: np.ndarray, joint: np.ndarray, prior: np.ndarray) -> None:
    """Class probabilities of attributes that are independent given a trait, and `joint` (levels, profiles)."""
    levels, profiles = joint.shape
    for c in range(len(prior)):
        prior[c] = 0
    for level in range(levels):
        joint[level, 0] = layout.levels[level]
        size, cell = 1, len(p) - levels + level  # the last attribute is the lowest bit
        while size < profiles:
            for profile in range(size):
                joint[level, size + profile] = joint[level, profile] * p[cell]
                joint[level, profile] *= 1 - p[cell]
            size, cell = 2 * size, cell - levels
        for profile in range(profiles):
            prior[layout.class_of[profile]] += joint[level, profile] + LEAST_ROOT**2


@inner
def trait_answers(layout: Layout, joint: np.ndarray, ratio: np.ndarray, answers: np.ndarray) -> None:
    """Expected non-masters and masters at each level, from `ratio`: each class's members over its probability."""
    levels, profiles = joint.shape
    for level in range(levels):
        for profile in range(profiles):
            joint[level, profile] *= ratio[layout.class_of[profile]]
        size, cell = profiles // 2, layout.cells[layout.cell.shape[2]] + level
        while size:
            for profile in range(size):
                answers[cell, 0] += joint[level, profile]
                answers[cell, 1] += joint[level, size + profile]
                joint[level, profile] += joint[level, size + profile]
            size, cell = size // 2, cell + levels


@inner
def curve_steps(
    layout: Layout, theta: np.ndarray, p: np.ndarray, answers: np.ndarray, gradient: np.ndarray, step: np.ndarray
) -> None:
    """The gradient, and the M-step as a move: exact for a free curve, one step of Fisher scoring for the others."""
    design, cells, rules, widest = layout.design, layout.cells, layout.rules, layout.design.shape[1]
    hessian, scratch, slack = np.zeros((widest, widest)), np.zeros((2 * widest + 3, widest)), np.zeros(len(rules))
    for curve, link in enumerate(layout.link):
        first, size = layout.parameters[curve], layout.parameters[curve + 1] - layout.parameters[curve]
        if link == FREE:
            for k in range(size):
                cell = cells[curve] + k
                right, asked = answers[cell, 1], answers[cell, 0] + answers[cell, 1]
                step[first + k] = min(max(right / asked, BOUND), 1 - BOUND) - p[cell] if asked > 0 else 0
                gradient[first + k] = asked * step[first + k] / (p[cell] * (1 - p[cell]))
            continue
        for k in range(size):
            for other in range(size):
                hessian[k, other] = 0
            gradient[first + k], hessian[k, k] = 0, 1e-4  # the ridge holds still what no person informs
        for cell in range(cells[curve], cells[curve + 1]):
            asked, variance = answers[cell, 0] + answers[cell, 1], p[cell] * (1 - p[cell])
            slope = 1.0 if link == IDENTITY else p[cell] if link == LOG else variance
            score, weight = (answers[cell, 1] - asked * p[cell]) * slope / variance, asked * slope**2 / variance
            for k in range(size):
                if design[cell, k] != 0:
                    gradient[first + k] += score * design[cell, k]
                    for other in range(size):
                        hessian[k, other] += weight * design[cell, k] * design[cell, other]
        low, high = layout.ruled[curve], layout.ruled[curve + 1]
        for rule in range(low, high):
            slack[rule] = -layout.floor[rule]
            for k in range(size):
                slack[rule] += rules[rule, k] * theta[first + k]
        own = slice(first, first + size)
        constrained_step(hessian, gradient[own], rules[low:high], slack[low:high], step[own], scratch)


@kernel
def confine(layout: Layout, theta: np.ndarray, safe: np.ndarray) -> None:
    """Bring `theta` back among the allowed parameters, each constrained curve along the line to `safe`."""
    rules = layout.rules
    for curve, link in enumerate(layout.link):
        first, last = layout.parameters[curve], layout.parameters[curve + 1]
        share = 1.0
        for rule in range(layout.ruled[curve], layout.ruled[curve + 1]):
            here = there = -layout.floor[rule]
            for k in range(first, last):
                here += rules[rule, k - first] * theta[k]
                there += rules[rule, k - first] * safe[k]
            if here < -1e-8:
                share = min(share, there / (there - here) if there > 0 else 0)
        for k in range(first, last):
            theta[k] = min(max(theta[k], BOUND), 1 - BOUND) if link == FREE else safe[k] + share * (theta[k] - safe[k])
    classes = layout.cell.shape[1]
    for first in range(layout.parameters[-1], len(theta), classes):
        norm = 0.0
        for k in range(first, first + classes):
            norm += theta[k] ** 2
        norm = 1 / math.sqrt(norm)
        for k in range(first, first + classes):
            theta[k] = math.copysign(max(abs(theta[k]) * norm, LEAST_ROOT), theta[k])
