"""The transition model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from studyrunner import cdm
from studyrunner.cli import app
from studyrunner.errors import UserError

FOLDER = Path(__file__).parent / "from_r" / "growth"
R = json.loads((FOLDER / "values.json").read_text())
ROWS, Q = pd.read_csv(FOLDER / "responses.csv"), pd.read_csv(FOLDER / "q.csv", index_col="item")


@pytest.fixture(scope="module")
def fit():
    return cdm.fit(ROWS, Q, model="lcdm", occasion="occasion")


def summaries(fit):
    """Estimates and errors, in the order of values.R."""
    mastery = fit.attributes.sort_values("occasion", ascending=False, kind="stable")
    moves = fit.transitions.query("after == 'mastered'").sort_values("before", ascending=False, kind="stable")
    parts = [mastery[["mastery", "mastery_se"]], fit.growth[["growth", "se"]], moves[["probability", "se"]]]
    return np.vstack(parts).T


def panel(profiles, q, guess=0.15, rng=1):
    """A row for each pupil and occasion, from `profiles` (occasions, pupils, attributes)."""
    rng, guesses = np.random.default_rng(rng), np.broadcast_to(guess, (len(profiles), len(q)))
    answers = [cdm.simulate(own, q, g, 0.15, rng=rng) for own, g in zip(profiles, guesses, strict=True)]
    occasion, pupil = np.divmod(np.arange(len(profiles) * len(profiles[0])), len(profiles[0]))
    return pd.DataFrame(np.vstack(answers), pd.Index(pupil, name="id")), occasion + 1


def test_linked_forms_with_missed_occasions_agree_with_the_maximum_found_in_r(fit):
    estimates, errors = summaries(fit)
    assert fit.loglik == pytest.approx(R["direct"]["loglik"], abs=1e-3)
    assert estimates == pytest.approx(R["direct"]["summaries"], abs=5e-4)
    assert errors == pytest.approx(R["direct"]["se"], rel=0.01)
    assert fit.coefficients["estimate"].to_numpy() == pytest.approx(R["direct"]["coefficients"], abs=0.01)
    assert any("missed by 40 pupils" in note for note in fit.notes)


def test_it_is_the_model_that_cdm_fits_with_equality_constraints(fit):
    """CDM averages the occasions' M-steps, and so stops a little below the maximum."""
    assert (fit.n_parameters, fit.n_persons) == (R["cdm"]["n_parameters"], 400)
    assert 0 < fit.loglik - R["cdm"]["loglik"] < 1
    estimates, errors = summaries(fit)
    assert (abs(estimates - R["cdm"]["summaries"]) < errors / 2).all()
    assert R["cdm"]["same_loglik"] == R["cdm"]["loglik"]  # the likelihood that values.R maximises is CDM's own


def test_whole_weights_equal_repeated_pupils_and_copies_in_a_cluster_add_no_precision(fit):
    copies = ROWS.assign(id=ROWS["id"] + 1000, school=ROWS["id"])
    twice = pd.concat([ROWS.assign(school=ROWS["id"]), copies])
    clustered = cdm.fit(twice, Q, model="lcdm", occasion="occasion", cluster="school")
    assert summaries(clustered) == pytest.approx(summaries(fit), abs=5e-4)
    assert clustered.stability["statistic"].iloc[0] == pytest.approx(fit.stability["statistic"].iloc[0], rel=0.02)

    repeated = cdm.fit(pd.concat([ROWS, copies[copies["school"] <= 150]]), Q, occasion="occasion")
    weighted = cdm.fit(ROWS, Q, occasion="occasion", weight=1 + (ROWS["id"] <= 150))
    assert summaries(weighted)[0] == pytest.approx(summaries(repeated)[0], abs=5e-4)


def test_three_occasions_under_a_hierarchy_recover_the_true_growth():
    level = np.sort(np.random.default_rng(0).integers(3, size=(3, 3000)), axis=0)
    profiles, q = level[..., None] > [0, 1], Q.to_numpy()
    rows, occasion = panel(profiles, q)
    fit = cdm.fit(rows, q, occasion=occasion, hierarchy=[(0, 1)])
    rates, growth = profiles.mean(axis=1), fit.growth
    truth = (rates[[1, 2, 2]] - rates[[0, 0, 1]]).T.ravel()
    assert fit.n_parameters == 18 + 3**3 - 1
    assert (abs(growth["growth"] - truth) < 3 * growth["se"]).all()
    assert fit.profiles.query("profile == '11'")["probability"].to_numpy() == pytest.approx(rates[:, 1], abs=0.03)
    assert (fit.scores.profile == np.hstack(list(profiles))).mean() > 0.93


def test_only_the_item_that_drifts_is_flagged():
    profiles, q = np.random.default_rng(0).random((2, 3000, 2)) < [[[0.3]], [[0.6]]], Q.to_numpy()
    guess = np.full((2, 9), 0.15)
    guess[1, 3] = 0.4
    rows, occasion = panel(profiles, q, guess)
    fit = cdm.fit(rows, q, occasion=occasion)
    flagged = fit.stability.query("flagged")
    assert flagged[["item", "df"]].to_numpy().tolist() == [["item4", 2]]
    assert flagged["change"].item() == pytest.approx(0.25, abs=0.06)
    assert "do not all hold still over time: success changes on item4 " in fit.notes[0]


