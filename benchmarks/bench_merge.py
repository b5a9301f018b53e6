"""How long `merge` takes over a million results in twenty shards."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import studyrunner
from benchmarks.harness import Row, yardstick
from tests.runner.servers import Postgres, postgres_programs

SHARDS = 20
TARGET = 40  # D
DEFINITION = """\
name = "items"
seed = 1
replications = 4000
generate = "items.py:generate"

[factors]
condition = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]

[analyses]
estimate = "items.py:estimate"
"""
CODE = """\
ITEMS = [f"item{number}" for number in range(25)]


def generate(rng, *, condition):
    return rng.random((3, len(ITEMS))), {"target": ITEMS, "truth": 0.5, "is_null": True}


def estimate(data):
    return {"target": ITEMS, "estimate": data[0], "se": data[1], "p_value": data[2]}
"""


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "items.py").write_text(CODE)
        (study := folder / "items.toml").write_text(DEFINITION)
        parts = [folder / f"part{number}.db" for number in range(1, SHARDS + 1)]
        for number, part in enumerate(parts, 1):
            studyrunner.run(study, shard=f"{number}/{SHARDS}", db=part, workers=1, quiet=True)
        studyrunner.register(study, db=folder / "old.db")
        targets: dict[str, tuple[str | Path, float | None]] = {
            "a new SQLite file": (folder / "new.db", 1),
            "that file again, with nothing to add": (folder / "new.db", None),
            "a SQLite file that exists": (folder / "old.db", None),
        }
        if postgres_programs():
            targets["Postgres"] = stack.enter_context(Postgres()).url(), None
        for kind, (db, target) in targets.items():
            started, processor = time.perf_counter(), time.process_time()
            studyrunner.merge(parts, db=db, quiet=True)
            seconds, busy = time.perf_counter() - started, time.process_time() - processor
            results = studyrunner.sql("SELECT count(*) AS n FROM results", db=db)["n"].item()
            work = f"{results:,} results of {SHARDS} shards into {kind} ({busy:.1f} s on our processor)"
            yield Row(work, seconds, f"{TARGET} D", TARGET * yardstick(), target)
