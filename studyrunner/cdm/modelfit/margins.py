"""Fit of the whole model to the items' single and paired margins: M2, RMSEA2 and SRMSR."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.modelfit.item_sets import LEAST_PERSONS, MAX_MARGINS, MOST_ITEMS, item_sets, set_sizes
from studyrunner.cdm.modelfit.m2 import m2_test
from studyrunner.cdm.modelfit.moments import ClassMoments, score_moments
from studyrunner.cdm.modelfit.pair_sums import srmsr
from studyrunner.cdm.modelfit.scope import require_one_population
from studyrunner.cdm.results import Columns, Result, chi_square_p
from studyrunner.cdm.scales import Steps
from studyrunner.phrases import counted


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

    A test with over 3,240 margins, which are those of 80 items, is cut into sets of consecutive items. M2 and df are
    then sums over the sets, and leave out the pairs of items from different sets. SRMSR still takes every pair.
    Where items are many for the persons, M2 runs too high by a share of the order 1 / N. That bias is taken off if it
    exceeds 0.15 SD or there are several sets, and `notes` then gives its size.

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
    weights = survey.weight if survey else None
    correlation_gap, pairs = srmsr(scores, weights, *score_moments(fit.solution.success[0], steps)[:2], prior)

    notes = [*data.notes, *fit.calibration.identification_notes]
    if not pairs:
        why = (
            f"no two items were answered by the same {LEAST_PERSONS} persons"
            if items > 1
            else "it needs pairs of items"
        )
        return ModelFit(fit, np.nan, 0, np.nan, np.nan, np.nan, (*notes, f"There is no M2: {why}."))
    if left := items * (items - 1) // 2 - pairs:
        notes.append(f"M2 and SRMSR leave out {counted(left, 'pair')} of items with under {LEAST_PERSONS} persons.")
    model, sets, where = ClassMoments.of(fit.solution, steps), [np.arange(items)], ""
    if items + pairs <= MAX_MARGINS:
        m2, df, excess, persons, bias = m2_test(model, scores, sets, survey)
    else:
        where = f" in every set of up to {MOST_ITEMS} items"
        for most in set_sizes(fit.design.classes, survey is None and scores.min() >= 0):
            m2, df, excess, persons, bias = m2_test(model, scores, sets := item_sets(scores >= 0, most), survey)
            if df:
                notes.append(
                    f"The test is long, so M2 pairs items only within {counted(len(sets), 'set')} of up to "
                    f"{max(map(len, sets))} consecutive ones."
                )
                break
    if not df:
        notes.append(f"There is no M2: the model has enough parameters to match all the margins{where}.")
        return ModelFit(fit, np.nan, 0, np.nan, np.nan, correlation_gap, tuple(notes))
    if bias >= 0.05:  # less would not show in one decimal
        notes.append(f"M2 is corrected for a bias of {bias:,.1f}, which comes from estimating so many items.")
    if survey:
        notes.append(f"M2 is corrected for {survey.describe()}.")
    rmsea2 = float(np.sqrt(max(excess, 0) / (persons * df)))
    return ModelFit(fit, m2, df, float(chi_square_p(np.array(m2), df)), rmsea2, correlation_gap, tuple(notes))
