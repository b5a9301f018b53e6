"""Attributes as a matter of degree: a linear factor model with the Q-matrix's pattern of loadings.

Centred answers are x = Λθ + ε, with Cov θ = Φ and Var εⱼ = ψⱼ. A person's traits are estimated by V Λ'Ψ⁻¹x, where
V = (Φ⁻¹ + Λ'Ψ⁻¹Λ)⁻¹ is taken over the items answered. The weights Λ'Ψ⁻¹ are close to the slopes of a logistic model,
whose sufficient statistics these scores therefore are, at a small share of that model's cost.

Persons are held as (sets, persons in each, ...), where a set shares its V. Complete data are one set.
"""

from dataclasses import dataclass

import numpy as np

ITERATIONS = 6  # of Fisher scoring; forty give the same tests
DAMPING = 0.7  # all items step at once, each as if the others stood still, so whole steps would overshoot
SPLIT_SD = 0.3  # of the prior that an item's attributes share its loading equally, as a share of that loading
LEAST_EIGENVALUE = 0.1  # of Φ, so that attributes which seem to be one trait keep a score of their own
LEAST_UNIQUE = 0.15  # ψⱼ as a share of the item's variance
FLATTENING = 1.1  # a logistic curve is this much steeper than the line that fits it, at a usual discrimination


@dataclass(frozen=True)
class FactorModel:
    centred: np.ndarray  # (items, persons): answers less `easiness`, and 0 where missing
    answered: np.ndarray  # (sets, items), 0 or 1
    easiness: np.ndarray  # (items,): the share of right answers
    loadings: np.ndarray  # (items, attributes): Λ
    unique: np.ndarray  # (items,): ψ
    correlation: np.ndarray  # (attributes, attributes): Φ
    weight_covariance: np.ndarray  # (items, attributes, attributes): the sampling error of each row of `weights`

    @property
    def weights(self) -> np.ndarray:
        """(items, attributes): Ψ⁻¹Λ"""
        return self.loadings / self.unique[:, None]

    def scores(self, anchors: np.ndarray) -> "Traits":
        """From the answers to the `anchors` (items,) alone."""
        weights = self.weights * anchors[:, None]
        covariance = self.correlation @ _shrinkage(self.answered, self.loadings, weights, self.correlation)[0]
        traits = _by_set(self.centred.T @ weights, covariance)
        # Where items can be guessed, a hard one says less than its loading implies. These sums let the test learn that.
        tilted = weights * (self.easiness - self.easiness.mean())[:, None]
        explained = _by_set(traits, _summed(self.answered, self.loadings, tilted))
        return Traits(self, traits, covariance, self.centred.T @ tilted - explained)


@dataclass(frozen=True)
class Traits:
    model: FactorModel
    means: np.ndarray  # (persons, attributes)
    covariance: np.ndarray  # (sets, attributes, attributes): V
    easy_less_hard: np.ndarray  # (persons, attributes): residuals on an attribute's easy items, less its hard ones

    def chance(self, items: np.ndarray) -> np.ndarray:
        """(items, persons): success on each of these anchors, as predicted from the other anchors.

        With the leverage h = λ'Vλ / ψ, leaving an item out divides its residual by 1 − h.
        """
        model = self.model
        loadings, centred, easiness = model.loadings[items], model.centred[items], model.easiness[items, None]
        leverage = (_quadratic(self.covariance, loadings) / model.unique[items] * model.answered[:, items]).T
        # In place, from the linear prediction to half of its log odds, and by the hyperbolic tangent to a chance.
        chance = loadings @ self.means.T
        centred *= leverage
        chance -= centred
        chance *= FLATTENING / (2 * easiness * (1 - easiness) * (1 - leverage))
        chance += FLATTENING / 2 * np.log(easiness / (1 - easiness))
        np.tanh(chance, out=chance)
        chance += 1
        chance /= 2
        return chance


