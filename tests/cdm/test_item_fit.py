import tracemalloc

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

from studyrunner import cdm
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.itemfit import METHODS, bootstrap
from studyrunner.cdm.results import holm
from studyrunner.errors import UserError
from tests.cdm import twins
from tests.cdm.twins import simulated
from tests.shared import dataset

SHORT = {"resamples": 49, "draws": 100, "burn_in": 100, "rng": 1}


@pytest.mark.parametrize("method", [None, "em_stone_q1"])
def test_the_two_dino_items_are_flagged_and_no_other(method):
    table = cdm.item_fit(cdm.fit(*dataset("sim_fit30")[:2]), method, rng=1).to_frame()
    assert table.item[table.flagged].tolist() == ["item13", "item25"]
    assert method is None or table.p_value.min() == 1 / 1201


def test_holm_equals_statsmodels_and_skips_empty_p_values():
    p_values = np.random.default_rng(1).random(20) ** 3
    adjusted = holm(np.append(np.nan, p_values))
    assert np.isnan(adjusted[0])
    np.testing.assert_allclose(adjusted[1:], multipletests(p_values, method="holm")[1])


def test_a_seed_gives_the_same_answer_on_any_number_of_cores():
    fit = cdm.fit(*simulated(2, missing=0.1)[:2])
    one, three = (cdm.item_fit(fit, METHODS, workers=workers, **SHORT).to_frame() for workers in (1, 3))
    pd.testing.assert_frame_equal(one, three, check_exact=True)


def test_refitting_further_does_not_move_the_p_values(monkeypatch):
    fit = cdm.fit(*simulated(3, 500, q=twins.blueprint(4, 2))[:2])
    usual = cdm.item_fit(fit, "em_stone_q1", resamples=400, rng=1).to_frame().p_value
    monkeypatch.setattr(tolerances, "ROUGH", 1e-6)
    further = cdm.item_fit(fit, "em_stone_q1", resamples=400, rng=1).to_frame().p_value
    assert abs(usual - further).max() < np.sqrt(0.25 / 400) / 2  # half of the resampling's own error


@pytest.mark.parametrize("method", ["em_purified", "em_stone_q1"])
def test_failed_refits_are_counted_and_not_redrawn(monkeypatch, method):
    monkeypatch.setattr(bootstrap, "REFIT_ITERATIONS", 7)
    result = cdm.item_fit(cdm.fit(*simulated(4)[:2]), method, resamples=200, rng=1)
    assert 0 < result.failed_refits < 200
    assert any(f"{result.failed_refits} of 200 refits" in note for note in result.notes)
    ranks = result.to_frame().p_value * (201 - result.failed_refits)
    np.testing.assert_allclose(ranks, ranks.round())


def test_statistics_use_only_those_who_answered():
    responses, q, *_ = simulated(5, missing=0.3)
    fit = cdm.fit(responses, q)
    success = twins.fitted_table(fit)
    counts = twins.e_step(responses, success, fit.profiles.probability.values)[2]
    asked = counts.sum(axis=1)
    gaps, weights = counts[:, 1] / asked - success, asked / asked.sum(axis=1, keepdims=True)
    table = cdm.item_fit(fit, "em_stone_q1", resamples=1).to_frame()
    np.testing.assert_allclose(table.statistic, (asked * gaps**2 / success / (1 - success)).sum(axis=1))
    np.testing.assert_allclose(table.rmsea, np.sqrt((weights * gaps**2).sum(axis=1)))
    np.testing.assert_allclose(table["mad"], (weights * abs(gaps)).sum(axis=1))


def test_predictive_checks_equal_a_numpy_version():
    responses, q, *_ = simulated(6, 200, missing=0.2, q=twins.blueprint(2, 3))
    fit = cdm.fit(responses, q, estimator="mcmc", chains=1, draws=6000, burn_in=500, rng=1)
    rng, gate, exceeded = np.random.default_rng(2), twins.every_profile(2) @ q.T == q.sum(axis=1), []

    def q1(data, members, success):
        asked, right = (data >= 0).T @ members, (data == 1).T @ members
        return ((right - asked * success) ** 2 / (asked * success * (1 - success) + 1e-300)).sum(axis=1)

    for draw in fit.sample.draws[0, ::3]:
        success, prior = np.where(gate.T, draw[1:18:2, None], draw[:18:2, None]), draw[20:][fit.design.class_of]
        posterior = twins.e_step(responses, success, prior)[1]
        own = np.eye(4)[(posterior.cumsum(axis=1) < rng.random((200, 1))).sum(axis=1)]
        again = np.where(responses < 0, -1, rng.random(responses.shape) < own @ success.T)
        soft = q1(again, twins.e_step(again, success, prior)[1], success) >= q1(responses, posterior, success)
        exceeded.append([*(q1(again, own, success) >= q1(responses, own, success)), *soft])
    ours = cdm.item_fit(fit, ["ppmc_q1", "ppmc_stone_q1"], draws=4000, burn_in=500, rng=3).to_frame().p_value
    np.testing.assert_allclose(ours, np.mean(exceeded, axis=0), atol=0.045)


