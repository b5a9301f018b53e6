"""The default test of DIF where the fitted model is wrong, its effect sizes, and what it will not test."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import chdtrc
from scipy.stats import poisson

from studies import worlds
from studyrunner import cdm
from studyrunner.cdm._kernels.propensity import item_scores, score_moments
from studyrunner.cdm.differential.propensity import distribution
from studyrunner.cdm.differential.propensity.factors import fit_factors
from studyrunner.cdm.differential.propensity.method import NO_SURE_ANCHORS
from studyrunner.report import dif as report
from tests.differential.simulated import blueprint, booklets, case, groups
from tests.shared import SHARED, dataset, shared

Q = blueprint(3, 21)


def rng(seed=0):
    return np.random.default_rng(seed)


def in_world(generator, world, gap, persons=1000, q=Q):
    chance = worlds.success(generator, world, worlds.draw_traits(generator, persons, q.shape[1], 0.6, gap), q)
    return (generator.random(chance.shape) < chance).astype(np.int8), q, np.repeat([0, 1], persons)


def default(*data, **options):
    return cdm.dif(*data, **options).to_frame()


@pytest.mark.slow
@pytest.mark.parametrize("world", ["dina", "graded", "product"])
@pytest.mark.parametrize("gap", ["all", "one", "untaught"])
def test_fair_items_are_seldom_flagged_in_any_world(world, gap):
    generator = rng()
    tables = [default(*in_world(generator, world, gap)) for _ in range(50)]
    assert 0.015 < (pd.concat(tables).p_value < 0.05).mean() < 0.07
    assert sum(table.flagged.any() for table in tables) <= 6


@pytest.mark.slow
def test_real_examinees_who_differ_in_ability_are_seldom_flagged(monkeypatch):
    shared("data", "ecpe")
    monkeypatch.setenv("STUDYRUNNER_DATA", str(SHARED / "data"))
    generator = rng()
    sittings = [worlds.split_real(generator, data_set="ecpe", gap="all", dif_items=0, dif_loss=0)[0] for _ in range(40)]
    table = pd.concat(default(s.responses, s.q, s.group, methods=["propensity", "wald_complete"]) for s in sittings)
    rates = (table.p_value < 0.05).groupby(table.method).mean()
    assert rates["propensity"] < 0.07
    assert rates["wald_complete"] > 0.8


@pytest.mark.parametrize("world", ["dina", "graded", "product"])
def test_the_effect_is_the_difference_in_success_at_equal_proficiency(world):
    """The focal group is weaker on every item, and loses a third of its right answers on one."""
    generator = rng(3)
    responses, q, group = in_world(generator, world, "all", 15_000)
    truth = -responses[:, 7].mean() / 3
    responses[(group == 1) & (generator.random(len(group)) < 1 / 3), 7] = 0
    table = default(responses, q, group)
    assert table.effect[7] == pytest.approx(truth, abs=0.02)
    assert table.lower[7] < table.effect[7] < table.upper[7] < 0
    assert list(table.dif_class != "negligible") == [j == 7 for j in range(21)]


def test_dif_that_helps_some_and_hurts_others_is_not_negligible():
    responses, q, group = groups(rng(), (3000, 3000))
    responses[(group == 1) & (rng(1).random(6000) < 0.25), 0] ^= 1
    result = cdm.dif(responses, q, group)
    row = result.to_frame().iloc[0]
    assert abs(row.effect) < 0.04
    assert row.dif_class == "large"
    assert row.delta_guess > 0.1 < row.delta_slip


def test_a_small_difference_in_a_large_sample_is_flagged_but_not_counted():
    result = cdm.dif(*groups(rng(), (40_000, 40_000), shift=np.where(np.arange(21) == 4, -0.025, 0)))
    assert list(result.to_frame().query("flagged").dif_class) == ["negligible"]
    assert result.summary.startswith("None of the 21 items differs")
    assert "negligible difference: item5." in result.summary


@pytest.mark.parametrize("world", ["graded", "product"])
def test_a_row_that_lacks_the_attribute_in_which_groups_differ_is_no_dif(world):
    generator, given = rng(), Q.copy()
    given[[3, 11], 0] = False
    samples = (in_world(generator, world, "one", 2000) for _ in range(10))
    assert sum(default(responses, given, group).flagged[[3, 11]].sum() for responses, _, group in samples) <= 1


def test_a_group_without_an_attribute_has_no_dif_and_none_of_it():
    result = cdm.dif(*groups(rng(), mastery=(0.5, [0.5, 0.5, 0.0])))
    assert not result.to_frame().flagged.any()
    assert result.mastery.upper[5] < 0.05
    assert not cdm.dif(case("untaught", "group")).to_frame().flagged.any()


@pytest.mark.parametrize("world", ["dina", "graded"])
def test_linked_forms_are_compared_on_the_items_that_they_share(world):
    """Each of three groups lacks another block, and the last is weaker."""
    generator = rng(1)
    responses, q, _ = in_world(generator, world, "all", 4000)
    responses, group = responses[:6000], np.repeat([0, 1, 2], 2000)
    responses[(group == 2) & (generator.random(6000) < 0.35), 2] = 0
    responses[group[:, None] == np.arange(21) // 7] = -1
    table = default(responses, q, group)
    assert list(table.df) == [2] * 21
    assert table.query("flagged")[["item", "focal_group", "reference_group"]].values.tolist() == [["item3", "2", "1"]]


def test_the_shared_linked_forms_have_one_unfair_item():
    assert list(cdm.dif(case("linked")).to_frame().query("flagged").item) == ["i07"]


def test_groups_with_no_item_in_common_are_not_tested():
    responses, q, group = groups(rng(), (300, 300))
    responses[group[:, None] == (np.arange(21) > 9)] = -1
    result = cdm.dif(responses, q, group)
    assert set(result.verdicts.verdict) == {"not tested"}
    assert result.summary.startswith("No item could be tested")
    assert result.mastery.mastery.isna().all()
    assert "No item could be tested" in report.page(result).html()


def test_the_only_item_of_an_attribute_is_not_tested():
    q = np.vstack([np.column_stack([blueprint(2, 12), np.zeros(12, bool)]), [0, 0, 1]])
    result = cdm.dif(*groups(rng(), q=q, mastery=(0.5, [0.5, 0.5, 0.2])))
    assert list(result.verdicts.verdict) == ["no difference"] * 12 + ["not tested"]
    assert any("item13" in note and "difference in mastery" in note for note in result.notes)


def test_an_attribute_that_no_anchor_asks_for_is_not_tested():
    result = cdm.dif(*groups(rng()), anchors=[0, 1, 3, 7, 8])
    assert list(result.verdicts.verdict == "not tested") == list(np.delete(Q[:, 2], [0, 1, 3, 7, 8]))
    assert any(note.startswith("No anchor") for note in result.notes)


@pytest.mark.parametrize("hurried", [0, 1])
def test_items_that_part_of_a_group_did_not_reach_are_flagged(hurried):
    responses, q, _ = dataset("ecpe")
    responses, group = responses.to_numpy().copy(), np.arange(len(responses)) % 2
    responses[(group == hurried) & (rng().random(len(group)) < 0.5), -6:] = 0
    assert list(default(responses, q.to_numpy(), group).flagged) == [False] * 22 + [True] * 6


def test_dif_in_half_of_an_attributes_items_is_not_taken_for_a_gap_in_it():
    responses, q, _ = dataset("ecpe")
    responses, group = responses.to_numpy().copy(), np.arange(len(responses)) % 2
    responses[:, :8] &= (group[:, None] == 0) | (rng().random((len(group), 8)) > 0.2)
    assert list(default(responses, q.to_numpy(), group).flagged) == [True] * 8 + [False] * 20


@pytest.mark.parametrize("seed", range(3))
def test_items_that_one_group_always_fails_are_flagged(seed):
    responses, q, group = groups(rng(seed), (800, 800), mastery=(0.6, 0.4))
    responses[group == 1, -5:] = 0
    assert list(default(responses, q, group).dif_class == "large") == [False] * 16 + [True] * 5


def test_dif_that_makes_items_the_easiest_and_the_hardest_is_not_hidden():
    generator, shift, effects = rng(), 0.15 * ((np.arange(21) == 2) * 1 - (np.arange(21) == 3)), []
    for _ in range(8):
        profiles = [cdm.draw_profiles(700, 3, correlation=0.5, mastery=share, rng=generator) for share in (0.6, 0.4)]
        parts = [
            cdm.simulate(own, Q, 0.2 + g * shift, 0.2 - g * shift, model="acdm", rng=generator)
            for g, own in enumerate(profiles)
        ]
        effects.append(default(np.vstack(parts), Q, np.repeat([0, 1], 700), model="acdm").effect[2])
    np.testing.assert_allclose(effects, 0.15, atol=0.07)


def test_a_small_reference_group_does_not_set_an_items_size():
    result = cdm.dif(*groups(rng(1), (20, 15_000, 15_000), shift=np.where(np.arange(21) == 0, -0.03, 0)))
    assert result.to_frame().loc[0, ["flagged", "dif_class", "focal_group"]].tolist() == [True, "negligible", "2"]


def test_where_most_items_differ_discrete_mastery_tells_the_fair_ones():
    has_dif = np.arange(21) >= 4
    table = default(*groups(rng(), (3000, 3000), shift=has_dif * np.resize([0.09, -0.09], 21)))
    assert list(table.flagged) == list(has_dif)
    assert list(cdm.dif(case("alldif")).verdicts.query("verdict == 'no difference'").item) == ["i12"]


def test_where_most_items_differ_and_mastery_has_degrees_the_answer_says_so():
    responses, q, group = in_world(rng(), "graded", "none", 3000)
    for item in range(12):
        responses[(group == item % 2) & (rng(item).random(6000) < 0.4), item] = 0
    assert NO_SURE_ANCHORS in cdm.dif(responses, q, group).summary


def test_one_of_many_groups_is_singled_out():
    responses, q, group = groups(rng(), (600,) * 12, missing=booklets)
    responses[(group == 7) & (responses[:, 2] == 1) & (rng(1).random(len(group)) < 0.5), 2] = 0
    assert default(responses, q, group).query("flagged")[["item", "focal_group"]].values.tolist() == [["item3", "7"]]


def test_terminal_report_and_python_count_the_same_items():
    result = cdm.dif(*dataset("sim_dif31"), methods=["propensity", "mh"])
    table = result.to_frame().query("flagged and method == 'propensity'")
    assert list(table.item) == [f"item{j:02}" for j in (3, 8, 12, 19, 24, 29)]
    assert list(result.verdicts.query("verdict != 'no difference'").item) == list(table.item)
    assert report.page(result).verdict == result.summary
    assert result.summary.startswith("6 of 31 items work differently")


def test_boys_and_girls_with_equal_scores_have_like_mastery():
    table = cdm.dif(*dataset("timss2011")).mastery.pivot(index="attribute", columns="group", values="mastery")
    assert (np.ptp(table.to_numpy(), axis=1) < 0.2).all()


@pytest.mark.parametrize("df", [1, 2, 9, 99])
def test_the_weighted_chi_square_tail_is_that_of_its_definition(df):
    """P(X + wY > t) is the mean over Y of X's tail."""
    statistic = np.array([1.0, 1.5, 2.5]) * 1.5 * df**0.97 + 2
    y = rng().chisquare(df, 400_000)
    expected = [chdtrc(df, np.maximum(t - distribution.NONUNIFORM_WEIGHT * y, 0)).mean() for t in statistic]
    np.testing.assert_allclose(distribution.upper_tail(statistic, np.full(3, df)), expected, rtol=0.02, atol=1e-6)


