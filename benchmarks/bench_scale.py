"""What a user waits for at the ends of the range: the first run after installing, and a million persons."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.harness import DATA, Row, command

MILLION = r"""
import re, time
from pathlib import Path
from benchmarks.harness import dataset
from studyrunner import cdm
q = dataset("sim_fit30")[1].to_numpy()
for persons in (1000, 100_000, 1_000_000):
    responses = cdm.simulate(cdm.draw_profiles(persons, 5, correlation=0.5, rng=1), q, 0.2, 0.2, rng=2)
    start = time.process_time()
    cdm.fit(responses, q).to_dict()
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # getrusage would count the parent's
    print(time.process_time() - start, int(peak[1]) / 1024)
"""


def first_run(*arguments: str) -> float:
    """The wall time of a command with no kernel cached."""
    with tempfile.TemporaryDirectory() as folder:
        words, environment = command(*arguments), os.environ | {"NUMBA_CACHE_DIR": folder}
        start = time.perf_counter()
        subprocess.run(words, cwd=folder, env=environment, capture_output=True, check=True)
        return time.perf_counter() - start


def measure() -> Iterator[Row]:
    files = [str(DATA / "sim_dif20" / "responses.csv"), "--q", str(DATA / "sim_dif20" / "q.csv")]
    commands = {
        "fit": ["fit", *files],
        "fit --estimator mcmc": ["fit", *files, "--estimator", "mcmc"],
        "itemfit": ["itemfit", *files],
        "dif": ["dif", *files, "--group", "group"],
        "run quickstart": ["run", "quickstart"],
    }
    for name, arguments in commands.items():
        yield Row(f"the first `{name}`, compilation included", first_run(*arguments), "the limit", 20, 1)
    lines = subprocess.run([sys.executable, "-c", MILLION], capture_output=True, text=True, check=True).stdout
    (tenth, _), (whole, peak) = (map(float, line.split()) for line in lines.splitlines()[1:])
    work = f"a million persons on 30 items, with errors and accuracy (peak {peak:.0f} MiB)"
    yield Row(work, whole, "ten times 100,000", 10 * tenth)
