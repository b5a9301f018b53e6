"""The DIF statistics against other software's values."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import xlogy

from studyrunner import cdm
from studyrunner.cdm.estimation import tolerances
from tests.differential.simulated import blueprint, booklets, groups
from tests.shared import dataset, reference

SETS = ["sim_dif20", "sim_dif31", "verbal"]
COLUMNS = {
    "mh": ("mh", "statistic"),
    "mh_odds_ratio": ("mh", "odds_ratio"),
    "mh_purified": ("mh_purified", "statistic"),
    "logistic": ("logistic", "statistic"),
    "logistic_uniform": ("logistic", "uniform"),
    "logistic_nonuniform": ("logistic", "nonuniform"),
    "logistic_purified": ("logistic_purified", "statistic"),
}


@pytest.mark.parametrize("name", SETS)
def test_score_based_statistics_agree_with_difr(name):
    found = cdm.dif(*dataset(name), methods=["mh", "mh_purified", "logistic", "logistic_purified"]).methods
    expected = reference(name, "dif.csv")
    for column, (method, value) in COLUMNS.items():
        np.testing.assert_allclose(found[method][value], expected[column], rtol=0, atol=1e-6, err_msg=column)


@pytest.mark.parametrize("name", SETS)
def test_nagelkerkes_gain_agrees_with_difr_once_its_underflow_is_allowed_for(name):
    """difR divides by 1 − exp(loglik)^(2/n). Past some 1,100 persons exp(loglik) is 0, leaving Cox and Snell's."""
    responses, q, group = dataset(name)
    n, rate = len(responses), responses.mean().to_numpy()
    loglik = n * (xlogy(rate, rate) + xlogy(1 - rate, 1 - rate))
    right_divisor, their_divisor = 1 - np.exp(2 * loglik / n), 1 - np.exp(loglik) ** (2 / n)
    assert (their_divisor == 1).all() == (name != "verbal")
    found = cdm.dif(responses, q, group, methods=["logistic"]).methods["logistic"]["delta_r2"]
    expected = reference(name, "dif.csv")["logistic_delta_r2"] * their_divisor / right_divisor
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", SETS[:2])
@pytest.mark.parametrize("method", ["wald_itemwise", "wald_complete"])
def test_wald_statistics_agree_with_gdina(name, method):
    found = cdm.dif(*dataset(name), methods=[method]).methods[method]
    np.testing.assert_allclose(found["statistic"], reference(name, "dif.csv")[method], rtol=0.01)
    assert (found["df"] == 2).all()


def test_booklets_are_strata_of_the_mantel_haenszel_test_and_give_the_ets_classes():
    rng = np.random.default_rng(1)
    responses, q, group = groups(rng, (1500, 1500), missing=booklets)
    responses[
        (responses == 1) & (rng.random(responses.shape) < group[:, None] * np.resize([0, 0, 0.3, 0, 0.6], 21))
    ] = 0
    found = cdm.dif(responses, q, group, methods=["mh"]).methods["mh"]
    stratum = np.unique(np.column_stack([responses < 0, (responses == 1).sum(axis=1)]), axis=0, return_inverse=True)[1]
    for j, answers in enumerate(responses.T):
        cells = (4 * stratum + 2 * group + 1 - answers)[answers >= 0]
        tables = np.bincount(cells, minlength=4 * stratum.max() + 4).reshape(-1, 2, 2)
        theirs = sm.stats.StratifiedTable(tables[tables.sum(axis=(1, 2)) > 1].transpose(1, 2, 0))
        test = theirs.test_null_odds(correction=True)
        delta, se = -2.35 * theirs.logodds_pooled, 2.35 * theirs.logodds_pooled_se
        is_large = abs(delta) >= 1.5 and (abs(delta) - 1) / se > 1.645
        assert (found["statistic"][j], found["ets_delta"][j]) == pytest.approx((test.statistic, delta))
        assert found["ets_class"][j] == ("A" if test.pvalue >= 0.05 or abs(delta) < 1 else "C" if is_large else "B")
    assert set(found["ets_class"]) == {"A", "B", "C"}


