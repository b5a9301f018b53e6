"""Each analysis command on the shapes, as a whole process, beside an Rscript that reads the same files."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, command, wall
from benchmarks.shapes import RESAMPLES, SHAPES, Shape, case, in_r

Work = tuple[str, list[object], float]  # its name, our arguments, and the seconds of CDM's calls


def measure() -> Iterator[Row]:
    for shape in SHAPES:
        for model in shape.models:
            with tempfile.TemporaryDirectory() as folder:
                for name, arguments, calls in works(shape, model, Path(folder)):
                    theirs = in_r(shape, model)["start"] + calls
                    yield Row(name, wall(command(*arguments), 1), "Rscript", theirs, 10, str(shape))


def works(shape: Shape, model: str, out: Path) -> Iterator[Work]:
    folder, theirs = case(shape, model).folder, in_r(shape, model)
    responses, fit = folder / "responses.csv", theirs["fit"]
    files = [responses, "--q", folder / "q.csv"]
    yield f"`fit --model {model}`", ["fit", *files, "--model", model, "--save", out / "fit.json"], fit
    if model == "gdina":
        yield "`reduce`", ["reduce", *files], fit + theirs["reduce"]
    if model != "dina":
        return
    yield "`fit --report`, where R writes none", ["fit", *files, "--report", out / "fit.html"], fit
    scoring = ["score", responses, "--fit", out / "fit.json", "-o", out / "scores.csv"]
    yield "`score`", scoring, theirs["score"] + theirs["write_scores"]
    yield f"`itemfit --resamples {RESAMPLES}`", ["itemfit", *files, "--resamples", RESAMPLES], (1 + RESAMPLES) * fit
    yield "`dif`", ["dif", *files, "--group", "group"], theirs["dif"]
    yield "`qcheck`", ["qcheck", *files], fit + theirs["qcheck"]
    yield "`modelfit`", ["modelfit", *files], fit + theirs["model_fit"]
    sizes = ["--persons", shape.persons, "--items", shape.items, "--attributes", shape.attributes]
    simulating = ["simulate", "-o", out / "example", *sizes, "--missing", shape.missing]
    yield "`simulate`", simulating, theirs["simulate"] + theirs["write"]
