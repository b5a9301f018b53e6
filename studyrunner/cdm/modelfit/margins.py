"""Fit of the whole model to the items' single and paired margins: M2, RMSEA2 and SRMSR."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.modelfit.m2 import m2_test
from studyrunner.cdm.results import Columns, Result, chi_square_p

LEAST_PERSONS = 20  # who answered a margin's items
MAX_MARGINS = 3240  # all of 80 items; their covariance takes the square of this in memory, and its cube in time
BLOCK = 4096  # persons handled at once


@dataclass(frozen=True, repr=False)
class ModelFit(Result):
    fit: Fit
    m2: float
    m2_df: int
    m2_p_value: float
    rmsea2: float
    srmsr: float
    notes: tuple[str, ...]

    def columns(self) -> Columns:
        fit, scores = self.fit, self.fit.scores
        values = {name: getattr(fit, name) for name in ("loglik", "n_parameters", "aic", "bic")}
        values |= {name: getattr(self, name) for name in ("m2", "m2_df", "m2_p_value", "rmsea2", "srmsr")}
        values["profile_accuracy"] = scores.profile_accuracy
        for name, accuracy in zip(fit.data.attributes, scores.attribute_accuracy.tolist(), strict=True):
            values[f"accuracy_{name}"] = accuracy
        return {"measure": list(values), "value": list(values.values())}


def model_fit(fit: Fit) -> ModelFit:
    """M2 (Maydeu-Olivares and Joe, 2006), its RMSEA2, and the root mean square residual correlation, SRMSR.

    With missing cells each margin is taken over those who answered its items, and M2's covariance allows for the
    overlap. That is valid when cells are missing by design or completely at random.
    """
    responses, (persons, items) = fit.data.responses, fit.data.responses.shape
    both, right, own = np.zeros((3, items, items))  # who answered both; got both right; answered both, the row's right
    for first in range(0, persons, BLOCK):
        block = responses[first : first + BLOCK]
        answered, correct = (block >= 0).astype(np.float32), (block > 0).astype(np.float32)
        both += answered.T @ answered
        right += correct.T @ correct
        own += correct.T @ answered
    success, prior = fit.solution.success[0], fit.solution.prior[0]
    expected = (success * prior) @ success.T
    np.fill_diagonal(expected, success @ prior)

    a, b = np.nonzero(np.triu(both >= LEAST_PERSONS))
    n, rate = both[a, b], expected.diagonal()
    gaps = _correlation(right[a, b] / n, own[a, b] / n, own[b, a] / n) - _correlation(expected[a, b], rate[a], rate[b])
    gaps = gaps[(a != b) & np.isfinite(gaps)]
    srmsr = float(np.sqrt(np.mean(gaps**2))) if len(gaps) else np.nan

    notes = [*fit.data.notes, *fit.calibration.identification_notes]
    if left := items * (items + 1) // 2 - len(a):
        notes.append(f"{left:,} pairs of items were answered by fewer than {LEAST_PERSONS} persons, and are left out.")
    if len(a) > MAX_MARGINS:
        reach = np.sort(b - a)[MAX_MARGINS] - 1
        a, b = a[b - a <= reach], b[b - a <= reach]
        notes.append(f"The test is long, so M2 pairs each item only with those up to {reach} places away.")
    m2, df = m2_test(fit.solution, a, b, right[a, b] / both[a, b] - expected[a, b]) if len(a) else (np.nan, 0)
    if df == 0:
        notes.append("There is no M2: the model has as many free parameters as the test has margins.")
        return ModelFit(fit, np.nan, 0, np.nan, np.nan, srmsr, tuple(notes))
    rmsea2 = float(np.sqrt(max(m2 - df, 0) / (both[a, b].mean() * df)))
    return ModelFit(fit, m2, df, float(chi_square_p(np.array(m2), df)), rmsea2, srmsr, tuple(notes))


def _correlation(joint: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return (joint - first * second) / np.sqrt(first * (1 - first) * second * (1 - second))