def test_logistic_regression_with_three_groups_booklets_and_anchors_agrees_with_statsmodels():
    responses, q, group = groups(np.random.default_rng(2), (400, 400, 400), missing=booklets)
    anchors = np.arange(21) % 3 > 0
    found = cdm.dif(responses, q, group, methods=["logistic"], anchors=np.flatnonzero(anchors)).methods["logistic"]
    booklet = np.unique(responses < 0, axis=0, return_inverse=True)[1]
    for place, answers in enumerate(responses.T[~anchors]):
        took = answers >= 0
        score = ((responses[:, anchors] == 1).sum(axis=1) + answers)[took, None]
        forms, focal = booklet[took, None] == np.unique(booklet[took]), group[took, None] == [1, 2]
        terms = np.hstack([forms, forms * score, focal, focal * score])
        base, shifted, full = (sm.Logit(answers[took], terms[:, :n]).fit(disp=False).llf for n in (4, 6, 8))
        assert found["statistic"][place] == pytest.approx(2 * (full - base), abs=1e-6)
        assert found["uniform"][place] == pytest.approx(2 * (shifted - base), abs=1e-6)
    assert (found["df"] == 4).all()


def test_the_generalised_mantel_haenszel_test_is_the_sum_written_out():
    responses, q, group = groups(np.random.default_rng(3), (100, 200, 300), blueprint(2, 8))
    found = cdm.dif(responses, q, group, methods=["mh"]).methods["mh"]
    score = responses.sum(axis=1)
    for j, answers in enumerate(responses.T):
        excess, covariance = np.zeros(3), np.zeros((3, 3))
        for stratum in (score == s for s in range(9) if (score == s).sum() > 1):
            n, right, sizes = stratum.sum(), answers[stratum].sum(), np.bincount(group[stratum], minlength=3)
            excess += np.bincount(group[stratum], answers[stratum], 3) - sizes * right / n
            covariance += right * (n - right) / (n**2 * (n - 1)) * (n * np.diag(sizes) - np.outer(sizes, sizes))
        assert found["statistic"][j] == pytest.approx(excess[:2] @ np.linalg.solve(covariance[:2, :2], excess[:2]))


def test_a_logistic_regression_that_separates_reaches_its_limit():
    """Only the first item and the score's top vary together, so each group's line fits its persons exactly."""
    score, group = np.tile(np.arange(60), 2), np.repeat([0, 1], 60)
    first = score >= np.where(group, 40, 20)
    responses = np.column_stack([first, np.arange(60) < (score - first)[:, None]]).astype(np.int8)
    found = cdm.dif(responses, np.ones((61, 1)), group, methods=["logistic"]).methods["logistic"]["statistic"][0]
    assert found == pytest.approx(-2 * sm.Logit(first, sm.add_constant(score)).fit(disp=False).llf, abs=1e-3)


@pytest.mark.parametrize("model", ["dina", "gdina", "llm"])
@pytest.mark.parametrize("anchors", [None, range(14, 21)])
def test_in_large_groups_the_likelihood_ratio_and_wald_tests_agree(model, anchors):
    data = groups(np.random.default_rng(4), (8000,) * 3, model=model)
    found = cdm.dif(*data, methods=["lr", "wald_complete"], model=model, anchors=anchors).methods
    np.testing.assert_allclose(found["lr"]["statistic"], found["wald_complete"]["statistic"], rtol=0.1, atol=0.1)
    parameters = {"dina": 2, "gdina": 2 ** data[1].sum(axis=1), "llm": 1 + data[1].sum(axis=1)}[model]
    for columns in found.values():
        assert (columns["df"] == np.broadcast_to(2 * parameters, 21)[: len(columns["df"])]).all()


def test_the_rough_tolerance_of_refits_moves_no_p_value_that_matters(monkeypatch):
    data, methods = groups(np.random.default_rng(5), q=blueprint(5, 31, 5), shift=0.02), ["lr", "wald_q_aware"]
    rough = cdm.dif(*data, methods=methods).to_frame().p_value
    monkeypatch.setattr(tolerances, "STATISTIC", 1e-8)
    exact = cdm.dif(*data, methods=methods).to_frame().p_value
    assert (exact < 0.1).sum() > 5
    np.testing.assert_allclose(rough[exact < 0.1], exact[exact < 0.1], atol=0.002)
