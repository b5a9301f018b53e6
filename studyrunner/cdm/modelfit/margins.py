"""Fit of the whole model to the items' single and paired margins: M2, RMSEA2 and SRMSR."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.modelfit.m2 import m2_test
from studyrunner.cdm.modelfit.scope import require_one_population, require_simple_sample
from studyrunner.cdm.results import Columns, Result, chi_square_p
from studyrunner.errors import UserError

# Who answered a margin's items. With fewer, its rate is far from normal; with a higher bound, more pairs are lost.
LEAST_PERSONS = 20
MAX_MARGINS = 3240  # all of 80 items; their covariance takes the square of this in memory, and its cube in time
PERSONS_AT_ONCE = 4096  # it bounds the memory, and keeps the counts exact in single precision


@dataclass(frozen=True, repr=False)
class ModelFit(Result):
    """The result of `model_fit`."""

    fit: Fit
    m2: float
    m2_df: int
    m2_p_value: float
    rmsea2: float
    srmsr: float
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        m2 = f"M2 is {self.m2:,.1f} on {self.m2_df:,} df (p = {self.m2_p_value:.3f}), RMSEA2 is {self.rmsea2:.3f}"
        return f"{m2 if self.m2_df else 'There is no M2'}, and SRMSR is {self.srmsr:.3f}."

    def columns(self) -> Columns:
        fit, scores = self.fit, self.fit.scores
        values = {name: getattr(fit, name) for name in ("loglik", "n_parameters", "aic", "bic")}
        values |= {name: getattr(self, name) for name in ("m2", "m2_df", "m2_p_value", "rmsea2", "srmsr")}
        values["profile_accuracy"] = scores.profile_accuracy
        for name, accuracy in zip(fit.data.attributes, scores.attribute_accuracy.tolist(), strict=True):
            values[f"accuracy_{name}"] = accuracy
        return {"measure": list(values), "value": list(values.values())}


def model_fit(fit: Fit) -> ModelFit:
    """Test the whole model against the success rates of single items and of pairs, which are its *margins*.

    Parameters
    ----------
    fit : Fit
        The result of `fit`.

    Returns
    -------
    ModelFit
        It has `m2`, `m2_df`, `m2_p_value`, `rmsea2` and `srmsr`. Its `to_frame()` adds AIC, BIC and the accuracy of
        classification.

    Notes
    -----
    With e the margins' observed less expected rates, Ξ their covariance, and Δ the derivatives of the expected rates
    by the parameters,

        M2 = e' (Ξ⁻¹ − Ξ⁻¹ Δ (Δ' Ξ⁻¹ Δ)⁻ Δ' Ξ⁻¹) e

    is χ² under the model, with as many degrees of freedom as there are margins less the rank of Δ. For N persons,

        RMSEA2 = √(max(M2 − df, 0) / (N df)),    SRMSR = √(mean of (r_jk − ρ_jk)² over pairs of items),

    where r is an observed correlation and ρ the model's.

    With missing answers each margin is taken over those who answered its items, N is their mean number, and Ξ allows
    for the overlap. That is valid when answers are missing by design or completely at random.

    References
    ----------
    Maydeu-Olivares and Joe (2006). Limited information goodness-of-fit testing in multidimensional contingency tables.
    Psychometrika, 71.

    Maydeu-Olivares and Joe (2014). Assessing approximate fit in categorical data analysis. Multivariate Behavioral
    Research, 49.

    Examples
    --------
    >>> result = cdm.model_fit(fit)
    >>> result.m2_df  # 210 margins, less 40 item parameters and 7 class probabilities
    163
    >>> result.rmsea2 < 0.03 and result.srmsr < 0.05
    True
    """
    require_one_population(fit, "M2")
    require_simple_sample(fit, "M2", "Test the items one by one.")
    if fit.data.steps:
        raise UserError("M2 is not available with partial credit. Test the items one by one.")
    responses, (persons, items) = fit.data.responses, fit.data.responses.shape
    # For each pair of items: the persons who answered both, who got both right, and who got the first of them right.
    both, right, first_right = np.zeros((3, items, items))
    for first in range(0, persons, PERSONS_AT_ONCE):
        block = responses[first : first + PERSONS_AT_ONCE]
        answered, correct = (block >= 0).astype(np.float32), (block > 0).astype(np.float32)
        both += answered.T @ answered
        right += correct.T @ correct
        first_right += correct.T @ answered
    success, prior = fit.solution.success[0], fit.solution.prior[0]
    expected = (success * prior) @ success.T
    np.fill_diagonal(expected, success @ prior)

    a, b = np.nonzero(np.triu(both >= LEAST_PERSONS))
    n, rate = both[a, b], expected.diagonal()
    gaps = _correlation(right[a, b] / n, first_right[a, b] / n, first_right[b, a] / n) - _correlation(
        expected[a, b], rate[a], rate[b]
    )
    gaps = gaps[(a != b) & np.isfinite(gaps)]
    srmsr = float(np.sqrt(np.mean(gaps**2))) if len(gaps) else np.nan

    notes = [*fit.data.notes, *fit.calibration.identification_notes]
    if left := items * (items + 1) // 2 - len(a):
        notes.append(f"{left:,} pairs of items were answered by fewer than {LEAST_PERSONS} persons, and are left out.")
    if len(a) > MAX_MARGINS:
        distance = np.sort(b - a)[MAX_MARGINS] - 1
        a, b = a[b - a <= distance], b[b - a <= distance]
        notes.append(f"The test is long, so M2 pairs each item only with those up to {distance} places away.")
    m2, df = m2_test(fit.solution, a, b, right[a, b] / both[a, b] - expected[a, b]) if len(a) else (np.nan, 0)
    if df == 0:
        notes.append("There is no M2: the model has as many free parameters as the test has margins.")
        return ModelFit(fit, np.nan, 0, np.nan, np.nan, srmsr, tuple(notes))
    rmsea2 = float(np.sqrt(max(m2 - df, 0) / (both[a, b].mean() * df)))
    return ModelFit(fit, m2, df, float(chi_square_p(np.array(m2), df)), rmsea2, srmsr, tuple(notes))


def _correlation(joint: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of two items, from the rates of success on both and on each."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return (joint - first * second) / np.sqrt(first * (1 - first) * second * (1 - second))
