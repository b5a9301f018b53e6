"""Sums over persons under a survey design: their covariances, for many items at once, and their degrees of freedom."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from studyrunner.cdm.survey import Survey


@dataclass(frozen=True, repr=False)
class Sampling:
    """A `Survey` as one matrix. Its *units* are the replicates, or else the clusters, or else the persons."""

    weight: np.ndarray  # (persons,), with a mean of 1
    contrasts: Any  # (units, persons), sparse or dense: what each unit takes of a person's weighted term
    has_replicates: bool

    @classmethod
    def of(cls, survey: Survey) -> "Sampling":
        from scipy.sparse import csr_array, vstack  # slow to import, and needed only under a design

        persons, factor = len(survey.weight), np.sqrt(survey.variance_factor)
        changes = (factor * (weights / survey.weight - 1) for weights in survey.replicate_weights())
        if survey.replicates is not None:
            contrasts = np.array(list(changes))
        elif survey.n_replicates:
            contrasts = vstack([csr_array(change[None]) for change in changes], format="csr")
        else:
            unit = np.arange(persons) if survey.cluster is None else np.unique(survey.cluster, return_inverse=True)[1]
            contrasts = csr_array((np.ones(persons), (unit, np.arange(persons))))
        return cls(survey.weight / survey.weight.mean(), contrasts, survey.n_replicates > 0)

    @property
    def units(self) -> int:
        return self.contrasts.shape[0]

    def changes(self, terms: np.ndarray) -> np.ndarray:
        """(..., units), from weighted `terms` (..., persons). Their cross-products are `Survey.covariance`."""
        changes = (self.contrasts @ terms.reshape(-1, terms.shape[-1]).T).T.reshape(*terms.shape[:-1], -1)
        if self.has_replicates:
            return changes
        return (changes - changes.mean(axis=-1, keepdims=True)) * np.sqrt(self.units / max(self.units - 1, 1))

    def effective_df(self, coefficients: np.ndarray) -> float:
        """Satterthwaite's degrees of freedom for the variance of Σ wᵢ cᵢ uᵢ, if the uᵢ were independent and alike.

        They are tr(M)² / tr(M²), where M is the covariance of the units' changes, as in Bell and McCaffrey (2002).
        Clusters lose one for their mean. A group that lies in five of fifty schools thus has about five.
        """
        scaled = self.contrasts * (self.weight * coefficients)
        gram = scaled @ scaled.T
        return max(gram.diagonal().sum() ** 2 / ((gram * gram).sum() + 1e-300) - (not self.has_replicates), 0.0)
