"""What an attribute structure is: a model of the profiles' probabilities, with its scores and its M-step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np


@dataclass(frozen=True)
class Structure(ABC):
    """The prior π(α) over profiles, as a function of unconstrained parameters λ.

    A structure gives `start`, `probabilities` and `scores`. If it `takes_groups`, then `probabilities` and `scores`
    have a leading axis, with a row for each group of persons or pattern of covariates.
    """

    profiles: np.ndarray  # (profiles, attributes)
    groups: int = 1

    takes_groups: ClassVar[bool] = False

    @abstractmethod
    def start(self) -> np.ndarray:
        """(parameters,): where EM begins."""

    @abstractmethod
    def probabilities(self, parameters: np.ndarray) -> np.ndarray:
        """(profiles,): π, which sums to 1."""

    @abstractmethod
    def scores(self, parameters: np.ndarray) -> np.ndarray:
        """(profiles, parameters): ∂ log π / ∂λ."""

    def m_step(self, parameters: np.ndarray, persons: np.ndarray) -> np.ndarray:
        """Parameters that raise Σ n(α) log π(α), given the expected `persons` n (groups, profiles).

        This is one step of Fisher scoring, λ + I⁻¹ S'n, where S are the scores and I = N S' diag(π) S. A structure
        whose maximum has a closed form may give that instead.
        """
        scores = self.scores(parameters).reshape(persons.size, -1)
        weights = (persons.sum(axis=1, keepdims=True) * self.probabilities(parameters)).ravel()
        information = scores.T * weights @ scores + 1e-4 * np.eye(len(parameters))  # the ridge holds the uninformed
        return parameters + np.linalg.solve(information, persons.ravel() @ scores)

    def attribute_columns(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        """Any columns (attributes,) that the structure adds to a fit's table of attributes."""
        return {}
