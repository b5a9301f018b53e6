"""Fits under a sampling design and to groups, beside R; and how their memory grows with the persons."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import DATA, Row, r, r_reading, seconds, yardstick
from studyrunner import cdm
from studyrunner.files.read import read

FIFTY_GROUPS = r"""
import re, sys, time
from pathlib import Path
import numpy as np
from benchmarks.harness import dataset
from studyrunner import cdm
def peak():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
q, rng = dataset("sim_fit30")[1].to_numpy(), np.random.default_rng(1)
for persons, groups in ((2000, 2), (int(sys.argv[1]), 50)):
    before, place = peak(), np.arange(persons)
    responses = cdm.simulate(cdm.draw_profiles(persons, 5, correlation=0.5, rng=rng), q, 0.2, 0.2, rng=rng)
    design = {"weight": rng.uniform(0.5, 2, persons), "cluster": place // 25}
    start = time.process_time()
    cdm.fit(responses, q, group=place * groups // persons, **design).to_dict()
print(time.process_time() - start, peak() - before)
"""


def fifty_groups(persons: int) -> list[float]:
    """The seconds, and the MiB beyond those of a small fit."""
    done = subprocess.run(
        [sys.executable, "-c", FIFTY_GROUPS, str(persons)], capture_output=True, text=True, check=True
    )
    return list(map(float, done.stdout.split()))


def r_seconds(folder: Path, column: str, call: str, repeats: int = 3) -> float:
    """The median time of an R call, which knows one further column of the responses by its name."""
    further = f'{column} <- read.csv("{folder.as_posix()}/responses.csv")${column}; '
    timed = f'cat("\\n", median(replicate({repeats}, sum(system.time({call})[1:2]))))'
    return r(r_reading(folder) + further + timed)[0]


def measure() -> Iterator[Row]:
    folder = DATA / "timss2011_survey"
    survey = read(folder / "responses.csv", folder / "q.csv", weight="weight", jackknife="zone,half")
    ours = seconds(lambda: cdm.fit(survey).table("items"))
    yield Row("timss2011_survey, weighted, with its 75 replicates", ours, "10 D", 10 * yardstick(), 1)
    theirs = r_seconds(folder, "weight", "din(x, q, weights=weight, progress=FALSE)", 1)
    yield Row("the same, without errors", seconds(lambda: cdm.fit(survey)), "CDM::din", theirs, 30)

    folder = DATA / "sim_dif20"
    data = read(folder / "responses.csv", folder / "q.csv", group="group")
    for model in ("dina", "gdina"):
        call = f'gdina(x, q, rule="{model.upper()}", group=group, invariance=TRUE, '
        call += "reduced.skillspace=FALSE, progress=FALSE)"
        ours = seconds(lambda model=model: cdm.fit(data, model=model, group=True).table("items"))
        yield Row(f"{model} in the two groups of sim_dif20", ours, "CDM::gdina", r_seconds(folder, "group", call), 30)

    (fifth, fifth_memory), (whole, memory) = fifty_groups(100_000), fifty_groups(500_000)
    work = "500,000 persons in 50 groups, with weights, clusters and every table"
    yield Row(work, whole, "five times 100,000", 5 * fifth)
    yield Row("the memory that they add (MiB)", memory, "five times 100,000", 5 * fifth_memory, 1)