def test_an_intervention_shows_as_a_difference_in_growth():
    rng, q = np.random.default_rng(3), Q.to_numpy()
    treated = rng.random(2000) < 0.4
    profiles = rng.random((2, 2000, 2)) < 0.4
    profiles[1, :, 0] |= treated & (rng.random(2000) < 0.5)
    rows, occasion = panel(profiles, q)
    group = np.where(treated, "treated", "control").astype(object)
    group[:10] = ""
    fit = cdm.fit(rows, q, occasion=occasion, group=np.tile(group, 2))
    table, each = fit.differences, fit.growth
    assert table["group"].tolist() == ["treated"] * 2
    assert (abs(table["difference"] - [0.3, 0]) < 3 * table["se"]).all()
    assert table["se"].to_numpy() == pytest.approx(np.hypot(*each["se"].to_numpy().reshape(2, 2)), rel=0.05)
    persons = fit.persons()
    truth = profiles[1, persons["id"].astype(int), 0]
    assert ((persons["mastery_A1@2"] > 0.5) == truth).mean() > 0.9


def test_a_group_that_is_one_school_gets_no_error():
    school = ROWS["id"] % 10
    fit = cdm.fit(ROWS, Q, occasion="occasion", cluster=school, group=np.where(school == 0, "treated", "control"))
    assert fit.growth["se"].isna().tolist() == [False, False, True, True]
    assert fit.differences["p_value"].isna().all()


def test_the_command_prints_reports_and_saves_growth_and_then_fixes_its_items(tmp_path):
    def run(*options):
        arguments = ["fit", FOLDER / "responses.csv", "--q", FOLDER / "q.csv", "--report", report, *options]
        done = CliRunner().invoke(app, [*map(str, arguments), "--format", "json"])
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout), report.read_text(encoding="utf-8")

    report, saved = tmp_path / "report.html", tmp_path / "fit.json"
    growth, page = run("--occasion", "occasion", "--model", "lcdm", "--save", saved)
    assert [row["growth"] for row in growth["growth"]] == pytest.approx(R["direct"]["summaries"][4:6], abs=5e-4)
    assert "From pre to post, the share of masters rises by 25 points for A1 and by 11 points for A2." in page
    regressed, page = run("--covariate", "occasion", "--fixed", saved)
    assert [row["guess"] for row in regressed["items"]] == [row["guess"] for row in growth["items"]]
    assert regressed["regression"][1]["odds_ratio"] == pytest.approx((0.3397 / 0.6603) / (0.5927 / 0.4073), rel=0.05)
    assert "occasion=pre" in page


def test_it_is_saved_as_one_occasion_with_the_mean_population(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    saved = cdm.load(tmp_path / "fit.json")
    rates = saved.profile_probabilities @ saved.design.profiles
    assert rates == pytest.approx(np.reshape(R["direct"]["summaries"][:4], (2, 2)).mean(axis=0), abs=5e-4)
    assert cdm.score(saved, ROWS[Q.index]).mastery == pytest.approx(cdm.score(fit, ROWS[Q.index]).mastery)
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["occasions"] == ["pre", "post"]


@pytest.mark.parametrize(
    "function",
    [cdm.item_fit, cdm.model_fit, cdm.qcheck, cdm.reduce_items, lambda fit: cdm.compare_models(fit, fit)],
)
def test_checks_of_one_occasion_refuse_it(fit, function):
    with pytest.raises(UserError, match="occasion"):
        function(fit)


UNLINKED = ROWS.copy()
UNLINKED.loc[ROWS["occasion"] == "pre", ["item2", "item3"]] = np.nan
UNLINKED.loc[ROWS["occasion"] == "post", ["item5", "item6"]] = np.nan


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS.drop(columns="id"), {}, "needs ids"),
        (pd.concat([ROWS, ROWS[:1]]), {}, "Pupil 21 has more than one row on occasion pre"),
        (ROWS.assign(occasion="pre"), {}, "Growth needs two or more"),
        (ROWS.assign(occasion=np.arange(760) % 7), {}, "14 in all, and growth takes at most 12"),
        (ROWS.assign(id=np.arange(760) % 755), {}, "share 5 pupils"),
        (UNLINKED, {}, "No item on A2 links occasion post with pre"),
        (ROWS, {"weight": 1 + np.arange(760)}, "change between occasions"),
        (ROWS, {"group": np.arange(760) // 380}, "not always in one group"),
        (ROWS, {"covariate": {"age": np.arange(760)}}, "cannot go with occasions"),
        (ROWS, {"structure": "independent"}, "Use the free structure"),
        (ROWS, {"estimator": "mcmc"}, "mcmc cannot"),
        (ROWS, {"standard_errors": "bootstrap"}, "only sandwich errors"),
    ],
)
def test_what_cannot_show_growth_is_refused(rows, options, message):
    with pytest.raises(UserError, match=message):
        cdm.fit(rows, Q, occasion="occasion", **options)
