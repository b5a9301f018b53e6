"""Structures in which the attributes are independent given a latent trait θ.

    π(α) = Σ_θ w(θ) Πₖ Pₖ(θ)^αₖ (1 − Pₖ(θ))^(1 − αₖ)

An attribute then responds to θ as an item does to a profile, so the compiled M-step of the items fits it too.
"""

from typing import ClassVar

import numpy as np

from studyrunner.cdm.models.arrays import FREE, LOGIT
from studyrunner.cdm.models.response_functions import ResponseFunction
from studyrunner.cdm.models.structure import Structure
from studyrunner.errors import UserError

THETA = np.linspace(-5, 5, 41)  # the quadrature points


class LatentTrait(Structure):
    weights: ClassVar[np.ndarray]  # (points,): w(θ)
    function: ClassVar[ResponseFunction]  # Pₖ(θ), with a latent group for each point

    def start(self) -> np.ndarray:
        return np.tile(self.function.start, self.profiles.shape[1])

    def probabilities(self, parameters: np.ndarray) -> np.ndarray:
        return self._joint(self._mastery(parameters)).sum(axis=0)

    def scores(self, parameters: np.ndarray) -> np.ndarray:
        """By Fisher's identity, the mean over P(θ | α) of (αₖ − Pₖ) / (Pₖ (1 − Pₖ)) × ∂Pₖ / ∂λ."""
        mastery = self._mastery(parameters)
        joint = self._joint(mastery)
        slopes = self.function.derivatives(mastery) / (mastery * (1 - mastery))[..., None]
        each = zip(self.profiles.T, mastery, slopes, strict=True)
        return np.hstack([(joint * (alpha - p[:, None])).T @ slope for alpha, p, slope in each]) / joint.sum(0)[:, None]

    def _mastery(self, parameters: np.ndarray) -> np.ndarray:
        """(attributes, points): Pₖ(θ)."""
        return self.function.probabilities(parameters.reshape(self.profiles.shape[1], -1))

    def _joint(self, mastery: np.ndarray) -> np.ndarray:
        """(points, profiles): P(θ, α)."""
        logs = np.log(mastery.T) @ self.profiles.T + np.log1p(-mastery.T) @ (1 - self.profiles.T)
        return self.weights[:, None] * np.exp(logs)


class Independent(LatentTrait):
    """The trait has one point, and the parameters are the attributes' rates of mastery."""

    weights = np.ones(1)
    function = ResponseFunction(FREE, np.eye(1), np.empty((0, 1)), np.empty(0), start=np.array([0.5]))


class HigherOrder(LatentTrait):
    """logit Pₖ(θ) = λ₀ₖ + λ₁ₖ θ, with θ standard normal (de la Torre and Douglas, 2004).

    An intercept stays inside ±10 and a slope inside ±5, where the quadrature is still fine enough for it.
    """

    weights = np.exp(-(THETA**2) / 2) / np.exp(-(THETA**2) / 2).sum()
    function = ResponseFunction(
        LOGIT,
        design_matrix=np.column_stack([np.ones_like(THETA), THETA]),
        constraints=np.vstack([np.eye(2), -np.eye(2)]),
        floor=np.array([-10.0, -5.0, -10.0, -5.0]),
        start=np.array([0.0, 1.0]),
    )

    def __init__(self, profiles: np.ndarray, groups: int = 1) -> None:
        if profiles.shape[1] < 3:
            raise UserError("A higher-order structure needs three attributes or more. Use the free structure.")
        super().__init__(profiles, groups)

    def attribute_columns(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        return {"intercept": parameters[0::2], "slope": parameters[1::2]}
