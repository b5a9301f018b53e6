"""Maydeu-Olivares and Joe's (2006) M2.

A *margin* is the mean product of the scores on items `a` and `b`, or the mean score if those are one item. On items
that are right or wrong, it is the rate of success on both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.overlap import add_overlap
from studyrunner.cdm.modelfit.design_effect import Standardize, Units
from studyrunner.cdm.modelfit.item_sets import LEAST_PERSONS
from studyrunner.cdm.modelfit.m2_complete import complete_m2
from studyrunner.cdm.modelfit.moments import ClassMoments, identified_parameters
from studyrunner.cdm.modelfit.pair_sums import pair_sums
from studyrunner.cdm.survey import Survey

FORMS_AT_ONCE = 8192  # whose overlap is counted: 1 KiB for each margin. It changes no result
MATERIAL_BIAS = 0.15  # in SDs of χ². A mean that is so much too high makes a test at 0.05 reject 0.067


class Margins(NamedTuple):
    """The margins of a set of items that enough persons answered."""

    scores: np.ndarray  # (persons, items)
    a: np.ndarray  # (margins,): the first item of each, and below the second
    b: np.ndarray
    persons: np.ndarray  # (margins,): the total weight of those who answered both items
    expected: np.ndarray  # (margins,)
    gaps: np.ndarray  # (items, items): observed less expected

    @classmethod
    def of(cls, model: ClassMoments, scores: np.ndarray, survey: Survey | None) -> "Margins":
        sums, means = pair_sums(scores, scores, survey.weight if survey else None), model.means[:, : len(model.prior)]
        expected = means * model.prior @ means.T
        np.fill_diagonal(expected, means @ model.prior)
        np.fill_diagonal(sums.xy, sums.x.diagonal())
        a, b = np.nonzero(np.triu(sums.counts >= LEAST_PERSONS))
        return cls(scores, a, b, sums.weights[a, b], expected[a, b], sums.xy / sums.weights.clip(1e-300) - expected)

    def residuals(self, persons: np.ndarray) -> np.ndarray:
        """(those persons, margins), unweighted, and 0 where an answer is missing."""
        first, second = self.scores[persons][:, self.a], self.scores[persons][:, self.b]
        return (first * np.where(self.a == self.b, 1.0, second) - self.expected) * ((first >= 0) & (second >= 0))


class Statistic(NamedTuple):
    """The result of `m2_test`."""

    m2: float
    df: int
    excess: float  # of the uncorrected statistic over its mean under the model, which estimates its noncentrality
    persons: float  # the mean over the margins
    bias: float  # what was taken off for a small sample, or 0


def m2_test(model: ClassMoments, scores: np.ndarray, sets: Sequence[np.ndarray], survey: Survey | None) -> Statistic:
    """The sum of M2 over `sets` of items, from the `scores` (persons, items).

    The margins of two sets go together only through the persons' classes. In complete data that part of the residuals
    is one that the class probabilities can remove, so the sets' statistics are independent and their sum is χ². With
    missing answers some covariance is left, and it is estimated. Then, and under a `survey`, the sum is scaled and
    shifted to the mean and variance of χ² (Asparouhov and Muthén, 2010). The bias of a small sample is taken off
    too, if there are several sets or it is a `MATERIAL_BIAS`.
    """
    is_plain = survey is None and scores.min() >= 0
    units = Units(survey, len(scores)) if survey or (len(sets) > 1 and not is_plain) else None
    m2, df, mean, variance, tested = 0.0, 0, 0.0, 0.0, []
    for items in sets:
        own = model.take(items) if len(items) < len(model.means) else model
        margins = Margins.of(own, scores[:, items], survey)
        if is_plain:
            own_m2, own_df = complete_m2(own, margins.gaps, len(scores))
        else:
            standardize, own_df = _standardizer(own, margins)
            own_m2 = float((standardize(margins.gaps[None, margins.a, margins.b] * margins.persons) ** 2).sum())
        if not own_df:
            continue
        moments = units.null_moments(margins.residuals, standardize) if units and survey else (own_df, 2 * own_df)
        m2, df, mean, variance = m2 + own_m2, df + own_df, mean + float(moments[0]), variance + float(moments[1])
        tested.append((own, margins, own_df))
        if units and len(sets) > 1:
            units.add_set(margins.residuals, standardize)
    if not df:
        return Statistic(np.nan, 0, np.nan, np.nan, 0.0)
    variance += units.variance_between_sets() if units else 0
    bias = _bias(model, tested, least=0 if len(sets) > 1 else MATERIAL_BIAS * variance**0.5)
    excess, persons = m2 - mean - bias, float(np.concatenate([margins.persons for _, margins, _ in tested]).mean())
    skewness = units.third_moment() / variance**1.5 if units else 0
    return Statistic(_as_chi_square(excess / variance**0.5, skewness, df), df, excess, persons, bias)


def _as_chi_square(z: float, skewness: float, df: int) -> float:
    """The χ² on `df` that is as extreme as the standard score `z` of a statistic with this `skewness`.

    A few booklets tie the sets together in a few directions, which makes the sum more skewed than χ² on `df`. It is
    then taken for a χ² with that skewness, and the two are matched by their cube roots (Wilson and Hilferty, 1931).
    """
    if skewness**2 <= 8 / df or skewness < 0:
        return max(df + z * (2 * df) ** 0.5, 0.0)
    sd_of_statistic, sd_of_target = skewness / 6, (2 / (9 * df)) ** 0.5  # of the cube root of each χ² over its mean
    normal = (np.cbrt(1 + z * skewness / 2) - 1) / sd_of_statistic + sd_of_statistic
    return max(float(df * (1 - sd_of_target**2 + normal * sd_of_target) ** 3), 0.0)


def _bias(model: ClassMoments, tested: Sequence[tuple[ClassMoments, Margins, int]], least: float) -> float:
    """M2's bias over the `tested` sets, each with its degrees of freedom; or 0 if that does not exceed `least`."""
    # The relative bias is at most about an item's parameters over its persons, which often saves computing it.
    bound = len(model.item) / len(model.means) / min(margins.persons.min() for _, margins, _ in tested)
    if bound * sum(df for _, _, df in tested) <= least:
        return 0.0
    bias = sum(df * _relative_bias(own, margins) for own, margins, df in tested)
    return bias if bias > least else 0.0


