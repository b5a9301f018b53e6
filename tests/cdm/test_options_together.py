"""Options of `fit` in combination: occasions, groups, levels, steps, fixed items, weights and covariates."""

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.errors import UserError

Q = pd.DataFrame(np.tile([[1, 0], [0, 1], [1, 1]], (4, 1)), [f"i{j}" for j in range(12)], ["add", "carry"])
IN_LEVELS = Q.assign(add=Q["add"] * np.repeat([1, 2], 6))


def answers(persons, seed, mastery=0.5, guess=0.2):
    profiles = cdm.draw_profiles(persons, 2, mastery=mastery, rng=seed)
    return pd.DataFrame(cdm.simulate(profiles, Q, guess, 0.15, rng=seed + 100), columns=Q.index)


def scores(persons, seed, steps=2, guess=0.2):
    profiles, q = cdm.draw_profiles(persons, 2, rng=seed), Q.to_numpy().repeat(steps, axis=0)
    return pd.DataFrame(cdm.simulate(profiles, q, guess, 0.15, steps=[steps] * 12, rng=seed + 100), columns=Q.index)


def at_levels(levels, seed):
    success = np.where((levels[:, None] >= IN_LEVELS.to_numpy()).all(axis=2), 0.95, 0.05)
    return pd.DataFrame(np.random.default_rng(seed).binomial(1, success), columns=Q.index)


def over_time(before, after):
    return pd.concat([before.assign(term=1), after.assign(term=2)]).rename_axis("id")


def test_pupils_with_the_same_answers_get_the_same_decisions_in_any_group_and_keep_their_order():
    before, after = answers(400, 1), answers(400, 2, mastery=0.2)
    after[1::2] = answers(200, 3, mastery=0.8)
    for x in before, after:
        x.iloc[1:80:2] = x.iloc[0:80:2].to_numpy()
    fit = cdm.fit(over_time(before, after), Q, occasion="term", group=np.tile(["b", "a"], 400))
    persons = fit.persons().set_index("id")
    assert persons.index.tolist() == list(map(str, range(400)))
    assert (persons[0:80:2].to_numpy() == persons[1:80:2].to_numpy()).all()

    ideal = fit.joint.design.profiles @ np.kron(np.eye(2), Q).T == np.tile(Q.sum(axis=1), 2)
    success, x = (
        np.where(ideal, 1 - np.tile(fit.items.slip, 2), np.tile(fit.items.guess, 2)),
        np.hstack([before, after]),
    )
    joint = np.where(x[:, None], success, 1 - success).prod(axis=2) * fit.joint.profile_probabilities.mean(axis=0)
    expected = joint @ fit.joint.design.profiles / joint.sum(axis=1, keepdims=True)
    assert fit.scores.mastery == pytest.approx(expected, abs=1e-4)
    low, high = np.sort(fit.differences.p_value)
    assert np.sort(fit.differences.p_adjusted) == pytest.approx([2 * low, max(2 * low, high)], rel=1e-9, abs=0)


def test_profiles_over_occasions_are_written_in_levels():
    levels = np.random.default_rng(1).integers([3, 2], size=(2, 300, 2))
    fit = cdm.fit(over_time(at_levels(levels[0], 2), at_levels(levels[1], 3)), IN_LEVELS, occasion="term", levels=True)
    assert (fit.persons().profile == ["".join(row) for row in np.hstack(levels).astype(str)]).mean() > 0.8
    assert fit.profiles.profile.tolist() == ["00", "01", "10", "11", "20", "21"] * 2
    assert "mastery_add>=2@1" in fit.persons()


def test_the_note_on_stability_names_items_and_not_steps():
    after = scores(600, 2, guess=np.where(np.arange(24) == 6, 0.7, 0.2))
    fit = cdm.fit(over_time(scores(600, 1), after), Q, occasion="term", partial_credit=True)
    assert "i3:1" in fit.stability.query("flagged").item.tolist()
    named = next(note for note in fit.notes if "hold still" in note).partition("success changes on ")[2]
    assert "i3" in named
    assert ":" not in named


@pytest.mark.parametrize("steps", [2, 3])
def test_a_fixed_item_keeps_the_steps_that_nobody_reaches(steps, tmp_path):
    bank, low = cdm.fit(scores(1000, 1, steps), Q, partial_credit=True), scores(200, 2, steps)
    low["i4"] = low["i4"].clip(upper=1)
    fit = cdm.fit(low, Q, partial_credit=True, fixed=bank, model=["dina"] * (11 * steps + 1))
    assert fit.n_parameters == 3
    assert fit.probabilities.loc[:, :"probability"].equals(bank.probabilities.loc[:, :"probability"])
    assert fit.attributes.mastery_se.notna().all()
    assert any(f"i4 (1 here, {steps} there)" in note for note in fit.notes)
    fit.save(tmp_path / "bank.json")
    saved = cdm.load(tmp_path / "bank.json")
    assert saved.steps.counts.tolist() == [steps] * 12
    assert cdm.score(saved, low).mastery == pytest.approx(fit.scores.mastery)


