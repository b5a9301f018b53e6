"""Draws of a model's parameters under a hierarchical prior, which show the error in a fit's estimates.

Maximum likelihood fits the noise of a small sample, and posteriors computed at those estimates are far too sure. So a
person's posterior is averaged over the posterior of the parameters ϑ,

    P(α | x) = ∫ P(α | x, ϑ) p(ϑ | data) dϑ.

With few persons the prior decides the answer, and no fixed prior suits both good and poor items. The prior is therefore
hierarchical, and learns from the whole test what its items and its persons are like.

- Let l and u be the logits of an item's guess and 1 − slip. Its easiness (l + u) / 2 and its log discrimination
  log(u − l) each come from a normal population, whose mean and variance are estimated.
- In G-DINA, a latent group with a fraction f of the item's attributes has the logit l + (f + e)(u − l), where e comes
  from a third normal population. An additive item divides its rise among positive main effects. An item with any
  other terms is treated as G-DINA.
- Class probabilities are Dirichlet, with an estimated concentration, around the log-linear model
  log P(α) = Σₖ βₖ αₖ − λ log C(K, Σₖ αₖ) + constant. At λ = 0 the attributes are independent. At λ = 1 and β = 0 every
  number of them is equally common, as when normal traits that correlate 0.5 are cut at their means.

The chain counts every person once. With sampling weights, the persons are therefore resampled in proportion to their
weights before each draw, so that the draws lie around the weighted estimates.
"""

import math

import numpy as np

from studyrunner.cdm._kernels.hierarchical import Items, Population, run_sweeps
from studyrunner.cdm.estimation.draws import Draws
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import workspace_at
from studyrunner.cdm.models.arrays import LOGIT
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import numbers

# For easiness, log discrimination and e: the mean and SD of the population's mean, and the scale of its SD.
# A discrimination of 2 is a guess and a slip of 0.27; two SDs to either side reach 0.44 and 0.02.
HYPERPRIORS = np.array([[0.0, 1.5, 0.5], [math.log(2), 0.7, 0.25], [-0.1, 0.25, 0.2]])
# The mean and SD of each β, of λ, and of the log of the concentration. λ spans correlations from 0 to about 0.9.
ATTRIBUTE_PRIOR, ASSOCIATION_PRIOR, CONCENTRATION_PRIOR = (0.0, 1.0), (0.9, 0.5), (math.log(100), 1.5)

THINNING = 10  # sweeps for each draw that is kept; a quarter as many again are burn-in


def draw_parameters(solution: Solution, count: int, rng: np.random.Generator) -> Draws:
    """Draws from the posterior. Profiles that no item tells apart share their class as the log-linear model says."""
    design = solution.design
    items, population = _items(solution), _population(design)
    patterns = pack(solution.responses, design.classes, merge=False)
    work = workspace_at(patterns, solution.success[0], np.bincount(design.class_of, population.base))
    each, nodes = solution.patterns.pattern, patterns.nodes
    weights = (solution.patterns.weight / np.bincount(each))[each]
    is_weighted = np.ptp(weights) > 0
    success, classes = np.empty((count, design.n_latent_groups)), np.empty((count, design.classes))
    base = np.zeros(len(design.profiles))
    for draw in range(-count // 4, count):
        if is_weighted:
            patterns = patterns._replace(nodes=nodes[_systematic_sample(weights, rng)])
        run_sweeps(rng, patterns, work, design.latent_group[0], items, population, THINNING)
        if draw >= 0:
            success[draw], classes[draw] = items.success, work.prior[: design.classes]
            base += population.base
    return Draws.rounded(success, classes, base / np.bincount(design.class_of, base)[design.class_of])


def _systematic_sample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many persons again, each as often as its weight over the mean weight, rounded up or down by chance."""
    ends = weights.cumsum()
    return np.searchsorted(ends[:-1], (np.arange(len(ends)) + rng.random()) * ends[-1] / len(ends))


def _items(solution: Solution) -> Items:
    """The chain starts near the fit's guess and slip, with success rising evenly between them."""
    design, functions = solution.design, solution.design.item_functions
    effects = np.array(
        [function.size * (MODELS[function.model].additive and not function.is_saturated) for function in functions]
    )
    fraction = np.concatenate([function.mastered.mean(axis=1) for function in functions])
    answers = solution.expected.answers[design.guess_slip_groups[0]] + 2
    logits = np.log(answers[..., 1] / answers[..., 0])
    logits[:, 1] = np.maximum(logits[:, 1], logits[:, 0] + 0.5)
    bounds = np.append(design.first_latent_group[0], design.n_latent_groups)
    low, high = np.repeat(logits, np.diff(bounds), axis=0).T
    return Items(
        bounds=bounds,
        link=np.where(effects, [function.link for function in functions], LOGIT),
        effects=effects,
        pattern=np.concatenate([numbers(function.mastered) for function in functions]),
        fraction=fraction,
        monotone=bool(design.monotone),
        hyperpriors=HYPERPRIORS,
        normals=HYPERPRIORS[:, [0, 2]].copy(),
        logits=logits,
        share=fraction.copy(),
        log_effects=np.zeros((len(functions), effects.max())),
        answers=np.zeros((len(fraction), 2)),
        success=1 / (1 + np.exp(-low - fraction * (high - low))),
    )


def _population(design: Design) -> Population:
    count = design.profiles.shape[1]
    features = np.vstack([design.profiles.T, design.profiles.sum(axis=1)]).astype(np.uint8, order="C")
    values = np.tile(np.arange(count + 1.0), (count + 1, 1))
    values[-1] = [-math.log(math.comb(count, mastered)) for mastered in range(count + 1)]
    priors = np.array([*[ATTRIBUTE_PRIOR] * count, ASSOCIATION_PRIOR, CONCENTRATION_PRIOR])
    if design.structure == "independent":
        priors[-2:] = (0, 0), (math.log(1e8), 0)
    base = np.exp(priors[:-1, 0] @ np.take_along_axis(values, features, axis=1))
    return Population(features, values, design.class_of, priors, priors[:, 0].copy(), base / base.sum())
