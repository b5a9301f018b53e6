"""Residuals of pairs of items, person fit, and classification consistency."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.cdm.itemfit import replicates
from studyrunner.errors import UserError

FROM_R = Path(__file__).parent / "from_r"
Q = np.tile([[1, 0], [0, 1], [1, 1]], (3, 1))


def answers(persons, seed, q=Q):
    profiles = cdm.draw_profiles(persons, q.shape[1], correlation=0.4, rng=seed)
    return cdm.simulate(profiles, q, guess=0.2, slip=0.2, rng=seed + 1)


def with_partial_credit(persons, seed):
    """Nine items, of which the last three have two steps; a tenth of the scores are missing."""
    x = answers(persons, seed, np.vstack([Q, Q[:3]]))
    scores = np.hstack([x[:, :6], x[:, 6:9] * (1 + x[:, 9:])]).astype(float)
    scores[np.random.default_rng(seed + 2).random(scores.shape) < 0.1] = np.nan
    return scores


def every_pattern(fit):
    """(patterns, classes): the likelihood of every complete pattern, in binary order."""
    x, success = np.array(list(itertools.product([0, 1], repeat=len(Q)))), fit.solution.success[0]
    return np.where(x[:, :, None], success, 1 - success).prod(axis=1)


def test_residuals_of_pairs_are_those_of_gdina():
    q, theirs = pd.read_csv(FROM_R / "q.csv", index_col="item"), pd.read_csv(FROM_R / "pairs.csv")
    ours = cdm.pair_residuals(cdm.fit(pd.read_csv(FROM_R / "responses.csv")[q.index], q)).to_frame()
    np.testing.assert_allclose(ours["correlation"], theirs["correlation"], atol=1e-4)
    # GDINA simulates its expectations, here from 400,000 persons: a correlation's error is 0.0016.
    np.testing.assert_allclose(ours["expected"], theirs["expected"], atol=0.006)
    np.testing.assert_allclose(ours["fisher_z"].abs(), theirs["fisher_z"], atol=0.006)
    np.testing.assert_allclose(ours["log_odds"].abs(), theirs["log_odds"], atol=0.03)


def test_pairs_hold_their_size_with_steps_missing_answers_and_clusters_of_copies():
    p_values, cluster = [], np.arange(600).repeat(2)
    for seed in range(0, 45, 3):
        fit = cdm.fit(with_partial_credit(600, seed)[cluster], Q, partial_credit=True, cluster=cluster % 60)
        table = cdm.pair_residuals(fit).to_frame()
        p_values += table["p_value"].dropna().tolist()
    assert len(table) == 12 * 11 / 2 - 3  # no pair of one item's steps
    assert 0.03 < np.mean(np.array(p_values) < 0.05) < 0.07


@pytest.mark.parametrize(
    "options",
    [
        {"model": "gdina"},
        {"model": "llm", "structure": "independent"},
        {"weight": 1 + np.arange(900) % 3, "cluster": np.arange(900) // 30},
        {"jackknife": (np.arange(900) // 30, np.arange(900) % 2)},
    ],
)
def test_the_errors_of_pairs_are_those_that_refits_give(options, monkeypatch):
    fit = cdm.fit(with_partial_credit(900, 1), Q, partial_credit=True, **options)
    monkeypatch.setattr(replicates, "MOST_INFLUENCES", 10_000)
    from_influence = cdm.pair_residuals(fit).table["statistic"]
    monkeypatch.setattr(replicates, "MOST_PARAMETERS", 0)
    np.testing.assert_allclose(from_influence, cdm.pair_residuals(fit).table["statistic"], rtol=0.05)


def test_a_copied_answer_is_found_and_a_rare_one_is_not_tested():
    x = answers(1000, 1)
    x[::3, 1], x[:, 8] = x[::3, 0], np.arange(1000) < 4
    result = cdm.pair_residuals(cdm.fit(x, Q))
    assert result.to_frame().nsmallest(1, "p_value").iloc[0, :2].tolist() == ["item1", "item2"]
    assert "item1 with item2" in result.headline
    assert result.to_frame().query("second == 'item9'")["p_value"].isna().all()


def test_whole_weights_give_the_residuals_of_repeated_rows():
    x, weight = answers(400, 1), 1 + np.arange(400) % 3
    weighted, repeated = (
        cdm.pair_residuals(fit).table for fit in (cdm.fit(x, Q, weight=weight), cdm.fit(x, Q, count=weight))
    )
    np.testing.assert_allclose(weighted["fisher_z"], repeated["fisher_z"], atol=1e-3)


def test_person_fit_gives_the_p_values_of_all_patterns_enumerated():
    x = answers(500, 1)
    fit = cdm.fit(x, Q)
    likelihood, success = every_pattern(fit), fit.solution.success[0]
    log = np.log(likelihood)
    mean = (likelihood * log).sum(axis=0)
    joint = likelihood * fit.solution.prior[0]
    l_z = (log - mean) / np.sqrt((likelihood * (log - mean) ** 2).sum(axis=0))
    statistic = (joint * l_z).sum(axis=1) / joint.sum(axis=1)
    own = statistic[x @ 2 ** np.arange(len(success))[::-1]]
    table = cdm.person_fit(fit, resamples=40_000, rng=1).table
    np.testing.assert_allclose(table["statistic"], own, atol=1e-9)
    np.testing.assert_allclose(table["p_value"], (statistic <= own[:, None] + 1e-9) @ joint.sum(axis=1), atol=0.01)


def test_person_fit_holds_its_size_with_steps_missing_answers_and_informative_weights():
    scores = with_partial_credit(12_000, 1)
    weight = np.where(scores[:, 0] != scores[:, 3], 3.0, 1.0)
    kept = np.random.default_rng(9).random(len(weight)) < 1 / weight
    fit = cdm.fit(scores[kept], Q, partial_credit=True, weight=weight[kept])
    assert cdm.person_fit(fit, rng=1).share_flagged == pytest.approx(0.05, abs=0.01)


def test_an_item_that_is_asked_only_after_a_right_answer_draws_no_flags():
    x = answers(20_000, 1).astype(float)
    x[x[:, 2] == 0, 3] = np.nan
    fit = cdm.fit(x, Q)
    assert not cdm.pair_residuals(fit).table["flagged"].any()
    persons = cdm.person_fit(fit, rng=1)
    assert persons.share_flagged == pytest.approx(0.05, abs=0.01)
    assert (persons.table["items"] == 8 + x[:, 2]).all()


def test_person_fit_holds_its_size_for_short_and_long_records_of_a_long_test():
    q, rng = np.tile(Q, (15, 1)), np.random.default_rng(1)
    x = np.where(rng.random((8000, len(q))) < rng.uniform(0.35, 1, (8000, 1)), answers(8000, 1, q), np.nan)
    table = cdm.person_fit(cdm.fit(x, q), rng=1).to_frame()
    np.testing.assert_allclose(
        table.flagged.groupby(pd.qcut(table["items"], 3), observed=True).mean(), 0.05, atol=0.015
    )


def test_consistency_is_that_of_all_patterns_enumerated():
    x = answers(40_000, 1)
    weight = np.where(x[:, 0] != x[:, 3], 3.0, 1.0)
    kept = np.random.default_rng(9).random(len(weight)) < 1 / weight
    fit = cdm.fit(x[kept], Q, weight=weight[kept])
    likelihood, prior = every_pattern(fit), fit.solution.prior[0]
    best = (likelihood * prior).argmax(axis=1)
    exact = [
        prior @ sum(likelihood[own == value].sum(axis=0) ** 2 for value in set(own))
        for own in (best, *fit.design.class_profiles[best].T)
    ]
    np.testing.assert_allclose(cdm.consistency(fit).consistency, exact, atol=0.005)


def test_consistency_is_the_agreement_of_two_sittings_with_steps_levels_and_missing_answers():
    rng, q = np.random.default_rng(1), np.tile([[1, 0], [2, 0], [0, 1], [2, 1]], (3, 1))
    success = np.where((rng.integers([3, 2], size=(10_000, 1, 2)) >= q).all(axis=2), 0.85, 0.2)

    def sitting():
        first, second = rng.random((2, *success.shape)) < success
        return np.where(rng.random(success.shape) < 0.3, np.nan, first * (1 + second))

    fit = cdm.fit(sitting(), q, levels=True, partial_credit=True)
    is_alike = fit.scores.level == cdm.score(fit, sitting()).level
    result = cdm.consistency(fit)
    assert result.names[1:] == ("A1", "A2")
    np.testing.assert_allclose(result.consistency, [is_alike.all(axis=1).mean(), *is_alike.mean(axis=0)], atol=0.015)


@pytest.mark.parametrize("check", ["consistency", "pair_residuals", "person_fit"])
def test_only_a_fit_is_taken(check):
    with pytest.raises(UserError, match="takes the result of"):
        getattr(cdm, check)(answers(50, 1))
