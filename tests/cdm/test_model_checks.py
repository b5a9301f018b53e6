import numpy as np
import pytest
from scipy import stats

from studyrunner import cdm
from studyrunner.cdm.modelfit import margins
from studyrunner.errors import UserError
from tests.cdm import twins
from tests.cdm.twins import simulated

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


def test_a_long_test_keeps_the_pairs_of_neighbours(monkeypatch):
    monkeypatch.setattr(margins, "MAX_MARGINS", 120)
    result = cdm.model_fit(cdm.fit(*simulated(2, 2000)[:2]))
    assert result.m2_df == sum(range(16, 22)) - 49
    assert result.m2_p_value > 0.01
    assert any("up to 5 places" in note for note in result.notes)


def test_with_too_few_margins_there_is_no_m2():
    q = np.ones((3, 1), dtype=bool)
    result = cdm.model_fit(cdm.fit(simulated(3, q=q)[0], q))
    assert np.isnan(result.m2)
    assert any("no M2" in note for note in result.notes)


def test_likelihood_ratios_of_nested_models():
    responses, q, *_ = simulated(4, 2000, "acdm")
    dina, acdm, gdina = (cdm.fit(responses, q, model=model) for model in ("dina", "acdm", "gdina"))
    table = cdm.compare_models(dina, acdm, gdina, resamples=39).to_frame().set_index("model")
    assert table.df.dropna().to_dict() == {"dina": 36, "acdm": 21}
    assert table.statistic["acdm"] == pytest.approx(2 * (gdina.loglik - acdm.loglik))
    assert table.p_chi_square["acdm"] == pytest.approx(stats.chi2.sf(table.statistic["acdm"], 21))
    assert table.p_value["dina"] == 1 / 40
    assert table.p_value["acdm"] > 0.05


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


def test_the_wald_test_finds_each_items_model():
    models = ["dina"] * 7 + ["dino"] * 7 + ["acdm"] * 7
    responses, q, *_ = simulated(7, 8000, models)
    result = cdm.reduce_items(cdm.fit(responses, q), ["dina", "dino", "acdm"], resamples=5)
    several = np.flatnonzero(q.sum(axis=1) > 1)
    assert sum(result.suggested[f"item{item + 1}"] == models[item] for item in several) >= len(several) - 2
    assert result.to_frame().query("item == 'item7'").df.tolist() == [6, 6, 4]
    assert cdm.fit(responses, q, model=result.suggested).model == "mixed"


def test_reduce_suggests_gdina_only_if_every_model_is_flagged():
    borderline = 0
    for seed in range(5):
        fit = cdm.fit(*simulated(seed, 600, "gdina")[:2], model="gdina", starts=1)
        result = cdm.reduce_items(fit, ["dina", "acdm"], resamples=0)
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
