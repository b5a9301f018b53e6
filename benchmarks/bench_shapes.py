"""Each public function beside its nearest in CDM, on simulated sets of many shapes."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.bench_fit import DIN_CALL, GDINA_CALLS
from benchmarks.harness import Row, r, r_reading, seconds
from studyrunner import cdm

SHAPES = [  # persons, items, attributes, share missing, the models beside DINA
    (200, 10, 2, 0.0, ["gdina", "rrum"]),
    (200, 200, 4, 0.5, ["acdm"]),
    (3000, 60, 7, 0.25, ["dino", "lcdm", "llm"]),
    (1000, 48, 12, 0.1, []),
    (100_000, 10, 2, 0.0, ["gdina"]),
    (100_000, 40, 4, 0.5, []),
]
RESAMPLES = 20


def drawn(persons: int, items: int, attributes: int, missing: float, model: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng([persons, items, attributes])
    q = np.eye(attributes, dtype=int)[np.arange(items) % attributes]
    for row in q[items // 2 :]:
        row[rng.choice(attributes, 2)] = 1
    profiles = cdm.draw_profiles(persons, attributes, correlation=0.5, rng=rng)
    responses = cdm.simulate(profiles, q, *rng.uniform(0.1, 0.3, (2, items)), model=model, rng=rng)
    names = [f"i{item}" for item in range(items)]
    responses = pd.DataFrame(responses, columns=names).mask(rng.random(responses.shape) < missing)
    return responses.dropna(how="all"), pd.DataFrame(q, index=names).add_prefix("a")


def timed_in_r(responses: pd.DataFrame, q: pd.DataFrame, calls: list[str]) -> list[float]:
    """Each call's processor time, a quick one repeated for a fifth of a second. The first call's result is `m`."""
    timer = (
        "timed <- function(call) { n <- 0; t <- 0; while (t < 0.2) { n <- n + 1; "
        "t <- t + sum(system.time(capture.output(eval(call, globalenv())), gcFirst=FALSE)[1:2]) }; t / n }; "
    )
    times = ", ".join(f"timed(quote({call}))" for call in [f"m <- {calls[0]}", *calls[1:]])
    with tempfile.TemporaryDirectory() as folder:
        responses.to_csv(Path(folder, "responses.csv"), index=False)
        q.to_csv(Path(folder, "q.csv"))
        return r(r_reading(Path(folder)) + timer + f'cat("\\n", {times})')


def rows(shape: tuple[int, int, int, float], model: str) -> Iterator[Row]:
    responses, q = drawn(*shape, model)
    fit = cdm.fit(responses, q, model=model)
    work: dict[str, tuple[Callable[[], object], str]] = {
        f"`fit`, `{model}`, with errors": (
            lambda: cdm.fit(responses, q, model=model).table("items"),
            DIN_CALL if model == "dina" else GDINA_CALLS[model],
        )
    }
    if model == "dina":
        work |= {
            "`simulate`": (
                lambda: cdm.simulate(cdm.draw_profiles(shape[0], shape[2], correlation=0.5), q, 0.2, 0.2),
                "sim.din(nrow(x), as.matrix(q), Sigma=0.5 + 0.5 * diag(ncol(q)))",
            ),
            "`score`": (lambda: cdm.score(fit, responses), "IRT.factor.scores(din(x, q, maxit=1, progress=FALSE))"),
            "`model_fit`": (lambda: cdm.model_fit(fit), "modelfit.cor.din(m)"),
            "`qcheck`": (lambda: cdm.qcheck(fit), "din.validate.qmatrix(m, print=FALSE)"),
        }
    if model == "gdina":
        work["`reduce_items`"] = (lambda: cdm.reduce_items(fit), "gdina.wald(m)")
        work["`reduce_items`, no resamples"] = (lambda: cdm.reduce_items(fit, resamples=0), "gdina.wald(m)")
    theirs = timed_in_r(responses, q, [call for _, call in work.values()])
    size = "{:,} × {} × {}, {:.0%} missing".format(*shape)
    for (name, (ours, call)), time in zip(work.items(), theirs, strict=True):
        yield Row(f"{name}: {size}", seconds(ours, 3), f"`{call.partition('(')[0]}`", time, 10)
    stone = seconds(lambda: cdm.item_fit(fit, resamples=RESAMPLES, rng=1, workers=1), 1)
    yield Row(f"`item_fit`, `{model}`, {RESAMPLES} resamples: {size}", stone, "as many fits", RESAMPLES * theirs[0], 10)


def measure() -> Iterator[Row]:
    for *shape, models in SHAPES:
        for model in ["dina", *models]:
            yield from rows(tuple(shape), model)
