"""Reading a stored study, small and large, beside pandas or sqlite3 doing the same from the same database.

Functions are timed in this process, by processor time. Commands are whole processes, by the clock. A plain peer has no
checks, no snapshot and no Monte Carlo errors, so it does less than we do.
"""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing
from pathlib import Path

import pandas as pd

import studyrunner
from benchmarks.harness import Row, seconds
from benchmarks.watch import watch

STUDY = """\
name = "means"
seed = 1
replications = 1
generate = "means.py:samples"
factors = { n = [4, 8, 16, 32, 64], shift = [0.2, 0.5] }
analyses = { z = "means.py:z_test", shrunk = { call = "means.py:z_test", shrinkage = 0.9 } }
published = { file = "exact.csv" }
figures = [{ title = "Power", measure = "power", x = "n", columns = "shift" }]
"""
CODE = """\
import warnings
import numpy as np
from scipy.special import ndtr

TARGETS = [f"mean{number}" for number in range(100)]

def samples(rng, *, n, shift):
    truth = np.repeat([0, shift], 50)
    return rng.normal(truth, n**-0.5), {"target": TARGETS, "truth": truth, "is_null": truth == 0}

def z_test(means, *, n, shrinkage=1.0):
    if means[0] > 0:
        warnings.warn(f"the first mean is {means[0]}")
    estimate, se = shrinkage * means, n**-0.5
    return {"target": TARGETS, "estimate": estimate, "se": se, "p_value": 2 * ndtr(-abs(estimate / se))}
"""
PUBLISHED = "n,method,measure,value\n4,z,type_i_error,0.05\n64,z,type_i_error,0.05\n"
ROWS_A_REPLICATION = 2_000
DB = "bench.db"  # named in every call, or $STUDYRUNNER_DB would send them to a real database
QUERY = "SELECT method, avg(estimate - truth) FROM means_results GROUP BY method"
NEEDED = "SELECT n, shift, method, is_null, truth, estimate, se, p_value FROM means_results"

Timer = Callable[[Callable[[], object]], float]


def once(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def read_sql(sql: str) -> pd.DataFrame:
    with closing(sqlite3.connect(DB)) as connection:
        return pd.read_sql(sql, connection)


def plain_summary(rows: pd.DataFrame) -> pd.DataFrame:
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
    return pd.DataFrame(quantities).groupby([rows.n, rows["shift"], rows.method]).mean()


def plain_compare() -> pd.DataFrame:
    rows = read_sql("SELECT n, method, p_value FROM means_results WHERE is_null AND method = 'z' AND n IN (4, 64)")
    rates = (rows.p_value < 0.05).groupby([rows.n, rows.method]).mean().reset_index()
    return rates.merge(pd.read_csv("exact.csv"))


def plain_delete() -> None:
    with closing(sqlite3.connect("copy.db")) as connection, connection:
        connection.execute("DELETE FROM results WHERE condition_id IN (SELECT id FROM conditions)")


def script(code: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - started


def functions(size: str, timed: Timer, plain: float) -> Iterator[Row]:
    def row(name: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object]) -> Row:
        return Row(f"`studyrunner.{name}`, {size}", timed(ours), peer, timed(theirs))

    summarising = timed(lambda: studyrunner.summary("means", db=DB))
    work, peer = f"`studyrunner.summary`, {size}", "`read_sql` of the columns needed, and `groupby`"
    yield Row(work, summarising, peer, plain)
    rows = studyrunner.results("means", db=DB)
    yield Row("the same", summarising, "`groupby` alone, with the rows in memory", timed(lambda: plain_summary(rows)))
    yield row(
        "compare", lambda: studyrunner.compare("means", db=DB), "`read_sql`, `groupby` and `merge`", plain_compare
    )
    yield row("sql", lambda: studyrunner.sql(QUERY, db=DB), "`read_sql` of the same query", lambda: read_sql(QUERY))
    causes = "SELECT analysis_id, category, cause, count(*) FROM warnings GROUP BY 1, 2, 3"
    yield row(
        "failures", lambda: studyrunner.failures("means", db=DB), "`read_sql` of counts", lambda: read_sql(causes)
    )


def bulk(size: str, timed: Timer) -> Iterator[Row]:
    """The peer's rows are read once, and that time is added to each of its ways to write them."""
    held: dict[str, pd.DataFrame] = {}
    reading = timed(lambda: held.update(rows=read_sql("SELECT * FROM means_results")))
    ours = timed(lambda: studyrunner.results("means", db=DB))
    yield Row(f"`studyrunner.results`, {size}", ours, "`read_sql` of the view", reading)
    importing = script("import pandas")
    for suffix, write in {
        "csv": lambda: held["rows"].to_csv("plain.csv", index=False),
        "parquet": lambda: held["rows"].to_parquet("plain.parquet"),
        "json": lambda: held["rows"].to_json("plain.json", orient="records", double_precision=15),
    }.items():
        ours = watch("export", "means", "-o", f"all.{suffix}", "--db", DB).seconds
        peer = f"importing pandas, `read_sql` and `to_{suffix}`"
        yield Row(f"`export` to {suffix}, {size}", ours, peer, importing + reading + timed(write))


def commands(size: str, summarising: float) -> Iterator[Row]:
    """These have no plain twin, so each stands beside the least that a script in its place would have to do."""
    floors = {"importing pandas": min(script("import pandas") for _ in range(3))}
    floors["importing pandas and pyplot"] = min(script("import pandas, matplotlib.pyplot") for _ in range(3))
    floors |= {f"{name}, then `read_sql` and `groupby`": floor + summarising for name, floor in floors.items()}
    tables, figures, table_of_all, figures_of_all = floors
    for line, peer in {
        "list": tables,
        "status means": tables,
        "failures means": tables,
        "register means.toml": tables,
        "replay means --condition 1 --replication 1": tables,
        "summary means": table_of_all,
        "resume": table_of_all,  # with nothing left, but it prints the summary
        "plot means -o power.png": figures,
        "report means -o report.html": figures_of_all,
    }.items():
        yield Row(f"`{line.split()[0]}`, {size}", watch(*line.split(), "--db", DB).seconds, peer, floors[peer])


def measure(large: int = 1_000) -> Iterator[Row]:
    for replications, timed in ((5, seconds), (large, once)):
        size = f"{replications * ROWS_A_REPLICATION:,} results"
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for name, text in {"means.toml": STUDY, "means.py": CODE, "exact.csv": PUBLISHED}.items():
                Path(name).write_text(text, encoding="utf-8")
            watch("run", "means.toml", "--replications", replications, "--workers", 2, "--db", DB)
            summarising = timed(lambda: plain_summary(read_sql(NEEDED)))
            yield from functions(size, timed, summarising)
            yield from bulk(size, timed)
            yield from commands(size, summarising)
            shutil.copy(DB, "copy.db")
            ours = once(lambda: studyrunner.delete("means", db=DB))
            yield Row(f"`studyrunner.delete`, {size}", ours, "sqlite3 deleting the results alone", once(plain_delete))