def _relative_bias(model: ClassMoments, margins: Margins) -> float:
    """By what share M2's mean exceeds its degrees of freedom, to the order 1 / N and for well classified persons.

    Fitting item j leaves its residuals in classes c and d with the covariance −u_jc' u_jd / N_j, where u is the slope
    of the item's mean on the scale of its information. The total of the products of two items' residuals then has a
    variance that exceeds the estimate by the share

        N_jk |Σ_c π_c u_jc u_kc'|² / (N_j N_k Σ_c π_c Var X_j Var X_k).

    With one class that is the 1 / N by which Pearson's χ² for a 2 × 2 table is too large. It adds up over many pairs.
    """
    from scipy.linalg import solve_triangular

    slopes, a, b, is_single = model.slopes / np.sqrt(model.prior), margins.a, margins.b, margins.a == margins.b
    information = (slopes / model.variances[model.item]) @ slopes.T * (model.item[:, None] == model.item)
    information[np.diag_indices(len(slopes))] += 1e-9 * information.diagonal() + 1e-9  # for an empty latent group
    slopes = solve_triangular(np.linalg.cholesky(information), slopes, lower=True, check_finite=False)
    of_item = (np.arange(len(model.means))[:, None] == model.item).astype(float)
    shares = of_item @ (slopes @ slopes.T) ** 2 @ of_item.T / (model.variances * model.prior @ model.variances.T)
    answers = np.bincount(a[is_single], margins.persons[is_single], len(shares))
    return float((shares[a, b] * margins.persons / (answers[a] * answers[b]))[~is_single].mean())


