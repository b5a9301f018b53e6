"""`plan` for `ecpe`: the wait for its answer, and the power that samples of that size really have."""

import csv
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, command, dataset, yardstick
from studyrunner import cdm

SIZE, POWER, SAMPLES = 0.1, 0.8, 1000
GOALS = {"dif": ["--dif", SIZE, "--power", POWER], "accuracy": ["--accuracy", 0.9]}


def measure() -> Iterator[Row]:
    real, q = (frame.to_numpy() for frame in dataset("ecpe"))
    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        cdm.fit(real, q).save(Path(folder, "fit.json"))
        saved = json.loads(Path(folder, "fit.json").read_text())
        for name, goal in GOALS.items():
            words = command("plan", "fit.json", *goal, "--format", "csv", "--db", "plans.db")
            start = time.perf_counter()
            printed = subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stdout
            yield Row(
                f"`plan {' '.join(map(str, goal))}`", time.perf_counter() - start, "1,000 D", 1000 * yardstick(), 1
            )
            answers[name] = next(row for row in csv.DictReader(printed.splitlines()) if row["basis"] == "answer")

    rng, persons = np.random.default_rng(1), int(answers["dif"]["persons"])
    print(f"The plan: {persons:,} persons, for a power of {float(answers['dif']['power']):.3f}.")
    simulated = _power("A fresh simulation", lambda item: _simulated(saved, persons, item, rng), q, rng)
    _power("Real answers, with DIF added", lambda item: _resampled(real, persons, item, rng), q, rng)
    print()
    if simulated + 2 * np.sqrt(POWER * (1 - POWER) / SAMPLES) < POWER:
        raise AssertionError(f"The plan promised a power of {POWER}, and its sample has {simulated:.3f}.")


def _power(title: str, draw: Callable[[int], np.ndarray], q: np.ndarray, rng: np.random.Generator) -> float:
    """`draw` gives answers in which one item has DIF against every second person."""
    flagged, effects = [], []
    for item in rng.integers(len(q), size=SAMPLES):
        responses = draw(item)
        tests = cdm.dif(responses, q, np.arange(len(responses)) % 2).columns()
        flagged.append(tests["flagged"][item])
        effects.append(tests["effect"][item])
    power, mcse = np.mean(flagged), np.std(flagged) / np.sqrt(SAMPLES)
    print(
        f"{title}: a power of {power:.3f} (Monte Carlo error {mcse:.3f}), and a mean effect of {np.mean(effects):.3f}."
    )
    return float(power)


def _simulated(saved: dict, persons: int, item: int, rng: np.random.Generator) -> np.ndarray:
    """DINA, straight from the saved fit's JSON and with none of the code that `plan` uses."""
    profiles = np.array([list(map(int, label)) for label in saved["profiles"]])
    drawn = rng.choice(profiles, persons, p=list(saved["profiles"].values()))
    q = np.array([own["q"] for own in saved["items"]])
    guess, success = np.array([list(own["success"].values()) for own in saved["items"]]).T
    chances = np.where(drawn @ q.T == q.sum(axis=1), success, guess)
    chances[1::2, item] -= SIZE
    return rng.binomial(1, chances)


def _resampled(real: np.ndarray, persons: int, item: int, rng: np.random.Generator) -> np.ndarray:
    """Real persons in random groups. Enough of the focal group's right answers are made wrong to give the effect."""
    responses = real[rng.choice(len(real), persons, replace=False)]
    responses[1::2, item] *= rng.random(persons // 2) > SIZE / real[:, item].mean()
    return responses
