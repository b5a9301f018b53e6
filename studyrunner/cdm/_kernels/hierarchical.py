"""A Metropolis-within-Gibbs sampler for any item model, under priors that are learnt from the whole test.

`estimation.hierarchical_prior` states the model. Every item has a logit of success with none of its attributes, and
one with all. Each of its latent groups lies a `share` of the way between the two, on the scale of the item's link.
A sweep is many small steps that each wait on the last, so the whole of it is compiled.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel
from studyrunner.cdm._kernels.draws import draw_classes
from studyrunner.cdm._kernels.estep import Workspace
from studyrunner.cdm._kernels.gibbs import count_by_class
from studyrunner.cdm._kernels.mstep import fill_answer_probabilities
from studyrunner.cdm._kernels.patterns import Patterns
from studyrunner.cdm.models.arrays import BOUND, LOG, LOGIT, SMALLEST_ROOT

EASINESS, DISCRIMINATION, SHARE = 0, 1, 2  # the rows of `Items.normals` and `Items.hyperpriors`
PRIOR_DF = 2  # of the scaled inverse χ² prior on each of their variances
EFFECT_SD = 0.7  # of the log of an additive item's main effects


class Items(NamedTuple):
    """The items' form, and the chain's present values for them."""

    bounds: np.ndarray  # (items + 1,): each item's run of latent groups
    link: np.ndarray  # (items,)
    effects: np.ndarray  # (items,): the number of main effects of an additive item, and otherwise 0
    pattern: np.ndarray  # (latent groups,): the item's attributes that the latent group has, as a binary number
    fraction: np.ndarray  # (latent groups,): their number over the item's
    monotone: bool
    hyperpriors: np.ndarray  # (3, 3): the mean and SD of a population's mean, and the scale of its SD
    normals: np.ndarray  # (3, 2): each population's mean and SD
    logits: np.ndarray  # (items, 2): of guess and of 1 − slip
    share: np.ndarray  # (latent groups,)
    log_effects: np.ndarray  # (items, most effects)
    answers: np.ndarray  # (latent groups, 2): the wrong and right answers of those drawn into the latent group
    success: np.ndarray  # (latent groups,)


class Population(NamedTuple):
    """Class probabilities ~ Dirichlet(concentration × base), where log base = coefficients · features + a constant."""

    features: np.ndarray  # (features, profiles): codes, which index `values`
    values: np.ndarray  # (features, codes)
    class_of: np.ndarray  # (profiles,)
    priors: np.ndarray  # (features + 1, 2): the mean and SD of each coefficient; one with SD 0 is fixed
    coefficients: np.ndarray  # (features + 1,): the last is the log of the concentration
    base: np.ndarray  # (profiles,): sums to 1


@inner
def _accepts(rng: np.random.Generator, log_ratio: float) -> bool:
    return math.log(1 - rng.random()) < log_ratio


@inner
def _log_normal(value: float, mean: float, sd: float) -> float:
    return -0.5 * ((value - mean) / sd) ** 2


@inner
def _groups_loglik(items: Items, item: int, first: int, last: int) -> float:
    """Set the success of some of the item's latent groups, and return the log-likelihood of their answers."""
    link, low, high = items.link[item], items.logits[item, 0], items.logits[item, 1]
    if link != LOGIT:
        low, high = 1 / (1 + math.exp(-low)), 1 / (1 + math.exp(-high))
    if link == LOG:
        low, high = math.log(low), math.log(high)
    loglik = 0.0
    for g in range(first, last):
        eta = low + items.share[g] * (high - low)
        p = 1 / (1 + math.exp(-eta)) if link == LOGIT else math.exp(eta) if link == LOG else eta
        items.success[g] = p = min(max(p, BOUND), 1 - BOUND)
        loglik += items.answers[g, 0] * math.log(1 - p) + items.answers[g, 1] * math.log(p)
    return loglik


