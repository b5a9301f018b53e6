"""The search for a better Q-matrix, which changes one row at a time and refits."""

import math

import numpy as np
from scipy.special import chdtri

from studyrunner.cdm.candidates import hopes
from studyrunner.cdm.design import Design, design
from studyrunner.cdm.estimation import Solution
from studyrunner.cdm.models import bits
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.results import ALPHA
from studyrunner.cdm.warm import TOLERANCE, reshaped

PATIENCE = 10  # a round ends when so many candidates in a row, the most hopeful first, fail to pay
HOPELESS = -20.0  # or at this expected gain, which understates the true gain but not by so much
ROUNDS = 10


def search(solution: Solution, progress: Progress | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The Q-matrix where no single change pays, and the log-likelihood that each item's changes gained."""
    given, price = solution.design, math.log(len(solution.responses)) / 2
    gains, worth = np.zeros(len(given.q)), solution.loglik
    for _ in range(ROUNDS):
        rows, hope = hopes(solution, price)
        order = np.argsort(-hope, axis=None)[: np.count_nonzero(hope > HOPELESS)]
        changed, misses = set(), 0
        for done, (item, place) in enumerate(zip(*np.unravel_index(order, hope.shape), strict=True)):
            if misses == PATIENCE:
                break
            q = solution.design.q.copy()
            q[item] = bits(rows[item, place : place + 1], q.shape[1])
            if item in changed or not q.any(axis=0).all():
                continue
            plan = design(
                q, given.models, structure=given.structure, hierarchy=given.hierarchy, monotone=given.monotone
            )
            other, misses = reshaped(solution, plan), misses + 1
            if (found := other.loglik - _cost(given, plan, price)) > worth + TOLERANCE:
                gains[item] += other.loglik - solution.loglik
                solution, worth, misses = other, found, 0
                changed.add(item)
            if progress:
                progress(done, done + PATIENCE - misses)
        if not changed:
            break
    return solution.design.q, gains * (solution.design.q != given.q).any(axis=1)


def _cost(given: Design, other: Design, price: float) -> float:
    """In log-likelihood: `price` for each changed row and each added parameter.

    A row that only drops attributes, and parameters with them, earns what a likelihood-ratio test would let it lose.
    """
    added = np.diff(other.layout.parameters - given.layout.parameters)[: len(given.q)]
    dropped = (other.q <= given.q).all(axis=1) & (added < 0)
    changed = (other.q != given.q).any(axis=1) & ~dropped
    return price * (1 + added[changed].clip(0)).sum() - chdtri(-added[dropped], ALPHA).sum() / 2
