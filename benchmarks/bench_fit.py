"""`cdm.fit` with its defaults and the published tests of item fit, on the shared sets, beside CDM and mirt."""

import os
from collections.abc import Iterator
from functools import partial

import mirt

from benchmarks.harness import DATA, DIN_CALL, GDINA_CALLS, Row, dataset, r_fit, seconds, yardstick
from studyrunner import cdm

CHECKS = ["ppmc_q1", "ppmc_pd", "ppmc_stone_q1", "ppmc_stone_pd"]


def beside_cdm(name: str, model: str, call: str, target: float, repeats: int = 3) -> Row:
    work = partial(cdm.fit, *dataset(name), model=model)
    theirs, loglik = r_fit(DATA / name, call, repeats)
    label = f"`{model}`, `{name}` (log-likelihood {work().loglik - loglik:+.4f})"
    return Row(label, seconds(work), f"`CDM::{call.partition('(')[0]}`", theirs, target)


def measure() -> Iterator[Row]:
    responses, q = dataset("sim_fit30")
    arrays = responses.to_numpy(), q.to_numpy()
    ours, fit = seconds(lambda: cdm.fit(*arrays), 201), cdm.fit(responses, q)
    yield Row(
        "`dina`, `sim_fit30`, from data frames", seconds(lambda: cdm.fit(responses, q), 201), "D", yardstick(), 75
    )
    yield Row("the same, from arrays", ours, "D", yardstick(), 75)
    yield Row("the same", ours, "`mirt.fit_cdm`", seconds(lambda: mirt.fit_cdm(*arrays)), 20)
    yield Row(
        "the same, with standard errors", seconds(lambda: cdm.fit(responses, q).table("items"), 51), "D", yardstick()
    )
    stone = seconds(lambda: cdm.item_fit(fit, "em_stone_q1", resamples=1000, rng=1, workers=1), 3)
    yield Row("Stone's bootstrap, 1,000 refits", stone, "10 D", 10 * yardstick(), 1)
    checks = seconds(lambda: cdm.item_fit(fit, CHECKS, rng=1, workers=1), 3)
    yield Row("7,000 draws with four checks, after 3,000 in each of two chains", checks, "20 D", 20 * yardstick(), 1)
    for name in ("ecpe", "sim_fit30"):
        for model, call in GDINA_CALLS.items():
            yield beside_cdm(name, model, call, 30)
    if not os.environ.get("SKIP_SLOW_PEERS"):
        yield beside_cdm("timss2007", "dina", DIN_CALL, 100, repeats=1)
