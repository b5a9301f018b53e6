"""The statistics of item fit: how far an item's answers in each class are from what the model expects.

A statistic is a function of `counts` (items, 2, classes), the wrong and the right answers in each class, and of
`success` (items, classes), the model's probabilities. It returns (items,), and a larger value means a worse fit.
In the equations, n_c persons of class c answered the item, a share O_c of them rightly, where the model says P_c.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from studyrunner.cdm._kernels.divergence import divergence
from studyrunner.errors import UserError

Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]
DEFAULT_POWER = 2 / 3  # of `pd`, as Read and Cressie recommend


@dataclass(frozen=True)
class PowerDivergence:
    """Read and Cressie's (1988) family, with the power λ:

        PD = 2 / (λ (λ + 1)) Σ_c n_c [O_c ((O_c / P_c)^λ − 1) + (1 − O_c) (((1 − O_c) / (1 − P_c))^λ − 1)]

    At λ = 1 it is Yen's (1981) Q1, and its limit at λ = 0 is McKinley and Mills's (1985) G²:

        Q1 = Σ_c n_c (O_c − P_c)² / (P_c (1 − P_c))
        G² = 2 Σ_c n_c [O_c log(O_c / P_c) + (1 − O_c) log((1 − O_c) / (1 − P_c))]
    """

    power: float

    def __call__(self, counts: np.ndarray, success: np.ndarray) -> np.ndarray:
        values = np.empty(len(success))
        divergence(counts.reshape(2 * len(success), -1), np.ascontiguousarray(success), self.power, values)
        return values


def rmsea(counts: np.ndarray, success: np.ndarray) -> np.ndarray:
    """√(Σ_c n_c (O_c − P_c)² / Σ_c n_c), after Kunina-Habenicht, Rupp and Wilhelm (2012)."""
    answered = counts.sum(axis=1) + 1e-300
    return np.sqrt(((counts[:, 1] - answered * success) ** 2 / answered).sum(axis=1) / answered.sum(axis=1))


def mad(counts: np.ndarray, success: np.ndarray) -> np.ndarray:
    """The mean absolute deviation, Σ_c n_c |O_c − P_c| / Σ_c n_c."""
    answered = counts.sum(axis=1) + 1e-300
    return np.abs(counts[:, 1] - answered * success).sum(axis=1) / answered.sum(axis=1)


# Each is tested as `em_stone_NAME`. A power divergence also serves the families that need χ² or the sampler.
STATISTICS: dict[str, Statistic] = {
    "q1": PowerDivergence(1.0),
    "pd": PowerDivergence(DEFAULT_POWER),
    "g2": PowerDivergence(0.0),
    "rmsea": rmsea,
    "mad": mad,
}


def checked(name: str, statistic: Statistic) -> Statistic:
    """A user's statistic. It gets copies of the arrays, and what it returns is checked at every call."""

    def call(counts: np.ndarray, success: np.ndarray) -> np.ndarray:
        values = np.asarray(statistic(counts.copy(), success.copy()))
        if values.shape != (len(success),) or values.dtype.kind not in "fiu":
            raise UserError(
                f"The statistic {name!r} must return a number for each of the {len(success)} items, but it returned "
                f"{values.dtype.name} of shape {values.shape}. Sum over the classes, which are the last axis."
            )
        if np.isnan(values).any():  # it would exceed nothing, and so make a p-value too small
            raise UserError(f"The statistic {name!r} returned NaN. Allow for classes whose counts are 0.")
        return values.astype(float)

    return call
