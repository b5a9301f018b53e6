"""Empirical Bayes estimates of G-DINA, at which the score tests of reduced models are made.

G-DINA's maximum likelihood estimates follow the noise in the answers. The persons then seem better classified than they
are, and a test at those estimates rejects true models. Estimates that are shrunk toward simple models avoid that.

An item's prior is a mixture of normal distributions around a few *shapes*. A shape h says how far each latent group is
on the way from the guess g to 1 − s, so that P = g + (1 − s − g) h + e. The shares of the shapes, and the means and
variances of g and s, are estimated from all items. The class probabilities have a Dirichlet prior around a log-linear
model. As the sample grows, the priors lose their weight.

A narrow prior misleads where an attribute has no item of its own. Other meanings of the attribute then fit about as
well, and the prior and the start choose among them. So there are then further estimates, under a wide prior.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.modelfit.item_information import item_information, item_scores
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.profiles import bits, numbers


class Prior(NamedTuple):
    """How far the items and the class probabilities may lie from the simple models."""

    uneven_sd: float  # of an attribute's main effect about an even share of the rise, times the item's attributes
    interaction_sd: float  # of each latent group about an additive model, under the last shape
    persons: float  # the most that the Dirichlet prior weighs
    persons_per_class: float  # it may weigh so many for each class, if that is more


# The first is narrow on purpose: with SDs over twice these, tests of poor items reject up to 0.10 of true models.
# Under the second, one attribute can make the whole rise. docs/findings/model_checks.md has the size at these values.
NARROW = Prior(uneven_sd=0.12, interaction_sd=0.07, persons=100, persons_per_class=1)
WIDE = Prior(uneven_sd=1.0, interaction_sd=0.1, persons=10, persons_per_class=0)
FIRST_SD, LEAST_SD = 0.1, 0.02  # of the items' guesses and of their slips, before they are estimated and after
SHAPES = 5  # as `_shapes` lists them
FLOOR_PERSONS = 50  # added to a latent group's own, so that the floor under its probability is at most 0.02

START_PERSONS = 500  # a latent group of this size starts halfway between its estimate and the model's default start
RANKING_TOLERANCE, RANKING_ITERATIONS = 0.5, 40  # of the fits among which AIC chooses the start
STEPS = 6  # in a round, for which the information is computed once
LEAST_ROUNDS, MOST_ROUNDS = 3, 12
SETTLED = 0.02  # the root mean square of the last step, in binomial standard errors, at which the rounds end
DAMPING, MOMENTUM = 0.7, 0.4  # all items move at once, so a full step could overshoot; and ridges need many steps

ItemPosterior = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def attributes_without_own_item(q: np.ndarray) -> np.ndarray:
    """(attributes,), bool: those that no item asks for alone."""
    return ~q[q.sum(axis=1) == 1].any(axis=0)


def shrunken(solution: Solution) -> list[Solution]:
    """G-DINA with free class probabilities at its posterior means, from a `solution` with saturated items.

    The first result is under the `NARROW` prior, and starts near the `solution`. But G-DINA can mimic DINA or DINO with
    attributes that mean something else, and the items then look additive. So if AIC prefers one of those rules, its fit
    is the start.

    If an attribute has no item of its own, two results under the `WIDE` prior follow, one from each of those starts.
    """
    design = solution.design
    if design.prior_model:
        design = make_design(design.q, design.models, hierarchy=design.hierarchy)
    rule = min(_rough_fit(solution, "dina"), _rough_fit(solution, "dino"), key=_aic)
    prefers_rule = _aic(rule) < _aic(solution) and _aic(rule) < _aic(_rough_fit(solution, "llm"))
    runs = [(NARROW, _start_at(rule, design) if prefers_rule else _start_near(solution))]
    if attributes_without_own_item(design.q).any():
        runs += [(WIDE, _start_near(solution)), (WIDE, _start_at(rule, design))]
    return [_posterior_means(solution, design, prior, *start) for prior, start in runs]


def _rough_fit(solution: Solution, model: str) -> Solution:
    design = solution.design
    return estimate(
        make_design(design.q, model, structure=design.structure, hierarchy=design.hierarchy),
        solution.responses,
        patterns=solution.patterns,
        tolerance=RANKING_TOLERANCE,
        max_iterations=RANKING_ITERATIONS,
    )


def _aic(fit: Solution) -> float:
    """Without the structure's parameters, which all the fits share."""
    return 2 * fit.design.n_item_parameters - 2 * fit.loglik


