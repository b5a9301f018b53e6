"""The mean and variance of M2, estimated from the sample's independent units.

That is the second-order correction for a survey design (Rao and Scott, 1984). It also gives the covariance between the
statistics of a long test's sets of items.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from studyrunner.cdm.survey import Survey

PERSONS_AT_ONCE = 1024  # whose residuals on every margin are held
SAMPLED_UNITS = 256  # for the covariance between sets, whose error is then about 2 / 256 of the whole variance

Residuals = Callable[[np.ndarray], np.ndarray]  # some persons' unweighted residuals, (persons, margins)
Standardize = Callable[[np.ndarray], np.ndarray]  # from totals of residuals (units, margins) to the t_c below


class Units:
    """The clusters, zones or single persons of a sample.

    M2 is |Σ_c t_c|², where t_c is the standardized total of unit c. Under the model the totals are independent with a
    mean of 0. With replicates, the differences between the halves of each zone stand for them.
    """

    def __init__(self, survey: Survey | None, persons: int) -> None:
        self.shares, self.has_replicates = _shares(survey, persons), bool(survey and survey.n_replicates)
        self.count = self.shares.shape[0]
        self.sampled = np.random.default_rng(0).choice(self.count, min(self.count, SAMPLED_UNITS), replace=False)
        self._products, self._squares = np.zeros((len(self.sampled), len(self.sampled))), 0.0

    def null_moments(self, residuals: Residuals, standardize: Standardize) -> tuple[float, float]:
        """The mean Σ_c |t_c|² and the variance 2 Σ_{c ≠ d} (t_c' t_d)² that M2 has if the model is true.

        Rao and Scott's variance also has the terms c = d. Those vanish with many clusters, but with fewer clusters than
        margins, which is usual, they are most of the sum, and the test would never reject.

        With H zones, the mean is estimated apart from M2, and its error multiplies the variance by (H + 1) / (H − 1).
        """
        lengths, products = [], np.zeros((1, 1))
        for first in range(0, self.count, PERSONS_AT_ONCE):
            totals = standardize(self._totals(slice(first, first + PERSONS_AT_ONCE), residuals))
            lengths.append((totals**2).sum(axis=1))
            # Both matrices have the same sum of squares, and the first is smaller.
            products = products + (totals @ totals.T if self.count <= PERSONS_AT_ONCE else totals.T @ totals)
        squares = np.concatenate(lengths)
        variance = 2 * ((products**2).sum() - squares @ squares)
        return squares.sum(), variance * (self.count + 1) / (self.count - 1) if self.has_replicates else variance

    def add_set(self, residuals: Residuals, standardize: Standardize) -> None:
        """Take in a set of items for `variance_between_sets` and `third_moment`."""
        totals = standardize(self._totals(self.sampled, residuals))
        products = totals @ totals.T
        np.fill_diagonal(products, 0)
        self._products += products
        self._squares += np.vdot(products, products)

    def variance_between_sets(self) -> float:
        """2 Σ_{c ≠ d} (t_cs' t_ds) (t_cr' t_dr) over the sets s ≠ r, estimated from a fixed sample of the units."""
        pairs_for_each = self.count * (self.count - 1) / max(len(self.sampled) * (len(self.sampled) - 1), 1)
        return max(2 * pairs_for_each * float(np.vdot(self._products, self._products) - self._squares), 0.0)

    def third_moment(self) -> float:
        """8 Σ (t_c' t_d) (t_d' t_e) (t_e' t_c) over distinct units, where t joins all sets; from the same sample."""
        triples_for_each = math.comb(self.count, 3) / max(math.comb(len(self.sampled), 3), 1)
        return 8 * triples_for_each * float(np.vdot(self._products @ self._products, self._products))

    def _totals(self, units: slice | np.ndarray, residuals: Residuals) -> np.ndarray:
        """(those units, margins)"""
        shares = self.shares[units].tocsc()
        persons = np.flatnonzero(np.diff(shares.indptr))
        runs = np.split(persons, range(PERSONS_AT_ONCE, len(persons), PERSONS_AT_ONCE))
        return np.asarray(sum(shares[:, run] @ residuals(run) for run in runs))


def _shares(survey: Survey | None, persons: int) -> Any:
    """(units, persons), sparse: the weight with which each person's residuals enter a unit's total."""
    if survey is None:
        return _by_unit(np.arange(persons), np.ones(persons))
    if survey.replicates is not None:
        return _zones_of_replicates(np.sqrt(survey.variance_factor) * (survey.replicates.T - survey.weight))
    if survey.zone is not None and survey.half is not None:
        return _by_unit(survey.zone, np.where(survey.half, survey.weight, -survey.weight))
    return _by_unit(np.arange(persons) if survey.cluster is None else survey.cluster, survey.weight)


def _zones_of_replicates(changes: np.ndarray) -> Any:
    """(zones, persons): signed weights, from the `changes` (replicates, persons) that balanced replicates make.

    Every replicate mixes all zones, which would bring the terms c = d back. A zone is known by its persons' weights
    rising and falling in the same replicates, or in the opposite ones for its other half. Balance allows only a zone
    for each replicate. If there are far more patterns, the replicates stand in, which makes the test conservative.
    """
    from scipy.sparse import csr_array

    signs = np.sign(changes).astype(np.int8)
    half = signs[(signs != 0).argmax(axis=0), np.arange(signs.shape[1])]
    patterns, zone = np.unique(np.ascontiguousarray((signs * half).T).view(f"V{len(signs)}"), return_inverse=True)
    if not 1 < len(patterns) <= 2 * len(changes):
        return csr_array(changes)
    return _by_unit(zone.ravel(), half * np.linalg.norm(changes, axis=0))


def _by_unit(unit: np.ndarray, values: np.ndarray) -> Any:
    """(units, persons), sparse: each person's value in the row of their unit."""
    from scipy.sparse import csr_array

    return csr_array((values, (unit, np.arange(len(unit)))))
