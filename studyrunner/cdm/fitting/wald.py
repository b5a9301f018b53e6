"""Wald's intervals and tests, with a design's degrees of freedom."""

import numpy as np
import scipy  # its submodules load on first use, which a plain fit never makes

from studyrunner.cdm.results import Columns, chi_square_p
from studyrunner.cdm.survey import Survey


def df_within(survey: Survey | None, places: np.ndarray) -> np.ndarray:
    """(groups,): the design's degrees of freedom within each group, from each person's place among the groups.

    They are 0 where a group lies in one cluster or a replicate leaves it out, and infinite without a design.
    """
    if survey is None:
        return np.full(places.max() + 1, np.inf)
    if not survey.n_replicates:
        return np.array([survey.take(np.flatnonzero(places == group)).df for group in range(places.max() + 1)])
    totals, changes = np.array(
        [[np.bincount(places, own), np.bincount(places, own != survey.weight)] for own in survey.replicate_weights()]
    ).transpose(1, 0, 2)
    return np.count_nonzero(changes, axis=0) * totals.all(axis=0)


def wald_columns(estimate: np.ndarray, se: np.ndarray, df: np.ndarray) -> Columns:
    """`se`, the ends of a 95% interval, and the `p_value` of 0, from Student's t. With no `df`, all are empty."""
    se = np.where(df > 0, se, np.nan)
    margin = scipy.special.stdtrit(df, 0.975) * se
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * scipy.special.stdtr(df, -np.abs(estimate / se))
    return {"se": se, "lower": estimate - margin, "upper": estimate + margin, "p_value": p_value}


def joint_p(statistic: np.ndarray, df: np.ndarray, survey: Survey | None) -> np.ndarray:
    """The p-values of Wald statistics W on d degrees of freedom.

    Under a design with ν of its own, (ν − d + 1) W / (ν d) is referred to F(d, ν − d + 1), as Hotelling's T² is.
    """
    if survey is None:
        return chi_square_p(statistic, df)
    df = np.where((df > 0) & (df <= survey.df), df, np.nan)
    return scipy.special.fdtrc(df, survey.df - df + 1, statistic * (survey.df - df + 1) / (survey.df * df))
