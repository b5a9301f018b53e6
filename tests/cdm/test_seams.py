"""A new item model, a new structure and weights each work through the whole core."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from studyrunner import cdm
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.information import covariance
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.models.arrays import LOGIT
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.models.item_model import ItemModel
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.latent_trait import HigherOrder
from studyrunner.cdm.models.structure import Structure
from studyrunner.cdm.models.structures import STRUCTURES
from studyrunner.errors import UserError
from tests.cdm import twins
from tests.cdm.twins import fitted_table, simulated


class LogLinear(Structure):
    """Main effects and the products of pairs. With groups, the main effects are linear in the group's number."""

    takes_groups = True

    def features(self):
        own = np.column_stack([*self.profiles.T, *(a * b for a, b in combinations(self.profiles.T, 2))])
        if self.groups == 1:
            return own[None]
        return np.array([np.hstack([own, group * self.profiles]) for group in range(self.groups)])

    def start(self):
        return np.zeros(self.features().shape[2])

    def probabilities(self, parameters):
        return special.softmax(self.features() @ parameters, axis=1)

    def scores(self, parameters):
        return self.features() - self.probabilities(parameters)[:, None] @ self.features()


class UncompiledHigherOrder(Structure):
    def start(self):
        return HigherOrder(self.profiles).start()

    def probabilities(self, parameters):
        return HigherOrder(self.profiles).probabilities(parameters)

    def scores(self, parameters):
        return HigherOrder(self.profiles).scores(parameters)


@pytest.fixture(autouse=True)
def additions(monkeypatch):
    monkeypatch.setitem(MODELS, "majority", ItemModel(rule=lambda mastered, required: 2 * mastered > required))
    monkeypatch.setitem(MODELS, "count", ItemModel(terms=lambda own: {"number": sum(own.values())}, link=LOGIT))
    monkeypatch.setitem(STRUCTURES, "log_linear", LogLinear)
    monkeypatch.setitem(STRUCTURES, "uncompiled", UncompiledHigherOrder)


def test_a_new_rule_decides_who_succeeds():
    table = cdm.success_table([[1, 1, 1]], 0.2, 0.1, model="majority")
    np.testing.assert_allclose(table, [[0.2, 0.2, 0.2, 0.9, 0.2, 0.9, 0.9, 0.9]])


@pytest.mark.parametrize("model", ["majority", "count"])
def test_a_new_item_model_is_recovered_saved_and_scored(model, tmp_path):
    responses, q, table, _ = simulated(1, 20_000, model)
    fit = cdm.fit(responses, q, model=model, starts=1)
    np.testing.assert_allclose(fitted_table(fit), table, atol=0.03)
    assert fit.n_parameters == 2 * len(q) + 7
    small = cdm.fit(responses[:150], q, model=model, monotone=True, starts=1)
    small.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(
        cdm.score(cdm.load(tmp_path / "fit.json"), responses[:150]).to_frame(), small.persons()
    )


def test_the_terms_of_a_new_item_model_are_its_coefficients():
    fit = cdm.fit(*simulated(2, 3000, "count")[:2], model="count", starts=1)
    intercept, slope = fit.coefficients.query("item == 'item7'").set_index("term").estimate[["intercept", "number"]]
    expected = special.expit(intercept + slope * twins.every_profile(3).sum(axis=1))
    np.testing.assert_allclose(fit.probabilities.query("item == 'item7'").probability, expected)


def test_a_structure_in_python_reaches_what_its_compiled_twin_does():
    data = simulated(3, 1000, "gdina")[:2]
    compiled, own = (cdm.fit(*data, model="gdina", structure=name, starts=1) for name in ("higher_order", "uncompiled"))
    assert own.converged
    assert own.loglik == pytest.approx(compiled.loglik, abs=1e-3)
    assert own.n_parameters == compiled.n_parameters
    np.testing.assert_allclose(
        own.probabilities[["probability", "se"]], compiled.probabilities[["probability", "se"]], atol=2e-3
    )


def test_a_log_linear_structure_of_two_attributes_is_the_free_one():
    data = simulated(4, q=twins.blueprint(2, 4))[:2]
    free, own = (cdm.fit(*data, structure=name) for name in ("free", "log_linear"))
    assert own.loglik == pytest.approx(free.loglik, abs=1e-3)
    np.testing.assert_allclose(covariance(own.solution), covariance(free.solution), atol=1e-6)


