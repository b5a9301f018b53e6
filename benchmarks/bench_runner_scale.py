"""A million replications of a trivial study, with every one stored, beside SimDesign on the same two cores."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import studyrunner
from benchmarks.harness import Row, r
from benchmarks.watch import watch

FOLDER = Path(__file__).resolve().parent / "trivial"
CONDITIONS = 4
MIB = 2**20


def measure(million: int = 1_000_000) -> Iterator[Row]:
    runs = []
    for count in (million // 10, million):
        with tempfile.TemporaryDirectory() as folder:
            db = Path(folder, "bench.db")
            options = "--workers", 2, "--replications", count // CONDITIONS, "--db", db
            runs.append(watch("run", FOLDER / "trivial.toml", *options))
            assert studyrunner.sql("SELECT count(statistic) AS n FROM trivial_results", db=db).n[0] == count
    small, large = runs
    (theirs,) = r(f'source("{FOLDER.as_posix()}/trivial.R"); cat("\\n", trivial({million // CONDITIONS}))')
    yield Row(f"{million:,} trivial replications, the whole command", large.seconds, "SimDesign", theirs, 2)
    yield Row("the same", large.seconds, "ten times a tenth of them", 10 * small.seconds, 1)
    memory = large.coordinator_bytes / MIB, "with a tenth of them", small.coordinator_bytes / MIB
    yield Row("the coordinator's peak memory in that run (MiB)", *memory)
