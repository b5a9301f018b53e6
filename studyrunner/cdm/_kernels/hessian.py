"""The Hessian of the log-likelihood in the roots of the free class probabilities.

EM updates each class alone, and so is slow where the items barely tell two classes apart. With wᵢ the posterior of
person i, r the roots and n the expected persons, minus the Hessian has the entries 4 Σᵢ wᵢ(c) wᵢ(d) / (r_c r_d), and
2 (N − n_c / r_c²) more on its diagonal. As a preconditioner it halves the iterations of a fit.
"""

import math
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.compiler import inner
from studyrunner.cdm._kernels.estep import Workspace, tile_likelihoods
from studyrunner.cdm._kernels.mstep import fill_answer_probabilities
from studyrunner.cdm._kernels.patterns import Patterns
from studyrunner.cdm._kernels.quadratic import invert_in_place
from studyrunner.cdm._kernels.vectors import LANES, broadcast, load, store
from studyrunner.cdm.models.arrays import ModelArrays

PERSONS_PER_CLASS = 10  # with fewer, even DINA and DINO have local maxima
MAX_ENTRIES = 2**20  # of the groups' matrices together: 8 MiB
DAMPING = (
    0.02  # the share of the complete-data information that is added, since the matrix serves for several iterations
)


@inner
def _add_outer_products(work: Workspace, weight: np.ndarray, products: np.ndarray) -> None:
    """Add the outer products of a tile's posteriors to `products` (padded, padded), up to its diagonal.

    Four classes go at once, so that each vector that is loaded serves four sums.
    """
    joint, scale, padded = work.joint, work.scale, len(work.prior)
    for block in range(0, padded, LANES):
        for n in range(len(weight)):
            place = block * len(scale) + n * LANES
            store(joint, place, load(joint, place) * broadcast(scale[n] * math.sqrt(weight[n])))
    for c in range(0, padded, 4):
        own = joint[c // LANES * LANES * len(scale) + c % LANES :]
        for block in range(0, c + 1, LANES):
            row = c * padded + block
            first, second = load(products, row), load(products, row + padded)
            third, fourth = load(products, row + 2 * padded), load(products, row + 3 * padded)
            for n in range(len(weight)):
                place = n * LANES
                value = load(joint, block * len(scale) + place)
                first, second = first + value * broadcast(own[place]), second + value * broadcast(own[place + 1])
                third, fourth = third + value * broadcast(own[place + 2]), fourth + value * broadcast(own[place + 3])
            store(products, row, first)
            store(products, row + padded, second)
            store(products, row + 2 * padded, third)
            store(products, row + 3 * padded, fourth)


@inner
def is_hessian_worth_it(patterns: Patterns, model: ModelArrays) -> bool:
    """Inverting it must cost no more than about an E-step, and the classes must be well filled.

    Where they are not, it empties some of them early, and EM can then end at a lower maximum.
    """
    groups, classes, _ = model.latent_group.shape
    is_cheap = groups * classes**2 <= min(2 * patterns.nodes.size, MAX_ENTRIES)
    return model.has_free_prior and is_cheap and len(patterns.pattern) >= PERSONS_PER_CLASS * groups * classes


@inner
def inverse_class_hessian(
    patterns: Patterns, model: ModelArrays, work: Workspace, expected: Any, parameters: np.ndarray
) -> np.ndarray:
    """(groups, classes, classes): the inverse of minus the Hessian, at `parameters` and their `expected` counts."""
    groups, classes, _ = model.latent_group.shape
    inverses = np.zeros((groups, classes, classes))
    for group in range(groups):
        fill_answer_probabilities(model.latent_group[group], expected.probabilities, work.answer_probabilities)
        matrix, roots, persons = inverses[group], parameters[model.parameter_offsets[-1] + group * classes :], 0.0
        for c in range(classes):
            work.prior[c] = expected.prior[group, c]
            persons += expected.persons[group, c]
        products, end = np.zeros((len(work.prior), len(work.prior))), patterns.bounds[group + 1]
        for first in range(patterns.bounds[group], end, len(work.scale)):
            last = min(first + len(work.scale), end)
            tile_likelihoods(patterns, work, first, last)
            _add_outer_products(work, patterns.weight[first:last], products)
        for c in range(classes):
            for other in range(c + 1):
                matrix[c, other] = matrix[other, c] = 4 * products[c, other] / (roots[c] * roots[other])
            matrix[c, c] += 2 * (abs(persons - expected.persons[group, c] / work.prior[c]) + DAMPING * persons)
        invert_in_place(matrix, classes)
    return inverses
