"""What the reports of a fit say first, on data whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.files.read import read
from studyrunner.report import fit, growth, modelfit
from studyrunner.report.page import Findings, Folded, grid_of

PERSONS = 3000
SOUND = {f"s{number}": (0.1, 0.9) for number in range(8)}


def answers(rng, mastered, items):
    """To items of one attribute, each with its chance of success for non-masters and for masters."""
    return pd.DataFrame({name: rng.binomial(1, np.where(mastered, high, low)) for name, (low, high) in items.items()})


def data_of(folder, responses, **declared):
    items = [name for name in responses if name not in ("id", "sex", "term", "hours", "w")]
    responses.to_csv(folder / "responses.csv", index=False)
    pd.DataFrame({"item": items, "add": 1}).to_csv(folder / "q.csv", index=False)
    return read(folder / "responses.csv", folder / "q.csv", **declared)


def test_mastery_comes_first_and_a_hard_item_is_not_blamed_on_the_q_matrix(tmp_path):
    rng = np.random.default_rng(1)
    items = SOUND | {"hard": (0.02, 0.12), "easy": (0.88, 0.98), "flat": (0.45, 0.55), "miskeyed": (0.3, 0.05)}
    page = fit.page(cdm.fit(data_of(tmp_path, answers(rng, np.arange(PERSONS) < 0.6 * PERSONS, items))))
    assert page.verdict == (
        "The share of masters is 60% for add. Of 12 items, 2 tell masters from non-masters poorly: miskeyed and flat. "
        "Another 2 are too hard or too easy to tell much."
    )
    assert next(iter(page.sections)) == "Mastery"
    blocks = page.sections["Items to look at"]
    findings = dict(next(block for block in blocks if isinstance(block, Findings)).pairs)
    assert ["answer key" in findings[name] for name in ("miskeyed", "flat")] == [True, False]
    folded = {block.title: block.blocks[1].rows[0][0] for block in blocks if isinstance(block, Folded)}
    assert folded == {"1 hard item": "hard", "1 easy item": "easy"}


def test_with_fixed_items_the_headline_is_about_the_covariates(tmp_path):
    rng = np.random.default_rng(2)
    hours = rng.normal(size=PERSONS)
    responses = answers(rng, hours + rng.logistic(size=PERSONS) < 0, SOUND).assign(hours=hours, w=hours[::-1])
    data = data_of(tmp_path, responses, covariate=["hours", "w"])
    page = fit.page(cdm.fit(data, fixed=cdm.fit(data)))
    assert page.verdict.endswith(
        "for add. Mastery of add is lower with a higher value of hours. "
        "All items keep their parameters from an earlier fit."
    )
    assert "Lines are 95% intervals." not in page.html()


def test_levels_are_not_called_a_hierarchy_and_steps_are_not_called_items():
    rng = np.random.default_rng(3)
    q = np.array([[1], [2]] * 4)
    chance = np.where(rng.integers(3, size=(PERSONS, 1)) >= q.T, 0.9, 0.2)
    first = rng.binomial(1, chance)
    page = fit.page(cdm.fit(first + first * rng.binomial(1, chance), q, levels=True, partial_credit=True))
    assert page.sections["The model"][0].pairs["Attribute structure"] == "free, with levels"
    assert page.verdict.endswith("Every step tells masters from non-masters.")


def test_growth_is_told_for_each_group_and_compared(tmp_path):
    rng, place = np.random.default_rng(4), np.arange(PERSONS) / PERSONS
    shares = {("boy", "autumn"): 0.3, ("boy", "spring"): 0.7, ("girl", "autumn"): 0.5, ("girl", "spring"): 0.4}
    sharp = {f"s{number}": (0.03, 0.97) for number in range(10)}
    responses = pd.concat(
        answers(rng, place < share, sharp).assign(id=[f"{sex}{n}" for n in range(PERSONS)], sex=sex, term=term)
        for (sex, term), share in shares.items()
    ).assign(w=np.tile([1.0, 2.0], 2 * PERSONS))
    page = growth.page(cdm.fit(data_of(tmp_path, responses, group="sex", occasion="term", weight="w"), group=True))
    assert page.verdict.startswith(
        "From autumn to spring, the share of masters rises by 40 points for add in boy. It falls by 10 points for add "
        "in girl. Growth in add is 50 points less in the group girl than in boy."
    )
    captions = [image.caption for image in page.sections["Growth"][1].images]
    assert captions == ["boy: autumn to spring", "girl: autumn to spring"]
    assert "Pseudo-log-likelihood" in page.sections["The model"][0].pairs


def test_a_tiny_probability_has_no_exponent_but_a_tiny_coefficient_keeps_its_digits():
    table = {"probability": [2.2e-11, 0.12345678], "estimate": [3.1e-6, 0.12345678]}
    assert grid_of(table).rows == [("<0.0001", "3.1e-06"), ("0.1235", "0.1235")]


def test_the_srmsr_of_chance_is_near_that_of_a_true_model(tmp_path):
    rng = np.random.default_rng(5)
    responses = answers(rng, rng.random(400) < 0.5, {f"s{number}": (0.3, 0.7) for number in range(30)})
    check = cdm.model_fit(cdm.fit(data_of(tmp_path, responses)))
    assert "chance alone gives an SRMSR of roughly 0.050" in modelfit.page(check).html()  # 1 / √400
    assert check.srmsr == pytest.approx(0.05, rel=0.25)
