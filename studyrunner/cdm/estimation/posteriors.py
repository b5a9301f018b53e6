"""The E-step outside the EM loop: persons' posteriors under any table of success, a tile of persons at a time."""

from collections.abc import Iterator

import numpy as np

from studyrunner.cdm._kernels.estep import Work, weigh, workspace
from studyrunner.cdm._kernels.patterns import Patterns
from studyrunner.cdm._kernels.vectors import LANES

SMALL_TILE = 256  # patterns: what is computed from so many stays in the cache


def loaded(patterns: Patterns, success: np.ndarray, prior: np.ndarray) -> Work:
    """An E-step's workspace, holding a table (items, classes) and the class probabilities."""
    items, classes = success.shape
    work = workspace(len(patterns.parent), len(patterns.weight), items, classes)
    work.chance[0::2, :classes], work.chance[1::2, :classes], work.prior[:classes] = 1 - success, success, prior
    return work


def posterior_tiles(
    patterns: Patterns, success: np.ndarray, prior: np.ndarray, group: int = 0
) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of a group's patterns, each with its posteriors (patterns, classes), in bounded memory."""
    work = loaded(patterns, success, prior)
    first, last = patterns.bounds[group : group + 2].tolist()
    joint = work.joint.reshape(-1, len(work.scale), LANES).transpose(1, 0, 2)
    for start in range(first, last, len(joint)):
        count = min(len(joint), last - start)
        weigh(patterns, work, start, start + count)
        for low in range(0, count, SMALL_TILE):
            high = min(low + SMALL_TILE, count)
            tile = np.multiply(joint[low:high], work.scale[low:high, None, None], order="C")
            yield slice(start + low, start + high), tile.reshape(high - low, -1)[:, : len(prior)]
