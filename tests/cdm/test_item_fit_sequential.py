"""The default's bootstrap, which shares resamples between items, and its search in a long test."""

import numpy as np
import pytest
from scipy.stats import chi2

from studyrunner import cdm
from studyrunner.cdm.itemfit import purification, sequential
from studyrunner.cdm.itemfit.sequential import STAGES, pooled_p_values
from studyrunner.cdm.results import holm
from tests.cdm import twins
from tests.cdm.test_item_fit_purified import Q, drawn, flagged, flipped


def resamples_taken(fit, **options):
    done = []
    result = cdm.item_fit(fit, progress=lambda count, _: done.append(count), **options)
    return max(done), result


@pytest.mark.parametrize("items", [5, 200])
def test_a_hundred_resamples_hold_both_error_rates_whatever_the_length(items):
    rng = np.random.default_rng(1)
    df, scale = rng.integers(1, 30, items), rng.uniform(0.1, 2, items)
    p_values = np.array([pooled_p_values(x[0], x[1:]) for x in scale * rng.chisquare(df, (1000, 101, items))])
    assert 0.035 < (p_values < 0.05).mean() < 0.055
    assert 0.02 < np.mean([holm(own).min() < 0.05 for own in p_values]) < 0.06


def test_the_shared_tail_gives_p_values_far_below_one_in_the_resamples():
    df, true = np.arange(200) % 20 + 5, np.repeat([0.2, 0.01, 0.001, 0.0003], 50)
    p_values = pooled_p_values(chi2.isf(true, df), np.random.default_rng(2).chisquare(df, (200, 200)))
    ratios = np.median((p_values / true).reshape(4, 50), axis=1)
    assert ((ratios > 0.9) & (ratios < 2)).all()  # counting the data as an exceedance adds up to a third


def test_the_p_values_are_near_those_of_many_resamples():
    fit = cdm.fit(drawn(1, 500), Q)
    (taken, few), many = resamples_taken(fit, rng=1), cdm.item_fit(fit, resamples=3000, rng=2)
    assert taken in STAGES
    np.testing.assert_allclose(few.to_frame().p_value, many.to_frame().p_value, atol=0.12)


def test_a_part_of_a_large_sample_gives_the_null_distribution_of_the_whole():
    solution = cdm.fit(drawn(1, 10_000), Q).solution
    bootstrap = sequential.Bootstrap(500, 1, 1, None)
    assert len(sequential._enough_persons(solution, np.random.default_rng(1)).responses) == 5000
    part = sequential.sequential_test(solution, bootstrap, {})
    whole = bootstrap.test(solution, [sequential.STATISTICS["q1"]], with_chance=True)
    np.testing.assert_allclose(part.p_values, whole.p_values, atol=0.12)
    assert np.mean(part.chance / whole.chance) == pytest.approx(1, abs=0.08)


def test_a_number_of_resamples_and_the_named_methods_are_taken_in_full():
    fit = cdm.fit(drawn(1, 200), Q)
    assert resamples_taken(fit, resamples=333)[0] == 333
    assert resamples_taken(fit, methods="em_stone_q1")[0] == 1000


def test_only_a_flag_in_doubt_takes_more_resamples_and_the_threads_do_not_matter():
    taken = {}
    for seed in range(50):
        fit = cdm.fit(drawn(seed, 300), Q)
        taken[seed], result = resamples_taken(fit, rng=100 + seed, workers=1)
        if taken[seed] > STAGES[0]:
            assert result.to_frame().p_adjusted.min() < 0.5
            assert cdm.item_fit(fit, rng=100 + seed, workers=3).to_frame().equals(result.to_frame())
    assert 1 <= sum(count > STAGES[0] for count in taken.values()) <= 12


def test_a_misfit_that_no_alternative_mends_is_flagged_by_the_bootstrap():
    q = twins.blueprint(4, 2)
    success, profiles = cdm.success_table(q, 0.2, 0.2), twins.every_profile(4)
    success[0] += 0.16 * (profiles[:, ~q[0]].sum(axis=1) % 2 - 0.5)  # by the parity of three other attributes
    result = cdm.item_fit(cdm.fit(cdm.draw_responses(cdm.draw_profiles(5000, 4, rng=1), success, rng=2), q), rng=1)
    assert flagged(result) == [0]
    assert result.to_frame().df.isna().all()


def test_items_with_a_parameter_for_each_class_are_not_flagged():
    q = np.ones((8, 1), bool)
    assert (cdm.item_fit(cdm.fit(drawn(1, 500, q), q), rng=1).to_frame().p_value > 0.5).all()


def test_a_long_test_frees_its_wrong_rows_in_refits_that_grow_no_faster_than_they_do(monkeypatch):
    q, refit, refits = np.tile(Q, (8, 1)), purification._refit, []
    wrong = [j for j in range(len(q)) if j % 7 == 3 or j % 14 == 0]
    fit = cdm.fit(drawn(2, 1000, q), flipped(q, *((j, 1) for j in wrong)))
    monkeypatch.setattr(purification, "_refit", lambda *arguments: refits.append(1) or refit(*arguments))
    assert list(purification.purify(fit.solution)[1]) == wrong
    assert len(refits) < 2 * len(wrong)


@pytest.mark.slow
def test_a_long_test_with_a_rare_attribute_seldom_has_a_sound_item_flagged():
    q = np.pad(np.tile(Q, (5, 1)), [(0, 4), (0, 1)])
    q[-4:, 3], q[-2:, 0] = True, True
    false_flags = missed = 0
    for seed in range(30):
        wrong = np.random.default_rng(seed).choice(np.flatnonzero(q.sum(axis=1) > 1), 20, replace=False)
        fit = cdm.fit(drawn(seed, 1000, q), flipped(q, *((j, (j + seed) % 3) for j in wrong)))
        found = set(flagged(cdm.item_fit(fit, rng=100 + seed)))
        false_flags, missed = false_flags + bool(found - set(wrong)), missed + len(set(wrong) - found)
    print(f"Of 30 data sets, {false_flags} had a sound item flagged. Of 600 wrong rows, {missed} were missed.")
    assert false_flags <= 4
    assert missed <= 12
