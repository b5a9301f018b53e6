"""Reading large response files beside pandas, and a whole `fit` command beside a whole Rscript."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import DATA, RSCRIPT, Row, command, r_reading, seconds, wall
from studyrunner.files.read import read

ROWS, ITEMS = 1_000_000, 30


def measure() -> Iterator[Row]:
    yield from reading()
    yield log()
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


def log() -> Row:
    """A tutoring system's log, in which each of 50,000 users answers 20 of 100 problems, in no order."""
    rng, items, each = np.random.default_rng(1), 100, 20
    problems = rng.random((ROWS // each, items)).argsort(axis=1)[:, :each].ravel()
    rows = {"user_id": np.arange(ROWS) // each, "item_id": problems + 1, "score": rng.integers(0, 2, ROWS)}
    with tempfile.TemporaryDirectory() as folder:
        responses, q = Path(folder, "log.csv"), Path(folder, "q.csv")
        pd.DataFrame(rows).sample(frac=1, random_state=1).to_csv(responses, index=False)
        pd.DataFrame({"item_id": np.arange(items) + 1, "skill": np.arange(items) % 5 + 1}).to_csv(q, index=False)
        ours = seconds(partial(read, responses, q), 3)
        theirs = seconds(lambda: pd.read_csv(responses).pivot(index="user_id", columns="item_id", values="score"), 3)
    return Row("Read and check a log of a million rows", ours, "pandas.read_csv and pivot", theirs, 0.5)


def whole_process() -> Row:
    folder = DATA / "ecpe"
    ours = command("fit", folder / "responses.csv", "--q", folder / "q.csv")
    theirs = [RSCRIPT, "-e", r_reading(folder) + "print(din(x, q, progress=FALSE)$item)"]
    return Row("`studyrunner fit` on ecpe, the whole process", wall(ours), "Rscript with CDM::din", wall(theirs), 1)
