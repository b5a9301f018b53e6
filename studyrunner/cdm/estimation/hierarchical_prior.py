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

from studyrunner.cdm._kernels.draws import draw_classes
from studyrunner.cdm._kernels.hierarchical import count_answers, update_items, update_population
from studyrunner.cdm.estimation.draws import Draws
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import workspace_at
from studyrunner.cdm.models.arrays import LOGIT, SMALLEST_ROOT
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import numbers

# For easiness, log discrimination and e: the mean and SD of the population's mean, and the scale of its SD.
# A discrimination of 2 is a guess and a slip of 0.27; two SDs to either side reach 0.44 and 0.02.
HYPERPRIORS = np.array([[0.0, 1.5, 0.5], [math.log(2), 0.7, 0.25], [-0.1, 0.25, 0.2]])
PRIOR_DF = 2  # of the scaled inverse χ² prior on each of their variances
EFFECT_SD = 0.7  # of the log of an additive item's main effects
# The mean and SD of each β, of λ, and of the log of the concentration. λ spans correlations from 0 to about 0.9.
ATTRIBUTE_PRIOR, ASSOCIATION_PRIOR, CONCENTRATION_PRIOR = (0.0, 1.0), (0.9, 0.5), (math.log(100), 1.5)

THINNING, BURN_IN = 4, 40  # the sweeps for each draw that is kept, and those that are dropped first


