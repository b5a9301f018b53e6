"""A user's own function as a DIF method, and a user's own item models under the built-in ones."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.multitest import multipletests

from studyrunner import cdm
from studyrunner.cdm.differential import METHODS
from studyrunner.cdm.models.arrays import LOGIT
from studyrunner.cdm.models.item_model import ItemModel
from studyrunner.cdm.models.items import MODELS
from studyrunner.errors import UserError
from studyrunner.report import dif as report
from tests.differential.simulated import blueprint, groups

HARDER = np.where(np.isin(np.arange(12), [1, 4, 10]), -0.09, 0)


@pytest.fixture(scope="module")
def data():
    return groups(np.random.default_rng(0), (1500, 1500), blueprint(3, 12), shift=HARDER)


def mantel_haenszel(responses, group, anchors):
    rows = []
    for j, answers in enumerate(responses.T):
        score = responses[:, anchors | (np.arange(len(anchors)) == j)].sum(axis=1)
        tables = np.bincount((4 * score + 2 * group + 1 - answers).astype(int), minlength=4 * 13).reshape(-1, 2, 2)
        table = sm.stats.StratifiedTable(tables[tables.sum(axis=(1, 2)) > 1].transpose(1, 2, 0))
        test = table.test_null_odds(correction=True)
        rows.append(
            {"statistic": test.statistic, "df": 1, "p_value": test.pvalue, "odds_ratio": table.oddsratio_pooled}
        )
    return pd.DataFrame(rows)


def returning(**columns):
    return {"mine": lambda: columns}


@pytest.mark.parametrize("anchors", [None, range(10)])
def test_mantel_haenszel_from_statsmodels_is_purified_to_the_built_in_values(data, anchors):
    table = cdm.dif(*data, methods=["mh", "mh_purified", mantel_haenszel], anchors=anchors).to_frame()
    columns = ["statistic", "df", "p_value", "p_adjusted", "flagged", "odds_ratio"]
    plain, purified, own = (rows[columns].to_numpy(float) for _, rows in table.groupby("method", sort=False))
    assert list(table.method.unique()) == ["mh", "mh_purified", "mantel_haenszel"]
    assert np.isfinite(own).all()
    np.testing.assert_allclose(own, purified, rtol=1e-6, atol=1e-12)
    assert not np.allclose(own, plain, rtol=0.01)


def test_anchors_that_a_partial_fixes_are_not_purified(data):
    methods = {"mh": "mh", "fixed": partial(mantel_haenszel, anchors=np.ones(12, bool))}
    found = cdm.dif(*data, methods=methods).methods
    np.testing.assert_allclose(found["fixed"]["statistic"], found["mh"]["statistic"])


def test_a_function_gets_copies_of_plain_arrays_in_the_order_of_the_data(data):
    responses, q, _ = data
    responses, seen = np.where(np.arange(12) == 3, -1, responses), {}
    responses[::2, 3] = np.arange(1500) % 3 == 0

    def spy(rng, q, group, responses, level=0.5):
        seen.update(responses=responses.copy(), group=group, q=q, draw=rng.random())
        responses[:] = 0
        return {"p_value": np.full(12, level)}

    result = cdm.dif(responses, q, ["b", "a", None] * 1000, methods=spy, reference="b", rng=7)
    kept = responses[np.arange(3000) % 3 < 2]
    np.testing.assert_array_equal(seen["responses"], np.where(kept < 0, np.nan, kept))
    np.testing.assert_array_equal(seen["q"], q)
    assert seen["group"].tolist() == [0, 1] * 1000
    assert seen["draw"] == np.random.default_rng(7).random()
    np.testing.assert_array_equal(result.data.responses, responses)


def test_p_values_alone_get_the_adjustment_the_summary_and_the_report(data):
    p_values = np.array([0.001, 0.004, 0.02, np.nan, *[0.5] * 8])
    result = cdm.dif(*data, methods=returning(p_value=p_values, grade=list("ABC") * 4, effect=0.1))
    table = result.to_frame().dropna(subset="p_value")
    np.testing.assert_allclose(table.p_adjusted, multipletests(table.p_value, method="holm")[1])
    assert result.summary.startswith("2 of 11 items tested work differently between the groups: item1 and item2.")
    assert "mine cannot test item4: it gave no p-value." in result.notes
    assert list(table.grade[:3]) == ["A", "B", "C"]
    assert result.verdicts is None
    assert "mine: 2 flagged" in report.page(result).html()


def test_a_function_that_flags_every_item_is_not_called_without_anchors(data):
    def flags_all(anchors):
        assert anchors.any()
        return {"p_value": np.zeros(12), "grade": "C"}

    result = cdm.dif(*data, methods=[flags_all])
    assert result.to_frame().p_value.isna().all()
    assert any("flags_all flagged every item" in note for note in result.notes)


def test_a_line_in_the_table_makes_a_function_a_built_in_method(data, monkeypatch):
    monkeypatch.setitem(METHODS, "stratified", mantel_haenszel)
    result = cdm.dif(*data, methods=["propensity", "stratified"])
    assert list(result.to_frame().query("flagged and method == 'stratified'").item) == ["item2", "item5", "item11"]
    assert "stratified: 3 flagged" in report.page(result).html()


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"mine": lambda x, group: None}, "mine may take responses, group, q, anchors and rng.*'x'"),
        ({"mine": lambda: np.zeros(12)}, "a dict or a data frame with the column p_value"),
        (returning(p=np.zeros(12)), "with the column p_value"),
        (returning(p_value=np.zeros(11)), "shape \\(11,\\).*each of the 12 items"),
        (returning(p_value=0.5), "each of the 12 items"),
        (returning(p_value=[[0.5], *[0.5] * 11]), "must hold numbers"),
        (returning(p_value=np.full(12, 3.84)), "not between 0 and 1"),
        (returning(p_value=[None] * 12), "must hold numbers"),
        (returning(p_value=np.zeros(12), flagged=True), "flagged, which the result uses itself"),
        ({"propensity": mantel_haenszel}, "propensity needs a name of its own"),
        ([lambda: 1, lambda: 2], "needs a name of its own"),
        ([partial(mantel_haenszel)], "needs a name of its own"),
        ([3], "no DIF method 3"),
    ],
)
def test_a_mistake_in_a_function_is_named(data, methods, message):
    with pytest.raises(UserError, match=message):
        cdm.dif(*data, methods=methods)


@pytest.mark.parametrize(
    "model",
    [
        ItemModel(rule=lambda mastered, required: 2 * mastered > required),
        ItemModel(terms=lambda attributes: {"count": sum(attributes.values())}, link=LOGIT),
        ItemModel(terms=lambda attributes: {**attributes, "all": np.prod(list(attributes.values()), axis=0)}),
    ],
    ids=["majority", "count", "main effects and one interaction"],
)
def test_every_method_finds_dif_under_an_added_item_model(model, monkeypatch, request):
    name = f"added{len(request.node.name)}"  # response functions are cached by the model's name
    monkeypatch.setitem(MODELS, name, model)
    shift = np.where(np.arange(21) == 6, -0.09, 0)
    data = groups(np.random.default_rng(1), (4000, 4000), model=name, shift=shift)
    result = cdm.dif(*data, model=name, methods=METHODS)
    table = result.to_frame()
    assert table.flagged[table.item == "item7"].all()
    assert table.flagged[table.item != "item7"].mean() < 0.03
    assert result.mastery.mastery.between(0.45, 0.55).all()


def test_a_model_may_be_spelled_as_in_papers(data):
    found = [cdm.dif(*data, model=model, methods="wald_complete").to_frame() for model in ("G-DINA", "gdina")]
    assert found[0].equals(found[1])
    assert found[0].df.max() == 8


def test_a_result_prints_as_its_summary_over_a_few_rows(data):
    result = cdm.dif(*data, methods=METHODS)
    assert repr(result).startswith(result.summary)
    assert max(len(repr(result)), len(repr(result.data))) < 2000
