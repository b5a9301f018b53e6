"""The E-step of every model: from success probabilities by item and class to the likelihood and expected counts.

Person i has the likelihood Lᵢ(c) = Πⱼ P(xᵢⱼ | c) in class c, the marginal likelihood Lᵢ = Σ_c π(c) Lᵢ(c), and the
posterior π(c) Lᵢ(c) / Lᵢ. An expected count is the sum of the posteriors of those who gave an answer.

The likelihood of each node of the tree of answers (see `patterns`) is tabulated once, so that Lᵢ(c) takes one product
for each chunk of items, and no `exp` or `log`. Posteriors are added at the same nodes, and folded back down the tree.
Classes are taken a *block* of `LANES` at a time, and persons a *tile* of up to `TILE`. Only one block's table exists,
so that it stays in the nearest cache however many classes there are. After each *stretch* of items the products are
rescaled by a power of two, so that a long test does not underflow.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place, in_place_kernel
from studyrunner.cdm._kernels.patterns import TILE, TILE_FLOATS, Patterns
from studyrunner.cdm._kernels.vectors import (
    FLUSH_TO_ZERO,
    LANES,
    aligned,
    broadcast,
    load,
    store,
    swap_float_mode,
    total,
    whole_vectors,
)

MANTISSA, ONE = 2**52 - 1, 1023 << 52  # the bits of a float


class Workspace(NamedTuple):
    """An E-step's input, output and scratch. Classes are padded to whole blocks of `LANES`, with probability 0."""

    answer_probabilities: np.ndarray  # in, (2 × items, padded): item j's wrong answer in row 2j, its right one below
    prior: np.ndarray  # in, (padded,)
    counts: np.ndarray  # out, (2 × items, padded): the expected persons who gave each answer
    persons: np.ndarray  # out, (padded,): persons in each class
    squares: np.ndarray  # out, (padded,): the sum of their squared posteriors
    table: np.ndarray  # (nodes, LANES), flat: each node's likelihood in one block
    tally: np.ndarray  # the same: persons at each node; empty between uses
    joint: np.ndarray  # (blocks, tile, LANES), flat: in proportion to each person's posterior
    sums: np.ndarray  # (tile, LANES), flat: `joint` summed over blocks
    exponents: np.ndarray  # (blocks, tile): the powers of two that were taken out of a long test's `joint`
    scale: np.ndarray  # (tile,): it turns `joint` into the posterior


