"""The second-order correction of M2 for a survey design (Rao and Scott, 1984)."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from studyrunner.cdm.survey import Survey

PERSONS_AT_ONCE = 1024  # whose residuals on every margin are held

Residuals = Callable[[slice], np.ndarray]  # some persons' unweighted residuals, (persons, margins)


def null_moments(
    survey: Survey, residuals: Residuals, standardize: Callable[[np.ndarray], np.ndarray]
) -> tuple[float, float]:
    """The mean and the variance that the weighted M2 has under the design, if the model is true.

    M2 is |Σ_c t_c|², where t_c is the standardized total of cluster c. The totals are independent with a mean of 0, so

        mean = Σ_c |t_c|²,    variance = 2 Σ_{c ≠ d} (t_c' t_d)².

    Rao and Scott's variance also has the terms c = d. Those vanish with many clusters, but with fewer clusters than
    margins, which is usual, they are most of the sum, and the test would never reject.

    With replicates, the differences between the halves of each of H zones stand for the t_c. The mean is then
    estimated apart from M2, and its error multiplies the variance by (H + 1) / (H − 1).
    """
    lengths, products = [], np.zeros((1, 1))
    for totals in map(standardize, _totals(survey, residuals)):
        lengths.append((totals**2).sum(axis=1))
        products = products + totals.T @ totals
    squares = np.concatenate(lengths)
    variance = 2 * ((products**2).sum() - squares @ squares)
    return squares.sum(), variance * (len(squares) + 1) / (len(squares) - 1) if survey.n_replicates else variance


def _totals(survey: Survey, residuals: Residuals) -> Iterator[np.ndarray]:
    """Blocks (units, margins): the weighted totals of clusters or of single persons, or the differences in zones."""
    blocks = [slice(first, first + PERSONS_AT_ONCE) for first in range(0, len(survey.weight), PERSONS_AT_ONCE)]
    if survey.replicates is not None:
        shares = _zones_of_replicates(np.sqrt(survey.variance_factor) * (survey.replicates.T - survey.weight))
    elif survey.zone is not None and survey.half is not None:
        shares = _by_unit(survey.zone, np.where(survey.half, survey.weight, -survey.weight))
    elif survey.cluster is not None:
        shares = _by_unit(survey.cluster, survey.weight)
    else:
        yield from (survey.weight[rows, None] * residuals(rows) for rows in blocks)
        return
    yield np.asarray(sum(shares[:, rows] @ residuals(rows) for rows in blocks))


def _zones_of_replicates(changes: np.ndarray) -> Any:
    """(zones, persons): signed weights, from the `changes` (replicates, persons) that balanced replicates make.

    Every replicate mixes all zones, which would bring the terms c = d back. A zone is known by its persons' weights
    rising and falling in the same replicates, or in the opposite ones for its other half. Balance allows only a zone
    for each replicate. If there are far more patterns, the replicates stand in, which makes the test conservative.
    """
    signs = np.sign(changes).astype(np.int8)
    half = signs[(signs != 0).argmax(axis=0), np.arange(signs.shape[1])]
    patterns, zone = np.unique(np.ascontiguousarray((signs * half).T).view(f"V{len(signs)}"), return_inverse=True)
    if not 1 < len(patterns) <= 2 * len(changes):
        return changes
    return _by_unit(zone.ravel(), half * np.linalg.norm(changes, axis=0))


def _by_unit(unit: np.ndarray, values: np.ndarray) -> Any:
    """(units, persons), sparse: each person's value in the row of their unit."""
    from scipy.sparse import csc_array

    return csc_array((values, (unit, np.arange(len(unit)))))
