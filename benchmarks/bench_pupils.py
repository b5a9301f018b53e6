"""A whole `score --report` command for 1,000 pupils in 40 classes, against 100 D."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, command, dataset, yardstick
from studyrunner import cdm

PUPILS, CLASS_SIZE, REPEATS = 1000, 25, 3


def measure() -> Iterator[Row]:
    responses, q = dataset("sim_fit30")
    pupils = responses.sample(PUPILS, replace=True, random_state=1, ignore_index=True)
    pupils = pupils.assign(id=pupils.index, name=[f"Pupil {n}" for n in pupils.index], form=pupils.index // CLASS_SIZE)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cdm.fit(responses, q).save(folder / "fit.json")
        pupils.to_csv(folder / "pupils.csv", index=False)
        words = command(
            "score", folder / "pupils.csv", "--fit", folder / "fit.json", "--name", "name", "--class", "form"
        )
        for kind, suffix in (("one file", ".html"), ("a file each", "")):
            # A folder takes pages only once, so each run has its own. The first fills the caches.
            times = [_seconds([*words, "--report", str(folder / f"pages{n}{suffix}")]) for n in range(REPEATS + 1)]
            work = f"Pages for 1,000 pupils in {kind}, whole command"
            yield Row(work, statistics.median(times[1:]), "100 D", 100 * yardstick(), 1)


def _seconds(words: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(words, check=True, capture_output=True)
    return time.perf_counter() - start
