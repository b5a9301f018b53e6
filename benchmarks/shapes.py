"""Simulated data sets of many shapes, and CDM's times on them, which the three interfaces are each set beside."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import DIN_CALL, GDINA_CALLS, RSCRIPT, r, r_reading, wall
from benchmarks.shape_study.shape import draw

RESAMPLES = 20
_FOLDER = TemporaryDirectory()

# What is timed beside each model's fit, which is `m`. The groups are `g`.
FURTHER_CALLS = {
    "dina": {
        "simulate": "s <- sim.din(nrow(x), as.matrix(q), Sigma=0.5 + 0.5 * diag(ncol(q)))",
        "write": "write.csv(s$dat, tempfile()); write.csv(s$alpha, tempfile())",
        "score": "p <- IRT.factor.scores(din(x, q, maxit=1, progress=FALSE))",
        "write_scores": "write.csv(p, tempfile())",
        "save": "f <- tempfile(); saveRDS(m, f); readRDS(f)",
        "model_fit": "modelfit.cor.din(m)",
        "qcheck": "din.validate.qmatrix(m, print=FALSE)",
        "dif": 'gdina.dif(gdina(x, q, rule="DINA", group=g, reduced.skillspace=FALSE, progress=FALSE))',
    },
    "gdina": {"reduce": "gdina.wald(m)"},
    "dino": {"higher_order": 'gdina(x, q, rule="DINO", HOGDINA=1, progress=FALSE)'},
}


@dataclass(frozen=True)
class Shape:
    persons: int
    items: int
    attributes: int
    missing: float
    models: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.persons:,} × {self.items} × {self.attributes}, {self.missing:.0%}"


SHAPES = [
    Shape(200, 10, 2, 0.0, ("dina", "gdina", "rrum")),
    Shape(200, 200, 4, 0.5, ("dina", "acdm")),
    Shape(600, 90, 9, 0.35, ("dina", "rrum")),
    Shape(1000, 48, 12, 0.1, ("dina",)),
    Shape(3000, 60, 7, 0.25, ("dina", "dino", "lcdm", "llm")),
    Shape(20_000, 18, 3, 0.15, ("dina", "dino", "gdina", "acdm")),
    Shape(30_000, 150, 5, 0.0, ("dina",)),
    Shape(100_000, 10, 2, 0.0, ("dina", "gdina")),
    Shape(100_000, 40, 4, 0.5, ("dina",)),
]


@dataclass(frozen=True)
class Case:
    responses: pd.DataFrame
    q: pd.DataFrame
    group: np.ndarray
    folder: Path  # with responses.csv and q.csv

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return self.responses.fillna(-1).to_numpy(np.int8).copy(), self.q.to_numpy()


@cache
def case(shape: Shape, model: str) -> Case:
    rng = np.random.default_rng([shape.persons, shape.items, shape.attributes])
    cells, rows, _ = draw(rng, shape.persons, shape.items, shape.attributes, shape.missing, model)
    names = pd.Index([f"i{item}" for item in range(shape.items)], name="item")
    responses, q = pd.DataFrame(cells, columns=names).mask(cells < 0), pd.DataFrame(rows, names).add_prefix("a")
    group, folder = rng.integers(1, 3, shape.persons), Path(_FOLDER.name, f"{shape.persons} {shape.items} {model}")
    folder.mkdir()
    responses.astype("Int8").assign(group=group).to_csv(folder / "responses.csv", index=False)
    q.to_csv(folder / "q.csv")
    return Case(responses, q, group, folder)


@cache
def in_r(shape: Shape, model: str) -> dict[str, float]:
    """Each call's processor time, a quick one repeated for a fifth of a second.

    `start` is the clock time of an Rscript that only loads CDM and reads the files.
    """
    folder = case(shape, model).folder
    calls = {"fit": f"m <- {DIN_CALL if model == 'dina' else GDINA_CALLS[model]}", **FURTHER_CALLS.get(model, {})}
    timer = (
        f'g <- read.csv("{folder.as_posix()}/responses.csv")$group; '
        "timed <- function(call) { n <- 0; t <- 0; while (t < 0.2) { n <- n + 1; "
        "t <- t + sum(system.time(capture.output(invisible(eval(call, globalenv()))), gcFirst=FALSE)[1:2]) }; t / n }; "
    )
    each = ", ".join(f"timed(quote({{{call}}}))" for call in calls.values())
    times = r(r_reading(folder) + timer + f'cat("\\n", {each})')
    return dict(zip(calls, times, strict=True)) | {"start": wall([RSCRIPT, "-e", r_reading(folder)], 3)}
