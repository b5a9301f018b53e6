"""Draws of a model's probabilities from their posterior, over which persons' posteriors are averaged."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.models.arrays import BOUND

MOST_DRAWS = 200  # independent draws then give a person's probability to within 0.5 / √200 at the worst


@dataclass(frozen=True, repr=False)
class Draws:
    success: np.ndarray  # (draws, latent groups)
    classes: np.ndarray  # (draws, classes): their probabilities
    within_class: np.ndarray  # (profiles,): each one's share of its class

    @classmethod
    def rounded(cls, success: np.ndarray, classes: np.ndarray, within_class: np.ndarray) -> "Draws":
        """With few digits, so that a file is small and still scores exactly as the fit does."""
        return cls(success.round(4).clip(BOUND, 1 - BOUND), classes.round(7), within_class)