@pytest.mark.parametrize("seed", range(12))
def test_awkward_data_give_no_nan(seed):
    rng = np.random.default_rng(seed)
    q = twins.blueprint(4, 1)[rng.permutation(15)[:9]] | np.eye(9, 4, dtype=bool)
    responses = simulated(seed, 40, q=q, missing=0.3 * (seed % 2), noise=(0, 0.1), correlation=0.9)[0]
    responses[:, 0], responses[:, 1] = 1, 0
    table = cdm.item_fit(cdm.fit(responses, q, model=["dina", "dino"][seed % 3 == 0]), METHODS, **SHORT).to_frame()
    assert np.isfinite(table[["statistic", "rmsea", "mad"]]).all(axis=None)
    assert (table.p_value.between(0, 1) | (table.df == 0)).all()


def test_with_no_degrees_of_freedom_the_p_value_is_empty_and_the_notes_say_why():
    q = np.ones((6, 1), dtype=bool)
    result = cdm.item_fit(cdm.fit(simulated(7, q=q)[0], q), ["em_q1"])
    assert result.to_frame().p_value.isna().all()
    assert any("no degree of freedom" in note for note in result.notes)
    assert result.summary.endswith("6 could not be tested.")


def test_memory_does_not_grow_with_the_resamples():
    fit, peaks = cdm.fit(*simulated(8, 100)[:2]), []
    for resamples in (10, 100, 2000):
        tracemalloc.start()
        cdm.item_fit(fit, resamples=resamples, rng=1, workers=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 50_000


@pytest.mark.slow
@pytest.mark.parametrize("missing", [0, 0.3])
def test_stones_q1_holds_its_size(missing):
    fits = (cdm.fit(*simulated(seed, 500, missing=missing)[:2]) for seed in range(200))
    p_values = np.array(
        [
            cdm.item_fit(fit, "em_stone_q1", resamples=199, rng=n, workers=1).to_frame().p_value
            for n, fit in enumerate(fits)
        ]
    )
    assert 0.03 <= (p_values < 0.05).mean() <= 0.065


@pytest.mark.parametrize("model", ["gdina", "acdm", "llm", "rrum"])
def test_every_model_finds_an_item_that_lacks_an_attribute(model):
    responses, q, *_ = simulated(9, 3000, model)
    q[2] = [0, 0, 1]
    table = cdm.item_fit(cdm.fit(responses, q, model=model), "em_stone_q1", resamples=99, rng=1).to_frame()
    assert table.statistic.idxmax() == 2
    assert table.p_value[2] == 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["q1"]}, "no item-fit method 'q1'"),
        ({"resamples": 0}, "between 1 and"),
        ({"power": np.nan}, "power"),
    ],
)
def test_a_wrong_choice_is_named(options, message):
    with pytest.raises(UserError, match=message):
        cdm.item_fit(cdm.fit(*simulated(10, 100)[:2]), **options)


def test_a_refit_whose_step_promises_nothing_still_ends():
    """With three persons, rounding makes a step's promised gain negative, and its line search must shorten anyway."""
    rows = ["1010", "0110", "1111", "1011", "1000", "1101", "1111", "0001", "1001", "0100", "1010"]
    answers = ["-0101-10111", "01011111111", "1--1011-111"]
    responses = np.array([["-01".index(answer) - 1 for answer in own] for own in answers], np.int8)
    fit = cdm.fit(responses, np.array([list(row) for row in rows], int), model="acdm", starts=1)
    assert cdm.item_fit(fit, "em_stone_q1", resamples=19, rng=1).to_frame().p_value.between(0, 1).all()