@inner
def _item_density(items: Items, item: int) -> float:
    """The log posterior of the item's two logits and any main effects, up to a constant."""
    low, high = items.logits[item, 0], items.logits[item, 1]
    if high <= low:
        return -math.inf
    first, last, log_gap = items.bounds[item], items.bounds[item + 1], math.log(high - low)
    density = _log_normal((low + high) / 2, items.normals[EASINESS, 0], items.normals[EASINESS, 1])
    density += _log_normal(log_gap, items.normals[DISCRIMINATION, 0], items.normals[DISCRIMINATION, 1]) - log_gap
    if items.effects[item]:
        for g in range(first, last):
            items.share[g] = 0
        for k in range(items.effects[item]):
            density += _log_normal(items.log_effects[item, k], 0.0, EFFECT_SD)
            effect = math.exp(items.log_effects[item, k])
            for g in range(first, last):
                items.share[g] += effect * (items.pattern[g] >> k & 1)
        for g in range(first, last):
            items.share[g] /= items.share[last - 1]
    return density + _groups_loglik(items, item, first, last)


@inner
def _step_size(items: Items, g: int) -> float:
    """About twice the posterior SD of a latent group's logit. It rests on the answers alone, as a walk must."""
    wrong, right = items.answers[g, 0] + 1, items.answers[g, 1] + 1
    return 2 / math.sqrt(3 + wrong * right / (wrong + right))


@inner
def _update_item(rng: np.random.Generator, items: Items, item: int) -> None:
    """A random-walk Metropolis step for each of the two logits and for each main effect."""
    first, last = items.bounds[item], items.bounds[item + 1]
    density = _item_density(items, item)
    for move in range(2 + items.effects[item]):
        values, place = (items.logits, move) if move < 2 else (items.log_effects, move - 2)
        old = values[item, place]
        values[item, place] += _step_size(items, last - 1 if move else first) * rng.standard_normal()
        proposed = _item_density(items, item)
        if _accepts(rng, proposed - density):
            density = proposed
        else:
            values[item, place] = old
    _item_density(items, item)


@inner
def _is_monotone(items: Items, item: int, g: int) -> bool:
    for other in range(items.bounds[item], items.bounds[item + 1]):
        common, rise = items.pattern[g] & items.pattern[other], items.share[g] - items.share[other]
        if (common == items.pattern[other] and rise < 0) or (common == items.pattern[g] and rise > 0):
            return False
    return True


@inner
def _update_share(rng: np.random.Generator, items: Items, item: int, g: int) -> None:
    """A Metropolis step for a latent group of a saturated item that has some of its attributes but not all."""
    mean, sd, old = items.fraction[g] + items.normals[SHARE, 0], items.normals[SHARE, 1], items.share[g]
    density = _groups_loglik(items, item, g, g + 1) + _log_normal(old, mean, sd)
    success, gap = items.success[g], items.logits[item, 1] - items.logits[item, 0]
    items.share[g] += min(2 * sd, _step_size(items, g) / gap) * rng.standard_normal()
    proposed = _groups_loglik(items, item, g, g + 1) + _log_normal(items.share[g], mean, sd)
    if not _accepts(rng, proposed - density) or (items.monotone and not _is_monotone(items, item, g)):
        items.share[g], items.success[g] = old, success


@inner
def _update_items(rng: np.random.Generator, items: Items) -> None:
    """Every item given the three normal populations, and then their conjugate updates given the items."""
    moments = np.zeros((3, 3))  # for each population, the sums of the values to the powers 0, 1 and 2
    for item in range(len(items.link)):
        _update_item(rng, items, item)
        low, high = items.logits[item, 0], items.logits[item, 1]
        _add(moments, np.intp(EASINESS), (low + high) / 2)
        _add(moments, np.intp(DISCRIMINATION), math.log(high - low))
        if not items.effects[item]:
            for g in range(items.bounds[item] + 1, items.bounds[item + 1] - 1):
                _update_share(rng, items, item, g)
                _add(moments, np.intp(SHARE), items.share[g] - items.fraction[g])
    for row in range(3):
        count, total, squares = moments[row, 0], moments[row, 1], moments[row, 2]
        centre, spread, scale = items.hyperpriors[row, 0], items.hyperpriors[row, 1], items.hyperpriors[row, 2]
        variance = items.normals[row, 1] ** 2
        precision = count / variance + 1 / spread**2
        mean = (total / variance + centre / spread**2) / precision + rng.standard_normal() / math.sqrt(precision)
        squares += count * mean**2 - 2 * mean * total + PRIOR_DF * scale**2
        items.normals[row, 0] = mean
        items.normals[row, 1] = math.sqrt(squares / (2 * rng.standard_gamma((PRIOR_DF + count) / 2)))


