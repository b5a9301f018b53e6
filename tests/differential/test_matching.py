"""The matched tests where groups take different items, where purification fails, and where a group code is missing."""

import numpy as np
import pytest

from studyrunner import cdm
from studyrunner.cdm.differential.matched import purification
from tests.differential.simulated import blueprint, case, groups

Q = blueprint(3, 21)
MATCHED = ["mh", "mh_purified", "mh_profile", "logistic", "logistic_purified", "sibtest"]


@pytest.mark.parametrize("common", [0, 1], ids=["no item common to all", "one"])
def test_linked_forms_give_the_tests_of_each_pair_on_its_own_items(common):
    responses, q, group = groups(np.random.default_rng(0), (500,) * 3, blueprint(3, 21 + common))
    block = np.arange(len(q)) // 7
    responses[group[:, None] == block] = -1
    found = cdm.dif(responses, q, group, methods=MATCHED).methods
    for absent in range(3):
        persons, items = group != absent, (block == absent) | (block == 3)
        pair = cdm.dif(responses[persons][:, items], q[items], group[persons], methods=MATCHED).methods
        for name in set(MATCHED) - {"mh_profile"}:
            np.testing.assert_allclose(
                found[name]["statistic"][block == absent], pair[name]["statistic"][:7], atol=1e-6
            )
    for name in MATCHED:
        assert np.isfinite(found[name]["p_value"][:21]).all()
        assert np.isnan(found[name]["p_value"][21:]).all()  # it has no other item to be matched on


def test_profiles_from_different_items_do_not_pass_for_dif():
    responses, q, group = groups(np.random.default_rng(1), (5000,) * 3)
    responses[group[:, None] == np.arange(21) // 7] = -1
    assert not cdm.dif(responses, q, group, methods=["mh_profile"]).to_frame().flagged.any()


def test_an_item_whose_booklet_has_no_anchor_is_not_tested():
    responses, q, group = groups(np.random.default_rng(2), (600, 600))
    responses[(np.arange(1200) % 2 == 0)[:, None] == (np.arange(21) < 10)] = -1
    found = cdm.dif(responses, q, group, methods=["mh", "logistic", "sibtest"], anchors=range(6)).methods
    for columns in found.values():
        assert np.isnan(columns["p_value"]).tolist() == [False] * 4 + [True] * 11


def test_the_case_of_linked_forms():
    found = cdm.dif(case("linked"), methods=MATCHED).methods
    assert found["logistic"]["statistic"][6] == pytest.approx(122.80, abs=0.005)
    assert found["mh"]["statistic"][6] == pytest.approx(91.98, abs=0.005)
    assert {int(columns["statistic"].argmax()) for columns in found.values()} == {6}


@pytest.mark.parametrize("method", ["mh_purified", "logistic_purified"])
def test_with_every_item_flagged_no_anchor_is_left_and_nothing_is_tested(method):
    data = groups(np.random.default_rng(3), (8000, 8000), blueprint(2, 8), shift=np.resize([0.09, -0.09], 8))
    result = cdm.dif(*data, methods=[method])
    assert result.to_frame().p_value.isna().all()
    assert any(f"{method} flagged every item, so no anchor was left" in note for note in result.notes)


def test_the_case_with_dif_in_all_items_but_one():
    result = cdm.dif(case("alldif"), methods=["logistic_purified"])
    assert result.to_frame().p_value.isna().all()
    assert any("no anchor was left" in note for note in result.notes)


@pytest.mark.parametrize("first", [0, 1, 2])
def test_a_cycle_leaves_the_anchors_that_none_of_its_rounds_flags(first):
    rounds = []

    def flagging(anchors):
        rounds.append(anchors.tolist())
        item = first if anchors.all() else (anchors.argmin() + 1) % 3
        return {"p_value": np.where(np.arange(6) == item, 0.01, 0.5)}

    result = cdm.dif(*groups(np.random.default_rng(4), (50, 50), blueprint(2, 6)), methods=[flagging])
    assert rounds[-1] == [False] * 3 + [True] * 3
    assert any("cycle" in note for note in result.notes)


def test_the_case_of_a_cycle(monkeypatch):
    statistics = []
    for rounds in (10, 11):
        monkeypatch.setattr(purification, "MOST_ROUNDS", rounds)
        result = cdm.dif(case("cycle"), methods=["mh_purified"])
        statistics.append(result.to_frame().statistic)
        assert any("cycle" in note for note in result.notes)
    np.testing.assert_array_equal(*statistics)


def test_the_case_of_a_missing_code_among_the_groups():
    data = case("group_code", missing=["9"])
    assert len(data.groups) == 2
    assert cdm.dif(data, methods=["mh"]).methods["mh"]["odds_ratio"][0] == pytest.approx(0.763, abs=0.0005)
