"""The Gibbs sampler, and posterior predictive checks that are summed as it runs.

Constants are passed as NumPy scalars: for a bare `True` or `0`, Numba would compile the kernel called a second time.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel
from studyrunner.cdm._kernels.divergence import divergence
from studyrunner.cdm._kernels.draws import draw_answers, draw_tile_classes, splitmix
from studyrunner.cdm._kernels.estep import Workspace, add_expected_counts, e_step, fold, tile_likelihoods
from studyrunner.cdm._kernels.mstep import fill_answer_probabilities
from studyrunner.cdm._kernels.patterns import Patterns, encode
from studyrunner.cdm._kernels.slice_sampling import MonotoneItems, update_items
from studyrunner.cdm._kernels.vectors import LANES, whole_vectors
from studyrunner.cdm.models.arrays import SMALLEST_ROOT

MARGIN = 1e-9  # a prior that piles up at 0 or 1 must not reach it
TRIES = 4  # pairs of Beta draws before slice sampling takes over; any number gives the same posterior


class Chain(NamedTuple):
    """What a chain needs and where it stands."""

    patterns: Patterns  # not merged
    work: Workspace
    latent_group: np.ndarray  # (classes, items)
    shapes: np.ndarray  # (items, 2, 2): if all have a rule, each latent group's Beta prior, as wrong and right answers
    later_steps: np.ndarray  # the columns that only those who passed the column before can answer
    concentration: np.ndarray  # (classes,): the Dirichlet prior
    state: np.ndarray  # (latent groups + classes,): the probabilities
    classes: np.ndarray  # (persons,)
    counts: np.ndarray  # (2 × items, padded): the answers of those drawn into each class
    replicated_work: Workspace  # for replicated data: `work`, with counts of its own


@kernel
def count_by_class(patterns: Patterns, classes: np.ndarray, tally: np.ndarray, counts: np.ndarray) -> None:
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
    if not MARGIN <= low < high <= 1 - MARGIN:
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
        a, b = max(a, MARGIN), min(b, 1 - MARGIN)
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


@inner
def _update_rule_items(rng: np.random.Generator, chain: Chain) -> None:
    """Conjugate draws. Item j has the latent groups 2j (guess) and 2j + 1 (one less slip)."""
    counts, latent_group, state, shape = chain.counts, chain.latent_group, chain.state, np.zeros((2, 2))
    for item in range(latent_group.shape[1]):
        for answer in range(2):
            everyone = masters = 0.0
            for c in range(len(latent_group)):
                everyone += counts[2 * item + answer, c]
                masters += counts[2 * item + answer, c] * (latent_group[c, item] & 1)
            shape[0, answer] = chain.shapes[item, 0, answer] + everyone - masters
            shape[1, answer] = chain.shapes[item, 1, answer] + masters
        state[2 * item], state[2 * item + 1] = _ordered_betas(rng, shape, state[2 * item], state[2 * item + 1])


@inner
def _replicate(seed: int, chain: Chain, success: np.ndarray, responses: np.ndarray) -> None:
    """Redraw the answers to the items that each person was given, and with them which steps are reached."""
    for step in chain.later_steps:
        for n in range(len(responses)):
            responses[n, step] = responses[n, step - 1]
    draw_answers(seed, success, chain.classes, responses)
    for step in chain.later_steps:
        for n in range(len(responses)):
            responses[n, step] = responses[n, step] if responses[n, step - 1] == 1 else -1


@kernel
def sweep(
    rng: np.random.Generator,
    chain: Chain,
    monotone_items: MonotoneItems | None,
    draws: np.ndarray,
    replicated_responses: np.ndarray,
    width: int,
    powers: np.ndarray,
    with_pseudo_counts: bool,
    sums: np.ndarray,
) -> None:
    """Fill `draws` (draws, latent groups + classes), and check each against replicated data by each of `powers`.

    `monotone_items` is None if every item has a rule. Numba then compiles no slice sampler.

    `sums` is (2, 2, powers, items). For the drawn classes, and then for pseudo-counts, it gains the realised statistic
    and the number of times that the replicated one was no smaller.
    """
    patterns, work, latent_group, state = chain.patterns, chain.work, chain.latent_group, chain.state
    classes, counts, prior, replicated_work = chain.classes, chain.counts, work.prior, chain.replicated_work
    n_classes, items = latent_group.shape
    persons, first_class = len(classes), len(state) - n_classes
    replicated_counts, by_item = np.zeros(counts.shape), np.zeros((items, n_classes))
    success = np.zeros((n_classes, whole_vectors(items)))
    realised, replicated = np.zeros(items), np.zeros(items)
    sizes = np.zeros(1, np.intp)
    sizes[0] = persons
    key = np.int64(rng.random() * 2.0**63)
    for draw in range(len(draws)):
        fill_answer_probabilities(latent_group, state, work.answer_probabilities)
        for c in range(n_classes):
            prior[c] = state[first_class + c]
        seed = splitmix(key, 2 * draw)
        for first in range(0, persons, len(work.scale)):
            last = min(first + len(work.scale), persons)
            tile_likelihoods(patterns, work, first, last)
            draw_tile_classes(seed, work, first, last, classes)
            if with_pseudo_counts:
                add_expected_counts(patterns, work, first, last, first == 0)
        count_by_class(patterns, classes, work.tally, counts)

        if len(powers):
            for c in range(n_classes):
                for item in range(items):
                    success[c, item] = by_item[item, c] = state[latent_group[c, item]]
            _replicate(splitmix(key, 2 * draw + 1), chain, success, replicated_responses)
            replicated_patterns = encode(replicated_responses, width, sizes, np.bool_(False))
            count_by_class(replicated_patterns, classes, replicated_work.tally, replicated_counts)
            if with_pseudo_counts:
                e_step(replicated_patterns, replicated_work, np.intp(0))
            for kind in range(1 + with_pseudo_counts):
                for k, power in enumerate(powers):
                    divergence(work.counts if kind else counts, by_item, power, realised)
                    divergence(replicated_work.counts if kind else replicated_counts, by_item, power, replicated)
                    for item in range(items):
                        sums[kind, 0, k, item] += realised[item]
                        sums[kind, 1, k, item] += replicated[item] >= realised[item] * (1 - 1e-12)

        if monotone_items is None:
            _update_rule_items(rng, chain)
        else:
            update_items(rng, monotone_items, latent_group, counts, state)
        for c in range(n_classes):
            state[first_class + c] = chain.concentration[c]
        for n in range(persons):
            state[np.uintp(first_class + classes[n])] += 1
        total = 0.0
        for c in range(n_classes):
            state[first_class + c] = rng.standard_gamma(state[first_class + c])
            total += state[first_class + c]
        for c in range(n_classes):
            state[first_class + c] = max(state[first_class + c] / total, SMALLEST_ROOT**2)
        for k in range(len(state)):
            draws[draw, k] = state[k]