def test_other_differences_in_steps_are_refused_with_a_cure_that_works():
    x = scores(300, 1)
    bank, binary = cdm.fit(x, Q, partial_credit=True), x.clip(upper=1)
    for fewer in binary, x.assign(i0=binary["i0"]):
        with pytest.raises(UserError, match=r"more steps than the fixed fit for item i0 \(2 here, 1 there\)"):
            cdm.fit(x, Q, partial_credit=True, fixed=cdm.fit(fewer, Q, partial_credit=True))
    with pytest.raises(UserError, match="give the Q-matrix a column step"):
        cdm.fit(binary, Q, fixed=bank)
    by_step = Q.loc[Q.index.repeat(2)].assign(step=[1, 2] * 12)
    assert cdm.fit(binary, by_step, fixed=bank).n_parameters == 3


def test_a_form_may_have_more_levels_than_the_fixed_fit_or_fewer():
    x = at_levels(np.random.default_rng(1).integers([3, 2], size=(400, 2)), 2)
    easy, whole = (x[Q.index[:6]], Q[:6]), (x, IN_LEVELS)
    for earlier, later, parameters in (easy, whole, 12 + 5), (whole, easy, 3):
        bank = cdm.fit(*earlier, levels=True)
        fit = cdm.fit(*later, levels=True, fixed=bank)
        assert fit.n_parameters == parameters
        assert fit.items.guess[:6].tolist() == bank.items.guess[:6].tolist()
    with pytest.raises(UserError, match="i6 asks for add in the Q-matrix, but for add>=2"):
        cdm.fit(x, Q, fixed=bank)
    with pytest.raises(UserError, match="Attributes with levels cannot go with the structure 'independent'"):
        cdm.fit(*whole, levels=True, structure="independent")


def test_a_model_chosen_for_a_fixed_item_gets_a_note():
    x = answers(300, 1)
    bank = cdm.fit(x, Q, model={"i5": "acdm"})
    assert any("not used for i2 (dina)." in note for note in cdm.fit(x, Q, fixed=bank, model={"i2": "gdina"}).notes)
    assert not any("not used" in note for note in cdm.fit(x, Q, fixed=bank, model="gdina").notes)


def test_mastery_is_the_same_estimate_whatever_is_declared():
    x = answers(60, 1, guess=0.3)
    plain = cdm.fit(x, Q)
    assert plain.classifier.draws
    assert cdm.fit(x, Q, weight=np.ones(60)).attributes.mastery.tolist() == pytest.approx(plain.attributes.mastery)
    for weight, group in (np.linspace(1, 3, 60), None), (None, ["a", "b"] * 30):
        fit = cdm.fit(x, Q, weight=weight, group=group)
        assert fit.attributes.mastery.tolist() == pytest.approx(np.average(fit.scores.mastery, 0, weight))


def test_the_reference_names_the_category_that_a_covariate_is_compared_with():
    x = answers(400, 1).assign(sex=["boy", "girl"] * 200)
    usual, other = (cdm.fit(x, Q, covariate="sex", reference=name).regression[1::2] for name in (None, "Girl"))
    assert other.term.tolist() == ["sex=boy"] * 2
    assert other.estimate.tolist() == pytest.approx(-usual.estimate, abs=1e-3)
    with pytest.raises(UserError, match=r"No covariate has the category 'lass'\. Choose from boy"):
        cdm.fit(x, Q, covariate="sex", reference="lass")


def test_item_fit_under_a_design_claims_no_bootstrap():
    x = answers(300, 1)
    result = cdm.item_fit(cdm.fit(x, Q, cluster=np.arange(300) // 15), "em_stone_q1", resamples=5)
    assert list(result.methods) == ["rao_scott_q1"]
    assert any("resamples is not used" in note for note in result.notes)
    with pytest.raises(UserError, match="needs a sampling design"):
        cdm.item_fit(cdm.fit(x, Q), "rao_scott_q1")


def test_the_suggested_q_matrix_goes_back_into_fit_with_steps_and_with_levels():
    by_level = at_levels(np.random.default_rng(1).integers([3, 2], size=(400, 2)), 2)
    for x, q, declared in (scores(600, 1), Q, {"partial_credit": True}), (by_level, IN_LEVELS, {"levels": True}):
        wrong = q.copy()
        wrong.loc["i2", "carry"] = 0
        suggested = cdm.qcheck(cdm.fit(x, wrong, **declared)).suggested_q
        for responses in x, x.to_numpy():
            assert cdm.fit(responses, suggested, **declared).loglik == pytest.approx(cdm.fit(x, q, **declared).loglik)
