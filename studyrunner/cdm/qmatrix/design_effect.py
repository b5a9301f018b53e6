"""How much a survey's design inflates the difference between two fits' log-likelihoods."""

import numpy as np
from scipy.special import logsumexp

from studyrunner.cdm.estimation.em import NEGLIGIBLE, Solution
from studyrunner.cdm.estimation.patterns import TILE_FLOATS
from studyrunner.cdm.frames import MISSING
from studyrunner.cdm.survey import Survey


def person_logliks(solution: Solution) -> np.ndarray:
    """(persons,): log Σ_c π_c Π_j P_jc^x (1 − P_jc)^(1 − x), over the items that each person answered."""
    filled = np.flatnonzero(solution.prior[0] > NEGLIGIBLE)
    success, log_prior = solution.success[0][:, filled], np.log(solution.prior[0, filled])
    if_wrong, if_right, responses = np.log1p(-success), np.log(success), solution.responses
    step = max(1, TILE_FLOATS // max(success.shape))
    tiles = (responses[first : first + step] for first in range(0, len(responses), step))
    return np.concatenate([logsumexp((x == 0) @ if_wrong + (x == 1) @ if_right + log_prior, axis=1) for x in tiles])


def design_df(survey: Survey, answers: np.ndarray) -> int:
    """The design's degrees of freedom for one item's `answers` (persons,), which may come from few of its clusters."""
    df, answered = survey.df, answers != MISSING
    if survey.zone is not None:
        df = min(df, len(np.unique(survey.zone[answered])))
    if survey.cluster is not None:
        df = min(df, len(np.unique(survey.cluster[answered])) - 1)
    return max(min(df, int(answered.sum()) - 1), 1)


def design_effect(first: Solution, second: Solution, survey: Survey) -> float:
    """The variance of two fits' difference in log-likelihood under the design, over that in a simple random sample.

    With d_i the difference in person i's log-likelihood, it is Var(Σ w_i d_i) / Σ w_i (d_i − d̄)².

    Where the fits are nested and differ by δ in their parameters, that is δ'Vδ / δ'Iδ, for the design's covariance V
    of the scores and the information I. The likelihood ratio δ'Iδ, divided by it, is therefore at most the design's
    Wald statistic, and equal to that if δ is one number. This is Rao and Scott's (1984) correction, taken in the
    direction in which the fits differ.
    """
    differences = person_logliks(second) - person_logliks(first)
    differences -= np.average(differences, weights=survey.weight)
    variance, simple = survey.covariance(differences[:, None]).item(), survey.weight @ differences**2
    return float(variance / simple) if variance > 0 else 1.0
