"""The one search of the Q-matrix, as `qcheck` and the DIF tests use it."""

import numpy as np
import pytest

from studyrunner import cdm
from studyrunner.cdm.data import check
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.models.profiles import bits, numbers
from studyrunner.cdm.qmatrix.gains import gain_moments, row_gains
from studyrunner.report.qcheck import page
from tests.differential.simulated import blueprint, groups, half_at_random
from tests.shared import dataset

Q = blueprint(3, 21)
EVERY = np.ones(21, bool)


def sample_of(responses, q, group, model="dina", anchors=None):
    return Sample(check(responses, q, group), [model] * len(q), (), anchors)


def altered(rows, q=Q):
    q = q.copy()
    for item, row in rows.items():
        q[item] = row
    return q


def test_screened_gains_are_differences_of_the_marginal_likelihood():
    responses, *_ = groups(np.random.default_rng(0), (150, 150), Q[:7], missing=half_at_random)
    solution = cdm.fit(responses, Q[:7]).solution
    responses, profiles = solution.responses, bits(np.arange(8), 3)
    prior, success = solution.profile_probabilities[0], solution.success[0][:, solution.design.class_of]

    def joint(table):
        x = responses[:, :, None]
        return prior * np.where(x == 1, table, np.where(x == 0, 1 - table, 1)).prod(axis=1)

    posterior = joint(success) / joint(success).sum(axis=1, keepdims=True)
    item, row, expected = np.array([0, 3, 6]), np.array([[1, 1, 0], [0, 0, 1], [1, 0, 1]]), []
    for j, asked in zip(item, row, strict=True):
        table = success.copy()
        for side in ((profiles >= asked).all(axis=1), (profiles < asked).any(axis=1)):
            table[j, side] = (
                posterior[responses[:, j] == 1][:, side].sum() / posterior[responses[:, j] >= 0][:, side].sum()
            )
        expected.append(np.log(joint(table).sum(axis=1) / joint(success).sum(axis=1)))
    np.testing.assert_allclose(row_gains(solution, item, numbers(row)), np.sum(expected, axis=1), rtol=1e-6)
    squares = gain_moments(solution, item, numbers(row), [responses[:100]])[2, 0]
    np.testing.assert_allclose(squares, np.square(expected)[:, :100].sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize(("q", "size"), [(Q, 150), (blueprint(5, 31, 5), 500)])
def test_a_correct_q_matrix_is_seldom_changed(q, size):
    rng = np.random.default_rng(1)
    samples = (sample_of(*groups(rng, (size, size), q)) for _ in range(60))
    assert sum((sample.own_rows(sample.tested) != q).any() for sample in samples) <= 6


def test_the_common_rows_are_those_of_qcheck():
    responses, _, group = groups(np.random.default_rng(2))
    wrong = altered({3: [0, 0, 1], 7: [1, 1, 0]})
    np.testing.assert_array_equal(sample_of(responses, wrong, group).common_q, Q)
    np.testing.assert_array_equal(cdm.qcheck(cdm.fit(responses, wrong)).suggested_q, Q)


@pytest.mark.parametrize("name", ["timss2011_survey", "verbal"])
def test_dif_and_qcheck_change_the_same_rows_of_real_data(name):
    responses, q, group = dataset(name)
    suggested = cdm.qcheck(cdm.fit(responses, q)).suggested_q
    np.testing.assert_array_equal(sample_of(responses, q, group).common_q, suggested)


@pytest.mark.parametrize("sizes", [(1500, 1500), (600, 2400), (800,) * 3])
def test_a_group_leaves_the_common_row_only_for_the_items_asked_about(sizes):
    focal_q = altered({0: [0, 1, 0], 3: [1, 0, 0], 9: [0, 1, 1]})
    responses, _, group = groups(np.random.default_rng(3), sizes, focal_q=focal_q)
    sample = sample_of(responses, altered({12: [1, 0, 0]}), group)
    np.testing.assert_array_equal(sample.common_q, Q)
    np.testing.assert_array_equal(sample.own_rows(EVERY), [*[Q] * (len(sizes) - 1), focal_q])
    np.testing.assert_array_equal(sample.own_rows(np.arange(21) == 3)[-1], altered({3: [1, 0, 0]}))
    assert (sample.own_rows(~EVERY) == Q).all()


def test_an_anchor_has_one_row_for_all_groups():
    data = groups(np.random.default_rng(3), focal_q=altered({3: [1, 0, 0]}))
    rows = sample_of(*data, anchors=np.arange(21) < 7).own_rows(EVERY)
    np.testing.assert_array_equal(rows[0], rows[1])


def test_other_guess_and_slip_give_no_own_row():
    rng, shift = np.random.default_rng(4), np.resize([0.09, -0.09, 0], 21)
    for _ in range(20):
        assert (sample_of(*groups(rng, shift=shift, mastery=(0.5, 0.35))).own_rows(EVERY) == Q).all()


def test_the_note_lists_every_changed_row():
    q = np.tile(Q, (2, 1))
    responses, _, group = groups(np.random.default_rng(5), q=q, focal_q=altered({0: [0, 1, 0]}, q))
    wrong = altered(dict.fromkeys([j for j in range(42) if q[j].sum() == 2][:12], (1, 1, 1)), q)
    (note,) = cdm.dif(responses, wrong, group, methods=["wald_q_aware"]).notes
    assert note.count("from A1 + A2 + A3 to") == 12
    assert "item4: from A1 + A2 + A3 to A1 + A2 in all groups." in note
    assert "item1: from A1 to (0: A1; 1: A2)." in note


def test_a_gain_is_the_difference_between_two_fits():
    responses, *_ = groups(np.random.default_rng(6))
    wrong = altered({3: [0, 0, 1]})
    gain = cdm.fit(responses, Q).loglik - cdm.fit(responses, wrong).loglik
    assert cdm.qcheck(cdm.fit(responses, wrong)).to_frame().gain[3] == pytest.approx(gain, abs=0.1)


def test_a_row_that_loses_likelihood_is_called_simpler_and_not_better():
    responses, *_ = groups(np.random.default_rng(7), (2000, 2000), model="acdm")
    result = cdm.qcheck(cdm.fit(responses, altered({0: [1, 0, 1], 4: [0, 1, 0]}), model="acdm"))
    table = result.to_frame().query("flagged")
    assert table.finding.to_dict() == {0: "needless attribute", 4: "better fit"}
    assert table.gain[0] < 0 < table.gain[4]
    assert page(result).verdict == (
        "1 of 21 items fits better with other attributes: item5. "
        "1 of 21 items fits about as well with fewer attributes: item1."
    )


def test_an_attribute_is_not_dropped_for_want_of_persons():
    rng = np.random.default_rng(8)
    fits = (cdm.fit(groups(rng, (150, 150), model="acdm")[0], Q, model="acdm", starts=1) for _ in range(20))
    assert sum((cdm.qcheck(fit).suggested_q != Q).any() for fit in fits) <= 2
