"""Tests of hundreds of items: their memory, and that what saves it changes no answer."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.cdm.data import check
from studyrunner.cdm.differential.matched import matching
from studyrunner.cdm.differential.methods import METHODS
from studyrunner.cdm.differential.model_based import fits, long_tests
from studyrunner.cdm.differential.propensity import matcher
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.information import covariance
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.models.design import make_design
from tests.differential.simulated import blueprint, groups


def drawn(persons, items, q=None, **options):
    """Every tenth item is easier for the second group."""
    q, shift = blueprint(3, items) if q is None else q, 0.1 * (np.arange(items) % 10 == 0)
    return groups(np.random.default_rng(1), (persons // 2,) * 2, q, shift=shift, **options)


def peak(method, persons, items):
    data = check(*drawn(persons, items))
    tracemalloc.start()
    cdm.dif(data, methods=method)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


@pytest.mark.parametrize("method", METHODS)
def test_memory_grows_no_faster_than_the_answers(method):
    """A square would give a hundred times."""
    peak(method, 200, 21)  # loads the kernels
    assert peak(method, 200, 2100) < 11 * peak(method, 200, 210)
    assert peak(method, 5000, 21) < 11 * peak(method, 500, 21)


def test_blocks_of_items_give_the_tests_of_all_at_once(monkeypatch):
    responses, q, group = drawn(300, 42)
    responses[::3, :14] = -1
    methods = ["mh", "mh_purified", "logistic", "logistic_purified", "sibtest"]
    whole = cdm.dif(responses, q, group, methods=methods).to_frame()
    monkeypatch.setattr(matching, "BLOCK_COUNTS", 1500)
    pd.testing.assert_frame_equal(cdm.dif(responses, q, group, methods=methods).to_frame(), whole)


@pytest.mark.parametrize("model", ["dina", "gdina", "llm"])
@pytest.mark.parametrize("kind", ["complete", "itemwise"])
def test_the_sparse_covariance_has_the_dense_ones_blocks(model, kind):
    responses, q, _ = drawn(4000, 14, model=model)
    responses[::4, :3] = -1
    design = make_design(q, model, groups=2, separate=np.arange(14) > 6)
    solution = estimate(design, responses, patterns=pack(responses, design.classes, np.array([2000, 2000])))
    per_person = (design.parameter_counts[0].sum() + design.classes - 1) / 2000 * (kind == "complete")
    within_items = design.item_of_parameter[:, None] == design.item_of_parameter
    sparse = long_tests.sparse_covariance(solution, np.full(14, kind == "complete")).toarray()
    np.testing.assert_allclose(sparse, covariance(solution, kind) * within_items * (1 - per_person), atol=1e-7)


def test_one_fit_gives_the_likelihood_ratios_of_a_fit_for_each_item(monkeypatch):
    """The last attribute has four items, which are doubtful and so get their own fits."""
    q = np.vstack([np.pad(blueprint(2, 206), [(0, 0), (0, 1)]), np.tile([False, False, True], (4, 1))])
    result = cdm.dif(*drawn(1000, 210, q), methods="lr")
    assert np.flatnonzero(fits.free_fits(result._sample).doubtful).tolist() == [206, 207, 208, 209]
    monkeypatch.setattr(long_tests, "LONG_TEST", 1000)
    each = cdm.dif(*drawn(1000, 210, q), methods="lr").to_frame()
    np.testing.assert_allclose(result.to_frame().statistic, each.statistic, rtol=0.02, atol=0.02)


def test_the_wald_tests_hold_their_size_with_more_parameters_than_persons():
    data = groups(np.random.default_rng(2), (600, 600), blueprint(3, 1000))
    table = cdm.dif(*data, methods=["wald_complete", "wald_q_aware"]).to_frame()
    assert (table.p_value < 0.05).groupby(table.method).mean().between(0.03, 0.07).all()


def test_a_note_says_when_short_booklets_leave_too_many_items_in_doubt():
    responses, q, group = drawn(600, 420)
    responses[np.random.default_rng(1).random(responses.shape) > 0.05] = -1
    assert fits.TOO_MANY_PARAMETERS in cdm.dif(responses, q, group, methods="wald_complete").notes


def test_removed_items_are_tested_together_as_they_are_alone(monkeypatch):
    data = drawn(3000, 280, mastery=[0.6, 0.4])
    together = cdm.dif(*data).to_frame()
    monkeypatch.setattr(matcher, "ANCHORS_AN_ITEM", 1000)
    alone = cdm.dif(*data).to_frame()
    assert together.flagged.sum() > 20
    assert (together.statistic != alone.statistic).any()
    assert together.flagged.equals(alone.flagged)
    assert (together.effect - alone.effect)[alone.flagged].abs().mean() < 0.1 / 50
