"""A study of each shape through `run` on one worker, beside a bare R loop that stores nothing."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import studyrunner
from benchmarks.harness import Row
from benchmarks.shape_study import shape as functions
from benchmarks.shapes import SHAPES, Shape, in_r
from benchmarks.watch import watch

R_SECONDS = 120  # each study is as long as R needs this for
OPTIONS = {"": "", ", as CDM does": ', starts = 1, standard_errors = "itemwise"'}
STUDY = """
name = "shape"
seed = 1
replications = {replications}
generate = "shape.py:generate"
[settings]
items = {0.items}
attributes = {0.attributes}
missing = {0.missing}
model = "{model}"
[factors]
persons = [{0.persons}]
[analyses]
em = {{ call = "shape.py:estimate"{options} }}
"""


def measure() -> Iterator[Row]:
    for shape in SHAPES:
        for model in shape.models:
            each = in_r(shape, "dina")["simulate"] + in_r(shape, model)["fit"]
            replications = max(2, round(R_SECONDS / each))
            for name, options in OPTIONS.items():
                ours = run(shape, model, replications, options)
                yield Row(f"`{model}`{name}", ours, "`sim.din` and CDM", replications * each, 10, str(shape))


def run(shape: Shape, model: str, replications: int, options: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        study, db = Path(folder, "shape.toml"), Path(folder, "shape.db")
        study.write_text(STUDY.format(shape, model=model, replications=replications, options=options), encoding="utf-8")
        shutil.copy(functions.__file__, folder)
        taken = watch("run", study, "--workers", 1, "--db", db).seconds
        assert (
            studyrunner.sql("SELECT count(estimate) AS n FROM shape_results", db=db).n[0] == replications * shape.items
        )
    return taken
