"""The E-step outside the EM loop: persons' posteriors under any table of success, and their answers by class."""

from collections.abc import Iterator

import numpy as np

from studyrunner.cdm._kernels.estep import Workspace, tile_likelihoods, workspace
from studyrunner.cdm._kernels.gibbs import count_by_class
from studyrunner.cdm._kernels.vectors import LANES
from studyrunner.cdm.estimation.patterns import Patterns, pack

SMALL_TILE = 256  # patterns: what is computed from so many stays in the cache


def workspace_at(patterns: Patterns, success: np.ndarray, prior: np.ndarray) -> Workspace:
    """An E-step's workspace, holding the probabilities of `success` (items, classes) and of the classes."""
    items, classes = success.shape
    work = workspace(len(patterns.parent), len(patterns.weight), items, classes)
    work.answer_probabilities[0::2, :classes], work.answer_probabilities[1::2, :classes] = 1 - success, success
    work.prior[:classes] = prior
    return work


def posterior_tiles(
    patterns: Patterns, success: np.ndarray, prior: np.ndarray, group: int = 0
) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of a group's patterns, each with its posteriors (patterns, classes), in bounded memory."""
    work = workspace_at(patterns, success, prior)
    first, last = patterns.bounds[group : group + 2].tolist()
    joint = work.joint.reshape(-1, len(work.scale), LANES).transpose(1, 0, 2)
    for start in range(first, last, len(joint)):
        count = min(len(joint), last - start)
        tile_likelihoods(patterns, work, start, start + count)
        for low in range(0, count, SMALL_TILE):
            high = min(low + SMALL_TILE, count)
            tile = np.multiply(joint[low:high], work.scale[low:high, None, None], order="C")
            yield slice(start + low, start + high), tile.reshape(high - low, -1)[:, : len(prior)]


def answers_by_class(responses: np.ndarray, class_of_person: np.ndarray, classes: int) -> np.ndarray:
    """(items, 2, classes): the wrong and right answers of persons whose classes are taken as known."""
    patterns = pack(responses, classes, merge=False)
    work = workspace(len(patterns.parent), len(responses), responses.shape[1], classes)
    count_by_class(patterns, class_of_person, work.tally, work.counts)
    return work.counts[:, :classes].reshape(-1, 2, classes).copy()
