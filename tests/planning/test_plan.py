"""`plan`: its search, what it simulates, and its life as a study."""

import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm

import studyrunner
from studyrunner import cdm
from studyrunner.errors import UserError
from studyrunner.planning import accuracy, dif
from studyrunner.planning.pilot import lengthened
from studyrunner.planning.question import Simulations
from studyrunner.planning.search import Point, Search, sample_sizes
from tests.files.commands import printed

Q = np.tile([[1, 0], [0, 1], [1, 1]], (4, 1))
SMALL = {"missing": 0.0, "max_persons": 400, "replications": 10}
FEW = SMALL | {"max_persons": 1000, "replications": 4}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STUDYRUNNER_DB", raising=False)


def pilot_with(q=Q, guess=0.2, slip=0.1):
    """A DINA model with exactly these parameters, and equally likely profiles."""
    q = np.array(q)
    model = cdm.fit(cdm.simulate(cdm.draw_profiles(500, q.shape[1], rng=1), q, 0.2, 0.1, rng=2), q).calibration
    success = np.column_stack([np.broadcast_to(guess, len(q)), 1 - np.broadcast_to(slip, len(q))]).ravel()
    return replace(model, success=success, profile_probabilities=np.full(2 ** q.shape[1], 0.5 ** q.shape[1]))


def answer_here(question, module, fails=lambda replication: False):
    """The question's answer, with its conditions run in this process and nothing stored."""

    def run(where, replications):
        frames = []
        for persons in where["persons"]:
            for replication in filter(lambda number: not fails(number), range(replications)):
                rng, condition = np.random.default_rng([persons, replication]), {"items": where["items"]}
                data, _ = module.generate(rng, question.pilot, persons=persons, **condition, **question.settings)
                options = {"level": question.settings["level"]} if module is accuracy else {}
                frames.append(
                    pd.DataFrame(module.analyse(data, **options)).assign(persons=persons, replication=replication)
                )
        return pd.concat(frames)

    return question.answer(Simulations("here", question.outcome, run), [])


def test_answers_reach_the_power_of_a_z_test_19_times_in_20_and_know_their_error():
    rng = np.random.default_rng(1)

    def simulate(sizes, replications):
        rates = rng.binomial(replications, norm.cdf(0.1 * np.sqrt(sizes) - 3)) / replications
        return list(map(Point, sizes, rates, np.sqrt(rates * (1 - rates) / replications)))

    search = Search(0.8, sample_sizes(50, 50_000, 1), 0.5, 3, 40, 600, 1)
    persons, errors, _, _ = np.array([search.run(simulate) for _ in range(500)]).T
    needed = ((3 + norm.ppf(0.8)) / 0.1) ** 2
    assert 0.93 < (persons >= needed).mean() < 0.995
    assert persons.mean() < 1.05 * needed
    assert errors.mean() == pytest.approx(persons.std(), rel=0.25)


@pytest.mark.parametrize(("rate", "persons"), [(1.0, 50), (0.5, None), (0.0, None)])
def test_a_flat_curve_gives_the_smallest_size_or_none(rate, persons):
    def simulate(sizes, replications):
        return [Point(size, rate, np.sqrt(rate * (1 - rate) / replications)) for size in sizes]

    found = Search(0.8, sample_sizes(50, 50_000, 1), 0.5, 3, 40, 600, 1).run(simulate)
    assert (found and found.persons) == persons


@pytest.mark.parametrize(("gap", "focal_share", "guess"), [(0, 0.5, 0.2), (0.2, 0.25, 0.2), (-0.1, 0.5, 0.3)])
def test_the_size_is_the_effect_that_dif_reports(gap, focal_share, guess):
    pilot = pilot_with(guess=guess)
    settings = dif.DifQuestion.checked(pilot, 0.1, 0.8, "item1", focal_share, gap, **SMALL).settings
    data, _ = dif.generate(np.random.default_rng(1), pilot, persons=60_000, items=12, **settings)
    responses, group = data[:2]
    assert dif.analyse(data)["effect"] == pytest.approx([-0.1], abs=0.01)
    assert group.mean() == focal_share
    fair = responses[:, [3, 4]].mean(axis=1)  # one item for each attribute
    assert (fair[group == 0].mean() - fair[group == 1].mean()) / (0.9 - guess) == pytest.approx(gap, abs=0.01)


