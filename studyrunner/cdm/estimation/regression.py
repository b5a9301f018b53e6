"""The regression of latent attributes on covariates, by the two-step estimator of Bakk and Kuha (2018).

The first step is the fit, which gives each person's likelihood Lᵢ(c) in each class. The second holds those fixed, and
maximises Σᵢ wᵢ log Σ_c π(c | zᵢ) Lᵢ(c) under a model of all attributes together,

    log π(c | z) = log π̂(c) + θ_c + Σₖ α_ck z'γₖ + constant.

A model of one attribute alone would credit it with the effects on the others that its items ask for. But γₖ is an
effect among persons who are alike in the other attributes. So the reported βₖ are those of the plain logistic
regression that αₖ would give if it were seen: they solve Σᵢ wᵢ zᵢ (mᵢₖ − expit zᵢ'βₖ) = 0, where mᵢₖ is the posterior
probability of mastery given both the answers and the covariates.

The *features* f of a class are what θ and γ multiply: its own indicator, and then αₖ z for each attribute.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # its submodules load on first use, which a plain fit never makes

from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import probability_derivatives
from studyrunner.errors import UserError

MAX_CLASSES = 1024  # that hold anyone; each is a parameter of a Newton step
MAX_CELLS = 30_000_000  # persons × features: a table of them takes 240 MB
# The precision of a normal penalty on θ and γ, as of a prior with an SD of 10 logits. It is less information than one
# person gives, and keeps them finite where a class is empty or a covariate separates masters from non-masters.
RIDGE = 0.01
PERSONS_AT_ONCE = 512  # so that no table is all persons by all item parameters
TOLERANCE, MAX_ITERATIONS = 1e-8, 200  # in log-likelihood; a usual regression takes 5 to 15 Newton steps

# From parameters to the function's value, its gradient, minus its Hessian, and a positive definite matrix above that.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Regression:
    """The coefficients' error is about Σᵢ wᵢ (`influence`ᵢ + `sensitivity` × person i's influence on the items)."""

    coefficients: np.ndarray  # (attributes, terms)
    variance_if_seen: np.ndarray  # (attributes, terms): what a regression of observed attributes would have
    influence: np.ndarray  # (persons in the regression, attributes × terms), with the items held fixed
    sensitivity: np.ndarray  # (attributes × terms, item parameters): ∂β / ∂δ
    converged: bool


@dataclass(frozen=True)
class _Persons:
    """Its tables keep each column together in memory, since NumPy is slow along rows as short as theirs."""

    terms: np.ndarray  # (persons, terms): z, with the intercept first
    weight: np.ndarray  # (persons,)
    mastered: np.ndarray  # (classes, attributes): α

    def tilted(self, probabilities: list[np.ndarray], parameters: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Each of some `probabilities` (persons, classes) times exp(θ_c + Σₖ α_ck z'γₖ), as shares of each person.

        With them come the weighted sums of the logarithms of the persons' totals, but for a constant that all share.
        """
        theta, gamma = np.split(parameters, [len(self.mastered)])
        logs = (self.mastered @ gamma.reshape(-1, self.terms.shape[1])) @ self.terms.T + theta[:, None]
        factors = np.exp((logs - logs.max(axis=0)).clip(min=-600)).T
        shares = [own * factors for own in probabilities]
        totals = np.array([own @ np.ones(len(theta)) for own in shares])
        return [own / total[:, None] for own, total in zip(shares, totals, strict=True)], np.log(totals) @ self.weight

    def by_term(self, values: np.ndarray) -> np.ndarray:
        """(persons, attributes × terms): each attribute's value times z."""
        return np.multiply(values.T[:, None], self.terms.T, order="C").reshape(-1, len(values)).T

    def features(self, shares: np.ndarray) -> np.ndarray:
        """(persons, features): their means, where each person is spread over the classes by `shares`."""
        return np.vstack([shares.T, self.by_term((self.mastered.T @ shares.T).T).T]).T

    def totals(self, shares: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(terms, classes, columns): Σᵢ wᵢ zᵢ shareᵢ(c) vᵢ, for `values` v (persons, columns)."""
        return np.array([shares.T @ (values * (self.weight * term)[:, None]) for term in self.terms.T])

    def with_features(self, totals: np.ndarray) -> np.ndarray:
        """(features, columns): Σᵢ wᵢ Σ_c shareᵢ(c) fᵢ(c) vᵢ(c), from its `totals`."""
        return np.vstack([totals[0], np.einsum("ck,tcv->ktv", self.mastered, totals).reshape(-1, totals.shape[2])])

    def covariance(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features' weighted total, and the weighted total of their covariance within each person."""
        means, roots = self.features(shares), np.sqrt(self.weight)
        means *= roots[:, None]
        totals = self.totals(shares, self.terms)
        right = self.with_features((self.mastered[:, :, None] * totals[:, :, None]).reshape(*totals.shape[:2], -1))
        left = np.vstack([np.diag(totals[0, :, 0]), right[: len(self.mastered)].T])
        return roots @ means, np.hstack([left, right]) - means.T @ means


def regress(solution: Solution, rows: np.ndarray, terms: np.ndarray, weight: np.ndarray) -> Regression:
    """Regress every attribute on the `terms` (rows, terms) of some `rows` of a solution with one group.

    The first term is the intercept. The others should be on a scale of about 1, which the penalty assumes.
    """
    design = solution.design
    filled = np.flatnonzero(solution.expected.persons[0] > EMPTY)
    mastered = design.masters(solution.within_class[0])[filled]
    size = len(filled) + mastered.shape[1] * terms.shape[1]
    if len(filled) > MAX_CLASSES or len(rows) * size > MAX_CELLS:
        raise UserError(
            f"A regression takes up to {MAX_CLASSES:,} filled classes and {MAX_CELLS:,} persons × parameters. This "
            f"one has {len(filled):,} and {len(rows) * size:,}. Use fewer attributes, covariates or persons."
        )
    posterior = np.vstack([tile[:, filled] for _, tile in solution.posterior_tiles()])[solution.patterns.pattern[rows]]
    starts = [np.asfortranarray(posterior + 1e-30), solution.prior[0, filled]]
    persons, penalty = _Persons(np.asfortranarray(terms), weight, mastered), RIDGE * np.eye(size)

    def loglik(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        shares, logs = persons.tilted(starts, parameters)
        value = logs[0] - logs[1] - RIDGE * parameters @ parameters / 2
        (found, missing), (expected, complete) = map(persons.covariance, shares)
        return value, found - expected - RIDGE * parameters, complete - missing + penalty, complete + penalty

    parameters, converged = _newton(loglik, np.zeros(size))
    _, _, observed, complete = loglik(parameters)
    (posterior, prior), _ = persons.tilted(starts, parameters)
    mastery = posterior @ mastered
    coefficients = np.array([_logistic(terms, own, weight) for own in mastery.T])
    fitted = scipy.special.expit(terms @ coefficients.T)
    inverses = np.linalg.pinv(
        [terms.T * (weight * p * (1 - p)) @ terms + 1e-9 * np.eye(terms.shape[1]) for p in fitted.T]
    )

    # The equations of β move with θ and γ by the features' posterior covariance, and these with their own equations.
    through_model = np.linalg.solve(observed, (complete - observed)[:, len(filled) :])
    equations = persons.by_term(mastery - fitted) + persons.features(posterior - prior) @ through_model
    of_features = _covariance_with_item_scores(solution, rows, filled, persons, posterior)
    of_equations = of_features[len(filled) :] + through_model.T @ of_features

    def solved(columns: np.ndarray) -> np.ndarray:
        return (inverses @ columns.reshape(*coefficients.shape, -1)).reshape(coefficients.size, -1)

    variance = np.diagonal(inverses, axis1=1, axis2=2)
    return Regression(coefficients, variance, solved(equations.T).T, solved(of_equations), converged)


def _covariance_with_item_scores(
    solution: Solution, rows: np.ndarray, classes: np.ndarray, persons: _Persons, posterior: np.ndarray
) -> np.ndarray:
    """(features, item parameters): Σᵢ wᵢ Covᵢ(f, ∂ log Lᵢ(c) / ∂δ), which is how the features' totals move with δ."""
    design = solution.design
    items = design.item_of_parameter
    latent_group = design.latent_group[0][classes][:, items]
    derivatives = probability_derivatives(solution)[latent_group, np.arange(len(items))]
    means, result = persons.features(posterior).T * persons.weight, 0.0
    for answer in (0, 1):
        gave = solution.responses[rows] == answer
        scores = derivatives / (solution.probabilities[latent_group] - 1 + answer)
        products = persons.with_features(persons.totals(posterior, gave.astype(np.float32))[:, :, items] * scores)
        for first in range(0, len(gave), PERSONS_AT_ONCE):
            own = slice(first, first + PERSONS_AT_ONCE)
            products -= means[:, own] @ (posterior[own] @ scores * gave[own][:, items])
        result = result + products
    return np.asarray(result)


def _logistic(terms: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The coefficients of a logistic regression whose `outcome` is a probability."""

    def loglik(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        p = scipy.special.expit(logit := terms @ coefficients)
        information = terms.T * (weight * p * (1 - p)) @ terms + 1e-9 * np.eye(len(coefficients))
        value = weight @ (outcome * logit - np.logaddexp(0, logit))
        return value, weight * (outcome - p) @ terms, information, information

    return _newton(loglik, np.zeros(terms.shape[1]))[0]


def _newton(objective: Objective, parameters: np.ndarray) -> tuple[np.ndarray, bool]:
    """A maximum, and whether it was reached. After a failure the step turns towards that of EM, and shrinks."""
    value, gradient, observed, complete = objective(parameters)
    damping = 0.0
    for _ in range(MAX_ITERATIONS):
        matrix = observed + damping * complete
        if np.linalg.eigvalsh(matrix)[0] > 0:
            step = np.linalg.solve(matrix, gradient)
            if gradient @ step * (1 + damping) < TOLERANCE:
                return parameters + step, True
            if (trial := objective(parameters + step))[0] >= value - 1e-13 * abs(value):
                parameters, damping, (value, gradient, observed, complete) = parameters + step, damping / 8, trial
                continue
        damping = max(4 * damping, 0.01)
    return parameters, False
