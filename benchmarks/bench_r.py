"""What it costs to call R from a study: for a matrix of responses, and for a trivial study beside SimDesign."""

import pickle
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import studyrunner
from benchmarks.harness import Row, r
from benchmarks.watch import watch
from studyrunner.engine.worker.process import StudyProcesses
from studyrunner.study.bind import bind
from studyrunner.study.definition.load import load
from studyrunner.study.replication.job import Piece

FOLDER = Path(__file__).resolve().parent / "trivial"
CONDITIONS = 4

# The data are made once and the analysis takes one cell, so all the time of a unit counts as the cost of calling R.
FILES = {
    "matrix.toml": """name = "matrix"
seed = 1
replications = 1
generate = "matrix.py:generate"
factors = { kind = ["integers", "numbers with NaN"] }
analyses = { first = "matrix.R:first" }
""",
    "matrix.py": """import numpy as np
X = np.arange(30_000).reshape(1000, 30) % 11
DATA = {"integers": X, "numbers with NaN": np.where(X == 10, np.nan, X)}
def generate(rng, *, kind):
    return DATA[kind], {"target": "first"}
""",
    "matrix.R": 'first <- function(data) list(target = "first", estimate = data[1, 1])\n',
}


def matrix_rows(units: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        job = bind(load(Path(folder, "matrix.toml")), print)
        processes = StudyProcesses(job, None)
        for index, condition in enumerate(job.conditions):
            batch = pickle.dumps(([Piece(index, 1, units + 1, ("first",))], 600))
            packets = [pickle.loads(processes.compute(batch)) for _ in range(5)]  # type: ignore[arg-type]
            assert all(len(packet.blocks[0].units) == units for packet in packets)
            taken = 1000 * statistics.median(packet.seconds for packet in packets) / units
            yield Row(f"a unit in R on 1,000 × 30 {condition['kind']} from Python (ms)", taken, "the limit", 1, 1)
        processes.close()


def measure(count: int = 1_000_000) -> Iterator[Row]:
    yield from matrix_rows(500)
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "bench.db")
        run = watch("run", FOLDER / "in_r.toml", "--workers", 2, "--replications", count // CONDITIONS, "--db", db)
        assert studyrunner.sql("SELECT count(statistic) AS n FROM in_r_results", db=db).n[0] == count
    (theirs,) = r(f'source("{FOLDER.as_posix()}/trivial.R"); cat("\\n", trivial({count // CONDITIONS}))')
    yield Row(f"{count:,} trivial replications wholly in R, the whole command", run.seconds, "SimDesign", theirs, 1)
