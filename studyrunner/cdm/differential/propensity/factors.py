"""Attributes as a matter of degree: a linear factor model with the Q-matrix's pattern of loadings.

Centred answers are x = Λθ + ε, with Cov θ = Φ and Var εⱼ = ψⱼ. A person's traits are estimated by V Λ'Ψ⁻¹x, where
V = (Φ⁻¹ + Λ'Ψ⁻¹Λ)⁻¹ is taken over the items answered. The weights Λ'Ψ⁻¹ are close to the slopes of a logistic model,
whose sufficient statistics these scores therefore are, at a small share of that model's cost.

Persons are held as (sets, persons in each, ...), where a set shares its V. Complete data are one set.
"""

from dataclasses import dataclass, replace

import numpy as np

ITERATIONS = 6  # of Fisher scoring; forty give the same tests
DAMPING = 0.7  # all items step at once, each as if the others stood still, so whole steps would overshoot
SPLIT_SD = 0.3  # of the prior that an item's attributes share its loading equally, as a share of that loading
CROSS_SD = 0.07  # of the prior that it needs no other attribute, on the same scale
LEAST_EIGENVALUE = 0.1  # of Φ, so that attributes which seem to be one trait keep a score of their own
LEAST_UNIQUE = 0.15  # ψⱼ as a share of the item's variance
STRAY = 0.5  # an item strays if it loads on another attribute by this share of its loading on its own
MOST_OWN = 0.9  # of a trait's estimated variance that one item is taken to supply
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

    def strays(self, q: np.ndarray) -> int:
        """The number of items that load heavily on an attribute outside their row of `q`."""
        outside, within = np.abs(self.loadings * ~q).max(axis=1), np.abs((self.loadings * q).sum(axis=1))
        return int(np.count_nonzero(outside > STRAY * within))

    def applied_to(self, responses: np.ndarray) -> "FactorModel":
        """The same model for other persons' `responses` (persons, items)."""
        centred, answered, easiness, _ = _centred(responses)
        return replace(self, centred=centred, answered=answered, easiness=easiness)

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
    centred, answered, easiness, answers = _centred(responses)
    variance, attributes = easiness * (1 - easiness), q.shape[1]
    identity, equal = np.eye(attributes), q / q.sum(axis=1, keepdims=True)
    prior = (q[:, :, None] & q[:, None, :]) * (identity - equal[:, None, :]) / SPLIT_SD**2
    prior += ~q[:, :, None] * identity / CROSS_SD**2
    correlation, unique = 0.4 * identity + 0.6, 0.75 * variance
    loadings = equal * np.sqrt(0.25 * variance / _quadratic(correlation[None], equal)[0])[:, None]
    for _ in range(ITERATIONS):
        fit = _Fit(centred, answered, loadings, unique, correlation)
        step, covariance = fit.loading_step(prior / (loadings.sum(axis=1) ** 2 + 1e-3)[:, None, None], answers)
        correlation = _definite(correlation + DAMPING * fit.correlation_step())
        scale = np.sqrt(correlation.diagonal())
        correlation, loadings = correlation / scale / scale[:, None], (loadings + DAMPING * step) * scale
        common = _quadratic(correlation[None], loadings)[0]
        allowed = np.minimum(common, (1 - LEAST_UNIQUE) * variance)
        loadings, unique = loadings * np.sqrt(allowed / (common + 1e-300))[:, None], variance - allowed
    weight_covariance = covariance / unique[:, None, None] ** 2
    return FactorModel(centred, answered, easiness, loadings, unique, correlation, weight_covariance)


def _centred(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A `FactorModel`'s `centred`, `answered` and `easiness`, and each item's number of answers."""
    responses = responses.T.copy()
    is_answered = responses >= 0
    answered = (is_answered[:, :1] if is_answered.all() else is_answered).T.astype(float)
    answers = np.maximum(np.count_nonzero(is_answered, axis=1), 1)
    easiness = (np.count_nonzero(responses == 1, axis=1) / answers).clip(0.001, 0.999)
    return (responses - easiness[:, None]) * is_answered, answered, easiness, answers


class _Fit:
    """The steps of Fisher scoring from one set of parameters. Σ is ΛΦΛ' + Ψ, over the items that a person answered."""

    def __init__(
        self, centred: np.ndarray, answered: np.ndarray, loadings: np.ndarray, unique: np.ndarray, phi: np.ndarray
    ) -> None:
        self.centred, self.answered, self.loadings, self.unique, self.phi = centred, answered, loadings, unique, phi
        weights = loadings / unique[:, None]
        self.shrinkage, self.precision = _shrinkage(answered, loadings, weights, phi)
        self.whitened = _by_set(centred.T @ weights, self.shrinkage.mT)  # Λ'Σ⁻¹x

    def correlation_step(self) -> np.ndarray:
        """P⁻¹ (S − P) P⁻¹, where S is the covariance of Λ'Σ⁻¹x, and P = Λ'Σ⁻¹Λ is what the model expects of it."""
        expected = (self.shrinkage @ self.precision).mean(axis=0)
        inverse = np.linalg.inv(expected + 0.01 * np.eye(len(expected)))
        return inverse @ (self.whitened.T @ self.whitened / len(self.whitened) - expected) @ inverse

    def loading_step(self, prior: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each item's step and the covariance of its loadings, given their `prior` precision and its `answers`.

        An item's information is that of its regression on the traits as the other items estimate them.
        """
        loadings, unique, traits = self.loadings[:, :, None], self.unique[:, None, None], self.whitened @ self.phi
        by_set = traits.reshape(len(self.answered), -1, traits.shape[1])
        products = self._by_item(by_set.mT @ by_set)
        own = self._by_item(self.phi @ self.shrinkage) @ loadings * by_set.shape[1]  # the sum of Vλ
        gradient = ((self.centred @ traits)[:, :, None] - products @ loadings - own) / unique - prior @ loadings
        unexplained = 1 - loadings.mT @ own / (unique * answers[:, None, None])
        # Far from the maximum the item's own part can seem to be all of the traits' variance, or more.
        own_part = own @ own.mT / (unique * answers[:, None, None] * unexplained)
        ridge = np.eye(len(self.phi))
        share = np.einsum("jkk->j", np.linalg.solve(products + ridge, own_part))[:, None, None]
        others = products - own_part * (MOST_OWN / np.maximum(share, MOST_OWN))
        covariance = np.linalg.inv(others * unexplained / unique + prior + ridge)
        return (covariance @ gradient)[:, :, 0], covariance

    def _by_item(self, of_sets: np.ndarray) -> np.ndarray:
        return (self.answered.T @ of_sets.reshape(len(of_sets), -1)).reshape(-1, *of_sets.shape[1:])


def _definite(correlation: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(correlation)
    return vectors * np.maximum(values, LEAST_EIGENVALUE) @ vectors.T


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
