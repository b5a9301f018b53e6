"""Each public function of `cdm` on the shapes, beside the fastest peer that has it."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import mirt
from mirt.models.cdm_advanced import fit_gdina

from benchmarks import plain
from benchmarks.harness import Row, seconds
from benchmarks.shapes import RESAMPLES, SHAPES, Shape, case, in_r
from studyrunner import cdm

DRAWS = 20
Work = tuple[str, Callable[[], object], str, float]  # its name, our call, the peer and its seconds


def measure() -> Iterator[Row]:
    for shape in SHAPES:
        for model in shape.models:
            works = [*fitting(shape, model), *FURTHER.get(model, lambda _: ())(shape)]
            yield from (Row(name, seconds(ours, 3), *peer, 10, str(shape)) for name, ours, *peer in works)


def fitting(shape: Shape, model: str) -> Iterator[Work]:
    data, theirs = case(shape, model), in_r(shape, model)["fit"]
    fit = partial(cdm.fit, data.responses, data.q, model=model)
    yield f"`fit` `{model}`, with errors", lambda: fit().table("items"), "CDM", theirs
    yield (
        f"`fit` `{model}`, as CDM does",
        lambda: fit(starts=1, standard_errors="itemwise").table("items"),
        "CDM",
        theirs,
    )
    stone = partial(cdm.item_fit, fit(), resamples=RESAMPLES, rng=1, workers=1)
    yield f"`item_fit` `{model}`", stone, "a CDM fit a resample", RESAMPLES * theirs
    if model in ("dina", "dino", "gdina"):
        other = (
            partial(fit_gdina, *data.arrays) if model == "gdina" else partial(mirt.fit_cdm, *data.arrays, model.upper())
        )
        yield (
            f"`fit` `{model}`, as mirt does",
            partial(cdm.fit, *data.arrays, model=model, starts=1),
            "mirt",
            seconds(other, 1),
        )


def with_dina(shape: Shape) -> Iterator[Work]:
    data, theirs = case(shape, "dina"), in_r(shape, "dina")
    fit, (responses, q) = cdm.fit(data.responses, data.q), data.arrays

    def simulate() -> None:
        cdm.simulate(cdm.draw_profiles(shape.persons, shape.attributes, correlation=0.5), q, 0.2, 0.2)

    def save() -> None:
        with tempfile.TemporaryDirectory() as folder:
            fit.save(Path(folder, "fit.json"))
            cdm.load(Path(folder, "fit.json"))

    yield "`draw_profiles` and `simulate`", simulate, "`sim.din`", theirs["simulate"]
    yield "`score`", partial(cdm.score, fit, data.responses), "`IRT.factor.scores`", theirs["score"]
    yield "`save` and `load`", save, "`saveRDS` and `readRDS`", theirs["save"]
    sample = partial(cdm.fit, responses, q, estimator="mcmc", draws=10 * DRAWS, burn_in=0, chains=1)
    yield "`fit` by MCMC", sample, "NumPy", 10 * seconds(partial(plain.gibbs, responses, q, DRAWS), 1)
    check = partial(cdm.item_fit, fit, "ppmc_stone_q1", draws=10 * DRAWS, burn_in=0, chains=1)
    yield (
        "`item_fit` by predictive checks",
        check,
        "NumPy",
        10 * seconds(partial(plain.gibbs, responses, q, DRAWS, True), 1),
    )
    yield "`model_fit`", partial(cdm.model_fit, fit), "`modelfit.cor.din`", theirs["model_fit"]
    refits: list[int] = []
    cdm.qcheck(fit, progress=lambda done, _: refits.append(done))
    yield "`qcheck`", partial(cdm.qcheck, fit), "`din.validate.qmatrix`", theirs["qcheck"]
    searched = theirs["qcheck"] + len(refits) * theirs["fit"]
    yield "`qcheck`", partial(cdm.qcheck, fit), "that and a CDM fit a candidate", searched
    dif = partial(cdm.dif, data.responses, data.q, data.group)
    yield "`dif`", dif, "`gdina.dif`", theirs["dif"]
    yield "`dif`, `wald_complete`", partial(dif, methods=["wald_complete"]), "`gdina.dif`", theirs["dif"]
    matched = partial(cdm.dif, responses, q, data.group, methods=["mh", "logistic"])
    yield "`dif`, `mh` and `logistic`", matched, "statsmodels", plain.statsmodels_seconds(responses, data.group - 1)


def with_gdina(shape: Shape) -> Iterator[Work]:
    data, theirs = case(shape, "gdina"), in_r(shape, "gdina")
    fit = partial(cdm.fit, data.responses, data.q)
    general = fit(model="gdina")
    yield (
        "`fit` `gdina`, monotone",
        lambda: fit(model="gdina", monotone=True).table("items"),
        "CDM, not monotone",
        theirs["fit"],
    )
    yield "`reduce_items`", partial(cdm.reduce_items, general), "`gdina.wald`", theirs["reduce"]
    yield (
        "`reduce_items`, no resamples",
        partial(cdm.reduce_items, general, resamples=0),
        "`gdina.wald`",
        theirs["reduce"],
    )
    compare = partial(cdm.compare_models, fit(), general, resamples=RESAMPLES)
    yield (
        "`compare_models`",
        compare,
        "two CDM fits a resample",
        RESAMPLES * (theirs["fit"] + in_r(shape, "dina")["fit"]),
    )


def with_dino(shape: Shape) -> Iterator[Work]:
    data = case(shape, "dino")
    fit = partial(cdm.fit, data.responses, data.q, model="dino", structure="higher_order")
    yield "`fit` `dino`, higher-order", lambda: fit().table("items"), "CDM", in_r(shape, "dino")["higher_order"]


FURTHER = {"dina": with_dina, "gdina": with_gdina, "dino": with_dino}
