"""Item fit and qcheck under a survey's design, with partial credit, and with levels."""

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.cdm.qmatrix.candidates import candidate_rows
from studyrunner.cdm.qmatrix.design_effect import design_df, design_effect, person_logliks
from studyrunner.cdm.scales import Levels
from studyrunner.errors import UserError
from studyrunner.files.read import read
from studyrunner.report import itemfit, qcheck
from tests.shared import dataset, shared

Q = np.tile([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], (3, 1))
LACKING = np.vstack([Q[:-1], [0, 0, 1]])


def answers(persons, seed, q=Q):
    return cdm.simulate(cdm.draw_profiles(persons, 3, correlation=0.4, rng=seed), q, guess=0.2, slip=0.2, rng=seed + 1)


def copied(x, copies=6):
    """Clusters of copies, which say no more than one person each."""
    return x.repeat(copies, axis=0), np.arange(len(x)).repeat(copies)


def p_values(fit, method="rao_scott_q1", **options):
    return cdm.item_fit(fit, method, rng=1, **options).methods[method]["p_value"]


def test_clusters_of_copies_get_the_p_values_of_a_bootstrap_of_the_originals():
    x = answers(1500, 1)
    copies, cluster = copied(x)
    found = p_values(cdm.fit(copies, Q, cluster=cluster))
    assert np.abs(found - p_values(cdm.fit(x, Q), "em_stone_q1", resamples=1000)).mean() < 0.04


def test_copies_are_neither_freed_nor_given_other_rows_once_their_clusters_are_known():
    copies, cluster = copied(answers(300, 3), 40)
    naive, fit = (cdm.fit(copies, Q, model="gdina", starts=1, cluster=given) for given in (None, cluster))
    assert cdm.item_fit(naive, resamples=1).misfit
    assert cdm.qcheck(naive).columns()["flagged"].any()
    assert not cdm.item_fit(fit).misfit
    assert not cdm.qcheck(fit).columns()["flagged"].any()


def test_the_design_effect_of_copies_is_their_number():
    copies, cluster = copied(answers(400, 5))
    first, second = (cdm.fit(copies, q, cluster=cluster) for q in (Q, LACKING))
    assert person_logliks(first.solution).sum() == pytest.approx(first.loglik)
    assert design_effect(first.solution, second.solution, first.data.survey) == pytest.approx(6 * 400 / 399)


def test_informative_weights_hold_the_size():
    rng, found = np.random.default_rng(7), []
    for seed in range(30):
        x = answers(2500, 2 * seed)
        weight = np.where(x[:, 0] != x[:, 6], 4.0, 1.0)  # the sample alone makes these two items agree too often
        kept = rng.random(len(x)) < 1 / weight
        zone, half = np.divmod(np.arange(kept.sum()) % 80, 2)
        found.append(p_values(cdm.fit(x[kept], Q, weight=weight[kept], jackknife=(zone, half)), "em_purified"))
    assert 0.025 < np.mean(np.array(found) < 0.05) < 0.075
    assert np.mean(np.array(found)[:, [0, 6]]) == pytest.approx(0.5, abs=0.12)


def test_a_wrong_row_is_found_under_a_design_with_the_size_that_it_has_without():
    x = answers(1500, 9)
    copies, cluster = copied(x, 3)
    fit = cdm.fit(copies, LACKING, cluster=cluster)
    result, plain = cdm.item_fit(fit), cdm.item_fit(cdm.fit(x, LACKING), resamples=100, rng=1)
    assert result.misfit == {"item18": "large"}
    sizes = [own.methods["em_purified"]["misfit_size"][17] for own in (result, plain)]
    assert sizes[0] == pytest.approx(sizes[1], abs=0.003)
    assert (cdm.qcheck(fit).suggested_q == Q).all()


def test_an_item_with_a_parameter_for_each_class_is_never_flagged():
    q = np.ones((6, 1), dtype=int)
    x = cdm.simulate(cdm.draw_profiles(500, 1, rng=1), q, guess=0.2, slip=0.2, rng=2)
    assert p_values(cdm.fit(x, q, weight=1 + np.arange(500) % 3)).min() > 0.5


