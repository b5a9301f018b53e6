"""The Gibbs sampler for DINA and DINO, and posterior predictive checks that are summed as it runs.

Constants are passed as NumPy scalars: for a bare `True` or `0`, Numba would compile the kernel called a second time.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel
from studyrunner.cdm._kernels.divergence import divergence
from studyrunner.cdm._kernels.draws import mixed, pick, respond
from studyrunner.cdm._kernels.estep import Work, e_step, fold, gather, weigh
from studyrunner.cdm._kernels.mstep import LEAST_ROOT, spread_cells
from studyrunner.cdm._kernels.patterns import Patterns, encode
from studyrunner.cdm._kernels.vectors import LANES, whole_vectors

EDGE = 1e-9  # a prior that piles up at 0 or 1 must not reach it
TRIES = 4


class Chain(NamedTuple):
    """What a chain needs and where it stands. Item j has the cells 2j (guess) and 2j + 1 (one less slip)."""

    patterns: Patterns  # not merged
    work: Work
    cell: np.ndarray  # (classes, items)
    shapes: np.ndarray  # (2, 2): each cell's Beta prior, as wrong and right answers
    concentration: np.ndarray  # (classes,): the Dirichlet prior
    state: np.ndarray  # (cells + classes,): the probabilities
    classes: np.ndarray  # (persons,)
    counts: np.ndarray  # (2 × items, padded): the answers of those drawn into each class
    other: Work  # for replicated data: `work`, with counts of its own


@kernel
def classified(patterns: Patterns, classes: np.ndarray, tally: np.ndarray, counts: np.ndarray) -> None:
    """Count answers by class, through the same nodes as the E-step."""
    nodes, blocks = patterns.nodes, counts.shape[1] // LANES
    links = np.zeros(blocks + len(classes), np.intp)  # a list of each block's persons: its head, then each one's next
    for n in range(len(classes)):
        links[blocks + n], links[classes[n] // LANES] = links[classes[n] // LANES], blocks + n
    for block in range(blocks):
        link = links[block]
        while link:
            n, link = link - blocks, links[link]
            for chunk in range(nodes.shape[1]):
                tally[np.uintp(nodes[n, chunk] + (classes[n] & LANES - 1))] += 1
        fold(patterns, tally, counts, block * LANES, np.bool_(True))


@inner
def _log_density(low: float, high: float, shape: np.ndarray) -> float:
    if not EDGE <= low < high <= 1 - EDGE:
        return -math.inf
    return (
        (shape[0, 0] - 1) * math.log(1 - low)
        + (shape[0, 1] - 1) * math.log(low)
        + (shape[1, 0] - 1) * math.log(1 - high)
        + (shape[1, 1] - 1) * math.log(high)
    )


@kernel
def _ordered_betas(rng: np.random.Generator, shape: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Two Beta draws, the first below the second.

    If a few tries all come out in the wrong order, slice steps (Neal, 2003) move the current pair instead: each
    alone, then both. Which of the two happens does not depend on the pair, so the posterior is kept exactly.
    """
    for _ in range(TRIES):
        a, b = rng.standard_gamma(shape[0, 1]), rng.standard_gamma(shape[1, 1])
        a, b = a / (a + rng.standard_gamma(shape[0, 0])), b / (b + rng.standard_gamma(shape[1, 0]))
        a, b = max(a, EDGE), min(b, 1 - EDGE)
        if a < b:
            return a, b
    for move in range(1, 4):
        first, second = move & 1, move >> 1
        level = _log_density(low, high, shape) + math.log(1 - rng.random())
        left = -rng.random() * 2
        right = left + 2
        while True:
            shift = left + rng.random() * (right - left)
            if _log_density(low + first * shift, high + second * shift, shape) >= level:
                break
            left, right = (shift, right) if shift < 0 else (left, shift)
        low, high = low + first * shift, high + second * shift
    return low, high


@kernel
def sweep(
    rng: np.random.Generator,
    chain: Chain,
    draws: np.ndarray,
    replica: np.ndarray,
    width: int,
    powers: np.ndarray,
    soft: bool,
    sums: np.ndarray,
) -> None:
    """Fill `draws` (draws, cells + classes). For each of `powers`, check each draw against data redrawn in `replica`.

    `sums` is (2, 2, powers, items): for the drawn classes and, if `soft`, for pseudo-counts, the realised statistic
    and the number of times that the replicated one was no smaller.
    """
    patterns, work, cell, state, classes = chain.patterns, chain.work, chain.cell, chain.state, chain.classes
    counts, prior = chain.counts, work.prior
    count, items = cell.shape
    persons, cells = len(classes), 2 * items
    other, again, by_item = chain.other, np.zeros(counts.shape), np.zeros((items, count))
    success = np.zeros((count, whole_vectors(items)))
    shape, realised, replicated = np.zeros((2, 2)), np.zeros(items), np.zeros(items)
    sizes = np.zeros(1, np.intp)
    sizes[0] = persons
    key = np.int64(rng.random() * 2.0**63)
    for draw in range(len(draws)):
        spread_cells(cell, state, work.chance)
        for c in range(count):
            prior[c] = state[cells + c]
        seed = mixed(key, 2 * draw)
        for first in range(0, persons, len(work.scale)):
            last = min(first + len(work.scale), persons)
            weigh(patterns, work, first, last)
            pick(seed, work, first, last, classes)
            if soft:
                gather(patterns, work, first, last, first == 0)
        classified(patterns, classes, work.tally, counts)

        if len(powers):
            for c in range(count):
                for item in range(items):
                    success[c, item] = by_item[item, c] = state[cell[c, item]]
            respond(mixed(key, 2 * draw + 1), success, classes, replica)
            repeat = encode(replica, width, sizes, np.bool_(False))
            classified(repeat, classes, other.tally, again)
            if soft:
                e_step(repeat, other, np.intp(0))
            for kind in range(1 + soft):
                for k, power in enumerate(powers):
                    divergence(work.counts if kind else counts, by_item, power, realised)
                    divergence(other.counts if kind else again, by_item, power, replicated)
                    for item in range(items):
                        sums[kind, 0, k, item] += realised[item]
                        sums[kind, 1, k, item] += replicated[item] >= realised[item] * (1 - 1e-12)

        for item in range(items):
            for answer in range(2):
                everyone = masters = 0.0
                for c in range(count):
                    everyone += counts[2 * item + answer, c]
                    masters += counts[2 * item + answer, c] * (cell[c, item] & 1)
                shape[0, answer] = chain.shapes[0, answer] + everyone - masters
                shape[1, answer] = chain.shapes[1, answer] + masters
            state[2 * item], state[2 * item + 1] = _ordered_betas(rng, shape, state[2 * item], state[2 * item + 1])
        for c in range(count):
            state[cells + c] = chain.concentration[c]
        for n in range(persons):
            state[np.uintp(cells + classes[n])] += 1
        total = 0.0
        for c in range(count):
            state[cells + c] = rng.standard_gamma(state[cells + c])
            total += state[cells + c]
        for c in range(count):
            state[cells + c] = max(state[cells + c] / total, LEAST_ROOT**2)
        for k in range(len(state)):
            draws[draw, k] = state[k]
