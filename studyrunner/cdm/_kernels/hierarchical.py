"""The Metropolis steps of a sampler for any item model, under priors that are learnt from the whole test.

`estimation.hierarchical_prior` states the model. A first fit waits for these kernels to compile, so they take plain
arrays and ready random numbers, and compute each density in one place: step −1 proposes no change, and is accepted.
`normal` has a standard normal number for each step, and `exponential` a standard exponential one.
"""

import math

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place_kernel
from studyrunner.cdm.models.arrays import BOUND, LOG, LOGIT

EASINESS, DISCRIMINATION, EXCESS, EFFECT = range(4)  # the normal populations from which the items' values come


@in_place_kernel
def count_answers(responses: np.ndarray, classes: np.ndarray, latent_group: np.ndarray, counts: np.ndarray) -> None:
    """Add to `counts` (latent groups, 3) the missing, wrong and right answers of persons in these `classes`."""
    for n in range(len(classes)):
        for item in range(responses.shape[1]):
            counts[latent_group[np.uintp(classes[n]), item], np.uint8(responses[n, item] + 1)] += 1


@in_place_kernel
def update_items(
    forms: np.ndarray,
    pattern: np.ndarray,
    fraction: np.ndarray,
    counts: np.ndarray,
    populations: np.ndarray,
    normal: np.ndarray,
    exponential: np.ndarray,
    values: np.ndarray,
    states: np.ndarray,
) -> None:
    """A random-walk Metropolis step for each of the items' `values`.

    An item's values are its logits of success with none and with all of its attributes, and then either the logarithms
    of its main effects, or the excess e of each latent group between those two.

    Parameters
    ----------
    forms : (items + 1, 5)
        Where each item's latent groups and its values begin, its link, its number of main effects if it is additive,
        and whether it must be monotone.
    pattern, fraction : (latent groups,)
        The item's attributes that the latent group has: as a binary number, and as a fraction of them all.
    populations : (4, 2)
        The mean and SD of each.
    states : (2, 3, latent groups)
        Out: in the first row, the latent groups' success, log-likelihood, and share of the way from the lowest to the
        highest on the scale of the link. The second row is for the proposal.
    """
    for item in range(len(forms) - 1):
        first, last, start = forms[item, 0], forms[item + 1, 0], forms[item, 1]
        link, effects, prior = forms[item, 2], forms[item, 3], 0.0
        for step in range(-1, forms[item + 1, 1] - start):
            place, population = start + (step > 0) * step, EFFECT if effects else EXCESS
            old, is_local = values[place], step > 1 and not effects
            g = first + step - 1 if is_local else last - 1 if step else first
            begin, end = (g, g + 1) if is_local else (first, last)
            # About twice the posterior SD of a logit. It does not rest on the value that moves, as a walk must not.
            size = 2 / math.sqrt(3 + (counts[g, 1] + 1) * (counts[g, 2] + 1) / (counts[g, 1] + counts[g, 2] + 2))
            if is_local:
                size /= values[start + 1] - values[start] + size / (2 * populations[EXCESS, 1])
            values[place] += (step >= 0) * size * normal[place]
            low, high = values[start], values[start + 1]
            log_gap = math.log(high - low)  # NaN, and so refused, unless masters do better
            easiness = ((low + high) / 2 - populations[EASINESS, 0]) / populations[EASINESS, 1]
            discrimination = (log_gap - populations[DISCRIMINATION, 0]) / populations[DISCRIMINATION, 1]
            new_prior = -(easiness * easiness + discrimination * discrimination) / 2 - log_gap
            change = new_prior - prior
            if step > 1:
                mean, sd = populations[population, 0], populations[population, 1]
                change -= (values[place] - old) * (values[place] + old - 2 * mean) / (2 * sd * sd)
            if link != LOGIT:
                low, high = 1 / (1 + math.exp(-low)), 1 / (1 + math.exp(-high))
            if link == LOG:
                low, high = math.log(low), math.log(high)
            for g in range(begin, end):
                share, total = fraction[g], 1.0
                if effects:
                    share = total = 0.0
                    for k in range(effects):
                        effect = math.exp(values[start + 2 + k])
                        share, total = share + effect * (pattern[g] >> k & 1), total + effect
                elif first < g < last - 1:
                    share += values[start + 1 + g - first]
                p = low + share / total * (high - low)
                p = 1 / (1 + math.exp(-p)) if link == LOGIT else math.exp(p) if link == LOG else p
                p = BOUND if p < BOUND else 1 - BOUND if p > 1 - BOUND else p
                states[1, 0, g], states[1, 2, g] = p, share
                states[1, 1, g] = counts[g, 1] * math.log(1 - p) + counts[g, 2] * math.log(p)
                change += states[1, 1, g] - states[0, 1, g]
            for g in range(first, last if is_local and forms[item, 4] else first):
                common, rise = pattern[g] & pattern[begin], states[1, 2, begin] - states[0, 2, g]
                if g != begin and ((common == pattern[g] and rise < 0) or (common == pattern[begin] and rise > 0)):
                    change = -math.inf
            if step < 0 or change > -exponential[place]:
                prior = new_prior
                for g in range(begin, end):
                    states[0, 0, g], states[0, 1, g], states[0, 2, g] = (
                        states[1, 0, g],
                        states[1, 1, g],
                        states[1, 2, g],
                    )
            else:
                values[place] = old


