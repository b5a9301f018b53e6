"""The EM loop of every model, accelerated by limited-memory BFGS with the EM step as its preconditioner.

The idea is Jamshidian and Jennrich's (1997): the EM step is close to the gradient times the inverse of the
complete-data information, so the usual two-loop recursion needs only differences of gradients and of EM steps.
A climb that takes more than a few steps preconditions free class probabilities by their true curvature instead.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel
from studyrunner.cdm._kernels.curvature import inverse_curvature
from studyrunner.cdm._kernels.estep import Work, e_step, workspace
from studyrunner.cdm._kernels.mstep import (
    Layout,
    cell_probabilities,
    confine,
    curve_steps,
    pool_cells,
    spread_cells,
    trait_answers,
    trait_prior,
)
from studyrunner.cdm._kernels.patterns import Patterns

MEMORY = 16  # pairs of differences kept
FIRST_CURVATURE = 6  # the step at which it is measured, and then again each time that the steps have doubled
MAX_CURVATURE = 2**20  # numbers
CRAWL = 0.15  # a step crawls if it gains more than this share of the one before last
PERSONS_A_CLASS = 10  # with fewer, even DINA and DINO have local maxima
FAR = 100  # times the tolerance: nearer to the end than this, measuring costs more than it saves
EMPTY_PULL = 0.01  # the share of its first-order promise that an empty class is taken to keep
THETA, GRADIENT, STEP = range(3)  # the rows of a point


class Expected(NamedTuple):
    """The model's probabilities at the last point visited, and the persons that they lead us to expect."""

    p: np.ndarray  # (cells,)
    prior: np.ndarray  # (groups, classes)
    counts: np.ndarray  # (groups, items, 2, classes): wrong and right answers
    members: np.ndarray  # (groups, classes)
    answers: np.ndarray  # (cells, 2)
    joint: np.ndarray  # (levels, profiles), scratch


@inner
def nothing_seen(layout: Layout) -> Expected:
    groups, classes, items = layout.cell.shape
    return Expected(
        np.zeros(layout.cells[-1]),
        np.zeros((groups, classes)),
        np.zeros((groups, items, 2, classes)),
        np.zeros((groups, classes)),
        np.zeros((layout.cells[-1], 2)),
        np.zeros((len(layout.levels), len(layout.class_of))),
    )


