"""Attributes as a matter of degree: a linear factor model with the Q-matrix's pattern of loadings.

Centred answers are x = Λθ + ε, with Cov θ = Φ and Var εⱼ = ψⱼ. A person's traits are estimated by V Λ'Ψ⁻¹x, where
V = (Φ⁻¹ + Λ'Ψ⁻¹Λ)⁻¹ is taken over the items answered. The weights Λ'Ψ⁻¹ are close to the slopes of a logistic model,
whose sufficient statistics these scores therefore are, at a small share of that model's cost.

Arrays of persons are reshaped to (sets, persons in each, ...), where a set shares its V. Complete data are one set, and
otherwise each person is one.
"""

from dataclasses import dataclass, replace

import numpy as np

ITERATIONS = 6  # of Fisher scoring; forty give the same tests
DAMPING = 0.7  # all items step at once, each as if the others stood still, so whole steps would overshoot
# Narrower priors keep the loadings stable in small samples, and wider ones forgive a wrong row of the Q-matrix.
SPLIT_SD = 0.3  # of the prior that an item's attributes share its loading equally, as a share of that loading
CROSS_SD = 0.07  # of the prior that it needs no other attribute, on the same scale
LEAST_EIGENVALUE = 0.1  # of Φ, so that attributes which seem to be one trait keep a score of their own
LEAST_UNIQUE = 0.15  # ψⱼ as a share of the item's variance, so that no item's weight grows without bound
CROSS_LOADING = 0.5  # an item cross-loads if it loads on another attribute by this share of its loading on its own
MOST_FROM_ONE_ITEM = 0.9  # of a trait's estimated variance that one item is taken to supply; at 1, nothing is left
LOGISTIC_SLOPE = 1.1  # a logistic curve is this much steeper than the line that fits it, at a usual discrimination
START_CORRELATION, START_COMMUNALITY = 0.6, 0.25  # where Fisher scoring starts


@dataclass(frozen=True)
class FactorModel:
    centred: np.ndarray  # (items, persons): answers less `easiness`, plus `offset`, and 0 where missing
    answered: np.ndarray  # (sets, items), 0 or 1
    easiness: np.ndarray  # (items,): the share of right answers
    offset: np.ndarray  # (items,): for a later step, the mean of Λθ among those who reach it; otherwise 0
    q: np.ndarray  # (items, attributes), bool: without the attributes that no item asks for
    loadings: np.ndarray  # (items, attributes): Λ
    unique: np.ndarray  # (items,): ψ
    correlation: np.ndarray  # (attributes, attributes): Φ
    weight_covariance: np.ndarray  # (items, attributes, attributes): the sampling error of each row of `weights`
    cross_loading_items: int  # the number that load heavily on an attribute outside their row

    @property
    def weights(self) -> np.ndarray:
        """(items, attributes): Ψ⁻¹Λ"""
        return self.loadings / self.unique[:, None]

    def applied_to(self, responses: np.ndarray, weights: np.ndarray | None = None) -> "FactorModel":
        """The same model for other persons' `responses` (persons, items)."""
        centred, answered, easiness, _ = _centred(responses, weights)
        centred += self.offset[:, None] * answered.T
        return replace(self, centred=centred, answered=answered, easiness=easiness)

    def scores(self, anchors: np.ndarray) -> "Traits":
        """From the answers to the `anchors` (items,) alone."""
        weights = self.weights * anchors[:, None]
        covariance = self.correlation @ _shrinkage(self.answered, self.loadings, weights, self.correlation)[0]
        traits = _by_set(self.centred.T @ weights, covariance)
        # Where items can be guessed, a hard one says less than its loading implies. These sums let the test learn that.
        by_easiness = weights * (self.easiness - self.easiness.mean())[:, None]
        explained = _by_set(traits, _summed(self.answered, self.loadings, by_easiness))
        return Traits(self, traits, covariance, self.centred.T @ by_easiness - explained)