@in_place_kernel
def update_population(
    features: np.ndarray,
    class_of: np.ndarray,
    persons: np.ndarray,
    priors: np.ndarray,
    normal: np.ndarray,
    exponential: np.ndarray,
    coefficients: np.ndarray,
    base: np.ndarray,
    shapes: np.ndarray,
) -> None:
    """A Metropolis step for each of the `coefficients`, under the Dirichlet-multinomial likelihood of `persons`.

    Class probabilities are Dirichlet(concentration × base), where log base = coefficients · features + a constant. The
    last coefficient is the log of the concentration, and its row of `features` (coefficients, profiles) is 0. `priors`
    has each one's mean and SD, and one with the SD 0 is fixed. `normal` is scaled already. The first rows of `base`
    (2, profiles) and of the Dirichlet's `shapes` (2, classes) are the chain's, and the second the proposal's.
    """
    loglik, last = 0.0, len(coefficients) - 1
    for k in range(-1, last + 1):
        if k >= 0 and priors[k, 1] == 0:
            continue
        step, total, everyone, feature, factor = (k >= 0) * normal[k], 0.0, 0.0, 0.0, 1.0
        for c in range(len(persons)):
            shapes[1, c] = 0
        for profile in range(len(class_of)):
            if features[k, profile] and features[k, profile] != feature:  # most features have one value beside 0
                feature = features[k, profile]
                factor = math.exp(step * feature)
            base[1, profile] = base[0, profile] * (factor if features[k, profile] else 1)
            shapes[1, class_of[profile]] += base[1, profile]
            total += base[1, profile]
        concentration, proposed = math.exp(coefficients[last] + step * (k == last)), 0.0
        for c in range(len(persons)):
            shapes[1, c] *= concentration / total
            if persons[c]:
                everyone += persons[c]
                proposed += math.lgamma(shapes[1, c] + persons[c]) - math.lgamma(shapes[1, c])
        proposed += math.lgamma(concentration) - math.lgamma(concentration + everyone)
        prior = -step * (step / 2 + coefficients[k] - priors[k, 0]) / (priors[k, 1] * priors[k, 1])
        if k < 0 or proposed - loglik + prior > -exponential[k]:
            loglik = proposed
            coefficients[k] += step
            for profile in range(len(class_of)):
                base[0, profile] = base[1, profile] / total
            for c in range(len(persons)):
                shapes[0, c] = shapes[1, c]
