"""Errors under a sampling design, mastery by group, and the tables of steps and levels."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, norm
from typer.testing import CliRunner

from studyrunner import cdm
from studyrunner.cli import app
from studyrunner.errors import UserError
from studyrunner.files.read import read
from tests.shared import reference, shared

FOLDER = Path(__file__).parent / "from_r"
R = json.loads((FOLDER / "groups.json").read_text(encoding="utf-8"))
Q = pd.read_csv(FOLDER / "q.csv", index_col="item")
TABLE = pd.read_csv(FOLDER / "responses.csv")
X, GROUP = TABLE[Q.index], TABLE.group.to_numpy()
WEIGHT, PLACE = 0.5 + X.mean(axis=1).to_numpy(), np.random.default_rng(0).permutation(len(X))
ZONES = (PLACE // 20, PLACE // 10 % 2)


def public(name, **options):
    return read(shared("data", name, "responses.csv"), shared("data", name, "q.csv"), **options)


def test_the_jackknife_of_timss_agrees_with_r():
    fit = cdm.fit(public("timss2011_survey", weight="weight", jackknife="zone,half"))
    for name in ("items", "attributes"):
        theirs = reference("timss2011_survey", f"dina_{name}.csv").iloc[:, 1:]
        for column, values in theirs.items():
            within = {"rtol": 0.05, "atol": 1e-6} if column.endswith("_se") else {"atol": 0.002}
            np.testing.assert_allclose(fit.table(name)[column], values, **within)


def test_an_estimate_that_no_replicate_moves_off_its_bound_still_has_an_interval():
    items = cdm.fit(public("timss2011_survey", weight="weight", jackknife="zone,half")).items.set_index("item")
    assert items.slip_se["M041023"] < 1e-6
    assert items.slip_upper["M041023"] > 0.005


@pytest.mark.parametrize("case", R)
def test_groups_agree_with_r(case):
    weight = WEIGHT if case == "weighted" else None
    fit, theirs = cdm.fit(X, Q, group=GROUP, model="gdina" if case == "gdina" else "dina", weight=weight), R[case]
    assert (fit.loglik, fit.n_parameters) == pytest.approx((theirs["loglik"], theirs["n_parameters"]), abs=0.001)
    np.testing.assert_allclose(fit.groups.mastery, np.ravel(theirs["mastery"]), atol=0.002)
    np.testing.assert_allclose(fit.correlations.tetrachoric, np.ravel(theirs["tetrachoric"]), atol=0.005)
    np.testing.assert_allclose(fit.items[["guess", "slip"]].T, [theirs["guess"], theirs["slip"]], atol=0.002)


@pytest.mark.parametrize("options", [{}, {"group": GROUP}, {"structure": "higher_order"}, {"model": "llm"}], ids=list)
def test_the_sandwich_agrees_with_refits(options):
    """Replicates this near to the full sample's weights leave almost nothing but the first-order term."""
    signs = np.random.default_rng(1).choice([-1, 1], (40, 8))[ZONES[0]] * (2 * ZONES[1][:, None] - 1)
    design = {"weight": WEIGHT, "replicate_weights": WEIGHT[:, None] * (1 + 0.2 * signs), "fay": 0.8}
    refitted, linear = (cdm.fit(X, Q, standard_errors=kind, **design, **options) for kind in (None, "sandwich"))
    assert refitted.standard_errors == "replicates"
    for name in set(refitted.TABLES) - {"coefficients"}:
        for column, values in refitted.table(name).items():
            if column == "se" or column.endswith("_se"):
                np.testing.assert_allclose(linear.table(name)[column], values, rtol=0.05, err_msg=column)


@cache
def known_mastery():
    """So many items that each person's mastery is as good as known, and the errors are those of a plain mean."""
    rng, q = np.random.default_rng(2), np.tile(np.eye(2, dtype=int), (15, 1))
    school = np.arange(600) // 15
    profiles = rng.normal(size=(600, 2)) + rng.normal(size=(40, 1))[school] > 0
    return cdm.simulate(profiles, q, 0.05, 0.05, rng=rng), q, profiles, school, rng.uniform(0.5, 2, 600)


