"""The E-step of every model: from success probabilities by item and class to likelihood and expected counts.

Each node's likelihood is tabulated once, so a person's posterior is one product a chunk, with no `exp` or `log`.
Counts gather at the same nodes and fold back down the tree. Classes go a block of `LANES` at a time, and only that
block's table exists, so it stays in the nearest cache however many classes there are. Persons go a tile at a time.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel
from studyrunner.cdm._kernels.patterns import RESCALE_ITEMS, TILE, TILE_FLOATS, WIDEST, Patterns
from studyrunner.cdm._kernels.vectors import LANES, aligned, load, spread, store, total, whole_vectors

MANTISSA, ONE = 2**52 - 1, 1023 << 52  # the bits of a float


class Work(NamedTuple):
    """An E-step's input, output and scratch. Classes are padded to whole blocks of `LANES`, with probability 0."""

    chance: np.ndarray  # in, (2 × items, padded): of a wrong answer to item j in row 2j, of a right one below it
    prior: np.ndarray  # in, (padded,)
    counts: np.ndarray  # out, (2 × items, padded): persons who gave each answer, laid out as `chance`
    members: np.ndarray  # out, (padded,): persons in each class
    table: np.ndarray  # (nodes, LANES), flat: each node's likelihood in one block
    tally: np.ndarray  # the same: persons at each node; empty between uses
    joint: np.ndarray  # (blocks, tile, LANES), flat: in proportion to each person's posterior
    sums: np.ndarray  # (tile, LANES), flat: `joint` summed over blocks
    scales: np.ndarray  # (stretches, tile), the last stretch first: their product is one over a person's likelihood
    scale: np.ndarray  # (tile,): their first row, which turns `joint` into the posterior


