"""Slice sampling (Neal, 2003) of the items of any model, given their answers by latent group.

An item's state is η = link(P), the linear predictors of its latent groups. The monotone η form a polytope. A step moves
η along one line, which the polytope cuts to an interval, so there is no step size to tune.
`estimation.priors` states the priors.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import inner
from studyrunner.cdm.models.arrays import LOG, LOGIT

LEAST_RISE = 1e-6  # of η over an item, so that its shares are more than rounding error
NARROWEST = 1e-15  # an interval in which a step no longer changes η


class MonotoneItems(NamedTuple):
    """The items' form and priors, and a chain's present values. Rows are padded to the widest item."""

    offsets: np.ndarray  # (items + 1, 3): where each item's latent groups, directions and pairs begin
    link: np.ndarray  # (items,)
    limits: np.ndarray  # (items, 2): the lowest and the highest η
    directions: np.ndarray  # (directions, padded): changes of η that stay within the item's model
    pairs: np.ndarray  # (pairs, 2): two of an item's latent groups, of which the first may not do better
    shares: np.ndarray  # (items,): how many parameters an item has besides its first and last η
    has_normal_prior: np.ndarray  # (items,)
    prior_answers: np.ndarray  # (latent groups, 2): the Beta priors, as wrong and right answers
    prior_mean: np.ndarray  # (latent groups,): of η, under a normal prior
    prior_precision: np.ndarray  # (latent groups, padded)
    predictors: np.ndarray  # (latent groups,): η


@inner
def _probability(link: int, eta: float) -> float:
    return 1 / (1 + math.exp(-eta)) if link == LOGIT else math.exp(eta) if link == LOG else eta


@inner
def _cut(left: float, right: float, slack: float, rate: float) -> tuple[float, float]:
    """The part of an interval of t where slack + t × rate is not negative."""
    if rate > 0:
        return max(left, -slack / rate), right
    return left, min(right, -slack / rate) if rate < 0 else right


@inner
def _interval(items: MonotoneItems, item: int, eta: np.ndarray, direction: np.ndarray) -> tuple[float, float]:
    """The least and the greatest t for which η + t × direction is monotone and within its limits."""
    last = len(eta) - 1
    left, right = _cut(-math.inf, math.inf, eta[0] - items.limits[item, 0], direction[0])
    left, right = _cut(left, right, items.limits[item, 1] - eta[last], -direction[last])
    left, right = _cut(left, right, eta[last] - eta[0] - LEAST_RISE, direction[last] - direction[0])
    for pair in range(items.offsets[item, 2], items.offsets[item + 1, 2]):
        lower, upper = items.pairs[pair, 0], items.pairs[pair, 1]
        left, right = _cut(left, right, eta[upper] - eta[lower], direction[upper] - direction[lower])
    return min(left, 0.0), max(right, 0.0)


@inner
def _loglik(link: int, eta: np.ndarray, direction: np.ndarray, t: float, answers: np.ndarray) -> float:
    """That of the latent groups which the direction moves, at η + t × direction."""
    loglik = 0.0
    for g in range(len(eta)):
        if direction[g] != 0:
            moved, wrong, right = eta[g] + t * direction[g], answers[g, 0], answers[g, 1]
            if link == LOGIT:
                loglik += right * moved - (wrong + right) * math.log(1 + math.exp(moved))
            elif link == LOG:
                loglik += right * moved + wrong * math.log(1 - math.exp(moved))
            else:
                loglik += right * math.log(moved) + wrong * math.log(1 - moved)
    return loglik


@inner
def _slice_step(
    rng: np.random.Generator, items: MonotoneItems, item: int, direction: np.ndarray, power: int, answers: np.ndarray
) -> None:
    """Move η along `direction`, under the posterior density times the rise from its first to its last, to a `power`."""
    first, last, link = items.offsets[item, 0], items.offsets[item + 1, 0], items.link[item]
    eta, slope, curvature = items.predictors[first:last], 0.0, 0.0
    if items.has_normal_prior[item]:  # along a line, its logarithm is a parabola
        for g in range(len(eta)):
            if direction[g] != 0:
                for other in range(len(eta)):
                    weight = direction[g] * items.prior_precision[first + g, other]
                    slope -= weight * (eta[other] - items.prior_mean[first + other])
                    curvature -= weight * direction[other] / 2
    growth = (direction[len(eta) - 1] - direction[0]) / (eta[-1] - eta[0])
    level = _loglik(link, eta, direction, 0.0, answers) + math.log(1 - rng.random())
    left, right = _interval(items, item, eta, direction)
    while True:
        t = left + rng.random() * (right - left)
        density = _loglik(link, eta, direction, t, answers) + t * (slope + t * curvature)
        if power != 0 and growth != 0:
            density += power * math.log(1 + t * growth)
        if density >= level or right - left < NARROWEST:
            break
        left, right = (t, right) if t < 0 else (left, t)
    for g in range(len(eta)):
        eta[g] += t * direction[g]


@inner
def update_items(
    rng: np.random.Generator, items: MonotoneItems, latent_group: np.ndarray, counts: np.ndarray, success: np.ndarray
) -> None:
    """Move every item, given the `counts` (2 × items, classes) of answers, and write its probabilities to `success`.

    An item takes a step along each of its directions. Then it is stretched from either end: its first or last η moves,
    and every other keeps its share of the rise between them. Without that, a weak item's ends could only creep, since
    the latent groups between them would be in the way.

    With k shares and a rise r, the density of the ends and the shares is rᵏ times that of η. Beta priors are stated
    for the former, and normal priors for the latter.
    """
    answers, stretch = items.prior_answers.copy(), np.zeros(items.directions.shape[1])
    for c in range(len(latent_group)):
        for row in range(len(counts)):
            answers[latent_group[c, row // 2], row % 2] += counts[row, c]
    for item in range(len(items.link)):
        first, last = items.offsets[item, 0], items.offsets[item + 1, 0]
        eta, shares, is_normal = items.predictors[first:last], items.shares[item], items.has_normal_prior[item]
        for move in range(items.offsets[item, 1], items.offsets[item + 1, 1]):
            _slice_step(rng, items, item, items.directions[move], 0 if is_normal else -shares, answers[first:last])
        for end in range(2):
            for g in range(len(eta)):
                stretch[g] = (eta[g] - eta[0] if end else eta[-1] - eta[g]) / (eta[-1] - eta[0])
            _slice_step(rng, items, item, stretch, shares if is_normal else 0, answers[first:last])
        for g in range(len(eta)):
            success[first + g] = _probability(items.link[item], eta[g])