@inner
def _add(moments: np.ndarray, row: int, value: float) -> None:
    moments[row, 0] += 1
    moments[row, 1] += value
    moments[row, 2] += value**2


@inner
def _dirichlet_multinomial(
    population: Population, base: np.ndarray, log_concentration: float, persons: np.ndarray, shapes: np.ndarray
) -> float:
    """The Dirichlet-multinomial log-likelihood of the classes' `persons`. It leaves the Dirichlet's `shapes`."""
    concentration, total, loglik = math.exp(log_concentration), 0.0, 0.0
    for c in range(len(shapes)):
        shapes[c] = 0
    for profile in range(len(base)):
        shapes[population.class_of[profile]] += concentration * base[profile]
    for c in range(len(shapes)):
        if persons[c]:
            total += persons[c]
            loglik += math.lgamma(shapes[c] + persons[c]) - math.lgamma(shapes[c])
    return loglik + math.lgamma(concentration) - math.lgamma(concentration + total)


@inner
def _update_population(rng: np.random.Generator, population: Population, persons: np.ndarray, out: np.ndarray) -> None:
    """A Metropolis step for each coefficient with the class probabilities integrated out, then a draw of those."""
    coefficients, base, last = population.coefficients, population.base, len(population.features)
    shapes, tilted, factors = np.zeros(len(persons)), np.zeros(len(base)), np.zeros(population.values.shape[1])
    loglik = _dirichlet_multinomial(population, base, coefficients[last], persons, shapes)
    for k in range(last + 1):
        mean, sd = population.priors[k, 0], population.priors[k, 1]
        if sd == 0:
            continue
        step, total = sd * rng.random() ** 2 * rng.standard_normal(), 0.0  # sizes for any number of persons
        for code in range(len(factors)):
            factors[code] = math.exp(step * population.values[k, code]) if k < last else 1.0
        for profile in range(len(base)):
            tilted[profile] = base[profile] * factors[population.features[min(k, last - 1), profile]]
            total += tilted[profile]
        for profile in range(len(base)):
            tilted[profile] /= total
        proposed = _dirichlet_multinomial(population, tilted, coefficients[last] + step * (k == last), persons, shapes)
        prior_ratio = _log_normal(coefficients[k] + step, mean, sd) - _log_normal(coefficients[k], mean, sd)
        if _accepts(rng, proposed - loglik + prior_ratio):
            loglik = proposed
            coefficients[k] += step
            for profile in range(len(base)):
                base[profile] = tilted[profile]
    _dirichlet_multinomial(population, base, coefficients[last], persons, shapes)
    total = 0.0
    for c in range(len(persons)):
        out[c] = rng.standard_gamma(shapes[c] + persons[c])
        total += out[c]
    for c in range(len(persons)):
        out[c] = max(out[c] / total, SMALLEST_ROOT**2)


@kernel
def run_sweeps(
    rng: np.random.Generator,
    patterns: Patterns,
    work: Workspace,
    latent_group: np.ndarray,
    items: Items,
    population: Population,
    sweeps: int,
) -> None:
    """Draw persons' classes, then the items, then the class probabilities, which are left in `work.prior`.

    `latent_group` is (classes, items), and the patterns must not be merged.
    """
    classes = np.zeros(len(patterns.weight), np.intp)
    for _ in range(sweeps):
        fill_answer_probabilities(latent_group, items.success, work.answer_probabilities)
        draw_classes(np.int64(rng.random() * 2.0**63), patterns, work, classes)
        count_by_class(patterns, classes, work.tally, work.counts)
        persons = np.zeros(len(latent_group))
        for drawn in classes:
            persons[drawn] += 1
        for place in range(len(items.answers)):
            items.answers[place, 0] = items.answers[place, 1] = 0
        for c in range(len(latent_group)):
            if persons[c]:
                for row in range(len(work.counts)):
                    items.answers[latent_group[c, row // 2], row % 2] += work.counts[row, c]
        _update_items(rng, items)
        _update_population(rng, population, persons, work.prior)
