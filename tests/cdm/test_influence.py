"""A person's influence is the derivative of the estimates in that person's weight, which refits give independently."""

import numpy as np
import pytest

from studyrunner import cdm
from studyrunner.cdm.estimation import influence, louis
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.influence import Linearisation
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.survey import Survey

Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [0, 1, 1], [1, 0, 1]], bool)
PERSONS = 900


def weighted_fit(model="dina", shared=False, **options):
    """Of answers that follow no such model, with missing cells."""
    rng = np.random.default_rng(3)
    traits = rng.normal(size=(PERSONS, 3)) + 0.7 * rng.normal(size=(PERSONS, 1))
    x = (2 * traits @ Q.T / Q.sum(axis=1) + rng.logistic(size=(PERSONS, len(Q))) > 0).astype(np.int8)
    x[:, 9] = cdm.simulate(traits > 0, Q, 0.001, 0.2, rng=1)[:, 9] & x[:, 0] & x[:, 1]  # a guess at its bound
    x[rng.random(x.shape) < 0.1] = -1
    design, weight = make_design(Q, model, **options), rng.uniform(0.3, 1.7, PERSONS)
    if shared:  # the fourth column takes the first one's response function
        design = design.with_latent_groups(design.latent_group[:, :, [0, 1, 2, 0, *range(4, 12)]].copy())
    sizes = np.full(design.n_groups, PERSONS // design.n_groups)

    def fitted(weights, start=None):
        patterns = pack(x, design.classes, sizes, weights=weights)
        return estimate(design, x, patterns=patterns, start=start, tolerance=1e-11)

    return fitted, weight, rng


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": "gdina", "groups": 3},
        {"model": "llm"},
        {"model": "rrum", "groups": 2},
        {"model": "gdina", "monotone": True},
        {"structure": "higher_order"},
        {"structure": "independent"},
        {"shared": True},
    ],
    ids=str,
)
def test_influence_is_what_a_change_of_weights_does(options):
    fitted, weight, rng = weighted_fit(**options)
    solution, change = fitted(weight), 0.01 * rng.normal(size=PERSONS)
    up, down = (fitted(weight + sign * change, solution.parameters).parameters for sign in (1, -1))
    predicted = change @ Linearisation(solution).influence(np.eye(len(up)))
    np.testing.assert_allclose(predicted, (up - down) / 2, atol=0.01 * np.abs(up - down).max())


@pytest.mark.parametrize("clusters", [0, 30])
def test_sandwich_is_the_covariance_of_the_influences(clusters):
    fitted, weight, rng = weighted_fit(groups=2)
    solution = fitted(weight)
    survey = Survey(weight, rng.integers(0, clusters, PERSONS) * 2 if clusters else None)
    linear, gradient = Linearisation(solution), rng.normal(size=(4, len(solution.parameters)))
    expected = survey.covariance(linear.influence(gradient))
    np.testing.assert_allclose(linear.sandwich(gradient, survey), expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("options", [{"group": np.arange(1200) % 2}, {"structure": "higher_order", "model": "llm"}])
def test_sections_and_rounded_posteriors_change_a_designs_errors_little(options, monkeypatch):
    rng, q = np.random.default_rng(1), np.tile(Q, (7, 1))
    profiles = cdm.draw_profiles(1200, 3, correlation=0.5, rng=rng)
    x = cdm.simulate(profiles, q, 0.3, 0.3, model=options.get("model", "dina"), rng=rng)
    options = options | {"weight": rng.uniform(0.5, 1.5, 1200), "cluster": np.arange(1200) // 10, "starts": 1}
    whole = cdm.fit(x, q, **options)
    expected = whole.probabilities.se, whole.mastery.errors
    monkeypatch.setattr(louis, "LONG_SECTION", 60)
    monkeypatch.setattr(influence, "MOST_POSTERIORS", 2**12)
    parts = cdm.fit(x, q, **options)
    assert 0 < np.abs(parts.probabilities.se / expected[0] - 1).mean() < 0.03
    np.testing.assert_allclose(parts.mastery.errors, expected[1], rtol=0.05)
