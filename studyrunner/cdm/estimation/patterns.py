"""The data as an estimator sees them: each person's answers, weight, and row of the prior."""

import math

import numpy as np

from studyrunner.cdm._kernels.patterns import RESCALE_ITEMS, TILE, TILE_FLOATS, WIDEST, Patterns, encode

__all__ = ["TILE_FLOATS", "Patterns", "chunk_width", "pack"]

MAX_NODES = 2048  # of one stretch of items, so that their table stays in the second-level cache
MAX_NODES_IN_ALL = 2**15  # 4 MiB a table


def pack(
    responses: np.ndarray,
    classes: int,
    sizes: np.ndarray | None = None,
    *,
    weights: np.ndarray | None = None,
    merge: bool = True,
) -> Patterns:
    """Encode responses for the E-step.

    Parameters
    ----------
    responses : (persons, items), int8
    classes : int
        Of the model. They bear only on speed, so any model of the same responses can use the result.
    sizes : (groups,), optional
        The persons are in runs of these sizes, each of which has its own row of the prior.
    weights : (persons,), optional
        Each person's weight in the log-likelihood. By default it is 1.
    merge : bool
        Whether persons of a group with equal answers become one pattern. Drawing their classes needs them apart.
    """
    persons, items = responses.shape
    runs = np.array([persons]) if sizes is None else np.asarray(sizes, dtype=np.intp)
    patterns = encode(responses, chunk_width(persons // len(runs), items, classes, responses.min() < 0), runs, merge)
    return patterns if weights is None else patterns._replace(weight=np.bincount(patterns.pattern, weights))


def chunk_width(persons: int, items: int, classes: int, missing: bool) -> int:
    """The cheapest width. Wider chunks mean fewer products a person but more nodes, each as dear as four of those."""
    best, least, nodes, tile = 1, math.inf, 0, min(persons, TILE, TILE_FLOATS // classes)
    for width in range(1, WIDEST + 1):
        nodes += min(2 * (3 if missing else 2) ** (width - 1), persons)
        chunks = -(-items // width)
        cost = chunks * (tile + 4 * nodes)
        fits = min(chunks, RESCALE_ITEMS // width) * nodes <= MAX_NODES and chunks * nodes <= MAX_NODES_IN_ALL
        if cost < least and (width == 1 or fits):
            best, least = width, cost
    return best
