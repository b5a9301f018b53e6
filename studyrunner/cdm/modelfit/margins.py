"""Fit of the whole model to the items' single and paired margins: M2, RMSEA2 and SRMSR."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.modelfit.m2 import Margins, Statistic, m2_test, score_moments
from studyrunner.cdm.modelfit.scope import require_one_population
from studyrunner.cdm.results import Columns, Result, chi_square_p
from studyrunner.cdm.scales import Steps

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

    With partial credit the margins are the items' mean scores and the mean products of pairs of scores, which makes
    the statistic M_ord (Maydeu-Olivares, 2013), and the correlations are those of the scores.

    Under a survey design the margins are weighted. The statistic's mean μ and variance σ² are estimated from the
    clusters or replicates, and `m2` is df + (M2 − μ) √(2 df / σ²). RMSEA2 takes μ in the place of the first df.

    References
    ----------
    Maydeu-Olivares and Joe (2006). Limited information goodness-of-fit testing in multidimensional contingency tables.
    Psychometrika, 71.

    Maydeu-Olivares (2013). Goodness-of-fit assessment of item response theory models. Measurement, 11.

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
    data, prior, survey = fit.data, fit.solution.prior[0], fit.data.survey
    steps = data.steps or Steps(data.items, np.ones(len(data.items), dtype=np.intp))
    scores, items = steps.scores(data.responses) if data.steps else data.responses, len(steps.items)
    counts = _sums(scores, None)
    both, products, firsts, first_squares = _sums(scores, survey.weight) if survey else counts
    means, squares, _ = score_moments(fit.solution.success[0], steps)
    expected, mean, square = (means * prior) @ means.T, means @ prior, squares @ prior
    np.fill_diagonal(expected, mean)
    np.fill_diagonal(products, firsts.diagonal())

    a, b = np.nonzero(np.triu(counts[0] >= LEAST_PERSONS))
    sums = products[a, b], firsts[a, b], firsts[b, a], first_squares[a, b], first_squares[b, a]
    gaps = _correlation(*(sums / both[a, b])) - _correlation(expected[a, b], mean[a], mean[b], square[a], square[b])
    gaps = gaps[(a != b) & np.isfinite(gaps)]
    srmsr = float(np.sqrt(np.mean(gaps**2))) if len(gaps) else np.nan

    notes = [*data.notes, *fit.calibration.identification_notes]
    if left := items * (items + 1) // 2 - len(a):
        notes.append(f"{left:,} pairs of items were answered by fewer than {LEAST_PERSONS} persons, and are left out.")
    if len(a) > MAX_MARGINS:
        distance = np.sort(b - a)[MAX_MARGINS] - 1
        a, b = a[b - a <= distance], b[b - a <= distance]
        notes.append(f"The test is long, so M2 pairs each item only with those up to {distance} places away.")
    margins = Margins(a, b, both[a, b], products[a, b] / both[a, b], expected[a, b])
    m2, df, excess = m2_test(fit.solution, steps, scores, margins, survey) if len(a) else Statistic(np.nan, 0, np.nan)
    if df == 0:
        notes.append("There is no M2: the model has as many free parameters as the test has margins.")
        return ModelFit(fit, np.nan, 0, np.nan, np.nan, srmsr, tuple(notes))
    if survey:
        notes.append(f"M2 is corrected for {survey.describe()}.")
    rmsea2 = float(np.sqrt(max(excess, 0) / (margins.persons.mean() * df)))
    return ModelFit(fit, m2, df, float(chi_square_p(np.array(m2), df)), rmsea2, srmsr, tuple(notes))


def _sums(scores: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """(4, items, items): the totals of 1, x y, x and x² over those who answered both items, where x is the first's."""
    sums = np.zeros((4, scores.shape[1], scores.shape[1]))
    for first in range(0, len(scores), PERSONS_AT_ONCE):
        rows = slice(first, first + PERSONS_AT_ONCE)
        answered, x = (scores[rows] >= 0).astype(np.float32), scores[rows].clip(min=0).astype(np.float32)
        weighted = answered if weights is None else answered * weights[rows, None]
        totals = x.T @ weighted
        sums[0] += answered.T @ weighted
        sums[1] += x.T @ (x if weights is None else x * weighted)
        sums[2] += totals
        sums[3] += totals if x.max() <= 1 else (x * x).T @ weighted
    return sums


def _correlation(xy: np.ndarray, x: np.ndarray, y: np.ndarray, xx: np.ndarray, yy: np.ndarray) -> np.ndarray:
    """Of two items, from the means of their scores' product, of each score, and of each score's square.

    It is NaN if a score does not vary. A weighted variance is then not 0, but rounding error.
    """
    variances = np.array([xx - x * x, yy - y * y])
    return (xy - x * y) / np.sqrt(np.where(variances > 1e-12, variances, np.nan).prod(axis=0))