@pytest.mark.parametrize("method", ["em_q1", "em_stone_g2", "ppmc_q1", lambda counts, success: success[:, 0]])
def test_other_methods_are_refused_under_a_design(method):
    with pytest.raises(UserError, match=r"does not hold its size with sampling weights\. Use em_purified"):
        cdm.item_fit(cdm.fit(answers(200, 1), Q, weight=1 + np.arange(200) % 3), method)


def test_a_wrong_step_is_named_and_its_suggested_row_is_read_back(tmp_path):
    q = pd.read_csv(shared("data", "sim_steps20", "q.csv"))
    wrong, responses = q.copy(), shared("data", "sim_steps20", "responses.csv")
    wrong.loc[1, ["A2", "A3"]] = 0, 1
    wrong.to_csv(tmp_path / "q.csv", index=False)
    fit = cdm.fit(read(responses, tmp_path / "q.csv"), model="gdina", starts=1)
    assert cdm.item_fit(fit, resamples=20, rng=1).summary.startswith(
        f"1 of {len(q)} steps does not fit the model: item01:2"
    )
    assert p_values(fit, "ppmc_q1", draws=50, burn_in=50).shape == (len(q),)
    table = pd.DataFrame(cdm.qcheck(fit).q_table())
    assert table.iloc[1].tolist() == q.iloc[1].tolist()
    table.to_csv(tmp_path / "suggested.csv", index=False)
    assert read(responses, tmp_path / "suggested.csv").items == fit.data.items


@pytest.mark.parametrize(("attributes", "count"), [(3, 27), (6, 1 + 6 * 2 + 15 * 4)])
def test_candidates_have_one_level_of_an_attribute_at_most(attributes, count):
    q = np.vstack([np.eye(attributes, dtype=int), 2 * np.eye(attributes, dtype=int)])
    levels = Levels.of(q, tuple("abcdef"[:attributes]))
    rows = candidate_rows(levels.binary_q(q), levels)
    assert rows.shape == (len(q), count)
    assert all(len(set(own)) == count for own in rows.tolist())
    assert not (rows & rows >> 1 & int("01" * attributes, 2)).any()


def test_a_wrong_level_is_found_and_shown_in_levels():
    responses, q, _ = dataset("sim_levels30")
    wrong = q.copy()
    wrong.iloc[0, 0] = 2
    fit = cdm.fit(responses, wrong, levels=True, model="gdina", starts=1)
    tests, check = cdm.item_fit(fit, resamples=10, rng=1), cdm.qcheck(fit)
    assert list(tests.misfit) == ["item01"]
    assert check.to_frame().loc[0, ["q_vector", "suggested"]].tolist() == ["20000", "10000"]
    assert pd.DataFrame(check.q_table()).set_index("item").equals(q)
    assert "2 → 1" in repr(qcheck.page(check).sections["The Q-matrix"])
    assert "in the order A1, A2, A3" in itemfit.page(tests).sections["Observed against expected"][0]


def test_answers_that_are_too_rare_to_vary_between_replicates_flag_nothing():
    found = []
    for seed in range(0, 20, 2):
        x = cdm.simulate(cdm.draw_profiles(150, 3, rng=seed), Q, guess=0.02, slip=0.02, rng=seed + 1)
        found.append(p_values(cdm.fit(x, Q, cluster=np.arange(150) % 50, starts=1)))
    assert np.mean(np.array(found) < 0.01) < 0.02


def test_an_item_has_the_degrees_of_freedom_of_the_clusters_that_answered_it():
    x, cluster = answers(400, 1), np.arange(400) // 10
    x[cluster >= 6, 0] = -1
    data = cdm.fit(x.astype(np.int8), Q, cluster=cluster).data
    assert [design_df(data.survey, column) for column in data.responses.T[:2]] == [5, 39]
