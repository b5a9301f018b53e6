"""The E-step of every model: from success probabilities by item and class to likelihood and expected counts.

Each node's likelihood is tabulated once, so a person's posterior is one product a chunk, with no `exp` or `log`.
Counts gather at the same nodes and fold back down the tree. Classes go `LANES` at a time and persons a tile at a
time, so that the part of the table in use stays in the first-level cache however many classes there are.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm.compiled.patterns import Patterns
from studyrunner.cdm.compiled.vectors import LANES, aligned, load, spread, store, total
from studyrunner.cdm.kernel import kernel

TILE_FLOATS = 2**22
HEADROOM = 1e300  # a running product of likelihoods starts here, so that few logarithms are needed


class Work(NamedTuple):
    """An E-step's input, output and scratch. Classes are padded to whole blocks of `LANES`, with probability 0."""

    chance: np.ndarray  # in, (2 × items, padded): of a wrong answer to item j in row 2j, of a right one below it
    prior: np.ndarray  # in, (padded,)
    counts: np.ndarray  # out, (2 × items, padded): persons who gave each answer, laid out as `chance`
    members: np.ndarray  # out, (padded,): persons in each class
    table: np.ndarray  # (blocks, nodes, LANES), flat: each node's likelihood
    tally: np.ndarray  # the same: persons at each node
    joint: np.ndarray  # (blocks, tile, LANES), flat: in proportion to each person's posterior
    sums: np.ndarray  # (tile, LANES), flat: `joint` summed over blocks
    scale: np.ndarray  # (tile,): what turns `joint` into the posterior


@kernel
def workspace(nodes: int, items: int, classes: int) -> Work:
    padded = (classes + LANES - 1) // LANES * LANES
    tile = min(256, TILE_FLOATS // padded)
    return Work(
        aligned(2 * items * padded).reshape(2 * items, padded),
        aligned(padded),
        aligned(2 * items * padded).reshape(2 * items, padded),
        aligned(padded),
        aligned(nodes * padded),
        aligned(nodes * padded),
        aligned(tile * padded),
        aligned(tile * LANES),
        aligned(tile),
    )


@kernel
def tabulate(patterns: Patterns, work: Work) -> None:
    parent, answer, table, chance = patterns.parent, patterns.answer, work.table, work.chance
    padded = len(work.prior)
    for block in range(0, padded, LANES):
        base = block * len(parent)
        store(table, base, spread(1.0))
        for node in range(1, len(parent)):
            value = load(table, base + parent[node] * LANES) * load(chance, answer[node] * padded + block)
            store(table, base + node * LANES, value)


@kernel
def weigh(patterns: Patterns, work: Work, first: int, last: int) -> float:
    """Fill `joint`, `sums` and `scale` for one tile of patterns, and return their log-likelihood."""
    nodes, weight = patterns.nodes[first:last], patterns.weight[first:last]
    table, joint, sums, scale = work.table, work.joint, work.sums, work.scale
    loglik, running = 0.0, HEADROOM
    for start in range(0, nodes.shape[1], patterns.stretch):
        stop = min(start + patterns.stretch, nodes.shape[1])
        for block in range(0, len(work.prior), LANES):
            base, row, prior = block * len(patterns.parent), block * len(scale), load(work.prior, block)
            for n in range(len(nodes)):
                value = load(joint, row + n * LANES) * spread(scale[n]) if start else prior
                for chunk in range(start, stop):
                    value = value * load(table, base + nodes[n, np.uintp(chunk)])
                store(joint, row + n * LANES, value)
                store(sums, n * LANES, value + load(sums, n * LANES) if block else value)
        for n in range(len(nodes)):
            likelihood = total(load(sums, n * LANES))
            scale[n] = 1 / likelihood
            if weight[n] != 1:
                loglik += weight[n] * math.log(likelihood)
            else:
                running *= likelihood
                if running < 1:
                    loglik += math.log(running) - math.log(HEADROOM)
                    running = HEADROOM
    return loglik + math.log(running) - math.log(HEADROOM)


@kernel
def gather(patterns: Patterns, work: Work, first: int, last: int) -> None:
    """Add a weighed tile's posteriors to `tally` and `members`."""
    nodes, weight = patterns.nodes[first:last], patterns.weight[first:last]
    tally, joint, scale = work.tally, work.joint, work.scale
    for block in range(0, len(work.prior), LANES):
        base, row, members = block * len(patterns.parent), block * len(scale), load(work.members, block)
        for n in range(len(nodes)):
            value = load(joint, row + n * LANES) * spread(scale[n] * weight[n])
            members = members + value
            for chunk in range(nodes.shape[1]):
                place = base + nodes[n, chunk]
                store(tally, place, load(tally, place) + value)
        store(work.members, block, members)


@kernel
def fold(patterns: Patterns, tally: np.ndarray, counts: np.ndarray) -> None:
    """Turn persons at nodes into `counts` of answers, and leave `tally` empty."""
    parent, answer = patterns.parent, patterns.answer
    padded = counts.shape[1]
    for block in range(0, padded, LANES):
        base = block * len(parent)
        for row in range(len(counts)):
            store(counts, row * padded + block, spread(0.0))
        for node in range(len(parent) - 1, 0, -1):
            value = load(tally, base + node * LANES)
            store(tally, base + node * LANES, spread(0.0))
            above, count = base + parent[node] * LANES, answer[node] * padded + block
            store(tally, above, load(tally, above) + value)
            store(counts, count, load(counts, count) + value)
        store(tally, base, spread(0.0))


@kernel
def e_step(patterns: Patterns, work: Work, group: int) -> float:
    """One group's log-likelihood at `chance` and `prior`; fills `counts` and `members`."""
    tabulate(patterns, work)
    for c in range(len(work.members)):
        work.members[c] = 0
    loglik, end = 0.0, patterns.bounds[group + 1]
    for first in range(patterns.bounds[group], end, len(work.scale)):
        last = min(first + len(work.scale), end)
        loglik += weigh(patterns, work, first, last)
        gather(patterns, work, first, last)
    fold(patterns, work.tally, work.counts)
    return loglik


@kernel
def posteriors(patterns: Patterns, work: Work, first: int, out: np.ndarray) -> None:
    """Write to `out` (patterns, padded) the posteriors from pattern `first` on. The table must be tabulated."""
    tile, padded = len(work.scale), len(work.prior)
    joint, scale = work.joint, work.scale
    for start in range(0, len(out), tile):
        stop = min(start + tile, len(out))
        weigh(patterns, work, first + start, first + stop)
        for block in range(0, padded, LANES):
            for n in range(stop - start):
                store(out, (start + n) * padded + block, load(joint, block * tile + n * LANES) * spread(scale[n]))
