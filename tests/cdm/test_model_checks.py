from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from studyrunner import cdm
from studyrunner.cdm.estimation.bootstrap import resample
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.modelfit import comparison, m2
from studyrunner.cdm.modelfit.item_information import item_information
from studyrunner.cdm.modelfit.item_sets import item_sets
from studyrunner.cdm.modelfit.moments import ClassMoments
from studyrunner.cdm.qmatrix import suggestion
from studyrunner.cdm.scales import Steps
from studyrunner.errors import UserError
from tests.cdm import twins
from tests.cdm.twins import simulated
from tests.shared import dataset

CHAIN = [(0, 1), (1, 2)]


def in_booklets(responses):
    responses[np.arange(len(responses))[:, None] % 3 == np.arange(responses.shape[1]) % 3] = -1
    return responses


@pytest.mark.parametrize(
    ("options", "booklets"),
    [({}, False), ({}, True), ({"hierarchy": CHAIN}, False), ({"structure": "independent"}, True)],
)
def test_m2_is_chi_square_under_the_model(options, booklets):
    p_values = []
    for seed in range(150):
        truth = {"hierarchy": options.get("hierarchy"), "correlation": 0 if "structure" in options else 0.4}
        responses, q, *_ = simulated(seed, 1200, q=twins.blueprint(3, 2), **truth)
        p_values.append(
            cdm.model_fit(cdm.fit(in_booklets(responses) if booklets else responses, q, **options)).m2_p_value
        )
    assert stats.kstest(p_values, "uniform").pvalue > 0.005


def test_m2_rejects_a_wrong_q_matrix_with_booklets():
    responses, q, *_ = simulated(1, 3000)
    q[0] = q[1]
    assert cdm.model_fit(cdm.fit(in_booklets(responses), q)).m2_p_value < 1e-6


@pytest.mark.parametrize(("model", "options"), [("gdina", {}), ("llm", {"structure": "higher_order"})])
def test_conjugate_gradients_give_the_m2_of_a_factored_covariance(model, options):
    fit = cdm.fit(*simulated(2, 1000, model)[:2], model=model, starts=1, **options)
    moments = ClassMoments.of(fit.solution, Steps(fit.data.items, np.ones(len(fit.data.items), dtype=int)))
    margins = m2.Margins.of(moments, fit.data.responses, None)
    standardize, df = m2._standardizer(moments, margins)
    result = cdm.model_fit(fit)
    assert result.m2 == pytest.approx((standardize(margins.gaps[None, margins.a, margins.b] * 1000) ** 2).sum())
    assert result.m2_df == df


def long_test(seed, persons, items):
    return simulated(seed, persons, q=np.resize(twins.blueprint(3, 1), (items, 3)))[:2]


@pytest.mark.parametrize(("items", "booklets", "replications"), [(400, False, 40), (120, True, 40)])
def test_m2_of_a_long_test_is_chi_square_with_few_persons(items, booklets, replications):
    p_values = []
    for seed in range(replications):
        responses, q = long_test(seed, 150, items)
        p_values.append(cdm.model_fit(cdm.fit(in_booklets(responses) if booklets else responses, q)).m2_p_value)
    assert stats.kstest(p_values, "uniform").pvalue > 0.005


