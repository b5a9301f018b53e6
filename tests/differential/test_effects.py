"""The default's effect is the mean difference in success, however near to 0 or 1 a group's chance comes."""

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm

Q = np.tile([[1, 0], [0, 1], [1, 1]], (4, 1))


def first_item(reference, focal, item_q=(1, 0), focal_share=0.5, persons=40_000):
    """The first item's row, the mean difference between persons of the same true profile, and its parts.

    A group's chances on it are by the number of its attributes mastered.
    """
    rng, q = np.random.default_rng(1), np.vstack([item_q, Q[1:]])
    profiles, group = cdm.draw_profiles(persons, 2, rng=rng), rng.random(persons) < focal_share
    chance = np.where(profiles @ q.T == q.sum(axis=1), 0.9, 0.1)
    by_group = np.array([reference, focal])[:, profiles @ q[0]]
    chance[:, 0] = np.where(group, by_group[1], by_group[0])
    responses = rng.binomial(1, chance)
    mastered = profiles @ q[0]
    rates = pd.Series(responses[:, 0]).groupby([group, mastered]).mean()
    differences = (rates[True] - rates[False]).to_numpy()
    return cdm.dif(responses, q, group).to_frame().iloc[0], differences[mastered].mean(), differences


@pytest.mark.parametrize("focal_share", [0.5, 0.15])
@pytest.mark.parametrize(
    ("reference", "focal"),
    [((0.1, 0.9), (0.0, 0.8)), ((0.1, 0.9), (0.05, 0.75)), ((0.03, 0.9), (0.03, 0.7)), ((0.2, 0.92), (0.28, 1.0))],
)
def test_the_effect_is_right_where_a_chance_nears_a_bound(reference, focal, focal_share):
    row, truth, (guess, success) = first_item(reference, focal, focal_share=focal_share)
    assert row.effect == pytest.approx(truth, abs=0.006)
    assert row.delta_guess == pytest.approx(guess, abs=0.012)
    assert row.delta_slip == pytest.approx(-success, abs=0.012)


def test_moderate_dif_near_a_bound_is_not_called_large():
    row, truth, _ = first_item((0.07, 0.9), (0.0, 0.83))
    assert row.lower < truth < row.upper
    assert row.dif_class == "moderate"


def test_dif_so_large_that_it_looks_like_impact_is_not_overstated():
    row, truth, _ = first_item((0.5, 0.95), (0.0, 0.45))
    assert row.effect == pytest.approx(truth, abs=0.01)


def test_the_effect_is_the_mean_of_a_difference_that_is_no_line():
    row, truth, _ = first_item((0.05, 0.6, 0.95), (0.05, 0.4, 0.95), item_q=(1, 1))
    assert row.lower < truth < row.upper
