"""A study's own measures and paired differences on a million results, beside pandas on the same database.

The peer gives no Monte Carlo errors and no counts of failures, so it does less than we do.
"""

import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import pandas as pd

import studyrunner
from benchmarks.bench_queries import CODE, DB, PUBLISHED, ROWS_A_REPLICATION, STUDY, once, read_sql
from benchmarks.harness import Row
from benchmarks.watch import watch

MEASURES = """\
measures.size = { mean = "abs(estimate - truth) / se", where = "not is_null" }
measures.median_bias = { median = "estimate - truth" }
"""
CELL = ["n", "shift", "method"]


def plain(expression: str, statistic: str, where: str = "1 = 1") -> pd.Series:
    rows = read_sql(f"SELECT n, shift, method, {expression} AS x FROM means_results WHERE {where}")
    return rows.groupby(CELL).x.agg(statistic)


def measure(replications: int = 500) -> Iterator[Row]:
    def ours(name: str, versus: str | None = None) -> float:
        return once(lambda: studyrunner.summary("means", where={"measure": name}, versus=versus, db=DB))

    size, peer = f"{replications * ROWS_A_REPLICATION:,} results", "`read_sql` and `groupby`"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, text in {"means.toml": STUDY + MEASURES, "means.py": CODE, "exact.csv": PUBLISHED}.items():
            Path(name).write_text(text, encoding="utf-8")
        watch("run", "means.toml", "--replications", replications, "--workers", 2, "--db", DB)
        ours("analysis_seconds")  # which imports what the others need
        theirs = once(lambda: plain("abs(estimate - truth) / se", "mean", "NOT is_null"))
        yield Row(f"An own mean with a filter, {size}", ours("size"), peer, theirs)
        theirs = once(lambda: plain("estimate - truth", "median"))
        yield Row(f"An own median, {size}", ours("median_bias"), peer, theirs)
        theirs = once(lambda: plain("estimate - truth", "mean").unstack().diff(axis="columns"))
        yield Row(f"A paired difference in bias, {size}", ours("bias", versus="z"), peer, theirs)