@dataclass(frozen=True)
class Traits:
    model: FactorModel
    means: np.ndarray  # (persons, attributes)
    covariance: np.ndarray  # (sets, attributes, attributes): V
    easy_less_hard: np.ndarray  # (persons, attributes): residuals on an attribute's easy items, less its hard ones

    def predict(self, items: np.ndarray) -> np.ndarray:
        """(items, persons): success on each of these anchors, as predicted from the other anchors.

        With the leverage h = λ'Vλ / ψ, leaving an item out divides its residual by 1 − h.
        """
        model = self.model
        loadings, centred = model.loadings[items], model.centred[items]
        leverage = (_quadratic(self.covariance, loadings) / model.unique[items] * model.answered[:, items]).T
        # A new array of this size costs more than the arithmetic, so the steps are made in place.
        linear = loadings @ self.means.T
        linear -= np.multiply(centred, leverage, out=centred)
        linear /= 1 - leverage
        return self._success(items, linear)

    def predict_steps(self, steps: np.ndarray) -> np.ndarray:
        """(steps, persons): success on one item's `steps`, each predicted from the other anchors and the earlier steps.

        The answers are taken out of the traits' posterior one at a time, from the last step back.
        """
        model = self.model
        linear = model.loadings[steps] @ self.means.T
        shared = (model.loadings[steps] @ self.covariance @ model.loadings[steps].T).transpose(1, 2, 0).copy()
        for s in range(len(steps) - 1, -1, -1):
            gain = shared[: s + 1, s] * model.answered[:, steps[s]]
            gain /= model.unique[steps[s]] - gain[s]
            linear[: s + 1] -= gain * (model.centred[steps[s]] - linear[s])
            shared[:s, :s] += gain[:s, None] * shared[s, :s]
        return self._success(steps, linear)

    def _success(self, items: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """The logistic curve that follows the `linear` prediction Λθ (items, persons), which is overwritten."""
        easiness, offset = self.model.easiness[items, None], self.model.offset[items, None]
        slope = LOGISTIC_SLOPE / (2 * easiness * (1 - easiness))
        linear *= slope
        linear += LOGISTIC_SLOPE / 2 * np.log(easiness / (1 - easiness)) - slope * offset
        np.tanh(linear, out=linear)  # (tanh + 1) / 2 is the logistic function, in a form that NumPy vectorises
        linear += 1
        linear *= 0.5
        return linear


def fit_factors(
    responses: np.ndarray, q: np.ndarray, weights: np.ndarray | None = None, is_later: np.ndarray | None = None
) -> FactorModel:
    """Fit responses (persons, items) by normal-theory Fisher scoring, one block for each item and one for Φ.

    `weights` (persons,) are sampling weights. A step that `is_later` (items,) than its item's first is reached by the
    abler persons, so its intercept is not its mean, and is estimated too.
    """
    weights = None if weights is None else weights / weights.mean()
    centred, answered, easiness, answers = _centred(responses, weights)
    offset, later = np.zeros(len(q)), np.flatnonzero([] if is_later is None else is_later)
    q = q[:, q.any(axis=0)]  # an attribute that no item asks for has no trait
    variance, attributes = easiness * (1 - easiness), q.shape[1]
    identity, equal = np.eye(attributes), q / q.sum(axis=1, keepdims=True)
    prior = (q[:, :, None] & q[:, None, :]) * (identity - equal[:, None, :]) / SPLIT_SD**2
    prior += ~q[:, :, None] * identity / CROSS_SD**2
    correlation, unique = np.maximum(identity, START_CORRELATION), (1 - START_COMMUNALITY) * variance
    loadings = equal * np.sqrt(START_COMMUNALITY * variance / _quadratic(correlation[None], equal)[0])[:, None]
    for _ in range(ITERATIONS):
        scaled = prior / (loadings.sum(axis=1) ** 2 + 1e-3)[:, None, None]
        phi_step, step, covariance, traits = _scoring_step(
            centred, answered, answers, weights, loadings, unique, correlation, scaled
        )
        if len(later):
            residuals = (centred[later] - loadings[later] @ traits.T) * answered.T[later]
            shift = np.average(residuals, axis=1, weights=weights) * len(traits) / answers[later]
            centred[later] -= shift[:, None] * answered.T[later]
            offset[later] -= shift
            variance = easiness * (1 - easiness) + offset**2
        values, vectors = np.linalg.eigh(correlation + DAMPING * phi_step)
        correlation = vectors * np.maximum(values, LEAST_EIGENVALUE) @ vectors.T
        scale = np.sqrt(correlation.diagonal())
        correlation, loadings = correlation / scale / scale[:, None], (loadings + DAMPING * step) * scale
        common = _quadratic(correlation[None], loadings)[0]
        allowed = np.minimum(common, (1 - LEAST_UNIQUE) * variance)
        loadings, unique = loadings * np.sqrt(allowed / (common + 1e-300))[:, None], variance - allowed
    weight_covariance = covariance / unique[:, None, None] ** 2 * (1 if weights is None else (weights**2).mean())
    is_cross = np.abs(loadings * ~q).max(axis=1) > CROSS_LOADING * np.abs((loadings * q).sum(axis=1))
    return FactorModel(
        centred, answered, easiness, offset, q, loadings, unique, correlation, weight_covariance, is_cross.sum()
    )


def _centred(
    responses: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A `FactorModel`'s `centred`, `answered` and `easiness`, and each item's number of answers."""
    responses = responses.T.copy()
    is_answered = responses >= 0
    answered = (is_answered[:, :1] if is_answered.all() else is_answered).T.astype(float)
    answers, right = (
        np.count_nonzero(x, axis=1) if weights is None else x @ weights for x in (is_answered, responses == 1)
    )
    answers = np.maximum(answers, 1)
    easiness = (right / answers).clip(0.001, 0.999)
    return (responses - easiness[:, None]) * is_answered, answered, easiness, answers


def _scoring_step(
    centred: np.ndarray,
    answered: np.ndarray,
    answers: np.ndarray,
    person_weights: np.ndarray | None,
    loadings: np.ndarray,
    unique: np.ndarray,
    phi: np.ndarray,
    prior: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The step for Φ, that for each item's loadings, their covariance given their `prior` precision, and the traits.

    With Σ = ΛΦΛ' + Ψ over the items that a person answered, the step for Φ is P⁻¹ (S − P) P⁻¹, where S is the
    covariance of Λ'Σ⁻¹x, and P = Λ'Σ⁻¹Λ is what the model expects of it. An item's information is that of its
    regression on the traits as the other items estimate them.
    """

    def by_item(of_sets: np.ndarray) -> np.ndarray:
        return (answered.T @ of_sets.reshape(len(of_sets), -1)).reshape(-1, *phi.shape)

    weights, ridge = loadings / unique[:, None], np.eye(len(phi))
    shrinkage, precision = _shrinkage(answered, loadings, weights, phi)
    whitened = _by_set(centred.T @ weights, shrinkage.mT)
    means = traits = whitened @ phi
    if person_weights is not None:
        root = np.sqrt(person_weights)[:, None]
        centred, whitened, traits = centred * root.T, whitened * root, traits * root
        shrinkage = shrinkage * person_weights.reshape(len(answered), -1).mean(axis=1)[:, None, None]
    expected = (shrinkage @ precision).mean(axis=0)
    inverse = np.linalg.inv(expected + 0.01 * ridge)
    phi_step = inverse @ (whitened.T @ whitened / len(whitened) - expected) @ inverse

    loadings, unique = loadings[:, :, None], unique[:, None, None]
    by_set, scale = traits.reshape(len(answered), -1, len(phi)), unique * answers[:, None, None]
    products = by_item(by_set.mT @ by_set)
    own = by_item(phi @ shrinkage) @ loadings * by_set.shape[1]  # the sum of Vλ
    gradient = ((centred @ traits)[:, :, None] - products @ loadings - own) / unique - prior @ loadings
    unexplained = 1 - loadings.mT @ own / scale
    # Far from the maximum the item's own part can seem to be all of the traits' variance, or more.
    own_part = own @ own.mT / (scale * unexplained)
    share = np.einsum("jkk->j", np.linalg.solve(products + ridge, own_part))[:, None, None]
    others = products - own_part * (MOST_FROM_ONE_ITEM / np.maximum(share, MOST_FROM_ONE_ITEM))
    covariance = np.linalg.inv(others * unexplained / unique + prior + ridge)
    return phi_step, (covariance @ gradient)[:, :, 0], covariance, means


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
