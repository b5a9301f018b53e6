"""What a fitted model says of the items' scores in each class: all that M2 needs to know of the model."""

from dataclasses import dataclass, replace

import numpy as np

from studyrunner.cdm.estimation.em import NEGLIGIBLE, Solution
from studyrunner.cdm.estimation.information import MAX_CLASSES, structure_scores
from studyrunner.cdm.scales import Steps

RANK_TOLERANCE = 1e-11  # of a squared length that began at 1: what is left below it is taken for rounding error


def score_moments(success: np.ndarray, steps: Steps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """E X and E X² (items, classes), and ∂ E X / ∂P (steps, classes), from the steps' `success` P (steps, classes).

    With S_s = P(X ≥ s) = P_1 ⋯ P_s, they are Σ_s S_s, Σ_s (2s − 1) S_s, and Σ_{t ≥ s} S_t / P_s.
    """
    at_least, later = success.copy(), np.flatnonzero(steps.number > 1)
    for step in later:
        at_least[step] *= at_least[step - 1]
    tails = at_least.copy()
    for step in later[::-1]:
        tails[step - 1] += tails[step]
    squares = np.add.reduceat((2 * steps.number - 1)[:, None] * at_least, steps.first)
    return tails[steps.first], squares, tails / success


@dataclass(frozen=True)
class ClassMoments:
    """The classes are the `MAX_CLASSES` largest, in falling order, so the empty ones come last."""

    prior: np.ndarray  # (classes that hold anyone,)
    means: np.ndarray  # (items, classes)
    variances: np.ndarray  # (items, classes that hold anyone)
    item: np.ndarray  # (item parameters,), in rising order
    slopes: np.ndarray  # (item parameters, classes that hold anyone): the class's probability × ∂ mean / ∂δ
    prior_slopes: np.ndarray | None  # (classes, parameters): ∂π / ∂λ; None under the free structure

    @classmethod
    def of(cls, solution: Solution, steps: Steps) -> "ClassMoments":
        design, classes = solution.design, np.argsort(-solution.prior[0], kind="stable")[:MAX_CLASSES]
        prior = solution.prior[0, classes]
        prior_slopes = prior[:, None] * structure_scores(solution)[classes] if design.prior_model else None
        means, squares, by_step = score_moments(solution.success[0][:, classes], steps)
        prior = prior[prior > NEGLIGIBLE]
        prior, filled = prior / prior.sum(), len(prior)
        slopes, latent_group = np.empty((design.n_item_parameters, filled)), design.latent_group[0, classes[:filled]].T
        for (function, places), (_, groups, own) in zip(design.kinds, design.item_blocks, strict=True):
            derivatives = function.derivatives(solution.probabilities[groups]).reshape(groups.size, -1)
            rows = latent_group[places] + (groups.shape[1] * np.arange(len(groups)) - groups[:, 0])[:, None]
            slopes[own] = derivatives[rows].mT * (by_step[places, None, :filled] * prior)
        variances = (squares - means**2)[:, :filled]
        return cls(prior, means, variances, steps.item[design.item_of_parameter], slopes, prior_slopes)

    def take(self, items: np.ndarray) -> "ClassMoments":
        """Those of some `items`, which must be in rising order."""
        own = np.isin(self.item, items)
        item, slopes = np.searchsorted(items, self.item[own]), self.slopes[own]
        return replace(self, means=self.means[items], variances=self.variances[items], item=item, slopes=slopes)

    def by_structure(self, values: np.ndarray) -> np.ndarray:
        """(..., parameters): the derivatives of Σ_c π_c `values` (..., classes) by the structure's parameters."""
        return values[..., 1:] - values[..., :1] if self.prior_slopes is None else values @ self.prior_slopes

    def change_of_prior(self, change: np.ndarray) -> np.ndarray:
        """(classes,): what a small `change` of the structure's parameters does to the class probabilities."""
        return np.concatenate([[-change.sum()], change]) if self.prior_slopes is None else self.prior_slopes @ change


def identified_parameters(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the `products` Δ'Δ of the margins' derivatives: parameters whose columns span Δ, and U with U'U = theirs."""
    from scipy.linalg import lapack

    lengths = np.sqrt(products.diagonal().clip(0)) + 1e-150
    upper, order, rank, _ = lapack.dpstrf((products / lengths / lengths[:, None]).T, tol=RANK_TOLERANCE, overwrite_a=1)
    kept = order[:rank] - 1
    return kept, np.multiply(upper[:rank, :rank], lengths[kept], order="F")
