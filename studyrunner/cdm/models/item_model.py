"""What an item model is: a condensation rule, or the terms of a linear predictor, or neither and so saturated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.models.arrays import IDENTITY, LOG, LOGIT

Terms = Mapping[str, np.ndarray]  # columns by name, with a row for each reduced profile


def main_effects(attributes: Terms) -> Terms:
    """The terms of an additive model: link(P) = δ₀ + Σₖ δₖ αₖ."""
    return attributes


@dataclass(frozen=True)
class ItemModel:
    """How an item's success depends on its attributes.

    Attributes
    ----------
    rule : callable, optional
        A condensation rule, which makes two latent groups with a guess and a slip. It gets two integer arrays of one
        shape, the number of the item's attributes that are mastered and the number that it has, and returns booleans
        that say who is expected to succeed.
    terms : callable, optional
        From the item's attributes, as columns of 0 and 1 by name, it gives the terms of the linear predictor, as
        columns by name. An intercept is added. As in a regression, a term that earlier ones already span is dropped.
        An item whose terms can give any probabilities is saturated, and reports G-DINA's coefficients.
    link : int
        The scale of the linear predictor and of the coefficients: `IDENTITY`, `LOGIT` or `LOG`.
    most_attributes : int
        For one item. Unless there is a rule, each further attribute doubles the latent groups.
    """

    rule: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    terms: Callable[[Terms], Terms] | None = None
    link: int = IDENTITY
    most_attributes: int = 8

    def __post_init__(self) -> None:
        if (self.rule and self.terms) or self.link not in (IDENTITY, LOGIT, LOG):
            raise ValueError("An item model takes a rule or terms, not both, and the link IDENTITY, LOGIT or LOG.")

    @property
    def is_saturated(self) -> bool:
        return self.rule is None and self.terms is None

    @property
    def additive(self) -> bool:
        return self.terms is main_effects
