"""What one DIF method says of every item, and the χ² tests that the methods build it from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import erfc

from studyrunner.cdm.results import Columns, chi_square_p

UNINFORMED = 1e4  # a variance above this belongs to a parameter that no person informs; a probability's is under 1
RANK_TOLERANCE = 1e-12  # an eigenvalue under this share of the largest is rounding error


@dataclass(frozen=True)
class Estimates:
    """Some n values of each item in each group."""

    values: np.ndarray  # (items, groups, n)
    covariance: np.ndarray  # (items, groups × n, groups × n)

    @property
    def variances(self) -> np.ndarray:
        return self.covariance.diagonal(axis1=1, axis2=2).reshape(self.values.shape)

    @property
    def known(self) -> np.ndarray:
        return self.variances < UNINFORMED

    def homogeneity(self, known: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Wald's χ² and df that the values v are the same in all groups: (Cv)' (C V C')⁻ (Cv), for contrasts C.

        Each of the n is compared among the groups in which it is `known`.
        """
        values, covariance, known = self.values, self.covariance, self.known if known is None else known
        n_items, n_groups, n = values.shape
        if n_groups == 2 and known.all():  # the usual case needs no matrix of contrasts, and is faster without
            blocks = covariance[:, :n, :n] + covariance[:, n:, n:] - covariance[:, :n, n:] - covariance[:, n:, :n]
            return quadratic_form(values[:, 1] - values[:, 0], blocks)
        each = np.eye(n_groups * n).reshape(n_groups, n, -1)
        first = each[known.argmax(axis=1), np.arange(n)]  # (items, n, groups × n)
        contrast = ((each[1:] - first[:, None]) * known[:, 1:, :, None]).reshape(n_items, -1, n_groups * n)
        return quadratic_form((contrast @ values.reshape(n_items, -1, 1))[:, :, 0], contrast @ covariance @ contrast.mT)


@dataclass(frozen=True, repr=False)
class Outcome:
    """A method's tests, as arrays of shape (items,). An item that cannot be tested has NaN for its p-value."""

    statistic: np.ndarray
    df: np.ndarray
    p_value: np.ndarray
    effects: dict[str, np.ndarray] = field(default_factory=dict)
    guess_slip: Estimates | None = None  # of a model-based method: each group's guess and 1 − slip

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """Of blocks of items, in their order."""
        if len(parts) == 1:
            return parts[0]
        every: Columns = {name: np.concatenate([part.columns()[name] for part in parts]) for name in parts[0].columns()}
        return Outcome(every.pop("statistic"), every.pop("df"), every.pop("p_value"), every)

    def of(self, items: slice) -> "Outcome":
        """The tests of a block of items."""
        effects = {name: column[items] for name, column in self.effects.items()}
        return Outcome(self.statistic[items], self.df[items], self.p_value[items], effects)

    def columns(self, items: np.ndarray | slice = slice(None)) -> Columns:
        every = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value, **self.effects}
        return {name: column[items] for name, column in every.items()}

    def updated(self, items: np.ndarray, other: Columns) -> "Outcome":
        """With the values of the `other` columns for `items` (items,), bool."""
        new: Columns = {name: np.where(items, other[name], own) for name, own in self.columns().items()}
        return Outcome(new.pop("statistic"), new.pop("df"), new.pop("p_value"), new, self.guess_slip)

    def without(self, items: np.ndarray | bool) -> "Outcome":
        """With `items` (items,), bool, not tested; or with none tested, for True."""
        empty = {name: None if own.dtype == object else np.nan for name, own in self.columns().items()}
        return self.updated(np.asarray(items), empty | {"df": 0})


def chi_square(statistic: np.ndarray, df: np.ndarray, **effects: np.ndarray) -> Outcome:
    """The outcome of χ² tests. An item with no degrees of freedom is not tested."""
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
    kept = variances > np.maximum(RANK_TOLERANCE * variances[:, -1:], 1e-300)
    return (kept * rotated**2 / np.where(kept, variances, 1.0)).sum(axis=1), kept.sum(axis=1)


def largest(differences: np.ndarray) -> np.ndarray:
    """Of each item's differences from the reference group, (focal groups, items), the one furthest from zero."""
    if len(differences) == 1:
        return differences[0]
    furthest = np.where(np.isnan(differences), -1.0, np.abs(differences)).argmax(axis=0)
    return differences[furthest, np.arange(differences.shape[1])]
