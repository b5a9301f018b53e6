"""Peers for work that CDM lacks: plain NumPy, and statsmodels."""

import time
import warnings

import numpy as np
import statsmodels.api as sm

SAMPLED_ITEMS = 10  # statsmodels tests one item at a time, so these tell the time of all


def posterior(right: np.ndarray, wrong: np.ndarray, success: np.ndarray, prior: np.ndarray) -> np.ndarray:
    joint = right @ np.log(success) + wrong @ np.log1p(-success) + np.log(prior)
    weights = np.exp(joint - joint.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def gibbs(responses: np.ndarray, q: np.ndarray, draws: int, check: bool = False) -> np.ndarray:
    """DINA's sampler, with no order between guess and slip. With `check`, how often Stone's Q1 was exceeded."""
    rng, (persons, items) = np.random.default_rng(1), responses.shape
    profiles = np.arange(2 ** q.shape[1])[:, None] >> np.arange(q.shape[1]) & 1
    masters = q @ profiles.T == q.sum(axis=1, keepdims=True)
    right, wrong, answered = (responses == 1) * 1.0, (responses == 0) * 1.0, (responses >= 0) * 1.0
    success, prior, exceeded = np.where(masters, 0.8, 0.2), np.full(len(profiles), 1 / len(profiles)), np.zeros(items)

    def q1(right: np.ndarray, weights: np.ndarray) -> np.ndarray:
        expected = answered.T @ weights * success
        return ((right.T @ weights - expected) ** 2 / (expected * (1 - success) + 1e-300)).sum(axis=1)

    for _ in range(draws):
        weights = posterior(right, wrong, success, prior)
        classes = (weights.cumsum(axis=1)[:, :-1] < rng.random((persons, 1))).sum(axis=1)
        if check:
            again = (rng.random(responses.shape) < success.T[classes]) * answered
            exceeded += q1(again, posterior(again, answered - again, success, prior)) >= q1(right, weights)
        has = masters.T[classes]
        passed, failed = (right * has).sum(axis=0), (wrong * has).sum(axis=0)
        guess = rng.beta(1 + right.sum(axis=0) - passed, 1 + wrong.sum(axis=0) - failed)
        success = np.where(masters, rng.beta(1 + passed, 1 + failed)[:, None], guess[:, None])
        prior = rng.dirichlet(1 + np.bincount(classes, minlength=len(prior)))
    return exceeded


def statsmodels_seconds(responses: np.ndarray, group: np.ndarray) -> float:
    """The seconds of the Mantel–Haenszel test and the three logistic regressions of every item."""
    score = (responses == 1).sum(axis=1)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        for answers in responses.T[:SAMPLED_ITEMS]:
            x, s, g = answers[answers >= 0], score[answers >= 0], group[answers >= 0]
            tables = np.bincount(4 * s + 2 * g + x, minlength=4 * s.max() + 4).reshape(-1, 2, 2)
            sm.stats.StratifiedTable(tables[tables.sum(axis=(1, 2)) > 1].T).test_null_odds(correction=True)
            terms = np.column_stack([np.ones(len(x)), s, g, s * g])
            for width in (2, 3, 4):
                sm.Logit(x, terms[:, :width]).fit(disp=False)
    return (time.process_time() - start) * responses.shape[1] / SAMPLED_ITEMS
