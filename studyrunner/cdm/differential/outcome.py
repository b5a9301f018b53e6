"""What one DIF method says of every item."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import erfc

from studyrunner.cdm.differential.fits import Estimates, GroupFits
from studyrunner.cdm.results import Columns, chi_square_p


@dataclass(frozen=True)
class Outcome:
    """χ² tests, as arrays of shape (items,). An item that cannot be tested has no degrees of freedom and NaN."""

    statistic: np.ndarray
    df: np.ndarray
    p_value: np.ndarray
    effects: dict[str, np.ndarray] = field(default_factory=dict)
    fits: GroupFits | None = None  # of a model-based method
    ends: Estimates | None = None  # and its guess and 1 − slip

    def columns(self, items: np.ndarray) -> Columns:
        every = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value, **self.effects}
        return {name: column[items] for name, column in every.items()}

    def updated(self, items: np.ndarray, other: "Outcome") -> "Outcome":
        """With the `other`'s tests and effects for `items` (items,), bool."""
        return replace(
            self,
            statistic=np.where(items, other.statistic, self.statistic),
            df=np.where(items, other.df, self.df),
            p_value=np.where(items, other.p_value, self.p_value),
            effects={name: np.where(items, other.effects[name], own) for name, own in self.effects.items()},
        )

    def without(self, items: np.ndarray) -> "Outcome":
        """With `items` (items,), bool, not tested."""
        empty = np.full(len(items), np.nan)
        effects = {
            name: np.full(len(items), None) if own.dtype == object else empty for name, own in self.effects.items()
        }
        return self.updated(items, Outcome(empty, np.zeros(len(items), int), empty, effects))


def chi_square(statistic: np.ndarray, df: np.ndarray, **effects: np.ndarray) -> Outcome:
    statistic = np.where(df > 0, np.maximum(statistic, 0.0), np.nan)
    if (df == 1).all():  # the usual df have closed forms, ten times as fast as the incomplete gamma function
        return Outcome(statistic, df, erfc(np.sqrt(statistic / 2)), effects)
    return Outcome(statistic, df, np.exp(-statistic / 2) if (df == 2).all() else chi_square_p(statistic, df), effects)


def quadratic_form(difference: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """d' V⁻ d and the rank of V, for differences (items, n) with covariances (items, n, n)."""
    if difference.shape[1] == 1:
        variances, rotated = covariance[:, 0], difference
    else:
        variances, axes = np.linalg.eigh(covariance)
        rotated = np.einsum("jn,jnm->jm", difference, axes)
    kept = variances > np.maximum(1e-12 * variances[:, -1:], 1e-300)
    return (kept * rotated**2 / np.where(kept, variances, 1.0)).sum(axis=1), kept.sum(axis=1)


def homogeneity(estimates: np.ndarray, covariance: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wald's χ² and df that estimates (items, groups, n) are the same in all groups.

    `covariance` is (items, groups × n, groups × n). Each of the n is compared among the groups in which it is `known`.
    """
    n_items, n_groups, n = estimates.shape
    if n_groups == 2 and known.all():
        blocks = covariance[:, :n, :n] + covariance[:, n:, n:] - covariance[:, :n, n:] - covariance[:, n:, :n]
        return quadratic_form(estimates[:, 1] - estimates[:, 0], blocks)
    each = np.eye(n_groups * n).reshape(n_groups, n, -1)
    first = each[known.argmax(axis=1), np.arange(n)]  # (items, n, groups × n)
    contrast = ((each[1:] - first[:, None]) * known[:, 1:, :, None]).reshape(n_items, -1, n_groups * n)
    difference = contrast @ estimates.reshape(n_items, -1, 1)
    return quadratic_form(difference[:, :, 0], contrast @ covariance @ contrast.transpose(0, 2, 1))


def largest(differences: np.ndarray) -> np.ndarray:
    """Of each item's differences from the reference group, (focal groups, items), the one furthest from zero."""
    if len(differences) == 1:
        return differences[0]
    furthest = np.where(np.isnan(differences), -1.0, np.abs(differences)).argmax(axis=0)
    return differences[furthest, np.arange(differences.shape[1])]
