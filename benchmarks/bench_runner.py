"""The whole DIF study through the command on two workers, beside two loops that only call its functions."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, yardstick
from benchmarks.watch import ENVIRONMENT, watch
from studyrunner.folders import bundled_studies
from studyrunner.study.bind import bind, imported
from studyrunner.study.definition.load import load
from studyrunner.study.provenance.observed import ONE_THREAD
from studyrunner.study.replication.job import Call

STUDY = "dif_misspecified_q"
GIB = 2**30


def bare_loop(half: int, replications: int) -> None:
    """Every second replication, with one random generator, no checks and nothing kept. Prints the loop's seconds."""
    study, rng = load(bundled_studies()[STUDY]), np.random.default_rng(half)
    job = bind(study, print)

    def arguments(call: Call, condition: dict) -> dict:
        return call.fixed | {name: condition[name] for name in call.factors} | ({call.rng: rng} if call.rng else {})

    with imported(study):
        (analysis,) = job.analyses.values()
        generate, analyse = job.generate.function(), analysis.function()
        analyse(generate(**arguments(job.generate, job.conditions[0]))[0], **arguments(analysis, job.conditions[0]))
        started = time.perf_counter()
        for condition in job.conditions:
            first, second = arguments(job.generate, condition), arguments(analysis, condition)
            for _ in range(half, replications, 2):
                analyse(generate(**first)[0], **second)
    print(time.perf_counter() - started)


def bare_loops(replications: int) -> float:
    environment = ENVIRONMENT | dict.fromkeys(ONE_THREAD, "1")
    commands = [[sys.executable, "-m", "benchmarks.bench_runner", str(half), str(replications)] for half in (0, 1)]
    loops = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for command in commands]
    return max(float(loop.communicate()[0]) for loop in loops)


def measure(replications: int = 100) -> Iterator[Row]:
    bare = bare_loops(replications)
    with tempfile.TemporaryDirectory() as folder:
        db = "--db", Path(folder, "bench.db")
        run = watch("run", STUDY, "--workers", 2, "--replications", replications, *db)
        peer = "two bare loops, without their start-up"
        yield Row("the DIF study on two workers, from start-up until all is stored", run.stored_after, peer, bare, 0.85)
        yield Row("the same, with the summary that `run` then prints", run.seconds, peer, bare)
        yield Row("its peak memory, all processes together (GiB)", run.all_bytes / GIB, "the limit", 2, 1)
        limit = 100 * yardstick()
        for label, options in {
            "as the study asks": [],
            "by every factor and both tags": [
                "--by",
                ",".join([*load(bundled_studies()[STUDY]).definition.columns, "item_attributes", "q_altered"]),
                "--format",
                "csv",
            ],
        }.items():
            yield Row(f"`summary` of it, {label}", watch("summary", STUDY, *options, *db).seconds, "100 D", limit, 1)
        for arguments in (["--help"], ["list", *db]):
            seconds = sorted(watch(*arguments).seconds for _ in range(5))[2]
            yield Row(f"`{arguments[0]}`, as a whole process", seconds, "half a second", 0.5, 1)


if __name__ == "__main__":
    bare_loop(*map(int, sys.argv[1:]))
