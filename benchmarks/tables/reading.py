"""Reading a stored study and files of responses, beside pandas, and writing pages for pupils.

The plain peers have no checks and no Monte Carlo errors, so they do less than we do.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import studyrunner
from benchmarks.data import Shape, simulated
from benchmarks.rows import Benchmark, Result, Settings
from benchmarks.timing import STUDIES, clock_seconds, command, new_folder, run, seconds
from studyrunner import cdm
from studyrunner.files.read import read

CELL = ["n", "shift", "method"]
QUERY = "SELECT method, avg(estimate - truth) FROM means_results GROUP BY method"
ITEMS = 30


@cache
def means(replications: int) -> Path:
    db = new_folder() / "means.db"
    run(command("run", STUDIES / "means.toml", "--replications", replications, "--workers", 1, "--db", db))
    return db


def read_sql(db: Path, sql: str = "SELECT * FROM means_results") -> pd.DataFrame:
    with closing(sqlite3.connect(db)) as connection:
        return pd.read_sql(sql, connection)


def plain_summary(db: Path) -> pd.DataFrame:
    rows = read_sql(db, "SELECT n, shift, method, is_null, truth, estimate, se, p_value FROM means_results")
    error, rejected = rows.estimate - rows.truth, (rows.p_value < 0.05).astype(float)
    quantities = {
        "type_i_error": rejected.where(rows.is_null == 1),
        "power": rejected.where(rows.is_null == 0),
        "bias": error,
        "relative_bias": error / rows.truth.where(rows.truth != 0),
        "model_variance": rows.se**2,
        "mse": error**2,
        "coverage": error.abs() <= 1.96 * rows.se,
    }
    cells = [rows[name] for name in CELL]
    return pd.DataFrame(quantities).groupby(cells).mean().assign(median_bias=error.groupby(cells).median())


def plain_difference(db: Path) -> pd.DataFrame:
    rows = read_sql(db, "SELECT n, shift, method, estimate - truth AS error FROM means_results")
    return rows.groupby(CELL).error.mean().unstack().diff(axis="columns")


def beside_pandas(ours: Callable[[Path], object], peer: str, theirs: Callable[[Path], object], size: int) -> Result:
    ours(means(1))  # imports what it needs
    taken, plain = (seconds(partial(work, means(size)), warm_up=False) for work in (ours, theirs))
    return Result(taken, peer, plain)


def study_command(line: str, replications: int) -> Result:
    return Result(run(command(*line.split(), "--db", means(replications))).seconds)


def stored_study(settings: Settings) -> Iterator[Benchmark]:
    replications, folder = 10 if settings.short else 500, new_folder()
    data = f"{2000 * replications:,} results"
    for work, race in {
        "`summary`": (lambda db: studyrunner.summary("means", db=db), "`read_sql` and `groupby`", plain_summary),
        "`summary`, a paired difference": (
            lambda db: studyrunner.summary("means", where={"measure": "bias"}, versus="z", db=db),
            "`read_sql` and `groupby`",
            plain_difference,
        ),
        "`results`": (lambda db: studyrunner.results("means", db=db), "`read_sql`", read_sql),
        "`sql`": (lambda db: studyrunner.sql(QUERY, db=db), "`read_sql`", partial(read_sql, sql=QUERY)),
        "`export` to CSV": (
            lambda db: studyrunner.export("means", folder / "ours.csv", db=db),
            "`read_sql` and `to_csv`",
            lambda db: read_sql(db).to_csv(folder / "plain.csv", index=False),
        ),
    }.items():
        yield Benchmark(work, data, partial(beside_pandas, *race, replications))
    for line in ("list", "summary means", "report means -o report.html"):
        yield Benchmark(f"The command `{line.split()[0]}`", data, partial(study_command, line, replications))


def reading_file(layout: str, rows: int) -> Result:
    """A wide file has a row for each person. A long one has a row for each answer, in no order."""
    rng, folder = np.random.default_rng(1), new_folder()
    responses, q = folder / "responses.csv", folder / "q.csv"
    names = pd.Index([f"item{number}" for number in range(ITEMS)], name="item")
    pd.DataFrame(np.eye(5, dtype=int)[np.arange(ITEMS) % 5], names, list("ABCDE")).to_csv(q)
    persons = rows if layout == "wide" else rows // ITEMS
    table = pd.DataFrame(rng.integers(0, 2, (persons, ITEMS), np.int8), columns=names).rename_axis("person")
    if layout == "wide":
        table.to_csv(responses)
        peer, theirs = "`read_csv`", partial(pd.read_csv, responses)
    else:
        table.stack().rename("response").sample(frac=1, random_state=1).to_csv(responses)
        peer, theirs = "`read_csv` and `pivot`", lambda: pd.read_csv(responses).pivot(index="person", columns="item")
    return Result(seconds(partial(read, responses, q)), peer, seconds(theirs))


def pupils_pages(output: str, seed: int) -> Result:
    case, saved = simulated(Shape("dina", 1000, ITEMS, 5), seed), new_folder() / "fit.json"
    cdm.fit(read(*case.files)).save(saved)
    options = "--name", "pupil", "--class", "school", "--report", output
    return Result(clock_seconds(command("score", case.files[0], "--fit", saved, *options)))


def files(settings: Settings) -> Iterator[Benchmark]:
    rows = 30_000 if settings.short else 1_000_000
    for layout in ("wide", "long"):
        yield Benchmark(f"Reading a {layout} file", f"{rows:,} rows", partial(reading_file, layout, rows), 0.5)
    for kind, output in (("one file", "pages.html"), ("a file each", "pages")):
        yield Benchmark(f"`score --report`, {kind}", "1,000 pupils", partial(pupils_pages, output, settings.seed))
