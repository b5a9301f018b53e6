"""The Mantel–Haenszel test (Holland and Thayer, 1988), for any number of groups (Penfield, 2001).

In stratum s, let Aₛ be the focal group's number of right answers. Given the stratum's margins it is hypergeometric, and

    χ² = (|Σₛ (Aₛ − E Aₛ)| − ½)² / Σₛ Var Aₛ,

with 1 df. With several focal groups A is a vector, and χ² is the quadratic form, with no continuity correction.
"""

from dataclasses import replace

import numpy as np

from studyrunner.cdm.differential.matched.matching import Counts
from studyrunner.cdm.differential.outcome import Outcome, chi_square, largest, quadratic_form
from studyrunner.cdm.results import ALPHA

AS_STRATA = True  # a score only says who is compared with whom

# The conventions of the Educational Testing Service (Zieky, 1993).
ETS_SCALE = -2.35  # from a log odds ratio to delta
CLASS_B, CLASS_C = 1, 1.5  # the |delta| at which each begins
ONE_SIDED_Z = 1.645  # at 0.05


def compare(counts: Counts, *, continuity: bool = True) -> Outcome:
    """The test of every item, with groups − 1 df."""
    right, wrong = counts.reshape(2, -1, *counts.shape[3:])  # (strata of all forms, groups, items)
    size = right + wrong
    total, total_right = size.sum(axis=1), right.sum(axis=1)
    rate = total_right / np.maximum(total, 1)
    weight = rate * (1 - rate) / np.maximum(total - 1, 1)  # zero in a stratum of one person
    focal = size[:, 1:]
    excess = (right[:, 1:] - focal * rate[:, None]).sum(axis=0).T
    weighted = focal * weight[:, None]
    covariance = -np.einsum("sgj,shj->jgh", weighted, focal)
    diagonal = np.arange(focal.shape[1])
    covariance[:, diagonal, diagonal] = (weighted * (total[:, None] - focal)).sum(axis=0).T
    if continuity and focal.shape[1] == 1:
        excess = np.abs(excess) - 0.5
    return chi_square(*quadratic_form(excess, covariance))


def with_effects(outcome: Outcome, counts: Counts) -> Outcome:
    """Add the common odds ratio (above 1 favours the reference group), ETS delta and ETS class.

    Class C has |delta| of 1.5 or more and significantly above 1; class A has it below 1, or is not significant.
    The variance of the log odds ratio is that of Robins, Breslow and Greenland (1986).
    """
    right, wrong = counts.reshape(2, -1, *counts.shape[3:])  # (strata of all forms, groups, items)
    a, b, c, d = right[:, :1], wrong[:, :1], right[:, 1:], wrong[:, 1:]
    share = 1 / np.maximum(a + b + c + d, 1)
    favouring, opposing, concordant = a * d * share, b * c * share, (a + d) * share
    top, bottom = favouring.sum(axis=0), opposing.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_odds = np.log(top / bottom)
        terms = favouring / top + opposing / bottom
        variance = (terms * (concordant / top + (1 - concordant) / bottom)).sum(axis=0) / 2
        size = np.abs(ETS_SCALE * log_odds)
        is_large = (size >= CLASS_C) & (size - CLASS_B > ONE_SIDED_Z * abs(ETS_SCALE) * np.sqrt(variance))
    grade = (outcome.p_value < ALPHA) * ((size >= CLASS_B).any(axis=0).astype(int) + is_large.any(axis=0))
    ets_class = np.array(["A", "B", "C", None])[np.where(outcome.df > 0, grade, 3)]
    effect = largest(np.where(np.isfinite(log_odds), log_odds, np.nan))  # an empty diagonal gives no estimate
    effects = {"odds_ratio": np.exp(effect), "ets_delta": ETS_SCALE * effect, "ets_class": ets_class}
    return replace(outcome, effects=effects)
