"""The two priors over classes that are compiled into EM: free class probabilities, and a latent trait."""

import math

import numpy as np

from studyrunner.cdm._kernels.compiler import inner
from studyrunner.cdm.models.arrays import SMALLEST_ROOT, ModelArrays

EMPTY_CLASS_GAIN = 0.01  # the share of its gain to first order that an empty class is taken to bring, once it is filled


@inner
def free_prior_step(
    roots: np.ndarray, ratios: np.ndarray, persons: float, gradient: np.ndarray, step: np.ndarray
) -> float:
    """The gradient and the M-step for the `roots` of one group's class probabilities. It returns the KKT violation.

    `ratios` holds Σᵢ Lᵢ(c) / Lᵢ for each class c. EM multiplies the probability of c by that sum over N. At a maximum
    this *KKT ratio* is 1 for a class that holds anyone, and at most 1 for an empty one (Lindsay, 1983). The gradient
    by a root vanishes with the root, and so would hide an empty class whose ratio is above 1. The violation is the
    largest gain in log-likelihood that such a class promises.
    """
    violation = 0.0
    for c in range(len(roots)):
        probability, ratio = roots[c] ** 2, ratios[c] / persons
        # Newton's step for a class is at least the second of these, so that an empty class is refilled at once.
        updated = max(probability * ratio, (ratio - 1) / (persons * ratio**2 + 1))
        gradient[c] = 2 * persons * roots[c] * (ratio - 1)
        step[c] = math.copysign(math.sqrt(updated), roots[c]) - roots[c]
        if ratio > 1:
            gain = persons * (ratio - 1) ** 2 * min(EMPTY_CLASS_GAIN, 1 / (persons * probability) ** 2)
            violation = max(violation, gain)
    return violation


@inner
def trait_prior(model: ModelArrays, p: np.ndarray, joint: np.ndarray, prior: np.ndarray) -> None:
    """Fill `joint` (points, profiles) with P(θ, α), and `prior` with its sums by class.

    The last of `p` are the attributes' probabilities at each point. The table of profiles doubles with each attribute.
    """
    points, profiles = joint.shape
    for c in range(len(prior)):
        prior[c] = 0
    for point in range(points):
        joint[point, 0] = model.quadrature_weights[point]
        size, g = 1, len(p) - points + point  # the last attribute is the lowest binary digit
        while size < profiles:
            for profile in range(size):
                joint[point, size + profile] = joint[point, profile] * p[g]
                joint[point, profile] *= 1 - p[g]
            size, g = 2 * size, g - points
        for profile in range(profiles):
            prior[model.class_of[profile]] += joint[point, profile] + SMALLEST_ROOT**2


@inner
def trait_counts(model: ModelArrays, joint: np.ndarray, ratios: np.ndarray, answers: np.ndarray) -> None:
    """Add each attribute's expected non-masters and masters at each point to `answers`, as if they answered an item.

    P(θ, α) times Σᵢ Lᵢ(c) / Lᵢ is the expected persons at θ with α. The table is halved for each attribute in turn.
    """
    points, profiles = joint.shape
    for point in range(points):
        for profile in range(profiles):
            joint[point, profile] *= ratios[model.class_of[profile]]
        size, g = profiles // 2, model.latent_group_offsets[model.latent_group.shape[2]] + point
        while size:
            for profile in range(size):
                answers[g, 0] += joint[point, profile]
                answers[g, 1] += joint[point, size + profile]
                joint[point, profile] += joint[point, size + profile]
            size, g = size // 2, g + points
