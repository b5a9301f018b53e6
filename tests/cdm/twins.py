"""Plain NumPy versions of the compiled sums, and small random problems to try them on."""

import itertools

import numpy as np
from scipy.special import logsumexp

from studyrunner import cdm


def e_step(responses, success, prior):
    """Log-likelihood, posterior (persons, classes) and counts (items, 2, classes)."""
    right, wrong = (responses == 1).astype(float), (responses == 0).astype(float)
    joint = right @ np.log(success) + wrong @ np.log1p(-success) + np.log(prior)
    marginal = logsumexp(joint, axis=1, keepdims=True)
    posterior = np.exp(joint - marginal)
    return marginal.sum(), posterior, np.stack([wrong.T @ posterior, right.T @ posterior], axis=1)


def every_profile(attributes):
    return np.array(list(itertools.product([0, 1], repeat=attributes)))


def blueprint(attributes=3, repeats=3):
    return np.tile(every_profile(attributes)[1:], (repeats, 1)).astype(bool)


def simulated(seed, persons=600, model="dina", missing=0.0, q=None, noise=(0.1, 0.25), **profiles):
    """Responses, the Q-matrix, the true table of success, and the true profiles."""
    rng = np.random.default_rng(seed)
    q = blueprint() if q is None else q
    table = cdm.success_table(q, *rng.uniform(*noise, (2, len(q))), model=model, rng=rng)
    drawn = cdm.draw_profiles(persons, q.shape[1], rng=rng, **{"correlation": 0.4, **profiles})
    responses = cdm.draw_responses(drawn, table, rng=rng)
    responses[rng.random(responses.shape) < missing] = -1
    return responses, q, table, drawn


def fitted_table(fit):
    """(items, profiles)"""
    return fit.solution.success[0][:, fit.design.class_of]