def test_a_structure_with_a_row_for_each_group_reaches_what_a_general_optimiser_finds():
    parts = [simulated(seed, 400, noise=(0.2, 0.2), mastery=0.3 + 0.2 * seed) for seed in range(3)]
    responses, design = (
        np.vstack([part[0] for part in parts]),
        make_design(parts[0][1], structure="log_linear", groups=3),
    )
    solution = estimate(design, responses, patterns=pack(responses, design.classes, np.full(3, 400)))
    success = solution.success[0][:, design.class_of]

    def loss(parameters):
        priors = design.prior_model.probabilities(parameters)
        return -sum(twins.e_step(part[0], success, prior)[0] for part, prior in zip(parts, priors, strict=True))

    best = optimize.minimize(loss, np.zeros(9))
    assert solution.loglik == pytest.approx(-best.fun, abs=1e-3)
    np.testing.assert_allclose(solution.structure_parameters, best.x, atol=0.02)


def test_whole_weights_equal_repeated_rows():
    responses, q, *_ = simulated(5, 500, "gdina", missing=0.1)
    weights, design = np.random.default_rng(5).integers(1, 5, 500), make_design(q, "gdina")
    weighted = estimate(design, responses, patterns=pack(responses, design.classes, weights=weights))
    repeated = estimate(design, responses.repeat(weights, axis=0))
    assert weighted.loglik == pytest.approx(repeated.loglik, abs=1e-3)
    np.testing.assert_allclose(weighted.probabilities, repeated.probabilities, atol=1e-3)


def test_a_term_that_earlier_ones_span_is_dropped(monkeypatch):
    model = ItemModel(terms=lambda own: {"one": 1 + 0 * sum(own.values()), **own, "sum": sum(own.values())}, link=LOGIT)
    monkeypatch.setitem(MODELS, "redundant", model)
    own, llm = (cdm.fit(*simulated(6)[:2], model=name, starts=1) for name in ("redundant", "llm"))
    pd.testing.assert_frame_equal(own.coefficients, llm.coefficients)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("two", ItemModel(rule=lambda mastered, required: mastered >= 2)),
        ("anyone", ItemModel(rule=lambda mastered, required: mastered >= 0)),
        ("share", ItemModel(rule=lambda mastered, required: mastered / required)),
        ("listed", ItemModel(terms=lambda own: list(own.values()))),
        ("short", ItemModel(terms=lambda own: {"x": np.ones(1)})),
    ],
)
def test_a_faulty_item_model_is_refused_by_name(monkeypatch, name, model):
    monkeypatch.setitem(MODELS, name, model)
    responses, q, *_ = simulated(7, 100)
    for call in (lambda: cdm.fit(responses, q, model=name), lambda: cdm.success_table(q, 0.2, 0.2, model=name)):
        with pytest.raises(UserError, match=f"of {name} must"):
            call()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probabilities": lambda self, own: 2 * LogLinear.probabilities(self, own)}, "summing to 1"),
        ({"scores": lambda self, own: self.features()}, "derivatives of the log"),
        ({"features": lambda self: np.eye(8)[None]}, "more parameters than"),
    ],
)
def test_a_faulty_structure_is_refused(monkeypatch, change, message):
    monkeypatch.setitem(STRUCTURES, "faulty", type("Faulty", (LogLinear,), change))
    with pytest.raises(UserError, match=message):
        cdm.fit(*simulated(8, 100)[:2], structure="faulty")


def test_results_print_briefly_and_as_escaped_tables():
    responses, q, *_ = simulated(9, 400)
    fit = cdm.fit(pd.DataFrame(responses).add_prefix("<b>"), q, structure="independent")
    assert repr(fit).startswith("Fit(dina + independent, 400 persons")
    results = [fit, fit.scores, cdm.dif(fit.data, group=np.arange(400) % 2), cdm.model_fit(fit), cdm.qcheck(fit)]
    for result in [*results, cdm.item_fit(fit, resamples=20, rng=1)]:
        assert len(repr(result)) < 3000
        assert "<table" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