@pytest.mark.parametrize("groups", [1, 2])
def test_where_mastery_is_known_its_error_is_that_of_a_mean_over_clusters(groups):
    x, q, profiles, school, weight = known_mastery()
    group = profiles[:, 0] ^ (np.arange(600) % 5 == 0) if groups > 1 else None
    found = cdm.fit(x, q, weight=weight, cluster=school, group=group).attributes
    mean = weight @ profiles / weight.sum()
    totals = (weight[:, None] * (profiles - mean) / weight.sum()).reshape(40, 15, 2).sum(axis=1)
    np.testing.assert_allclose(found.mastery, mean, atol=1e-4)
    np.testing.assert_allclose(found.mastery_se, np.sqrt(40 / 39 * (totals**2).sum(axis=0)), rtol=0.002)


@pytest.mark.parametrize("kind", ["complete", "bootstrap"])
def test_without_a_design_the_errors_of_known_mastery_are_binomial(kind):
    x, q, profiles, *_ = known_mastery()
    fit, within = cdm.fit(x, q, group=np.arange(600) // 300, standard_errors=kind), 0.2 if kind == "bootstrap" else 0.01
    variances = profiles.reshape(2, 300, 2).var(axis=1) / 300
    np.testing.assert_allclose(fit.groups.mastery_se, np.sqrt(variances).ravel(), rtol=within)
    np.testing.assert_allclose(fit.differences.se, np.sqrt(variances.sum(axis=0)), rtol=within)
    np.testing.assert_allclose(fit.attributes.mastery_se, np.sqrt(profiles.var(axis=0) / 600), rtol=within)


def test_correlations_are_those_of_the_profiles():
    x, q, profiles, *_ = known_mastery()
    (found,) = cdm.fit(x, q).correlations.itertuples()
    assert found.phi == pytest.approx(np.corrcoef(profiles.T)[0, 1], abs=1e-3)
    traits = multivariate_normal(cov=[[1, found.tetrachoric], [found.tetrachoric, 1]])
    assert traits.cdf(norm.ppf(profiles.mean(axis=0))) == pytest.approx(profiles.all(axis=1).mean(), abs=1e-3)


def test_a_probability_at_its_bound_does_not_look_certain():
    x, q, profiles, school, _ = known_mastery()
    x = np.column_stack([x[:, 0] & profiles[:, 0], x[:, 1:]])
    first = cdm.fit(x, q, cluster=school).items.iloc[0]
    assert first.at_bound
    assert first.guess_se == pytest.approx(2**0.5 / (~profiles[:, 0]).sum(), rel=0.05)


def test_a_group_in_which_nobody_masters_an_attribute_still_has_an_interval():
    x, q, profiles, *_ = known_mastery()
    fit = cdm.fit(x, q, group=profiles[:, 0].astype(int))
    nobody = fit.groups.iloc[0]
    assert nobody.mastery < 1e-6
    assert nobody.upper == pytest.approx(1.96**2 / (nobody.persons + 1.96**2), rel=0.03)  # Wilson's for none of them
    assert any("nobody or everybody" in note for note in fit.notes)


def test_what_the_items_cannot_identify_has_no_error():
    q = Q.assign(A3=Q.A2).query("A1 + A2 > 0")
    fit = cdm.fit(X[q.index], q, cluster=ZONES[0], group=GROUP)
    assert fit.attributes.mastery_se.notna().tolist() == [True, False, False]
    assert fit.differences.p_value.notna().tolist() == [True, False, False]


def test_data_read_with_groups_are_fitted_by_group_only_on_request():
    data = read(FOLDER / "responses.csv", FOLDER / "q.csv", group="group")
    assert cdm.fit(data).loglik == cdm.fit(X, Q).loglik
    turned = cdm.fit(data, group=True, reference="b").differences
    assert set(turned.reference) == {"b"}
    np.testing.assert_allclose(turned.difference, -cdm.fit(TABLE, Q, group="group").differences.difference, atol=1e-3)


def test_equal_answers_get_equal_decisions_in_every_group(tmp_path):
    x = pd.concat([X, X[:1], X[:1], X[:1]], ignore_index=True)
    fit = cdm.fit(x, Q, group=[*GROUP, "a", "b", None])
    assert fit.n_persons == len(x) - 1
    assert len(fit.persons()[-3:].drop(columns="id").drop_duplicates()) == 1
    fit.save(tmp_path / "fit.json")
    np.testing.assert_allclose(cdm.score(cdm.load(tmp_path / "fit.json"), x).mastery, fit.scores.mastery)


@pytest.mark.parametrize("design", [{"cluster": PLACE // 40}, {"jackknife": (PLACE // 80, PLACE // 40 % 2)}], ids=list)
def test_a_group_within_one_cluster_has_no_error(design):
    fit = cdm.fit(X, Q, group=np.where(PLACE < 40, "lone", GROUP), **design)
    assert fit.groups.mastery_se.isna().tolist() == [False] * 6 + [True] * 3
    assert fit.differences.p_value.isna().tolist() == [False] * 3 + [True] * 3
    assert any("Group lone lies in one cluster" in note for note in fit.notes)


def test_a_pseudo_likelihood_has_no_information_criteria():
    found = json.loads(json.dumps(cdm.fit(X, Q, weight=WEIGHT).to_dict(), allow_nan=False))
    assert (found["aic"], found["bic"], found["standard_errors"]) == (None, None, "sandwich")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": WEIGHT, "standard_errors": "complete"}, "complete standard errors .* sampling weights"),
        ({"cluster": ZONES[0], "standard_errors": "bootstrap"}, "bootstrap standard errors .* 40 clusters"),
        ({"standard_errors": "replicates"}, "need a jackknife"),
        ({"weight": WEIGHT, "estimator": "mcmc"}, "sampling weights"),
        ({"group": GROUP, "estimator": "mcmc"}, "mcmc cannot allow for groups"),
        ({"group": GROUP, "structure": "higher_order"}, "several groups"),
        ({"group": True}, "Name the column"),
        ({"reference": "a"}, "has no groups"),
    ],
)
def test_what_would_ignore_the_design_or_the_groups_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        cdm.fit(X, Q, **options)


@pytest.mark.parametrize(("name", "options"), [("sim_steps20", {}), ("sim_levels30", {"levels": True})])
def test_steps_and_levels_agree_with_r(name, options):
    data, theirs = public(name, **options), reference(name, "dina_items.csv")
    fit, whole = cdm.fit(data), reference(name, "models.csv", index_col="model").loc["dina"]
    pd.testing.assert_frame_equal(fit.items[theirs.columns], theirs, atol=0.002, check_dtype=False)
    assert fit.loglik > whole.loglik - 0.001
    assert fit.n_parameters == whole.n_parameters


def test_mastery_of_a_level_is_the_share_of_profiles_that_reach_it():
    q = np.array([[1, 0], [2, 0], [0, 1]] * 6)
    levels = np.random.default_rng(4).integers(0, [3, 2], (500, 2))
    x = (levels[:, None] >= q).all(axis=2) ^ (np.random.default_rng(5).random((500, len(q))) < 0.05)
    fit = cdm.fit(x, q, levels=True)
    assert fit.profiles.profile.tolist() == ["00", "01", "10", "11", "20", "21"]
    assert fit.attributes.level.tolist() == [1, 2, 1]
    np.testing.assert_allclose(fit.attributes.mastery, (levels[:, [0, 0, 1]] >= [1, 2, 1]).mean(axis=0), atol=0.01)
    assert fit.correlations.attribute.tolist() == ["A1>=1", "A1>=2"]


def test_the_command_gives_mastery_by_group_in_every_form(tmp_path):
    TABLE.assign(w=WEIGHT, school=ZONES[0]).to_csv(tmp_path / "r.csv", index=False)
    words = ["fit", str(tmp_path / "r.csv"), "--q", str(FOLDER / "q.csv"), "--group", "group", "--reference", "b"]
    words += ["--weight", "w", "--cluster", "school"]
    shown = CliRunner().invoke(app, [*words, "--report", str(tmp_path / "fit.html")], catch_exceptions=False).stdout
    assert "p_adjusted" in shown
    assert "tetrachoric" in shown
    assert "aic" not in shown
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "Mastery by group" in page
    assert "sampling weights and 40 clusters" in page
    found = json.loads(CliRunner().invoke(app, [*words, "--format", "json"]).stdout)
    expected = np.subtract(*R["weighted"]["mastery"])
    np.testing.assert_allclose([row["difference"] for row in found["differences"]], expected, atol=0.002)
    assert {row["df"] for row in found["groups"]} == {39}
