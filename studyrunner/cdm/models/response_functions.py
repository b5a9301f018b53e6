"""Response functions: the success probabilities of an item's latent groups, as a function of its parameters.

Every item model is G-DINA with constraints (de la Torre, 2011). An item sees only the *reduced profile* α* of its own
attributes, and the reduced profiles that it treats alike form a *latent group*. With P the vector of the latent groups'
success probabilities, and δ the item's parameters,

    link(P) = M δ,    subject to C δ ≥ floor,

where M is the design matrix. The M-step and the scores follow from the link, M and C, so no model has its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm.models.arrays import BOUND, FREE, LOG, LOGIT


def apply_link(link: int, p: np.ndarray) -> np.ndarray:
    """The linear predictor η of a probability."""
    return np.log(p / (1 - p)) if link == LOGIT else np.log(p) if link == LOG else p


def inverse_link(link: int, eta: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-eta)) if link == LOGIT else np.exp(eta) if link == LOG else eta


def link_slope(link: int, p: np.ndarray) -> np.ndarray:
    """dP / dη, at the probability `p`."""
    return p * (1 - p) if link == LOGIT else p if link == LOG else np.ones_like(p)


@dataclass(frozen=True)
class ResponseFunction:
    """Its methods also take a leading axis, for several items of the same form."""

    link: int
    design_matrix: np.ndarray  # (latent groups, parameters)
    constraints: np.ndarray  # (constraints, parameters)
    floor: np.ndarray  # (constraints,)
    start: np.ndarray  # (parameters,)

    @cached_property
    def pseudo_inverse(self) -> np.ndarray:
        """(parameters, latent groups)"""
        return np.linalg.pinv(self.design_matrix)

    def probabilities(self, parameters: np.ndarray) -> np.ndarray:
        """(latent groups,)"""
        return inverse_link(self.link, parameters @ self.design_matrix.T)

    def parameters(self, p: np.ndarray) -> np.ndarray:
        """Those whose probabilities are nearest to `p`, by least squares on the link's scale."""
        return p if self.link == FREE else apply_link(self.link, p) @ self.pseudo_inverse.T

    def derivatives(self, p: np.ndarray) -> np.ndarray:
        """(latent groups, parameters): ∂P / ∂δ, at the probabilities `p`."""
        return link_slope(self.link, p)[..., None] * self.design_matrix


def linear_constraints(
    link: int, design_matrix: np.ndarray, includes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """C and its floor, which keep every probability `BOUND` away from 0 and 1.

    For a monotone item, `includes` (latent groups, latent groups) says which has all the attributes of which. Each
    then succeeds at least as often as those just below it, so that only the lowest and the highest need a bound.
    """
    if link == FREE:
        return design_matrix[:0], np.empty(0)  # the M-step clips these probabilities
    low, high = apply_link(link, np.array([BOUND, 1 - BOUND]))
    if includes is None:
        return np.vstack([design_matrix, -design_matrix]), np.repeat([low, -high], len(design_matrix))
    above = includes & ~np.eye(len(includes), dtype=bool)
    upper, lower = np.nonzero(above & ~(above @ above))
    rises = np.unique(design_matrix[upper] - design_matrix[lower], axis=0)
    return np.vstack([design_matrix[0], -design_matrix[-1], rises]), np.append([low, -high], np.zeros(len(rises)))