@pytest.mark.parametrize("declared", [{}, {"cluster": np.arange(600) // 6}])
def test_m2_of_a_long_test_finds_wrong_rows_at_its_end(declared):
    responses, q = long_test(1, 600, 160)
    assert cdm.model_fit(cdm.fit(responses, q, **declared)).m2_p_value > 0.01
    q[-20:] = np.roll(q[-20:], 1, axis=1)
    assert cdm.model_fit(cdm.fit(responses, q, **declared)).m2_p_value < 1e-4


def test_1250_items_have_an_m2_and_an_srmsr_over_every_pair():
    fit = cdm.fit(*long_test(2, 200, 1250))
    result, success, prior = cdm.model_fit(fit), fit.solution.success[0], fit.solution.prior[0]
    assert result.m2_df == sum(size * (size + 1) // 2 - 2 * size - 7 for size in [79] * 15 + [65])
    assert any("within 16 sets of up to 79" in note for note in result.notes)
    mean = success @ prior
    expected = (success * prior @ success.T - np.outer(mean, mean)) / np.outer(*[np.sqrt(mean * (1 - mean))] * 2)
    gaps = (np.corrcoef(fit.data.responses.T) - expected)[np.triu_indices(1250, 1)]
    assert result.srmsr == pytest.approx(np.sqrt(np.mean(gaps**2)))


def test_sets_hold_items_that_were_answered_together():
    answered = np.arange(100)[:, None] % 2 == np.arange(12) % 2
    assert [items.tolist() for items in item_sets(answered, 6)] == [[0, 2, 4, 6, 8, 10], [1, 3, 5, 7, 9, 11]]


@pytest.mark.parametrize(
    ("persons", "items", "reason"),
    [(1000, 3, "enough parameters to match all the margins"), (15, 12, "no two items were answered by the same 20")],
)
def test_a_missing_m2_has_its_reason(persons, items, reason):
    q = np.ones((items, 1), dtype=bool)
    result = cdm.model_fit(cdm.fit(simulated(3, persons, q=q)[0], q))
    assert np.isnan(result.m2)
    assert reason in result.notes[-1]


def test_likelihood_ratios_of_nested_models():
    responses, q, *_ = simulated(4, 2000, "acdm")
    dina, acdm, gdina = (cdm.fit(responses, q, model=model) for model in ("dina", "acdm", "gdina"))
    table = cdm.compare_models(dina, acdm, gdina, resamples=39).to_frame().set_index("model")
    assert table.df.dropna().to_dict() == {"dina": 36, "acdm": 21}
    assert table.statistic["acdm"] == pytest.approx(2 * (gdina.loglik - acdm.loglik))
    assert table.p_chi_square["acdm"] == pytest.approx(stats.chi2.sf(table.statistic["acdm"], 21))
    assert table.p_value["dina"] == 1 / 40
    assert table.p_value["acdm"] > 0.05


@pytest.mark.parametrize("truth", ["dina", "acdm"])
def test_the_bootstrap_stops_early_with_the_verdict_of_a_full_run(truth, monkeypatch):
    responses, q, *_ = simulated(1, 500, truth)
    fits, reports = [cdm.fit(responses, q, model=model, starts=1) for model in ("dina", "gdina")], []
    early = cdm.compare_models(*fits, progress=lambda done, _: reports.append(done)).columns()["p_value"][0]
    monkeypatch.setattr(comparison, "BATCH", 199)
    monkeypatch.setattr(comparison, "ENOUGH_EXCEEDANCES", 200)
    full = cdm.compare_models(*fits).columns()["p_value"][0]
    assert len(reports) < 100
    assert reports[-1] == 199
    assert (early < 0.05) == (full < 0.05) == (truth == "acdm")
    assert early == pytest.approx(full, rel=0.6)


@pytest.mark.parametrize("constraint", [{"monotone": True}, {"hierarchy": [(6, 1)]}])
def test_a_fit_below_a_model_nested_in_it_is_restarted(constraint):
    responses, q, _ = dataset("fraction")
    small, large = (cdm.fit(responses, q, model="acdm", starts=1, **options) for options in (constraint, {}))
    stopped = replace(large, solution=estimate(large.design, large.solution.responses, tolerance=1e4))
    assert stopped.loglik < small.loglik
    result = cdm.compare_models(stopped, small, resamples=0)
    table = result.columns()
    assert table["loglik"][0] == result.fits[0].loglik >= small.loglik - 0.01
    assert table["aic"][0] == pytest.approx(2 * large.n_parameters - 2 * table["loglik"][0])
    assert "Restarted from that model" in " ".join(result.notes)


def test_models_that_are_not_nested_get_no_test():
    responses, q, *_ = simulated(5)
    other = q.copy()
    other[6] = [1, 0, 0]
    dina = cdm.fit(responses, q)
    for larger in (cdm.fit(responses, q, model="acdm"), cdm.fit(responses, other, model="gdina")):
        result = cdm.compare_models(dina, larger)
        assert result.to_frame().p_value.isna().all()
        assert "no special case" in result.notes[-1]
    with pytest.raises(UserError, match="same responses"):
        cdm.compare_models(dina, cdm.fit(responses[1:], q))


@pytest.mark.parametrize("holds", [True, False])
def test_a_hierarchy_is_tested_against_free_profiles(holds):
    responses, q, *_ = simulated(6, 1000, hierarchy=CHAIN if holds else None)
    result = cdm.compare_models(cdm.fit(responses, q, hierarchy=CHAIN), cdm.fit(responses, q), resamples=39)
    assert (result.to_frame().p_value[0] > 0.05) == holds


@pytest.mark.parametrize("options", [{}, {"resamples": 3}, {"test": "wald", "resamples": 5}])
def test_reduce_finds_each_items_model(options):
    models = ["dina"] * 7 + ["dino"] * 7 + ["acdm"] * 7
    responses, q, *_ = simulated(7, 8000, models)
    result = cdm.reduce_items(cdm.fit(responses, q), ["dina", "dino", "acdm"], **options)
    several = np.flatnonzero(q.sum(axis=1) > 1)
    assert sum(result.suggested[f"item{item + 1}"] == models[item] for item in several) >= len(several) - 2
    assert result.to_frame().query("item == 'item7'").df.tolist() == [6, 6, 4]
    assert cdm.fit(responses, q, model=result.suggested).model == "mixed"


@pytest.mark.parametrize("model", ["dina", "acdm", "rrum"])
def test_the_score_test_holds_its_size_with_300_persons(model):
    p_values = []
    for seed in range(30):
        responses, q, *_ = simulated(seed, 300, model)
        p_values += list(cdm.reduce_items(cdm.fit(responses, q, model="gdina", starts=1), model).columns()["p_value"])
    assert stats.kstest(p_values, "uniform").pvalue > 0.005
    assert stats.binomtest(sum(p < 0.05 for p in p_values), len(p_values), 0.05).pvalue > 0.005


@pytest.mark.parametrize("model", ["llm", "acdm"])
def test_the_score_test_holds_its_size_where_attributes_have_no_item_of_their_own(model):
    """Six of the fraction data's eight attributes have none, and an item's attributes count very unevenly."""
    responses, q, _ = dataset("fraction")
    truth, tests = cdm.fit(responses, q, model=model, starts=1).solution, []

    def analyse(_, drawn):
        tests.append(cdm.reduce_items(cdm.fit(drawn, q.to_numpy(), model="gdina", starts=1), [model, "dino"]).methods)

    resample(truth, analyse, 15, np.random.default_rng(0))
    true, false = (np.concatenate([own[name]["p_value"] for own in tests]) for name in (model, "dino"))
    assert np.isfinite(true).mean() > 0.9
    assert stats.binomtest(int((true < 0.05).sum()), len(true), 0.05, alternative="greater").pvalue > 0.01
    assert (false < 0.05).mean() > 0.7


def test_with_known_profiles_the_score_test_is_pearsons():
    rng = np.random.default_rng(0)
    profiles = rng.integers(2, size=(4000, 2))
    group = profiles @ [2, 1]
    answers = rng.random(4000) < np.array([0.3, 0.31, 0.33, 0.8])[group]
    responses, q = np.column_stack([np.tile(profiles, 6), answers]), np.vstack([np.tile(np.eye(2), (6, 1)), [1, 1]])
    table = stats.contingency.crosstab(group[group < 3], answers[group < 3]).count
    result = cdm.reduce_items(cdm.fit(responses.astype(int), q, model="gdina"), "dina").columns()
    assert result["statistic"] == pytest.approx(stats.chi2_contingency(table).statistic, rel=0.01)
    assert result["df"] == 2


def test_an_items_information_is_that_of_a_regression_on_the_other_items_posterior():
    responses, q, *_ = simulated(3, 400, "gdina", missing=0.2)
    solution = cdm.fit(responses, q, model="gdina", starts=1).solution
    design, success = solution.design, solution.success[0]
    x = solution.responses[:, :, None]
    chances = np.where(x == 1, success, np.where(x == 0, 1 - success, 1))
    for (_, items), matrices in zip(design.kinds, item_information(solution), strict=True):
        item, groups = items[0], np.arange(design.n_latent_groups)[design.latent_groups(items[0])]
        joint = (np.delete(chances, item, axis=1).prod(axis=1) * solution.prior[0])[x[:, item, 0] >= 0]
        w = joint / joint.sum(axis=1, keepdims=True) @ (design.latent_group[0, :, item, None] == groups)
        mean = w @ solution.probabilities[groups]
        np.testing.assert_allclose(matrices[0], w.T / (mean * (1 - mean)) @ w, rtol=1e-4, atol=1e-4)


def test_the_score_test_ignores_the_order_of_persons_and_items():
    responses, q, *_ = simulated(4, 500, "gdina")
    first, second = (
        cdm.reduce_items(cdm.fit(responses[::by, ::by], q[::by], model="gdina", starts=1), "llm").columns()["statistic"]
        for by in (1, -1)
    )
    np.testing.assert_allclose(first, second[::-1], atol=0.05)


def test_reduce_names_an_unknown_test_and_attributes_that_no_item_asks_for_alone():
    q = np.array([[1, 0], [1, 1]] * 5, dtype=bool)
    fit = cdm.fit(simulated(5, q=q)[0], q, model="gdina", starts=1)
    assert "No item asks for A2 alone" in " ".join(cdm.reduce_items(fit).notes)
    with pytest.raises(UserError, match="Choose score or wald"):
        cdm.reduce_items(fit, test="lr")


@pytest.mark.parametrize("seed", [0, 1])
def test_reduce_suggests_nothing_worse_than_one_model_where_its_tests_have_little_power(seed):
    responses, q, _ = dataset("fraction")
    result = cdm.reduce_items(cdm.fit(responses, q, model="gdina", rng=seed))
    assert cdm.fit(responses, q, model=result.suggested).bic < cdm.fit(responses, q, model="llm").bic + 5
    assert "fit worse together" in result.notes[-1]


def test_the_wald_test_says_when_it_is_not_calibrated():
    fit = cdm.fit(*simulated(5)[:2], model="gdina", starts=1)
    for test, resamples, is_noted in ("wald", 0, True), ("wald", 2, False), ("score", 0, False):
        notes = cdm.reduce_items(fit, "dina", test=test, resamples=resamples).notes
        assert any("not calibrated" in note for note in notes) == is_noted


def test_reduce_suggests_gdina_only_if_every_model_is_flagged():
    borderline = 0
    for seed in range(5):
        fit = cdm.fit(*simulated(seed, 600, "gdina")[:2], model="gdina", starts=1)
        result = cdm.reduce_items(fit, ["dina", "acdm"])
        for item, rows in result.to_frame().groupby("item"):
            assert result.suggested[item] in (set(rows.method[~rows.flagged]) or {"gdina"})
            borderline += (rows.p_value < 0.05).all() and not rows.flagged.all()
    assert borderline


@pytest.mark.parametrize("model", ["dina", "dino", "acdm"])
def test_the_search_mends_wrong_rows_and_leaves_the_rest(model):
    responses, q, *_ = simulated(8, 3000, model, missing=0.1)
    wrong = q.copy()
    wrong[0], wrong[2], wrong[12] = [1, 0, 1], [0, 0, 1], [1, 0, 1]
    result = cdm.qcheck(cdm.fit(responses, wrong, model=model))
    np.testing.assert_array_equal(result.suggested_q, q)
    assert result.to_frame().query("flagged").item.tolist() == ["item1", "item3", "item13"]


@pytest.mark.parametrize("model", ["gdina", "acdm"])
def test_a_long_test_gets_the_same_rows_without_a_refit_for_each(model, monkeypatch):
    q = np.resize(twins.blueprint(3, 1), (210, 3))
    wrong, singles = q.copy(), np.flatnonzero(q.sum(axis=1) == 1)
    wrong[singles[:20]] |= np.roll(q[singles[:20]], 1, axis=1)
    wrong[singles[20:35]] = np.roll(q[singles[20:35]], 1, axis=1)
    fit = cdm.fit(simulated(1, 1500, model, q=q)[0], wrong, model=model, starts=1)
    quick = cdm.qcheck(fit)
    monkeypatch.setattr(suggestion, "REFITTED_ANSWERS", np.inf)
    refitted = cdm.qcheck(fit)
    assert (quick.suggested_q != q)[singles].any(axis=1).sum() <= 3
    np.testing.assert_array_equal(quick.suggested_q, refitted.suggested_q)
    np.testing.assert_allclose(quick.columns()["gain"], refitted.columns()["gain"], rtol=0.05, atol=0.2)


def test_the_search_works_past_eight_attributes():
    q = np.vstack([np.eye(9)] * 3 + [np.eye(9) + np.roll(np.eye(9), 1, axis=1)]).astype(bool)
    wrong = q.copy()
    wrong[30] = q[31]
    result = cdm.qcheck(cdm.fit(simulated(9, 1000, q=q)[0], wrong, starts=1))
    np.testing.assert_array_equal(result.suggested_q, q)


def test_attributes_that_the_q_matrix_cannot_identify_are_named():
    q = np.array([[1, 0, 0, 0]] * 4 + [[1, 1, 1, 0]] * 4 + [[0, 0, 0, 1]] * 2, dtype=bool)
    table = cdm.qcheck(cdm.fit(simulated(10, q=q)[0], q)).attributes.set_index("attribute")
    assert table.identified.tolist() == [True, False, False, False]
    assert "always goes with A3" in table.reason["A2"]
    assert table.reason["A4"] == "has fewer than 3 items"