def test_where_a_chance_cannot_fall_so_far_the_others_fall_further():
    assert dif.lowered(np.array([0.04, 0.9]), np.array([0.5, 0.5]), 0.1) == pytest.approx([0, 0.74])


def test_a_longer_test_has_whole_copies_and_a_sample_of_the_pilots_items():
    guesses = np.linspace(0.1, 0.3, 12)
    longer = lengthened(pilot_with(guess=guesses), 30, np.random.default_rng(1))
    copied = np.searchsorted(guesses, longer.success[::2])
    assert sorted(np.bincount(copied)) == [2] * 6 + [3] * 6
    assert (longer.design.q == Q[copied]).all()


def test_a_test_is_lengthened_until_the_binomial_limit_passes_the_goal():
    """With one attribute and equal guess and slip, the best rule is a majority vote."""
    question = accuracy.AccuracyQuestion.checked(pilot_with([[1]] * 4, 0.3, 0.3), 0.885, **FEW, seed=0)
    found = answer_here(question, accuracy)
    limits = found.to_frame().query("basis == 'known parameters'")
    odd = (limits["items"].to_numpy(int) - 1) // 2 * 2 + 1  # a tie is right half of the time
    assert limits["accuracy"].to_numpy() == pytest.approx(binom.sf(odd // 2, odd, 0.7), abs=0.005)
    assert found.items == 9
    assert "With the pilot's 4 items, more persons will not do" in found.summary


def test_an_accuracy_that_no_length_gives_names_the_items_to_add():
    question = accuracy.AccuracyQuestion.checked(pilot_with([[1, 0], [1, 1]] * 3), 0.9, **FEW, seed=0)
    found = answer_here(question, accuracy)
    assert (found.persons, found.items) == (None, None)
    assert "whose limit is 0.75" in found.summary  # 00 and 01 look alike
    assert "alone: A2." in found.summary


def test_an_item_that_dif_cannot_test_needs_items_and_not_persons():
    pilot = pilot_with([[1, 0]] * 6 + [[0, 1]])
    found = answer_here(dif.DifQuestion.checked(pilot, 0.3, item="item7", **SMALL), dif)
    assert found.persons is None
    assert "More persons will not help" in found.summary


def test_failed_replications_count_against_the_power():
    question = dif.DifQuestion.checked(pilot_with(), 0.5, item="item1", **SMALL)
    found = answer_here(question, dif, fails=lambda replication: replication % 2)
    assert (found.persons, found.to_frame()["power"].max()) == (None, 0.5)
    assert "raise --max-persons" in found.summary
    assert "failed" in found.notes[-1]


@pytest.mark.slow
def test_plans_are_studies_that_keep_apart_and_are_not_computed_twice():
    cdm.fit(cdm.simulate(cdm.draw_profiles(500, 2, rng=1), Q, 0.2, 0.1, rng=2), Q).save("fit.json")
    options = {"replications": 20, "max_persons": 630, "workers": 1, "quiet": True}
    first = studyrunner.plan("fit.json", dif=0.25, **options)
    other = studyrunner.plan("fit.json", accuracy=0.6, **options | {"replications": 10, "max_persons": 100})
    assert (other.items, other.persons) == (12, 25)
    done = studyrunner.list_studies().set_index("name")["done"]
    assert sorted(done.index) == sorted([first.name, other.name])

    simulated = first.to_frame().query("basis == 'simulated'")
    stored = studyrunner.summary(first.name, where={"measure": "power"})
    assert stored["value"].tolist() == pytest.approx(simulated["power"].tolist())
    again = printed("plan", "fit.json", "--dif", 0.25, "--replications", 20, "--max-persons", 630, "--workers", 1)
    assert again.iloc[-1][["basis", "persons"]].tolist() == ["answer", first.persons]
    assert studyrunner.status(first.name).done == done[first.name]


def planned_study(pilot, **options):
    """The folder of the study that a plan writes, without running it."""

    def stop(name):
        raise LookupError(name)

    with pytest.raises(LookupError) as stopped:
        studyrunner.plan(pilot, **options, on_start=stop)
    return Path("plans", stopped.value.args[0])


def test_a_small_pilot_promises_the_accuracy_of_the_true_items():
    """At the maximum-likelihood estimates, these pilots promise about 0.25 too much."""
    rng, excess = np.random.default_rng(1), []
    for _ in range(6):
        q, profiles = cdm.draw_q(20, 4, rng=rng), cdm.draw_profiles(10_000, 4, correlation=0.5, rng=rng)
        responses = cdm.simulate(profiles, q, *rng.uniform(0.15, 0.3, (2, 20)), model="gdina", rng=rng)
        known = cdm.fit(responses, q, model="gdina").calibration
        truth = cdm.load(planned_study(cdm.fit(responses[:100], q, model="gdina"), accuracy=0.9) / "pilot.json")
        simulated, their_profiles = cdm.simulate_from(truth, 4000, rng=rng)
        promised = (cdm.score(truth, simulated).profile == their_profiles).all(axis=1).mean()
        excess.append(promised - (cdm.score(known, responses).profile == profiles).all(axis=1).mean())
    assert abs(np.mean(excess)) < 0.05  # three standard errors


@pytest.mark.parametrize("goal", [{"dif": 0.1}, {"accuracy": 0.9}])
def test_a_plan_leaves_out_as_many_answers_as_the_pilot_did_unless_it_is_told(goal):
    def planned_share(pilot, **options):
        study = planned_study(pilot, **goal, **options) / "plan.toml"
        return tomllib.loads(study.read_text())["settings"]["missing"]

    responses = cdm.simulate_from(pilot_with(), 600, rng=1).responses.astype(float)
    responses[::2, :3] = responses[1::2, 3:6] = np.nan  # two booklets, each with 9 of the 12 items
    cdm.fit(responses, Q).save("booklets.json")
    assert planned_share("booklets.json") == 0.25
    assert planned_share("booklets.json", missing=0) == planned_share(pilot_with()) == 0
    with pytest.raises(UserError, match="lacks 95% of its answers"):
        planned_share(replace(pilot_with(), missing=0.95))


def test_every_choice_and_every_estimate_changes_the_studys_name():
    def name(pilot, **options):
        return planned_study(pilot, **options).name

    pilot = pilot_with()
    changes = [{"power": 0.9}, {"item": "item2"}, {"gap": 0.1}, {"focal_share": 0.4}, {"missing": 0.1}, {"seed": 1}]
    changes += [{}, {"dif": 0.2}, {"replications": 99}, {"max_persons": 9000}]
    names = [name(pilot, **{"dif": 0.1} | change) for change in changes]
    names += [name(pilot_with(slip=0.1001), dif=0.1), name(pilot, accuracy=0.9), name(pilot, accuracy=0.9001)]
    assert len(set(names)) == len(names)
    assert name(pilot, dif=0.1, power=0.8, gap=0) == names[6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --dif"),
        ({"dif": 0.1, "accuracy": 0.9}, "either --dif"),
        ({"accuracy": 0.9, "focal_share": 0.3}, "--focal-share belongs to --dif"),
        ({"dif": 0.1, "level": "attribute"}, "belongs to --accuracy"),
        ({"accuracy": 90}, "from 0.1 to 0.995"),
        ({"accuracy": 0.9, "level": "item"}, "profile or attribute"),
        ({"dif": float("nan")}, "--dif is nan"),
        ({"dif": 0.1, "power": 80}, "--power is 80"),
        ({"dif": 0.1, "item": ["E1"]}, "no item 'E1'"),
        ({"dif": 0.1, "item": [f"item{number}" for number in range(1, 7)]}, "fewer than half"),
        ({"dif": 0.5, "item": "item3"}, "item3 is 0.375"),
        ({"dif": 0.6}, "cannot fall by 0.6"),
        ({"dif": 0.1, "gap": 0.7}, "not in standard deviations"),
        ({"dif": 0.1, "focal_share": 0.01, "max_persons": 1000}, "Raise it to 5,000"),
        ({"dif": 0.1, "folder": "taken"}, "another --folder"),
    ],
)
def test_mistakes_are_refused_before_anything_is_stored(options, message, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(UserError, match=message):
        studyrunner.plan(pilot_with(), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