def test_a_skewed_sum_gets_about_the_tail_of_a_poisson_count():
    z = distribution.skewness_corrected(np.array([(12 - 4) / 2]), np.array([1 / 2]))
    assert poisson.sf(12, 4) < chdtrc(1, z[0] ** 2) / 2 < poisson.sf(11, 4)


def test_the_factor_model_finds_the_linear_loadings_with_or_without_missing_cells():
    generator = rng()
    traits = worlds.draw_traits(generator, 15_000, 3, 0.5, "none")
    chance = worlds.success(generator, "graded", traits, Q)
    responses = (generator.random(chance.shape) < chance).astype(np.int8)
    truth = np.linalg.lstsq(traits, chance - chance.mean(axis=0))[0].T
    for answers in (responses, np.where(generator.random(chance.shape) < 0.3, np.int8(-1), responses)):
        model = fit_factors(answers, Q)
        implied = model.loadings @ model.correlation @ model.loadings.T
        np.testing.assert_allclose(implied, truth @ np.cov(traits.T) @ truth.T, atol=0.012)


def test_the_kernels_agree_with_numpy():
    generator = rng()
    responses, chance = generator.integers(-1, 2, (4, 50)).astype(np.int8), generator.random((4, 50))
    weight, (shifts, scores) = generator.random(50), np.empty((2, 4, 2, 50))
    centre, deviation = item_scores(responses, chance, weight, 0.1, shifts, scores)
    counted = weight * (responses >= 0)
    np.testing.assert_allclose(centre, np.average(chance, 1, counted))
    np.testing.assert_allclose(deviation**2, np.average((chance - centre[:, None]) ** 2, 1, counted))
    residual = (responses - chance - np.average(responses - chance, 1, counted)[:, None]) * (responses >= 0)
    np.testing.assert_allclose(shifts, np.stack([residual, residual * (chance - centre[:, None])], 1), atol=1e-12)
    bounded = chance.clip(0.1, 0.9)[:, None]
    np.testing.assert_allclose(scores, shifts / (bounded * (1 - bounded)))

    r, v, p = generator.random((3, 2, 50))
    a, b = scores.transpose(1, 0, 2)
    sums = [a @ r.T, b @ r.T, a * a @ v.T, a * b @ v.T, a * b @ v.T, b * b @ v.T, a**3 @ (v * (1 - 2 * p)).T]
    np.testing.assert_allclose(score_moments(scores, r, v, p), sums)
