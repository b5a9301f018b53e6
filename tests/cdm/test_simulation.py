import numpy as np
import pytest
from scipy import stats

from studyrunner import cdm
from studyrunner.errors import UserError


def test_profiles_are_a_normal_cut_at_zero():
    profiles = cdm.draw_profiles(200_000, 2, correlation=0.8, rng=1)
    assert profiles.all(axis=1).mean() == pytest.approx(0.25 + np.arcsin(0.8) / (2 * np.pi), abs=0.004)


@pytest.mark.parametrize(
    ("model", "middle"), [("dina", 0.2), ("dino", 0.8), ("acdm", 0.5), ("llm", 0.5), ("rrum", 0.4)]
)
def test_success_with_one_of_two_attributes(model, middle):
    np.testing.assert_allclose(cdm.success_table([[1, 1]], 0.2, 0.2, model=model), [[0.2, middle, middle, 0.8]])


def test_responses_are_independent_draws_from_the_table():
    responses = cdm.simulate(np.tile([1, 0], (100_000, 1)), [[1, 0], [1, 1], [0, 1]], [0.1, 0.2, 0.3], 0.25, rng=2)
    p = np.array([0.75, 0.2, 0.3])
    pairs = np.hstack([responses[::2], responses[1::2]]) @ 2 ** np.arange(6)
    patterns = np.arange(64)[:, None] >> np.arange(6) & 1
    expected = np.where(patterns, np.tile(p, 2), 1 - np.tile(p, 2)).prod(axis=1) * len(pairs)
    assert stats.chisquare(np.bincount(pairs, minlength=64), expected).pvalue > 0.01


@pytest.mark.parametrize("model", ["dino", "gdina", "rrum"])
def test_fewer_persons_than_profiles_get_the_same_table(model):
    q = np.eye(7) + np.eye(7, k=1)
    profiles, rng = cdm.draw_profiles(100, 7, rng=1), np.random.default_rng(2)
    halves = cdm.draw_responses(profiles, cdm.success_table(q, 0.2, 0.1, model=model, rng=rng), rng=rng)
    np.testing.assert_array_equal(cdm.simulate(profiles, q, 0.2, 0.1, model=model, rng=2), halves)


def test_impossible_settings_are_refused():
    with pytest.raises(UserError, match="positive definite"):
        cdm.draw_profiles(10, 3, correlation=-0.9)
    with pytest.raises(UserError, match="`guess` must be"):
        cdm.simulate([[1]], [[1]], 1.2, 0.1)