@kernel
def workspace(nodes: int, persons: int, items: int, classes: int) -> Work:
    padded = whole_vectors(classes)
    tile = max(1, min(persons, TILE, TILE_FLOATS // padded))
    stretches = items // (RESCALE_ITEMS - WIDEST) + 2
    scales = aligned(stretches * tile).reshape(stretches, tile)
    return Work(
        aligned(2 * items * padded).reshape(2 * items, padded),
        aligned(padded),
        aligned(2 * items * padded).reshape(2 * items, padded),
        aligned(padded),
        aligned(nodes * LANES),
        aligned(nodes * LANES),
        aligned(tile * padded),
        aligned(tile * LANES),
        scales,
        scales[0],
    )


@inner
def tabulate(patterns: Patterns, chance: np.ndarray, block: int, table: np.ndarray) -> None:
    """Each node's likelihood in one block of classes: its parent's, times the chance of its last answer."""
    parent, answer, padded = patterns.parent, patterns.answer, chance.shape[1]
    store(table, 0, spread(1.0))
    for node in range(1, len(parent)):
        store(table, node * LANES, load(table, parent[node] * LANES) * load(chance, answer[node] * padded + block))


@kernel
def log_and_invert(likelihoods: np.ndarray, weight: np.ndarray) -> float:
    """The weighted sum of a tile's logarithms; each likelihood then becomes its reciprocal.

    Lone persons share one logarithm: exponents are summed, and 1,024 mantissas multiply without overflow.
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


@kernel
def weigh(patterns: Patterns, work: Work, first: int, last: int) -> float:
    """Fill `joint`, `sums` and `scales` for one tile of patterns, and return their log-likelihood."""
    nodes, weight = patterns.nodes[first:last], patterns.weight[first:last]
    table, joint, sums = work.table, work.joint, work.sums
    loglik = 0.0
    for start in range(0, nodes.shape[1], patterns.stretch):
        stop, later = min(start + patterns.stretch, nodes.shape[1]), (nodes.shape[1] - start - 1) // patterns.stretch
        scale, before = work.scales[later], work.scales[later + 1]
        for block in range(0, len(work.prior), LANES):
            tabulate(patterns, work.chance, block, table)
            row, prior = block * len(scale), load(work.prior, block)
            for n in range(len(nodes)):
                value = load(joint, row + n * LANES) * spread(before[n]) if start else prior
                for chunk in range(start, stop):
                    value = value * load(table, nodes[n, np.uintp(chunk)])
                store(joint, row + n * LANES, value)
                store(sums, n * LANES, value + load(sums, n * LANES) if block else value)
        for n in range(len(nodes)):
            scale[n] = total(load(sums, n * LANES))
        loglik += log_and_invert(scale, weight)
    return loglik


@inner
def fold(patterns: Patterns, tally: np.ndarray, counts: np.ndarray, block: int, fresh: bool) -> None:
    """Move the persons at nodes into one block's `counts` of answers, which start from nothing if `fresh`."""
    parent, answer, padded = patterns.parent, patterns.answer, counts.shape[1]
    for row in range(len(counts) * fresh):
        store(counts, row * padded + block, spread(0.0))
    for node in range(len(parent) - 1, 0, -1):
        value = load(tally, node * LANES)
        store(tally, node * LANES, spread(0.0))
        above, count = parent[node] * LANES, answer[node] * padded + block
        store(tally, above, load(tally, above) + value)
        store(counts, count, load(counts, count) + value)
    store(tally, 0, spread(0.0))


@inner
def gather(patterns: Patterns, work: Work, first: int, last: int, fresh: bool) -> None:
    """Add a weighed tile's posteriors to `counts` and `members`."""
    nodes, weight = patterns.nodes[first:last], patterns.weight[first:last]
    tally, joint, scale = work.tally, work.joint, work.scale
    for block in range(0, len(work.prior), LANES):
        row, members = block * len(scale), spread(0.0) if fresh else load(work.members, block)
        for n in range(len(nodes)):
            value = load(joint, row + n * LANES) * spread(scale[n] * weight[n])
            members = members + value
            for chunk in range(nodes.shape[1]):
                store(tally, nodes[n, chunk], load(tally, nodes[n, chunk]) + value)
        store(work.members, block, members)
        fold(patterns, tally, work.counts, block, fresh)


@kernel
def e_step(patterns: Patterns, work: Work, group: int) -> float:
    """One group's log-likelihood at `chance` and `prior`; fills `counts` and `members`."""
    loglik, start, end = 0.0, patterns.bounds[group], patterns.bounds[group + 1]
    for first in range(start, end, len(work.scale)):
        last = min(first + len(work.scale), end)
        loglik += weigh(patterns, work, first, last)
        gather(patterns, work, first, last, first == start)
    return loglik


@kernel
def demand(patterns: Patterns, work: Work, group: int, chance: np.ndarray, sums: np.ndarray) -> None:
    """For classes outside the model, add to `sums` each person's likelihood in the class over that under the model.

    Where a sum passes the number of persons, the class would raise the likelihood. No posterior is kept and nothing is
    counted, so this takes a fraction of an E-step over the same classes.
    """
    start, end, stretch = patterns.bounds[group], patterns.bounds[group + 1], patterns.stretch
    stretches = (patterns.nodes.shape[1] + stretch - 1) // stretch
    for first in range(start, end, len(work.scale)):
        last = min(first + len(work.scale), end)
        weigh(patterns, work, first, last)
        nodes, weight, table, scales = patterns.nodes[first:last], patterns.weight[first:last], work.table, work.scales
        for block in range(0, len(sums), LANES):
            tabulate(patterns, chance, block, table)
            running = load(sums, block)
            for n in range(len(nodes)):
                value = spread(weight[n])
                for k in range(stretches):
                    for chunk in range(k * stretch, min((k + 1) * stretch, nodes.shape[1])):
                        value = value * load(table, nodes[n, np.uintp(chunk)])
                    value = value * spread(scales[stretches - 1 - k, n])
                running = running + value
            store(sums, block, running)