@inner
def visit(patterns: Patterns, layout: Layout, work: Work, seen: Expected, point: np.ndarray) -> tuple[float, float]:
    """One E-step and M-step: fill a point's gradient and step, and return its log-likelihood and `pull`.

    The pull is how strongly the data ask for a class that is all but empty, which the gradient hides.
    """
    groups, classes, items = layout.cell.shape
    theta, prior, members, counts = point[THETA], work.prior, work.members, seen.counts
    cell_probabilities(layout, theta, seen.p)
    for cell in range(len(seen.p)):
        seen.answers[cell, 0] = seen.answers[cell, 1] = 0
    loglik, pull = 0.0, 0.0
    for group in range(groups):
        first = layout.parameters[-1] + group * classes
        if len(layout.levels):
            trait_prior(layout, seen.p, seen.joint, prior)
        else:
            for c in range(classes):
                prior[c] = theta[first + c] ** 2
        spread_cells(layout.cell[group], seen.p, work.chance)
        loglik += e_step(patterns, work, group)
        pool_cells(layout.cell[group], work.counts, seen.answers)
        for row in range(2 * items):
            for c in range(classes):
                counts[group, row // 2, row % 2, c] = work.counts[row, c]
        persons = 0.0
        for c in range(classes):
            seen.prior[group, c], seen.members[group, c] = prior[c], members[c]
            persons += members[c]
            members[c] /= prior[c]
        if len(layout.levels):
            trait_answers(layout, seen.joint, members, seen.answers)
            continue
        for c in range(classes):
            root, growth = theta[first + c], members[c] / persons
            # Newton's step for a class is at least this long, so a wanted class need not crawl back from nothing.
            share = max(prior[c] * growth, (growth - 1) / (persons * growth**2 + 1))
            point[GRADIENT, first + c] = 2 * persons * root * (growth - 1)
            point[STEP, first + c] = math.copysign(math.sqrt(share), root) - root
            if growth > 1:
                pull = max(pull, persons * (growth - 1) ** 2 * min(EMPTY_PULL, 1 / (persons * prior[c]) ** 2))
    curve_steps(layout, theta, seen.p, seen.answers, point[GRADIENT], point[STEP])
    return loglik, pull


@inner
def curvature_pays(patterns: Patterns, layout: Layout) -> bool:
    """Inverting it must cost about an E-step. And where classes are thinly filled, emptying some early can end on a
    lower hill than EM would climb."""
    groups, classes, _ = layout.cell.shape
    is_cheap = groups * classes**2 <= min(2 * patterns.nodes.size, MAX_CURVATURE)
    return not len(layout.levels) and is_cheap and len(patterns.pattern) >= PERSONS_A_CLASS * groups * classes


@inner
def measure(patterns: Patterns, layout: Layout, work: Work, seen: Expected, theta: np.ndarray, out: np.ndarray) -> None:
    """Each group's inverse curvature, (groups, classes, classes), at the last point visited."""
    groups, classes, _ = layout.cell.shape
    for group in range(groups):
        spread_cells(layout.cell[group], seen.p, work.chance)
        for c in range(classes):
            work.prior[c] = seen.prior[group, c]
        roots = theta[layout.parameters[-1] + group * classes :]
        inverse_curvature(patterns, work, group, roots, seen.members[group], out[group])


@inner
def remember(old: np.ndarray, new: np.ndarray, history: np.ndarray, pairs: int) -> float:
    """How much the surface bends down between two points. If it does, their difference is the next of `pairs`."""
    bend = 0.0
    for k in range(old.shape[1]):
        bend += (new[THETA, k] - old[THETA, k]) * (old[GRADIENT, k] - new[GRADIENT, k])
    if bend > 0:
        for row in range(3):
            for k in range(old.shape[1]):
                history[pairs % MEMORY, row, k] = new[row, k] - old[row, k]
    return bend


@inner
def direct(point: np.ndarray, history: np.ndarray, pairs: int, inverse: np.ndarray, direction: np.ndarray) -> float:
    """The quasi-Newton direction from the latest of `pairs` differences, and the gain that it promises.

    `inverse` is each group's inverse curvature, or empty.
    """
    size = len(direction)
    rest = np.zeros(size + 2 * MEMORY)
    alpha, bends = rest[size : size + MEMORY], rest[size + MEMORY :]
    for k in range(size):
        rest[k], direction[k] = point[GRADIENT, k], point[STEP, k]
    oldest = max(0, pairs - MEMORY)
    for age in range(pairs - 1, oldest - 1, -1):
        i = age % MEMORY
        along, bend = 0.0, 0.0
        for k in range(size):
            along += history[i, THETA, k] * rest[k]
            bend += history[i, THETA, k] * history[i, GRADIENT, k]
        along /= bend
        alpha[i], bends[i] = along, bend
        for k in range(size):
            rest[k] -= along * history[i, GRADIENT, k]
            direction[k] -= along * history[i, STEP, k]
    groups, classes, _ = inverse.shape
    for group in range(groups):
        first = size - (groups - group) * classes
        own = rest[first:]
        for c in range(classes):
            if abs(point[STEP, first + c]) <= abs(point[THETA, first + c]):  # a class that leaps from nothing goes on
                along = 0.0
                for other in range(classes):
                    along += inverse[group, c, other] * own[other]
                direction[first + c] = along
    for age in range(oldest, pairs):
        i = age % MEMORY
        along = 0.0
        for k in range(size):
            along += history[i, GRADIENT, k] * direction[k]
        along = alpha[i] + along / bends[i]
        for k in range(size):
            direction[k] -= along * history[i, THETA, k]
    gain = 0.0
    for k in range(size):
        gain += point[GRADIENT, k] * direction[k]
    return gain


@kernel
def climb(
    patterns: Patterns, layout: Layout, start: np.ndarray, tolerance: float, limit: int, plain: int
) -> tuple[np.ndarray, float, int, bool, Expected]:
    """Parameters, log-likelihood, E-steps taken, convergence and expectations. The likelihood never falls.

    The first `plain` steps are EM's own, so that a rough start ends on the hill that EM would climb.
    """
    groups, classes, items = layout.cell.shape
    size, seen = len(start), nothing_seen(layout)
    work = workspace(len(patterns.parent), len(patterns.weight), items, classes)
    best, trial, history = np.zeros((3, size)), np.zeros((3, size)), np.zeros((MEMORY, 3, size))
    direction, safe = np.zeros(size), np.zeros(size)
    for k in range(size):
        trial[THETA, k] = start[k]
    loglik, gain, length, boost = -math.inf, 0.0, 1.0, 1.0
    rise = earlier = math.inf
    pairs, calm, steps, due = 0, 0, 0, FIRST_CURVATURE
    pays = curvature_pays(patterns, layout)
    inverse = np.zeros((0, 0, 0))
    while True:
        reached, pull = visit(patterns, layout, work, seen, trial)
        steps += 1
        if reached >= loglik - 1e-13 * abs(loglik) or length == 0:
            bend = remember(best, trial, history, pairs) if steps > 1 else 0.0
            pairs += bend > 0
            # Where the surface is straight or bends up, as beside a saddle, lengthen the stride.
            boost = 2 * length if steps > plain and bend < 0.1 * gain * length else 1.0
            best, trial = trial, best
            crawls, earlier, rise = reached - loglik > CRAWL * earlier, rise, reached - loglik
            if pays and steps >= due and gain > FAR * tolerance and crawls:
                inverse, due = np.zeros((groups, classes, classes)), 2 * steps
                measure(patterns, layout, work, seen, best[THETA], inverse)
            gain = direct(best, history, pairs if steps >= plain else 0, inverse, direction)
            if not gain > 0:
                pairs, inverse = 0, inverse[:0]
                gain = direct(best, history, pairs, inverse, direction)
            calm = calm + 1 if max(gain, reached - loglik, pull) < tolerance else 0
            loglik, length = reached, boost
            if calm == 3 or steps >= limit:
                return best[THETA], loglik, steps, calm == 3, seen
        elif length < 0.05 and pairs:
            pairs, length, inverse = 0, 1.0, inverse[:0]
            gain = direct(best, history, pairs, inverse, direction)
        else:  # back to the top of the parabola through what is known, or to the best point itself
            top = gain * length / (2 * (gain * length + loglik - reached))
            length = length * (min(top, 0.5) if top > 0.1 else 0.1) if 1e-9 < length < math.inf else 0.0
        for k in range(size):
            safe[k] = best[THETA, k] + min(length, 1.0) * best[STEP, k]
            trial[THETA, k] = best[THETA, k] + length * direction[k]
        confine(layout, trial[THETA], safe)
