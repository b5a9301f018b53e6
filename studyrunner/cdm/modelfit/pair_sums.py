"""Sums over the persons who answered both items of a pair, and SRMSR."""

from typing import NamedTuple

import numpy as np

from studyrunner.cdm.modelfit.item_sets import LEAST_PERSONS

PERSONS_AT_ONCE = 4096  # it bounds the memory, and keeps the counts exact in single precision
ITEMS_AT_ONCE = 256  # whose pairs with as many others are held


class PairSums(NamedTuple):
    """Each is (first items, second items). x is the first item's score and y the second's."""

    counts: np.ndarray  # of persons, whatever their weights
    weights: np.ndarray
    xy: np.ndarray
    x: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    yy: np.ndarray


def pair_sums(first: np.ndarray, second: np.ndarray, weights: np.ndarray | None) -> PairSums:
    """From two tables of scores (persons, items), with −1 for a missing one. They may be one and the same."""
    sums = np.zeros((len(PairSums._fields), first.shape[1], second.shape[1]))
    for start in range(0, len(first), PERSONS_AT_ONCE):
        rows = slice(start, start + PERSONS_AT_ONCE)
        has_x, x = _answered_and_scores(first[rows])
        has_y, y = (has_x, x) if second is first else _answered_and_scores(second[rows])
        counts = has_x.T @ has_y
        with_x, with_y, weighted_y = (
            (has_x, has_y, y) if weights is None else (part * weights[rows, None] for part in (has_x, has_y, y))
        )
        of_x = x.T @ with_y
        of_y = of_x.T if second is first else with_x.T @ y
        of_xx, of_yy = (of_x, of_y) if max(x.max(), y.max()) <= 1 else ((x * x).T @ with_y, with_x.T @ (y * y))
        parts = counts, counts if weights is None else has_x.T @ with_y, x.T @ weighted_y, of_x, of_y, of_xx, of_yy
        for total, part in zip(sums, parts, strict=True):
            total += part
    return PairSums(*sums)


def _answered_and_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """If every answer is there, one column of ones stands for all items."""
    if scores.min() >= 0:
        return np.ones((len(scores), 1), np.float32), scores.astype(np.float32)
    return (scores >= 0).astype(np.float32), np.maximum(scores, 0).astype(np.float32)


def srmsr(
    scores: np.ndarray, weights: np.ndarray | None, means: np.ndarray, squares: np.ndarray, prior: np.ndarray
) -> tuple[float, int]:
    """SRMSR, and the number of pairs that enough persons answered. `means` and `squares` are E X and E X² by class."""
    mean, square, pairs, compared, total = means @ prior, squares @ prior, 0, 0, 0.0
    runs = [slice(start, start + ITEMS_AT_ONCE) for start in range(0, len(means), ITEMS_AT_ONCE)]
    for place, a in enumerate(runs):
        first = scores[:, a]
        for b in runs[place:]:
            sums = pair_sums(first, first if b is a else scores[:, b], weights)
            is_used = np.triu(sums.counts >= LEAST_PERSONS, 1) if b is a else sums.counts >= LEAST_PERSONS
            with np.errstate(invalid="ignore"):  # nobody answered some pairs
                observed = _correlation(*(own / sums.weights for own in sums[2:]))
            expected = _correlation(means[a] * prior @ means[b].T, mean[a, None], mean[b], square[a, None], square[b])
            gaps = (observed - expected)[is_used & np.isfinite(observed)]
            pairs, compared, total = pairs + int(is_used.sum()), compared + len(gaps), total + gaps @ gaps
    return float(np.sqrt(total / compared)) if compared else np.nan, pairs


def _correlation(xy: np.ndarray, x: np.ndarray, y: np.ndarray, xx: np.ndarray, yy: np.ndarray) -> np.ndarray:
    """Of two items, from the means of their scores' product, of each score, and of each score's square.

    It is NaN if a score does not vary. A weighted variance is then not 0, but rounding error.
    """
    of_x, of_y = xx - x * x, yy - y * y
    return (xy - x * y) / np.sqrt(np.where(np.minimum(of_x, of_y) > 1e-12, of_x * of_y, np.nan))
