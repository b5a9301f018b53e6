"""The fits behind the model-based tests: at their maxima, and with no parameter that nobody informs."""

from dataclasses import replace

import numpy as np
import pytest

from studyrunner import cdm
from studyrunner.cdm.data import check
from studyrunner.cdm.differential.model_based import likelihood_ratio, q_aware
from studyrunner.cdm.differential.model_based.fits import GroupFits, at_maximum, fit_jointly, free_fits
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.estimation import starts, tolerances
from studyrunner.cdm.estimation.em import estimate
from tests.differential.simulated import blueprint, case, groups
from tests.shared import dataset

Q = blueprint(3, 21)
MODEL_BASED = ["wald_itemwise", "wald_complete", "wald_q_aware", "lr"]


def sample_of(responses, q, group, model="dina"):
    return Sample(check(responses, q, group), [model] * len(q), (), None)


def stopped_early(sample):
    """Fits that claim to have converged after their first steps."""
    return GroupFits([replace(estimate(sample.design, x, max_iterations=2), converged=True) for x in sample.by_group])


def two_stages(sample, fits):
    return at_maximum(sample, fits, q_aware.in_two_stages, tolerances.STATISTIC)[0]


def test_each_groups_fit_is_as_high_as_that_of_fit():
    responses, q, _ = dataset("fraction")
    group = np.arange(len(responses)) % 2
    fits = free_fits(sample_of(responses, q, group, "gdina"))
    for g, solution in enumerate(fits.solutions):
        best, single = (cdm.fit(responses[group == g], q, model="gdina", starts=n).loglik for n in (None, 1))
        assert solution.loglik > best - 0.01 > single


def test_a_fit_to_several_groups_takes_several_starts_where_one_falls_short():
    responses, q, _ = dataset("fraction")
    sample = sample_of(responses, q, np.arange(len(responses)) % 2, "gdina")
    design = sample.joint_design(np.arange(20) < 10)
    best = fit_jointly(sample, design, tolerance=tolerances.STATISTIC)
    assert best.converged
    assert best.loglik > fit_jointly(sample, design, tolerance=tolerances.STATISTIC, n_starts=1).loglik + 1


def test_a_nested_fit_that_beats_the_larger_one_lifts_it():
    data = groups(np.random.default_rng(1), (500, 500))
    sound, sample = sample_of(*data), sample_of(*data)
    expected = likelihood_ratio.compare(sound)
    sample.computed[free_fits] = stopped_early(sample)
    np.testing.assert_allclose(likelihood_ratio.compare(sample).statistic, expected.statistic, atol=0.01)
    assert free_fits(sample).loglik == pytest.approx(free_fits(sound).loglik, abs=0.01)
    np.testing.assert_allclose(
        two_stages(sample, stopped_early(sample)).statistic,
        two_stages(sample, free_fits(sample)).statistic,
        atol=0.1,
    )


def test_a_fit_that_stays_short_gives_no_test(monkeypatch):
    sample = sample_of(*groups(np.random.default_rng(1), (500, 500)))
    sample.computed[free_fits] = stopped_early(sample)
    monkeypatch.setattr(GroupFits, "restarted_from", lambda fits, *_: fits)
    for outcome in (likelihood_ratio.compare(sample), two_stages(sample, free_fits(sample))):
        assert np.isnan([outcome.p_value, outcome.effects["delta_guess"]]).all()
    assert "short of its maximum" in sample.notes[0]


def test_a_fit_that_does_not_converge_gives_no_test(monkeypatch):
    monkeypatch.setattr(starts, "estimate", lambda *given, **options: estimate(*given, **options, max_iterations=3))
    monkeypatch.setattr(starts, "MAX_ITERATIONS", 3)
    result = cdm.dif(*groups(np.random.default_rng(2), (300, 300)), methods=MODEL_BASED)
    assert result.to_frame().p_value.isna().all()
    assert any("did not converge" in note for note in result.notes)


@pytest.mark.parametrize(
    ("model", "value", "anchors"),
    [("dina", 0, None), ("dina", 1, None), ("dino", 1, None), ("gdina", 0, None), ("dina", 0, [0, 1])],
)
def test_an_attribute_that_is_constant_in_a_group_is_no_dif_and_hides_none(model, value, anchors):
    rng, group = np.random.default_rng(3), np.repeat([0, 1], 800)
    profiles = cdm.draw_profiles(1600, 3, correlation=0.5, rng=rng)
    profiles[800:, 2] = value
    responses = cdm.simulate(profiles, Q, 0.2, 0.2, model=model, rng=rng)
    responses[800:, 9] = rng.random(800) < 0.5  # an item that asks for that attribute alone
    assert Q[9].tolist() == Q[2].tolist() == [False, False, True]
    result = cdm.dif(responses, Q, group, methods=MODEL_BASED, model=model, anchors=anchors)
    table = result.to_frame()
    assert table.item[table.p_value < 1e-4].tolist() == ["item10"] * 4
    assert table.df[table.item == "item3"].tolist() == [1] * 4
    assert table[["delta_slip", "delta_guess"][value]][table.item == "item3"].isna().all()
    assert any(f"group 1 {'lacks' if value else 'has'} A3" in note for note in result.notes)


def test_a_few_masters_in_a_large_group_are_compared():
    rng = np.random.default_rng(4)
    profiles = cdm.draw_profiles(10_000, 3, correlation=0.5, rng=rng)
    profiles[5000:, 2] = rng.random(5000) < 0.03
    result = cdm.dif(cdm.simulate(profiles, Q, 0.15, 0.15, rng=rng), Q, np.arange(10_000) // 5000, methods=["lr"])
    assert (result.to_frame().df == 2).all()


def test_the_case_of_an_untaught_attribute():
    data = case("untaught", "group")
    table = cdm.dif(data, methods=MODEL_BASED).to_frame()
    assert not table.flagged.any()
    assert table.df.tolist() == (2 - data.q[:, 2]).tolist() * 4
