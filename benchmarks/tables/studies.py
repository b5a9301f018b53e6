"""A paper's cell through `run`, on one core, beside a bare R loop that stores nothing."""

import math
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tomli_w

import studyrunner
from benchmarks import r
from benchmarks.data import Shape, simulated
from benchmarks.rows import Benchmark, Result, Settings
from benchmarks.studies import cell
from benchmarks.timing import Finished, command, new_folder, run, seconds

CELLS = [Shape("gdina", 500, 30, 5), Shape("dina", 1000, 30, 5), Shape("rrum", 300, 28, 6)]
CLASSIFYING = {"Classifying by default": False, "Classifying at the estimates": True}
TARGET = 100
OUR_SECONDS = 8  # about how long a study of ours lasts, beyond its start-up
R_REPLICATIONS = 4  # each on its own Q-matrix, and repeated on new answers if it is quick


def run_study(study: Path | str, *options: object, results: int | None = None, one_core: bool = False) -> Finished:
    """Run a study into a new database, and check that it has stored all its `results`."""
    db = new_folder() / "study.db"
    one_r = {
        "RSCRIPT": r.rscript_with("SimDesign") or r.installations()[0]
    }  # a study takes one, where the benchmarks take several
    finished = run(command("run", study, *options, "--db", db), environment=one_r, one_core=one_core)
    stored = studyrunner.sql("SELECT count(*) AS n FROM results", db=db).n[0]
    if results is not None and stored != results:
        raise RuntimeError(f"The study stored {stored:,} results of {results:,}.")
    return finished


def beside_r_loop(shape: Shape, at_estimates: bool, settings: Settings) -> Result:
    """The seconds of one replication. Ours are those of the whole command, start-up included, over its replications."""
    design = {"model": shape.model, "items": shape.items, "attributes": shape.attributes}
    rng = np.random.default_rng(settings.seed)

    def four_replications() -> None:
        for _ in range(4):
            cell.estimate(cell.generate(rng, persons=shape.persons, **design)[0], at_estimates=at_estimates)

    replications = math.ceil(4 * (1 if settings.short else OUR_SECONDS) / seconds(four_replications))

    study = new_folder() / "cell.toml"
    shutil.copy(cell.__file__, study.parent)
    definition = {"name": "cell", "seed": settings.seed, "replications": replications, "generate": "cell.py:generate"}
    definition |= {"settings": design, "factors": {"persons": [shape.persons]}}
    definition |= {"analyses": {"em": {"call": "cell.py:estimate", "at_estimates": at_estimates}}}
    study.write_text(tomli_w.dumps(definition), encoding="utf-8")
    results = replications * len(cell.targets(shape.items))
    ours = run_study(study, "--workers", 1, results=results, one_core=True).seconds / replications

    cases = [simulated(shape, settings.seed, number) for number in range(1 if settings.short else R_REPLICATIONS)]

    def time_loop(package: str, name: str, limit: float) -> tuple[float, float]:
        return float(np.mean([r.session(package).time(name, case, len(cases) * limit)[0] for case in cases])), np.nan

    return r.beside_faster(ours, "replication", time_loop)


def cells(settings: Settings) -> Iterator[Benchmark]:
    for shape in CELLS[:1] if settings.short else CELLS:
        for work, at_estimates in CLASSIFYING.items():
            yield Benchmark(work, str(shape), partial(beside_r_loop, shape, at_estimates, settings), TARGET)
