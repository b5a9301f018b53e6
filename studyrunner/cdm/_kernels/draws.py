"""Random classes and responses in bulk.

Uniforms are SplitMix64 (Steele, Lea and Flood, 2014) of a seed and a counter. With no state to carry from one to the
next they are drawn a register at a time, about ten times as fast as through a NumPy generator.
"""

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel
from studyrunner.cdm._kernels.estep import Workspace, tile_likelihoods
from studyrunner.cdm._kernels.patterns import Patterns
from studyrunner.cdm._kernels.vectors import LANES, load, store, total, whole_vectors


@kernel
def splitmix(seed: int, counter: int) -> np.int64:
    """63 random bits, which can seed a further stream."""
    z = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ z >> np.uint64(31)) >> np.uint64(1))


@kernel
def uniform(seed: int, counter: int) -> float:
    return (splitmix(seed, counter) >> 10) * 2.0**-53


@kernel
def draw_answers(seed: int, success: np.ndarray, classes: np.ndarray, responses: np.ndarray) -> None:
    """Redraw the cells of `responses` that are not missing. `success` is (classes, items padded to whole vectors)."""
    persons, items = responses.shape
    tile = 1 + 2048 // items
    chances = np.empty(tile * items + success.shape[1])
    flat = responses.reshape(responses.size)
    for first in range(0, persons, tile):
        count = min(tile, persons - first)
        for n in range(count):  # lay the chances out as the cells are, so that one long loop can draw them
            for item in range(0, items, LANES):
                store(chances, n * items + item, load(success, classes[first + n] * success.shape[1] + item))
        cells = flat[first * items : (first + count) * items]
        for place in range(len(cells)):
            right = np.int8(uniform(seed, first * items + place) < chances[place])
            cells[place] = right if cells[place] >= 0 else cells[place]


def padded_by_class(success: np.ndarray) -> np.ndarray:
    """A table (items, classes) as `draw_answers` takes it."""
    table = np.zeros((success.shape[1], whole_vectors(len(success))))
    table[:, : len(success)] = success.T
    return table


@inner
def draw_tile_classes(seed: int, work: Workspace, first: int, last: int, classes: np.ndarray) -> None:
    """Draw a class for each person of the last tile: first its lane, then its block, with no branches."""
    joint, sums, stride = work.joint, work.sums, len(work.scale) * LANES
    blocks = len(work.prior) // LANES
    for n in range(last - first):
        target = uniform(seed, first + n) * total(load(sums, n * LANES)) * (1 - 1e-14)
        lane, below, running = 0, 0.0, 0.0
        for place in range(n * LANES, n * LANES + LANES - 1):
            running += sums[np.uintp(place)]
            lane += running <= target
            below = running if running <= target else below
        block = 0
        for step in range(blocks - 1):
            below += joint[np.uintp(step * stride + n * LANES + lane)]
            block += below <= target
        classes[first + n] = block * LANES + lane


@kernel
def draw_classes(seed: int, patterns: Patterns, work: Workspace, classes: np.ndarray) -> None:
    """Draw each person's class from the posterior. The patterns must not be merged."""
    for first in range(0, len(classes), len(work.scale)):
        last = min(first + len(work.scale), len(classes))
        tile_likelihoods(patterns, work, first, last)
        draw_tile_classes(seed, work, first, last, classes)