def _standardizer(model: ClassMoments, margins: Margins) -> tuple[Standardize, int]:
    """A function whose result, for the totals e of the residuals, has M2 for its sum of squares; and M2's df.

    With Ξ the covariance of e, and Δ the derivatives of the expected margins by the parameters,

        M2 = e' (Ξ⁻¹ − Ξ⁻¹ Δ (Δ' Ξ⁻¹ Δ)⁻ Δ' Ξ⁻¹) e,    df = margins − rank Δ.

    After whitening by the Cholesky factor of Ξ, that is the residual sum of squares of e regressed on Δ.
    """
    from scipy.linalg import cho_solve, cholesky, solve_triangular

    a, b, answered = margins.a, margins.b, margins.scores >= 0
    covariance, derivatives = _covariance_and_derivatives(model, a, b)
    covariance *= len(answered) if answered.all() else overlap(answered, a, b)
    # In counts, not rates. The transposes hand LAPACK its own layout, so that nothing so large is copied.
    factor = cholesky(covariance.T, overwrite_a=True, check_finite=False)

    def whiten(rows: np.ndarray) -> np.ndarray:
        return solve_triangular(factor, rows.T, trans="T", overwrite_b=True, check_finite=False).T

    directions = whiten(derivatives.T * margins.persons)
    kept, root = identified_parameters(directions @ directions.T)
    directions = directions[kept]

    def standardize(rows: np.ndarray) -> np.ndarray:
        whitened = whiten(rows)
        return whitened - cho_solve((root, False), directions @ whitened.T, check_finite=False).T @ directions

    return standardize, max(len(a) - len(kept), 0)


def _covariance_and_derivatives(model: ClassMoments, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of one person's margins, and the derivatives (margins, parameters) of their means."""
    prior, variances = model.prior, model.variances
    margins = model.means[a] * np.where((a == b)[:, None], 1, model.means[b])  # (margins, classes)
    by_structure, margins = model.by_structure(margins), margins[:, : len(prior)]
    deviations = (margins - (margins @ prior)[:, None]) * np.sqrt(prior)
    # This is the covariance between classes. Within one, Cov(X_j X_k, X_j X_l) = Var X_j E X_k E X_l, and a pair's own
    # variance has the further term Var X_j Var X_k.
    covariance = deviations @ np.ascontiguousarray(deviations.T)
    covariance[np.diag_indices(len(a))] += ((variances * prior) @ variances.T)[a, b] * (a != b)
    by_item, bounds = np.zeros((len(a), len(model.item))), np.searchsorted(model.item, np.arange(len(variances) + 1))
    for item, mean in enumerate(model.means[:, : len(prior)]):
        rows, own = np.flatnonzero((a == item) | (b == item)), slice(*bounds[item : item + 2])
        partners = margins[rows] / mean
        covariance[rows[:, None], rows] += (partners * (variances[item] * prior)) @ partners.T
        by_item[rows, own] = partners @ model.slopes[own].T
    return covariance, np.hstack([by_item, by_structure])


def overlap(answered: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The persons who answered the items of two margins, in the lower triangle. `answered` is (persons, items).

    Persons who answered the same items are one *form*, counted once for each binary digit of their number.
    """
    packed = np.ascontiguousarray(np.packbits(answered, axis=1))
    _, firsts, counts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True)
    shared = np.zeros((len(a), len(a)), np.int32)
    for digit in range(int(counts.max()).bit_length()):
        forms = firsts[counts >> digit & 1 > 0]
        for first in range(0, len(forms), FORMS_AT_ONCE):
            block = answered[forms[first : first + FORMS_AT_ONCE]].T
            words = np.packbits(np.pad(block, ((0, 0), (0, -block.shape[1] % 64))), axis=1).copy().view(np.uint64)
            add_overlap(words[a] & words[b], 2**digit, shared)
    return shared