def _start_at(reduced: Solution, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The success of the `design`'s latent groups and the persons of its classes, as a reduced model has them."""
    p = np.empty(design.n_latent_groups)
    p[design.latent_group[0, design.class_of]] = reduced.success[0].T[reduced.design.class_of]
    return p, len(reduced.responses) * design.class_totals(reduced.profile_probabilities)[0]


def _start_near(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """As `_start_at`, from G-DINA's own estimates. Small latent groups are drawn toward the model's default start."""
    design = solution.design
    wrong, right = solution.expected.answers[: design.n_latent_groups].T
    p = (right + START_PERSONS * design.start[: len(right)]) / (wrong + right + START_PERSONS)
    return p, solution.expected.persons[0]


def _posterior_means(solution: Solution, design: Design, prior: Prior, p: np.ndarray, persons: np.ndarray) -> Solution:
    """Those of the `design` for the `solution`'s responses, from the groups' success `p` and the classes' `persons`.

    Each step takes every item's log-likelihood as quadratic, from its score and its information, and moves toward the
    posterior mean under that approximation.
    """
    smooth = _class_smoother(design, prior)

    def evaluated(p: np.ndarray, persons: np.ndarray) -> Solution:
        parameters = np.concatenate([p, np.sqrt(smooth(persons))])
        return estimate(design, solution.responses, patterns=solution.patterns, start=parameters, max_iterations=1)

    # No estimate claims less than about one wrong or right answer in its latent group.
    floor = 1 / (solution.expected.answers[: design.n_latent_groups].sum(axis=1) + FLOOR_PERSONS)
    p = np.clip(p, floor, 1 - floor)
    point, shares = evaluated(p, persons), np.ones(SHAPES)
    step, rate = np.zeros(len(p)), np.full(len(p), DAMPING)
    for rounds in range(1, MOST_ROUNDS + 1):
        ends = p[design.guess_slip_groups[0]]  # (items, 2): g and 1 − s
        means, variances = ends.mean(axis=0), ends.var(axis=0).clip((FIRST_SD if rounds == 1 else LEAST_SD) ** 2)
        blocks = [
            (groups, function.size > 1, _item_posterior(function.mastered, prior, means, variances, information))
            for (function, groups, _), information in zip(design.item_blocks, item_information(point), strict=True)
        ]
        for _ in range(STEPS):
            scores, target, items_by_shape = item_scores(point), np.empty(len(p)), np.ones(SHAPES)
            for groups, shapes_differ, posterior in blocks:
                target[groups], chances = posterior(p[groups], scores[groups], shares)
                if shapes_differ:
                    items_by_shape += chances.sum(axis=0)
            # Near 0 and 1 the information changes quickly, so a probability that turns back takes shorter steps.
            turns = (target - p) * step < 0
            rate = np.minimum(rate * np.where(turns, 0.5, 1.25), DAMPING)
            step = (p + rate * (target - p) + MOMENTUM * step * ~turns).clip(floor, 1 - floor) - p
            p, shares = p + step, items_by_shape
            point = evaluated(p, point.expected.persons[0])
        if rounds >= LEAST_ROUNDS and (step**2 / (floor * p * (1 - p))).mean() < SETTLED**2:
            break
    return point


@lru_cache(maxsize=16)
def _shapes(size: int, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """For an item with `size` attributes: h (shapes, reduced profiles), and the covariance of e under each shape.

    The shapes are conjunctive, disjunctive, additive, multiplicative, and additive with interactions.
    """
    mastered = bits(np.arange(2**size), size)
    share = mastered.mean(axis=1)
    multiplicative = (4**share - 1) / 3  # as under the reduced RUM, if 1 − s is four times g
    shapes = np.array([share == 1, share > 0, share, multiplicative, share])
    uneven, covariances = prior.uneven_sd * (mastered - share[:, None]) / size, np.zeros((SHAPES, 2**size, 2**size))
    covariances[2:] = uneven @ uneven.T
    covariances[-1] += prior.interaction_sd**2 * np.diag((share > 0) & (share < 1))
    return shapes, covariances


def _item_posterior(
    mastered: np.ndarray, prior: Prior, means: np.ndarray, variances: np.ndarray, information: np.ndarray
) -> ItemPosterior:
    """For items whose latent groups have `mastered` these attributes, given the `means` and `variances` of g and 1 − s.

    The result takes the items' probabilities and scores, and the shapes' shares. It gives the posterior means, and each
    item's posterior over the shapes.

    Let the log-likelihood be b'P − P'IP / 2, and a shape's prior be normal with the mean m and the covariance Σ. The
    posterior mean is then m + d, with d = (1 + ΣI)⁻¹ Σ (b − Im), and the log of the marginal likelihood is
    b'm + ((b − Im)'d − m'Im − log |1 + ΣI|) / 2.
    """
    (shapes, covariances), own = _shapes(mastered.shape[1], prior), numbers(mastered)
    loadings = np.stack([1 - shapes[:, own], shapes[:, own]], axis=2)
    mean, covariance = loadings @ means, covariances[:, own[:, None], own] + loadings * variances @ loadings.mT
    ratio = np.eye(len(own)) + covariance @ information[:, None]  # (items, shapes, latent groups, latent groups)
    gain, weighted_mean = np.linalg.solve(ratio, covariance), mean @ information
    constant = -((weighted_mean * mean).sum(axis=2) + np.linalg.slogdet(ratio).logabsdet) / 2

    def posterior(p: np.ndarray, scores: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        b = scores[:, None] + p[:, None] @ information
        scores_at_mean = b - weighted_mean
        shift = (gain @ scores_at_mean[..., None])[..., 0]
        marginal = constant + (b * mean + scores_at_mean * shift / 2).sum(axis=2)
        chances = shares * np.exp(marginal - marginal.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        return (chances[:, None] @ (mean + shift))[:, 0], chances

    return posterior


def _class_smoother(design: Design, prior: Prior) -> Callable[[np.ndarray], np.ndarray]:
    """A function from the classes' expected persons to their posterior mean probabilities.

    The Dirichlet prior is centred on log π(α) = Σ β_k α_k + γ(Σ α_k). Each call moves that model one step of iterative
    scaling toward the persons' rates of mastery and the distribution of their number of attributes.

    Under a prior that weighs n persons, C classes diverge from the centre by about (C − 1) / 2n, in Kullback and
    Leibler's sense. The weight is half of the n that this gives, as the expected persons are drawn to the centre too.
    """
    profiles = design.class_profiles.astype(float)
    total_mastered, centre = profiles.sum(axis=1).astype(np.intp), np.ones(design.classes)
    most_weight = max(prior.persons, prior.persons_per_class * design.classes)

    def smooth(persons: np.ndarray) -> np.ndarray:
        counts = persons + 1 / design.classes
        rates, fitted = counts @ profiles / counts.sum(), centre @ profiles / centre.sum()
        centre[:] *= np.exp(profiles @ np.log(rates / (1 - rates) * (1 - fitted) / fitted) / profiles.shape[1])
        observed, expected = np.bincount(total_mastered, counts), np.bincount(total_mastered, centre)
        centre[:] *= observed[total_mastered] / expected[total_mastered]
        divergence = counts @ np.log(counts / centre * (centre.sum() / counts.sum())) / counts.sum()
        weight = min(most_weight, (design.classes - 1) / (4 * abs(divergence) + 1e-9))
        total = persons + weight * centre / centre.sum()
        return total / total.sum()

    return smooth
