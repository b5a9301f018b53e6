"""`plan` for the DINA fit of `ecpe`: the wait for its answer, and the power that samples of that size really have."""

import csv
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import calls
from benchmarks.data import Case
from benchmarks.rows import Benchmark, Result, Settings
from benchmarks.timing import command, new_folder, run
from studyrunner import cdm

ECPE = Case("ecpe", "dina")
EFFECT = 0.1
GOALS = [f"--dif {EFFECT} --power 0.8", "--accuracy 0.9"]
LIMIT = 60  # seconds


def simulated_answers(saved: dict, persons: int, item: int, rng: np.random.Generator) -> np.ndarray:
    """DINA, straight from the saved fit's JSON and with none of the code that `plan` uses."""
    profiles = np.array([list(map(int, label)) for label in saved["profiles"]])
    drawn = rng.choice(profiles, persons, p=list(saved["profiles"].values()))
    q = np.array([own["q"] for own in saved["items"]])
    guess, success = np.array([list(own["success"].values()) for own in saved["items"]]).T
    chances = np.where(drawn @ q.T == q.sum(axis=1), success, guess)
    chances[1::2, item] -= EFFECT
    return rng.binomial(1, chances)


def real_answers(persons: int, item: int, rng: np.random.Generator) -> np.ndarray:
    """Real persons in random groups. Enough of the focal group's right answers are made wrong to give the effect."""
    real = ECPE.arrays[0]
    responses = real[rng.choice(len(real), persons, replace=False)]
    responses[1::2, item] *= rng.random(persons // 2) > EFFECT / real[:, item].mean()
    return responses


def power(draw: Callable[[int, np.random.Generator], np.ndarray], samples: int, seed: int) -> str:
    """`draw` gives answers in which one item has DIF against every second person."""
    rng, q, flagged = np.random.default_rng(seed), ECPE.arrays[1], []
    for item in rng.integers(len(q), size=samples):
        responses = draw(item, rng)
        flagged.append(cdm.dif(responses, q, np.arange(len(responses)) % 2).columns()["flagged"][item])
    return f"{np.mean(flagged):.3f} (Monte Carlo error {np.std(flagged) / np.sqrt(samples):.3f})"


def promise_and_truth(output: str, saved: Path, settings: Settings) -> str:
    answer = next(row for row in csv.DictReader(output.splitlines()) if row["basis"] == "answer")
    persons, samples = int(answer["persons"]), 20 if settings.short else 600
    draws = partial(simulated_answers, json.loads(saved.read_text()), persons), partial(real_answers, persons)
    simulated, real = (power(draw, samples, settings.seed) for draw in draws)
    return (
        f"The plan asks for {persons:,} persons, and promises a power of {float(answer['power']):.3f}. An independent "
        f"simulation of that many has {simulated}, and real answers with DIF added have {real}."
    )


def planning(goal: str, settings: Settings) -> Result:
    saved = new_folder() / "fit.json"
    calls.fit(ECPE).save(saved)
    fewer = ["--replications", 20] if settings.short else []
    finished = run(command("plan", saved, *goal.split(), *fewer, "--workers", 2, "--format", "csv", "--db", "plans.db"))
    note = promise_and_truth(finished.output, saved, settings) if "--dif" in goal else ""
    return Result(finished.seconds, "the limit", LIMIT, note=note)


def plans(settings: Settings) -> Iterator[Benchmark]:
    for goal in GOALS:
        yield Benchmark(f"`plan {goal}`", str(ECPE), partial(planning, goal, settings), 1)
