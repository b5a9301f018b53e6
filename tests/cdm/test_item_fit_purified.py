"""The default test of item fit, which must not blame an item for another's misfit."""

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.cdm.itemfit.purification import purify
from studyrunner.report.itemfit import page
from tests.cdm import twins
from tests.shared import dataset

Q = np.tile([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]], (3, 1)).astype(bool)
QUICK = {"resamples": 20 * len(Q), "rng": 1}


def drawn(seed, persons, q=Q, *, noise=0.2, model="dina", hierarchy=None, correlation=0.5):
    rng = np.random.default_rng(seed)
    profiles = cdm.draw_profiles(persons, q.shape[1], correlation=correlation, hierarchy=hierarchy, rng=rng)
    return cdm.simulate(profiles, q, noise, noise, model=model, rng=rng)


def flipped(q, *entries):
    wrong = q.copy()
    wrong[tuple(np.transpose(entries))] ^= True
    return wrong


def flagged(result, method="em_purified"):
    table = result.to_frame()
    return np.flatnonzero(table.flagged[table.method == method]).tolist()


def freed(fit):
    return list(purify(fit.solution)[1])


def test_sound_items_that_stone_flags_are_left_alone():
    fit = cdm.fit(drawn(1, 8000), flipped(Q, (3, 1), (4, 2), (6, 1), (10, 1)))
    result = cdm.item_fit(fit, ["em_purified", "em_stone_q1"], **QUICK)
    assert flagged(result) == [3, 4, 6, 10]
    assert set(flagged(result, "em_stone_q1")) > {3, 4, 6, 10}
    assert "only other methods flag" in page(result).html()


def test_where_nothing_stands_out_the_default_is_stones_test():
    fit = cdm.fit(drawn(2, 500), Q)
    default, stone = (cdm.item_fit(fit, method, **QUICK) for method in (None, "em_stone_q1"))
    shared = ["statistic", "p_value", "rmsea", "mad"]
    pd.testing.assert_frame_equal(default.to_frame()[shared], stone.to_frame()[shared])
    assert default.summary == stone.summary == "None of the 21 items is flagged for misfit."


def test_the_default_changes_no_method_asked_for_beside_it():
    fit = cdm.fit(drawn(3, 500), flipped(Q, (3, 1)))
    alone = cdm.item_fit(fit, "em_stone_q1", resamples=50, rng=1).to_frame()
    beside = cdm.item_fit(fit, ["em_stone_q1", "em_purified"], resamples=50, rng=1).to_frame()
    pd.testing.assert_frame_equal(alone, beside.loc[: len(Q) - 1, alone.columns])


def test_sizes_are_the_same_on_any_number_of_cores():
    fit = cdm.fit(drawn(4, 500), flipped(Q, (3, 1)))
    one, three = (cdm.item_fit(fit, workers=workers, **QUICK).to_frame() for workers in (1, 3))
    assert one.misfit_size.notna().any()
    pd.testing.assert_frame_equal(one, three, check_exact=True)


@pytest.mark.parametrize(
    "options",
    [
        *({"model": model} for model in ("dino", "gdina", "lcdm", "acdm", "llm", "rrum")),
        {"model": ["dina", "gdina", "acdm"] * 7},
        {"model": "gdina", "monotone": True},
        {"structure": "higher_order"},
        {"structure": "independent"},
        {"hierarchy": [(0, 1)]},
        {"estimator": "mcmc", "draws": 200, "burn_in": 100, "rng": 1},
    ],
    ids=str,
)
def test_every_model_and_structure_finds_the_wrong_row(options):
    truth = {name: options[name] for name in ("model", "hierarchy") if name in options}
    responses = drawn(5, 3000, correlation=0 if options.get("structure") == "independent" else 0.5, **truth)
    result = cdm.item_fit(cdm.fit(responses, flipped(Q, (4, 2)), **options), resamples=10, rng=1)
    assert flagged(result) == [4]
    assert any("can flag only the items that it frees" in note for note in result.notes)


def test_a_freed_items_statistic_is_the_likelihood_ratio_of_two_fits():
    responses, wrong = drawn(6, 1000), flipped(Q, (3, 1))
    gain = cdm.fit(responses, Q).loglik - cdm.fit(responses, wrong).loglik
    row = cdm.item_fit(cdm.fit(responses, wrong), resamples=1).to_frame().loc[3]
    assert row.statistic == pytest.approx(2 * gain * (1 - 8 / 1000), abs=0.1)
    assert row.df == 1


def test_wrong_rows_that_bend_an_attribute_with_few_items_get_the_blame():
    q = np.vstack([np.pad(Q[:17], [(0, 0), (0, 1)]), [[0, 0, 0, 1], [1, 0, 0, 1], [0, 1, 0, 1]]]).astype(bool)
    for seed in range(3):
        assert freed(cdm.fit(drawn(seed, 5000, q), flipped(q, (2, 3), (5, 3), (16, 3)))) == [2, 5, 16]


def test_thinly_filled_classes_do_not_free_sound_items():
    alone = np.eye(9, dtype=bool)
    q = np.vstack([alone, alone, alone | np.roll(alone, 1, axis=1), alone | np.roll(alone, 2, axis=1)])
    assert sum(bool(freed(cdm.fit(drawn(seed, 400, q), q, starts=1))) for seed in range(30)) <= 1


@pytest.mark.parametrize(("noise", "size_class"), [(0.1, "large"), (0.3, "large"), (0.4, "moderate")])
def test_the_size_is_the_true_gap_however_weakly_the_item_discriminates(noise, size_class):
    """Of the masters of the one attribute that is left in the row, half lack the other."""
    noises = np.where(np.arange(len(Q)) == 3, noise, 0.3)
    fit = cdm.fit(drawn(7, 20_000, noise=noises, correlation=0), flipped(Q, (3, 1)))
    row = cdm.item_fit(fit, resamples=20, rng=1).to_frame().loc[3]
    assert row.misfit_size == pytest.approx((1 - 2 * noise) / 2 * np.sqrt(1 / 2), abs=0.015)
    assert row.misfit_class == size_class


def test_a_slight_misfit_in_a_large_sample_is_flagged_but_does_not_make_the_headline():
    success = cdm.success_table(Q, 0.15, 0.15)
    success[0] += 0.06 * twins.every_profile(3)[:, 1]  # a gap of 0.03 to either side
    responses = cdm.draw_responses(cdm.draw_profiles(20_000, 3, rng=8), success, rng=9)
    result = cdm.item_fit(cdm.fit(responses, Q), resamples=20, rng=1)
    assert result.misfit == {"item1": "negligible"}
    assert page(result).verdict == result.summary
    assert result.summary.startswith("None of the 21 items misfits by a moderate or large amount. 1 is flagged")


def test_when_most_items_misfit_the_summary_questions_the_model():
    result = cdm.item_fit(cdm.fit(*dataset("ecpe")[:2]), resamples=20, rng=1)
    assert len(result.misfit) == result.to_frame().flagged.sum() > 28 / 3
    assert "the model as a whole" in result.summary


@pytest.mark.slow
def test_few_data_sets_have_a_sound_item_flagged():
    wrong, false_flags = [1, 6, 10, 12], 0
    for seed in range(40):
        fit = cdm.fit(drawn(100 + seed, 1500), flipped(Q, (1, 0), (6, 2), (10, 1), (12, 0)))
        found = flagged(cdm.item_fit(fit, resamples=20 * len(Q), rng=seed, workers=1))
        assert set(found) >= set(wrong)
        false_flags += found != wrong
    assert false_flags <= 4
