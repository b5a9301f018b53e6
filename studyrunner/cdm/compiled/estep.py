"""The E-step of every model: from success probabilities by item and class to likelihood and expected counts.

Each node's likelihood is tabulated once, so a person's posterior is one product a chunk, with no `exp` or `log`.
Counts gather at the same nodes and fold back down the tree. Classes go a block of `LANES` at a time, and only that
block's table exists, so it stays in the nearest cache however many classes there are. Persons go a tile at a time.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm.compiled.patterns import TILE, TILE_FLOATS, Patterns
from studyrunner.cdm.compiled.vectors import LANES, aligned, load, spread, store, total
from studyrunner.cdm.kernel import kernel

HEADROOM = 1e300  # a running product of likelihoods starts here, so that few logarithms are needed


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
    scale: np.ndarray  # (tile,): what turns `joint` into the posterior


@kernel
def workspace(nodes: int, persons: int, items: int, classes: int) -> Work:
    padded = (classes + LANES - 1) // LANES * LANES
    tile = max(1, min(persons, TILE, TILE_FLOATS // padded))
    return Work(
        aligned(2 * items * padded).reshape(2 * items, padded),
        aligned(padded),
        aligned(2 * items * padded).reshape(2 * items, padded),
        aligned(padded),
        aligned(nodes * LANES),
        aligned(nodes * LANES),
        aligned(tile * padded),
        aligned(tile * LANES),
        aligned(tile),
    )


@kernel
def weigh(patterns: Patterns, work: Work, first: int, last: int) -> float:
    """Fill `joint`, `sums` and `scale` for one tile of patterns, and return their log-likelihood."""
    nodes, weight = patterns.nodes[first:last], patterns.weight[first:last]
    parent, answer, chance, padded = patterns.parent, patterns.answer, work.chance, len(work.prior)
    table, joint, sums, scale = work.table, work.joint, work.sums, work.scale
    store(table, 0, spread(1.0))
    loglik, running = 0.0, HEADROOM
    for start in range(0, nodes.shape[1], patterns.stretch):
        stop = min(start + patterns.stretch, nodes.shape[1])
        for block in range(0, padded, LANES):
            for node in range(1, len(parent)):
                value = load(table, parent[node] * LANES) * load(chance, answer[node] * padded + block)
                store(table, node * LANES, value)
            row, prior = block * len(scale), load(work.prior, block)
            for n in range(len(nodes)):
                value = load(joint, row + n * LANES) * spread(scale[n]) if start else prior
                for chunk in range(start, stop):
                    value = value * load(table, nodes[n, np.uintp(chunk)])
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


@kernel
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