class Chain:
    """A Metropolis-within-Gibbs sampler. A sweep draws the persons' classes, the items, and the classes' prior."""

    def __init__(self, solution: Solution, rng: np.random.Generator) -> None:
        self._solution, self._rng, design = solution, rng, solution.design
        self._items, self._population = _Items(solution), _Population(design)
        self._patterns = pack(solution.responses, design.classes, merge=False)
        self._work = workspace_at(self._patterns, solution.success[0], solution.prior[0])
        self._prior = np.bincount(design.class_of, self._population.base[0])
        self._success: list[np.ndarray] = []
        self._classes: list[np.ndarray] = []
        self._base = np.zeros(len(design.profiles))
        each = solution.patterns.pattern
        self._weights = (solution.patterns.weight / np.bincount(each))[each]
        for _ in range(BURN_IN // THINNING):
            self._run()

    def _run(self) -> None:
        """The sweeps between two draws."""
        rng, patterns, responses, work = self._rng, self._patterns, self._solution.responses, self._work
        if np.ptp(self._weights) > 0:
            rows = _systematic_sample(self._weights, rng)
            patterns, responses = patterns._replace(nodes=patterns.nodes[rows]), responses[rows]
        latent_group, size = self._solution.design.latent_group[0], len(self._prior)
        classes, by_item = np.empty(len(responses), np.intp), latent_group.T.astype(np.intp, order="C")
        for seed in rng.integers(2**63, size=THINNING).tolist():
            success = self._items.success.take(by_item)
            work.answer_probabilities[0::2, :size], work.answer_probabilities[1::2, :size] = 1 - success, success
            work.prior[:size] = self._prior
            draw_classes(seed, patterns, work, classes)
            counts = np.zeros((len(self._items.success), 3))
            count_answers(responses, classes, latent_group, counts)
            self._items.update(counts, rng)
            self._prior = self._population.draw(np.bincount(classes, minlength=size), rng)

    def draws(self, count: int) -> Draws:
        """Run on until there are so many, at least. Profiles of one class share it as the log-linear model says."""
        while len(self._success) < count:
            self._run()
            self._success.append(self._items.success.copy())
            self._classes.append(self._prior)
            self._base += self._population.base[0]
        class_of = self._solution.design.class_of
        within_class = self._base / np.bincount(class_of, self._base)[class_of]
        return Draws.rounded(np.array(self._success), np.array(self._classes), within_class)


def draw_parameters(solution: Solution, count: int, rng: np.random.Generator) -> Draws:
    """So many draws from the posterior."""
    return Chain(solution, rng).draws(count)


def _systematic_sample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many persons again, each as often as its weight over the mean weight, rounded up or down by chance."""
    ends = weights.cumsum()
    return np.searchsorted(ends[:-1], (np.arange(len(ends)) + rng.random()) * ends[-1] / len(ends))


class _Items:
    """The chain's values for the items, as `update_items` describes them, and the populations that they come from."""

    def __init__(self, solution: Solution) -> None:
        """They start near the fit's guess and slip, with success rising evenly between them."""
        design = solution.design
        self._forms, size = np.zeros((len(design.item_functions) + 1, 5), np.intp), design.n_latent_groups
        self._pattern, self._fraction = np.empty(size, np.intp), np.empty(size)
        for (function, latent_groups, _), (_, items) in zip(design.item_blocks, design.kinds, strict=True):
            effects, groups = (
                function.size * (MODELS[function.model].additive and not function.is_saturated),
                len(function.mastered),
            )
            self._forms[items + 1, :2] = groups, 2 + effects if effects else groups
            self._forms[items, 2:] = function.link if effects else LOGIT, effects, design.monotone
            self._pattern[latent_groups] = numbers(function.mastered)
            self._fraction[latent_groups] = function.mastered.mean(axis=1)
        sizes, counts = self._forms[1:, :2].T.copy()
        self._forms[:, :2] = self._forms[:, :2].cumsum(axis=0)

        answers = solution.expected.answers[design.guess_slip_groups[0]] + 2
        low, high = np.log(answers[..., 1] / answers[..., 0]).T
        high = np.maximum(high, low + 0.5)
        self._values, self._lows = np.zeros(counts.sum()), self._forms[:-1, 1].copy()
        self._values[self._lows], self._values[self._lows + 1] = low, high
        is_excess = np.repeat(self._forms[:-1, 3] == 0, counts)
        is_excess[self._lows] = is_excess[self._lows + 1] = False
        self._excesses = np.flatnonzero(is_excess)
        self._populations = np.vstack([HYPERPRIORS[:, [0, 2]], [0, EFFECT_SD]])
        self._states = np.zeros((2, 3, size))
        self.success = self._states[0, 0]
        self.success[:] = 1 / (1 + np.exp(-low.repeat(sizes) - self._fraction * (high - low).repeat(sizes)))

    def update(self, counts: np.ndarray, rng: np.random.Generator) -> None:
        """Every item given the three normal populations, and then their conjugate updates given the items."""
        values, populations = self._values, self._populations
        random = rng.standard_normal(len(values)), rng.standard_exponential(len(values))
        update_items(self._forms, self._pattern, self._fraction, counts, populations, *random, values, self._states)
        low, high = values[self._lows], values[self._lows + 1]
        samples = (low + high) / 2, np.log(high - low), values[self._excesses]
        for row, (sample, (centre, spread, scale)) in enumerate(zip(samples, HYPERPRIORS.tolist(), strict=True)):
            count, total, variance = len(sample), sample.sum(), populations.item(row, 1) ** 2
            precision = count / variance + 1 / spread**2
            mean = (total / variance + centre / spread**2) / precision + rng.standard_normal() / math.sqrt(precision)
            squares = sample.dot(sample) + count * mean**2 - 2 * mean * total + PRIOR_DF * scale**2
            populations[row, 0], populations[row, 1] = mean, math.sqrt(squares / rng.chisquare(PRIOR_DF + count))


class _Population:
    """The chain's values for the log-linear model of the profiles, as `update_population` describes them."""

    def __init__(self, design: Design) -> None:
        count, self._class_of = design.profiles.shape[1], design.class_of
        association = np.array([-math.log(math.comb(count, mastered)) for mastered in range(count + 1)])
        rows = [*design.profiles.T, association[design.profiles.sum(axis=1)], np.zeros(len(design.profiles))]
        self._features = np.array(rows, dtype=float)
        self._priors = np.array([*[ATTRIBUTE_PRIOR] * count, ASSOCIATION_PRIOR, CONCENTRATION_PRIOR])
        if design.structure == "independent":
            self._priors[-2:] = (0, 0), (math.log(1e8), 0)
        self._coefficients, self._shapes = self._priors[:, 0].copy(), np.zeros((2, design.classes))
        base = np.exp(self._coefficients @ self._features)
        self.base = np.tile(base / base.sum(), (2, 1))

    def draw(self, persons: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Update the coefficients with the class probabilities integrated out, and return a draw of those."""
        count = len(self._priors)
        steps = self._priors[:, 1] * rng.random() ** 2 * rng.standard_normal(count)  # sizes for any number of persons
        state = self._coefficients, self.base, self._shapes
        random = steps, rng.standard_exponential(count)
        update_population(self._features, self._class_of, persons, self._priors, *random, *state)
        gammas = rng.standard_gamma(self._shapes[0] + persons)
        return np.maximum(gammas / gammas.sum(), SMALLEST_ROOT**2)