def fit_factors(responses: np.ndarray, q: np.ndarray) -> FactorModel:
    """Fit responses (persons, items) by normal-theory Fisher scoring, one block for each item and one for Φ."""
    is_answered, attributes = responses >= 0, q.shape[1]
    answers = np.maximum(is_answered.sum(axis=0), 1)
    easiness = ((responses == 1).sum(axis=0) / answers).clip(0.001, 0.999)
    centred, variance = (responses.T.copy() - easiness[:, None]) * is_answered.T, easiness * (1 - easiness)
    answered = (is_answered[:1] if is_answered.all() else is_answered).astype(float)
    in_a_set, identity = len(responses) // len(answered), np.eye(attributes)

    equal = q / q.sum(axis=1, keepdims=True)
    is_free = q[:, :, None] & q[:, None, :]
    from_equal = is_free * (identity - equal[:, None, :])
    correlation = 0.4 * identity + 0.6
    loadings = equal * np.sqrt(0.25 * variance / _quadratic(correlation[None], equal)[0])[:, None]
    unique = 0.75 * variance

    def by_item(of_sets: np.ndarray) -> np.ndarray:
        return (answered.T @ of_sets.reshape(len(answered), -1)).reshape(-1, attributes, attributes)

    for _ in range(ITERATIONS):
        weights = loadings / unique[:, None]
        shrinkage, precision = _shrinkage(answered, loadings, weights, correlation)
        whitened = _by_set(centred.T @ weights, shrinkage.mT)  # Λ'Σ⁻¹x, where Σ = ΛΦΛ' + Ψ
        traits = (whitened @ correlation).reshape(len(answered), in_a_set, attributes)
        products, errors = by_item(traits.mT @ traits), by_item(correlation @ shrinkage) * in_a_set

        # An item's information is that of its regression on the traits as the other items estimate them.
        gradient = centred @ traits.reshape(-1, attributes) - np.einsum("jkl,jl->jk", products + errors, loadings)
        own = np.einsum("jkl,jl->jk", errors, loadings)
        rest = 1 - (own * weights).sum(axis=1) / answers
        others = products - own[:, :, None] * own[:, None, :] / (answers * unique * rest)[:, None, None]
        values, vectors = np.linalg.eigh(others * is_free)
        others = vectors * np.abs(values)[:, None] @ vectors.mT  # far from the maximum, the difference can be negative
        prior = from_equal / ((SPLIT_SD * loadings.sum(axis=1)) ** 2 + 1e-4)[:, None, None]
        information = (others * (rest / unique)[:, None, None] + prior) * is_free + identity
        covariance = np.linalg.inv(information) * is_free
        gradient = gradient / unique[:, None] - np.einsum("jkl,jl->jk", prior, loadings)
        loadings = loadings + DAMPING * np.einsum("jkl,jl->jk", covariance, gradient)

        expected = (shrinkage @ precision).mean(axis=0)
        inverse = np.linalg.inv(expected + 0.01 * identity)
        step = inverse @ (whitened.T @ whitened / len(whitened) - expected) @ inverse
        values, vectors = np.linalg.eigh(correlation + DAMPING * step)
        correlation = vectors * np.maximum(values, LEAST_EIGENVALUE) @ vectors.T
        scale = np.sqrt(correlation.diagonal())
        correlation, loadings = correlation / scale / scale[:, None], loadings * scale
        common = _quadratic(correlation[None], loadings)[0]
        allowed = np.minimum(common, (1 - LEAST_UNIQUE) * variance)
        loadings, unique = loadings * np.sqrt(allowed / (common + 1e-300))[:, None], variance - allowed
    return FactorModel(
        centred, answered, easiness, loadings, unique, correlation, covariance / unique[:, None, None] ** 2
    )


def _shrinkage(
    answered: np.ndarray, loadings: np.ndarray, weights: np.ndarray, correlation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each set, (I + MΦ)⁻¹ and M = Λ'Ψ⁻¹Λ. Φ times the first is V."""
    precision = _summed(answered, loadings, weights)
    return np.linalg.inv(np.eye(len(correlation)) + precision @ correlation), precision


def _summed(answered: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(sets, attributes, attributes): the sum over a set's items of the outer products of their rows."""
    return (answered @ (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)).reshape(-1, *[left.shape[1]] * 2)


def _by_set(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each person's row times their set's matrix."""
    return (rows.reshape(len(matrices), -1, rows.shape[1]) @ matrices).reshape(rows.shape)


def _quadratic(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(matrices, rows): r'Mr"""
    return matrices.reshape(len(matrices), -1) @ (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1).T
