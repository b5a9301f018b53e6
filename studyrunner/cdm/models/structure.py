"""What an attribute structure is: a model of the profiles' probabilities, with its scores and its M-step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from studyrunner.errors import UserError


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
        ridge = 1e-4 * np.eye(len(parameters))  # so that a parameter on which no person bears stays where it is
        information = scores.T * weights @ scores + ridge
        return parameters + np.linalg.solve(information, persons.ravel() @ scores)

    def attribute_columns(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        """Any columns (attributes,) that the structure adds to a fit's table of attributes."""
        return {}

    def check(self) -> None:
        """Refuse a structure whose parts do not agree. It is tried away from its start, where symmetry hides faults."""
        name, start, rng = type(self).__name__, self.start(), np.random.default_rng(0)
        parameters, direction = start + rng.normal(0, 0.1, len(start)), rng.normal(0, 1e-6, len(start))
        prior, scores = self.probabilities(parameters), self.scores(parameters)
        if prior.shape[-1:] != (len(self.profiles),) or (prior < 0).any() or not np.allclose(prior.sum(axis=-1), 1):
            raise UserError(
                f"{name}.probabilities must give one for each of {len(self.profiles)} profiles, summing to 1."
            )
        change = np.log(self.probabilities(parameters + direction) / self.probabilities(parameters - direction)) / 2
        if scores.shape != (*prior.shape, len(start)) or not np.allclose(scores @ direction, change, 1e-4, 1e-10):
            raise UserError(f"{name}.scores must be (profiles, parameters), the derivatives of the log probabilities.")
        if np.linalg.matrix_rank(scores.reshape(prior.size, -1), 1e-8) < len(start):
            raise UserError(f"{name} has more parameters than its probabilities identify. Fix the spare ones at 0.")
