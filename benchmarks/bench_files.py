"""Reading large response files beside pandas, and a whole `fit` command beside a whole Rscript."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import DATA, RSCRIPT, Row, r_reading, seconds
from studyrunner.files.read import read

ROWS, ITEMS = 1_000_000, 30


def measure() -> Iterator[Row]:
    yield from reading()
    yield whole_process()


def reading() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        responses, q = Path(folder, "responses.csv"), Path(folder, "q.csv")
        names = pd.Index([f"item{number}" for number in range(ITEMS)], name="item")
        pd.DataFrame(np.eye(5, dtype=int)[np.arange(ITEMS) % 5], names, list("ABCDE")).to_csv(q)
        for kind, text in _files(list(names)):
            responses.write_text(text, encoding="utf-8")
            ours = seconds(partial(read, responses, q, group="group"), 3)
            theirs = seconds(partial(pd.read_csv, responses), 3)
            yield Row(f"Read and check a million rows, {kind}", ours, "pandas.read_csv", theirs, 0.5)


def _files(items: list[str]) -> Iterator[tuple[str, str]]:
    rng = np.random.default_rng(1)
    groups = rng.choice(["girl", "boy"], ROWS).tolist()
    for kind, words, quote in (("30 items", ["0", "1"], ""), ("30 items, as R writes them", ["0", "1", "NA"], '"')):
        answers = [",".join(row) for row in rng.choice(words, (50_000, ITEMS))]
        lines = (f"{quote}{n:07}{quote},{quote}{groups[n]}{quote},{answers[n % len(answers)]}\n" for n in range(ROWS))
        yield kind, ",".join(["id", "group", *items]) + "\n" + "".join(lines)
    scores = rng.integers(0, 2, ROWS).tolist()
    lines = (f"p{n // ITEMS},{groups[n // ITEMS]},{items[n % ITEMS]},{scores[n]}\n" for n in range(ROWS))
    yield "one for each answer", "person,group,item,response\n" + "".join(lines)


def whole_process() -> Row:
    folder = DATA / "ecpe"
    ours = [sys.executable, "-m", "studyrunner", "fit", str(folder / "responses.csv"), "--q", str(folder / "q.csv")]
    theirs = [RSCRIPT, "-e", r_reading(folder) + "print(din(x, q, progress=FALSE)$item)"]
    return Row("`studyrunner fit` on ecpe, the whole process", _wall(ours), "Rscript with CDM::din", _wall(theirs), 1)


def _wall(command: list[str], repeats: int = 7) -> float:
    """The median time that a user waits, after one run that fills the caches."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return sorted(times[1:])[repeats // 2]
