"""A user's own item-fit statistic, and the checks of a model whose item model or structure is not built in."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

from studyrunner import cdm
from studyrunner.cdm.itemfit.statistics import STATISTICS
from studyrunner.cdm.modelfit.comparison import nested
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.models.item_model import ItemModel
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.structure import Structure
from studyrunner.cdm.models.structures import STRUCTURES
from studyrunner.errors import UserError
from studyrunner.report.itemfit import page
from tests.cdm import twins

Q = np.array([[k in row for k in range(4)] for n in (1, 1, 1, 2, 3) for row in combinations(range(4), n)])
TRIPLE = 18  # the first item with three attributes
PROFILES = twins.every_profile(4)
MASTERED, REQUIRED = Q.astype(int) @ PROFILES.T, Q.sum(axis=1, keepdims=True)
SUCCESS = {
    "dina": np.where(MASTERED == REQUIRED, 0.85, 0.15),
    "most": np.where(2 * MASTERED > REQUIRED, 0.85, 0.15),
    "how_many": 0.1 + 0.8 * MASTERED / REQUIRED,
}
ADDED = [("most", "free"), ("how_many", "free"), ("dina", "pairwise")]


class Pairwise(Structure):
    """Log-linear, with main effects and two-way interactions."""

    def terms(self):
        return np.column_stack([*self.profiles.T, *(a * b for a, b in combinations(self.profiles.T, 2))])

    def start(self):
        return np.zeros(self.terms().shape[1])

    def probabilities(self, parameters):
        return softmax(self.terms() @ parameters)

    def scores(self, parameters):
        return self.terms() - self.probabilities(parameters) @ self.terms()


@pytest.fixture(autouse=True)
def additions(monkeypatch):
    monkeypatch.setitem(MODELS, "most", ItemModel(rule=lambda mastered, required: 2 * mastered > required))
    monkeypatch.setitem(MODELS, "how_many", ItemModel(terms=lambda attributes: {"count": sum(attributes.values())}))
    monkeypatch.setitem(STRUCTURES, "pairwise", Pairwise)


def drawn(model, persons=3000, seed=1):
    rng, structure = np.random.default_rng(seed), Pairwise(PROFILES)
    classes = rng.choice(16, persons, p=structure.probabilities(np.repeat([-0.75, 0.5], [4, 6])))
    return (rng.random((persons, len(Q))) < SUCCESS[model].T[classes]).astype(np.int8)


def with_wrong_rows():
    """One row has an attribute too many, and one lacks one."""
    q = Q.copy()
    q[0, 1], q[TRIPLE, 2] = True, False
    return q


def pearson(counts, success):
    answered = counts.sum(axis=1)
    return ((counts[:, 1] - answered * success) ** 2 / (answered * success * (1 - success))).sum(axis=1)


@pytest.fixture(scope="module")
def misfitting():
    return cdm.fit(drawn("dina", 600), with_wrong_rows())


@pytest.mark.parametrize(("purify", "built_in"), [(True, "em_purified"), (False, "em_stone_q1")])
def test_q1_in_plain_numpy_gives_the_built_in_table(misfitting, purify, built_in):
    own = cdm.item_fit(misfitting, [pearson], purify=purify, resamples=500, rng=1)
    ours = cdm.item_fit(misfitting, built_in, resamples=500, rng=1)
    assert set(own.to_frame().method) == {"pearson"}
    assert own.to_frame().flagged[[0, TRIPLE]].all()
    pd.testing.assert_frame_equal(own.to_frame().drop(columns="method"), ours.to_frame().drop(columns="method"))
    assert own.headline == own.summary == ours.summary == page(own).verdict


def test_a_mapping_names_statistics_that_change_no_other_method(misfitting):
    def careless(counts, success):
        success[:], counts[:] = 0, counts[:, ::-1]
        return counts[:, 0].max(axis=1)

    beside = cdm.item_fit(misfitting, [{"<b>": careless, "Mine": pearson}, "em_purified"], resamples=30, rng=1)
    alone = cdm.item_fit(misfitting, resamples=30, rng=1)
    assert list(beside.methods) == ["<b>", "Mine", "em_purified"]
    pd.testing.assert_frame_equal(beside.to_frame()[-len(Q) :].reset_index(drop=True), alone.to_frame())
    assert "&lt;b&gt;" in page(beside).html()


def test_a_built_in_statistic_is_one_line(monkeypatch, misfitting):
    monkeypatch.setitem(STATISTICS, "pearson", pearson)
    result = cdm.item_fit(misfitting, ["em_stone_pearson", "em_stone_q1"], resamples=30, rng=1)
    np.testing.assert_array_equal(*(columns["p_value"] for columns in result.methods.values()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": lambda counts, success: success}, r"each of the 22 items.*shape \(22, 16\)"),
        ({"methods": lambda counts, success: None}, "must return a number"),
        ({"methods": {"mine": lambda counts, success: np.full(22, np.nan)}}, "'mine' returned NaN"),
        ({"methods": [pearson, pearson]}, "'pearson' is taken"),
        ({"methods": {"em_q1": pearson}}, "'em_q1' is taken"),
        ({"methods": {"mine": 3}}, "takes a name to a function"),
        ({"methods": {}}, "no item-fit method"),
        ({"purify": False}, "ask for em_stone_q1"),
    ],
)
def test_a_faulty_statistic_is_refused(misfitting, options, message):
    with pytest.raises(UserError, match=message):
        cdm.item_fit(misfitting, resamples=5, **options)


@pytest.mark.parametrize(("model", "structure"), ADDED)
def test_item_fit_and_qcheck_find_the_wrong_rows_and_no_other(model, structure):
    fit = cdm.fit(drawn(model), with_wrong_rows(), model=model, structure=structure, starts=1)
    result = cdm.item_fit(fit, resamples=10, rng=1)
    assert set(result.misfit) == {"item1", f"item{TRIPLE + 1}"}
    assert result.to_frame().df.dropna().tolist() == [1, 1]  # each was freed by another row, not by G-DINA
    check = cdm.qcheck(fit)
    np.testing.assert_array_equal(check.suggested_q, Q)
    table = check.to_frame().query("flagged")
    assert table.finding.tolist() == ["better fit"] * 2
    right = cdm.fit(fit.data.responses, Q, model=model, structure=structure, starts=1)
    assert not cdm.qcheck(right).to_frame().flagged.any()


@pytest.mark.parametrize(("model", "structure"), ADDED)
def test_m2_is_chi_square_under_an_added_model(model, structure):
    fits = (cdm.fit(drawn(model, 1000, seed), Q, model=model, structure=structure, starts=1) for seed in range(30))
    results = list(map(cdm.model_fit, fits))
    # Where success is linear in the attributes, margins show only their 10 covariances, and those only up to a scale.
    of_structure = {"most": 15, "how_many": 9, "dina": 10}[model]
    assert {result.m2_df for result in results} == {22 * 23 // 2 - 2 * 22 - of_structure}
    assert stats.kstest([result.m2_p_value for result in results], "uniform").pvalue > 0.005


@pytest.mark.parametrize(("model", "structure"), ADDED)
def test_an_added_model_is_tested_against_gdina(model, structure):
    responses = drawn(model)
    fit = cdm.fit(responses, Q, model=model, structure=structure, starts=1)
    row = cdm.compare_models(fit, cdm.fit(responses, Q, model="gdina", starts=1), resamples=19).to_frame().loc[0]
    assert row.df == 6 * 2 + 4 * 6 + (0 if structure == "free" else 5)
    assert min(row.p_value, row.p_chi_square) > 0.01
    reduction = cdm.reduce_items(fit, resamples=3)
    assert {"most", "how_many"} < set(reduction.methods)
    assert list(reduction.suggested.values())[TRIPLE:] == [model] * 4


@pytest.mark.parametrize(
    ("small", "large", "expected"),
    [
        ({"model": "how_many"}, {"model": "A-CDM"}, True),
        ({"model": "how_many"}, {"model": "llm"}, False),
        ({"model": "most"}, {"model": "acdm"}, False),
        ({"model": "most"}, {"model": "dina"}, False),
        ({"model": "how_many"}, {"model": "how_many", "q": Q | np.eye(22, 4, 1, dtype=bool)}, False),
        ({"model": "llm"}, {"model": "llm", "q": Q | np.eye(22, 4, 1, dtype=bool)}, True),
        ({"structure": "independent"}, {"structure": "pairwise"}, True),
        ({"structure": "independent"}, {"structure": "higher_order"}, True),
        ({"structure": "higher_order"}, {"structure": "pairwise"}, False),
        ({"structure": "pairwise"}, {"structure": "higher_order"}, False),
        ({"structure": "pairwise"}, {}, True),
    ],
)
def test_which_models_are_nested(small, large, expected):
    inner, outer = (make_design(**{"q": Q, **options}) for options in (small, large))
    assert nested(inner, outer) == expected
    assert not nested(outer, inner)


@pytest.mark.parametrize("attributes", range(3, 11))
def test_independence_is_nested_in_the_higher_order_structure_at_any_size(attributes):
    q = np.eye(attributes, dtype=bool)
    independent, higher_order = (make_design(q, structure=name) for name in ("independent", "higher_order"))
    assert nested(independent, higher_order)
    assert not nested(higher_order, independent)
