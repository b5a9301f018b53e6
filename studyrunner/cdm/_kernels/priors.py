"""The two priors over classes that are compiled into EM: free class probabilities, and a latent trait."""

import math

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place
from studyrunner.cdm._kernels.lbfgs import CURVATURE, EM_STEP, GRADIENT, PARAMETERS
from studyrunner.cdm.models.arrays import SMALLEST_ROOT, ModelArrays

EMPTY_CLASS_GAIN = 0.01  # the share of its gain to first order that an empty class is taken to bring, once it is filled
DAMPING = 0.03  # of the complete-data information, added to a class's curvature; 0.005 to 0.1 take as many iterations


@in_place
def free_prior_step(persons: np.ndarray, squares: np.ndarray, point: np.ndarray, first: int) -> float:
    """Fill a `point` for the roots r of one group's class probabilities, from `first` on. It returns the KKT violation.

    With wᵢ(c) the posteriors, `persons` holds n = Σᵢ wᵢ(c) and `squares` Σᵢ wᵢ(c)². EM multiplies the probability of
    class c by ρ = n / (N r²) = Σᵢ Lᵢ(c) / (N Lᵢ). At a maximum this *KKT ratio* is 1 for a class that holds anyone, and
    at most 1 for an empty one (Lindsay, 1983). The gradient by a root vanishes with the root, and so would hide an
    empty class whose ratio is above 1. The violation is the largest gain in log-likelihood that such a class promises.

    EM takes the curvature −∂²ℓ/∂r² for 4 N. It is 4 Σᵢ wᵢ(c)² / r² + 2 N (1 − ρ), which is far less in a class that
    nobody is sure to be in, or that is slowly emptying. Those classes are what makes EM slow.
    """
    total, violation = 0.0, 0.0
    for c in range(len(persons)):
        total += persons[c]
    for c in range(len(persons)):
        root = point[PARAMETERS, first + c]
        probability = root * root
        ratio = persons[c] / (total * probability)
        # Newton's step for a class is at least the second of these, so that an empty class is refilled at once.
        updated = max(probability * ratio, (ratio - 1) / (total * ratio * ratio + 1))
        point[GRADIENT, first + c] = 2 * total * root * (ratio - 1)
        point[EM_STEP, first + c] = math.copysign(math.sqrt(updated), root) - root
        curvature = 4 * squares[c] / probability + 2 * total * (abs(1 - ratio) + DAMPING)
        point[CURVATURE, first + c] = curvature if updated <= 4 * probability else 0  # a refill keeps its EM step
        if ratio > 1:
            filled = total * probability
            violation = max(violation, total * (ratio - 1) * (ratio - 1) * min(EMPTY_CLASS_GAIN, 1 / (filled * filled)))
    return violation


@in_place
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
            prior[model.class_of[profile]] += joint[point, profile] + SMALLEST_ROOT * SMALLEST_ROOT


@in_place
def trait_counts(
    model: ModelArrays, joint: np.ndarray, prior: np.ndarray, persons: np.ndarray, answers: np.ndarray
) -> None:
    """Add each attribute's expected non-masters and masters at each point to `answers`, as if they answered an item.

    A class's persons are shared out over θ and α as its prior is. The table is then halved for each attribute in turn.
    """
    points, profiles = joint.shape
    for point in range(points):
        for profile in range(profiles):
            joint[point, profile] *= persons[model.class_of[profile]] / prior[model.class_of[profile]]
        size, g = profiles // 2, model.latent_group_offsets[model.latent_group.shape[2]] + point
        while size:
            for profile in range(size):
                answers[g, 0] += joint[point, profile]
                answers[g, 1] += joint[point, size + profile]
                joint[point, profile] += joint[point, size + profile]
            size, g = size // 2, g + points