def workspace(nodes: int, persons: int, items: int, classes: int) -> Workspace:
    padded = whole_vectors(classes)
    tile = max(1, min(persons, TILE, TILE_FLOATS // padded))
    # All are cut from one allocation. Each but the last is a whole number of vectors, and so starts on a cache line.
    by_class, by_node = (4 * items + 3 + tile) * padded, nodes * LANES
    memory = aligned(by_class + 2 * by_node + tile * (LANES + 1 + padded // LANES))
    rows, rest = memory[:by_class].reshape(-1, padded), memory[by_class:]
    by_person = rest[2 * by_node + tile * LANES :].reshape(-1, tile)
    return Workspace(
        answer_probabilities=rows[3 : 3 + 2 * items],
        prior=rows[0],
        counts=rows[3 + 2 * items : 3 + 4 * items],
        persons=rows[1],
        squares=rows[2],
        table=rest[:by_node],
        tally=rest[by_node : 2 * by_node],
        joint=rows[3 + 4 * items :].ravel(),
        sums=rest[2 * by_node : 2 * by_node + tile * LANES],
        exponents=by_person[1:],
        scale=by_person[0],
    )


@in_place
def tabulate(patterns: Patterns, answer_probabilities: np.ndarray, block: int, table: np.ndarray) -> None:
    """Each node's likelihood in one block of classes: its parent's, times the probability of its last answer."""
    parent, answer, padded = patterns.parent, patterns.answer, answer_probabilities.shape[1]
    store(table, 0, broadcast(1.0))
    for node in range(1, len(parent)):
        store(
            table,
            node * LANES,
            load(table, parent[node] * LANES) * load(answer_probabilities, answer[node] * padded + block),
        )


@in_place_kernel
def log_and_invert(likelihoods: np.ndarray, weight: np.ndarray) -> float:
    """The weighted sum of a tile's logarithms; each likelihood then becomes its reciprocal.

    Patterns of weight 1 share one logarithm: exponents are summed, and 1,024 mantissas multiply without overflow.
    """
    product, exponent, others = 1.0, 0, 0.0
    for n in range(len(weight)):
        if weight[n] != 1:
            others += (weight[n] - 1) * math.log(likelihoods[n])
    for n in range(len(weight)):
        bits = np.float64(likelihoods[n]).view(np.int64)
        product *= np.int64(bits & MANTISSA | ONE).view(np.float64)
        exponent += int((bits - ONE) >> 52)
        likelihoods[n] = 1 / likelihoods[n]
        others += 0 * likelihoods[n]  # a likelihood of 0 or NaN, whose bits look like any other's, makes this NaN
    return math.log(product) + exponent * math.log(2) + others


@in_place_kernel
def tile_likelihoods(patterns: Patterns, work: Workspace, first: int, last: int) -> float:
    """Fill `joint`, `sums` and `scale` for one tile of patterns, and return their log-likelihood."""
    nodes, weight, stretch = patterns.nodes[first:last], patterns.weight[first:last], patterns.stretch
    table, joint, sums, scale, exponents = work.table, work.joint, work.sums, work.scale, work.exponents
    loglik, is_long, mode = 0.0, nodes.shape[1] > stretch, swap_float_mode(FLUSH_TO_ZERO)
    for block in range(len(exponents)):
        tabulate(patterns, work.answer_probabilities, block * LANES, table)
        row, prior = block * LANES * len(scale), load(work.prior, block * LANES)
        for start in range(0, nodes.shape[1], stretch):
            for n in range(len(nodes)):
                value = load(joint, row + n * LANES) if start else prior
                for chunk in range(start, min(start + stretch, nodes.shape[1])):
                    value = value * load(table, nodes[n, np.uintp(chunk)])
                if is_long:
                    exponent = (np.float64(total(value)).view(np.int64) - ONE) >> 52
                    exponents[block, n] = exponent + (exponents[block, n] if start else 0)
                    value = value * broadcast(power_of_two(-exponent))
                else:
                    store(sums, n * LANES, value + load(sums, n * LANES) if block else value)
                store(joint, row + n * LANES, value)
    for n in range(len(nodes) * is_long):  # each block has its own power of two, and all now take the largest
        largest, running = exponents[0, n], broadcast(0.0)
        for block in range(len(exponents)):
            largest = max(largest, exponents[block, n])
        for block in range(len(exponents)):
            place = (block * len(scale) + n) * LANES
            store(joint, place, load(joint, place) * broadcast(power_of_two(exponents[block, n] - largest)))
            running = running + load(joint, place)
        store(sums, n * LANES, running)
        loglik += weight[n] * largest * math.log(2)
    for n in range(len(nodes)):
        scale[n] = total(load(sums, n * LANES))
    swap_float_mode(mode)
    return loglik + log_and_invert(scale, weight)


@in_place
def power_of_two(exponent: float) -> float:
    """Made from its bits. It is 0 where it would underflow."""
    return np.int64(max(int(exponent) + 1023, 0) << 52).view(np.float64)


@in_place
def fold(patterns: Patterns, tally: np.ndarray, counts: np.ndarray, block: int, is_first: bool) -> None:
    """Move the persons at nodes into one block's `counts` of answers, which start from nothing if `is_first`."""
    parent, answer, padded = patterns.parent, patterns.answer, counts.shape[1]
    for row in range(len(counts) * is_first):
        store(counts, row * padded + block, broadcast(0.0))
    for node in range(len(parent) - 1, 0, -1):
        value = load(tally, node * LANES)
        store(tally, node * LANES, broadcast(0.0))
        above, count = parent[node] * LANES, answer[node] * padded + block
        store(tally, above, load(tally, above) + value)
        store(counts, count, load(counts, count) + value)
    store(tally, 0, broadcast(0.0))


@in_place
def add_expected_counts(patterns: Patterns, work: Workspace, first: int, last: int, is_first: bool) -> None:
    """Add the posteriors of the tile that `tile_likelihoods` last took to `counts`, `persons` and `squares`."""
    nodes, weight = patterns.nodes[first:last], patterns.weight[first:last]
    tally, joint, scale, stretch = work.tally, work.joint, work.scale, patterns.stretch
    mode = swap_float_mode(FLUSH_TO_ZERO)
    for block in range(0, len(work.prior), LANES):
        for start in range(0, nodes.shape[1], stretch):  # so that only a stretch's nodes need stay in the cache
            row, persons = block * len(scale), broadcast(0.0) if is_first else load(work.persons, block)
            squares = broadcast(0.0) if is_first else load(work.squares, block)
            for n in range(len(nodes)):
                posterior = load(joint, row + n * LANES) * broadcast(scale[n])
                value = posterior * broadcast(weight[n])
                persons, squares = persons + value, squares + value * posterior
                for chunk in range(start, min(start + stretch, nodes.shape[1])):
                    node = nodes[n, np.uintp(chunk)]
                    store(tally, node, load(tally, node) + value)
        store(work.persons, block, persons)
        store(work.squares, block, squares)
        fold(patterns, tally, work.counts, block, is_first)
    swap_float_mode(mode)


@in_place_kernel
def e_step(patterns: Patterns, work: Workspace, group: int) -> float:
    """One group's log-likelihood at `answer_probabilities` and `prior`; fills `counts`, `persons` and `squares`."""
    loglik, start, end = 0.0, patterns.bounds[group], patterns.bounds[group + 1]
    for first in range(start, end, len(work.scale)):
        last = min(first + len(work.scale), end)
        loglik += tile_likelihoods(patterns, work, first, last)
        add_expected_counts(patterns, work, first, last, first == start)
    return loglik
