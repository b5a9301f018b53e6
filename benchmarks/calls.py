"""Our calls from Python, each with the name of its counterpart in peers/GDINA.R and peers/CDM.R."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import nan
from typing import Any

import pandas as pd

from benchmarks import r
from benchmarks.data import Case
from benchmarks.rows import Result
from benchmarks.timing import seconds
from studyrunner import cdm
from studyrunner.files.read import read


@dataclass(frozen=True)
class Call:
    work: str
    ours: Callable[[Any], object]  # of what `prepare` gives
    counterpart: str = ""
    prepare: Callable[[Case], Any] = lambda case: case
    peer_calls: int = 1  # how many calls of the counterpart do this work; one is timed

    def race(self, case: Case) -> Result:
        prepare = partial(self.prepare, case)
        value = self.ours(prepare())
        ours = seconds(self.ours, prepare, warm_up=False)
        is_comparable = isinstance(value, cdm.Fit) and self.peer_calls == 1
        result = r.beside_call(ours, self.counterpart, case, value.loglik if is_comparable else nan)
        if self.peer_calls > 1 and result.peer:
            peer = f"{self.peer_calls:,} fits by {result.peer}"
            return replace(result, peer=peer, theirs=self.peer_calls * result.theirs, gdina=nan)
        return result


def fit(case: Case, **options: Any) -> cdm.Fit:
    return cdm.fit(*case.arrays, model=case.model, **options)


def with_tables(fitted: cdm.Fit, *names: str) -> cdm.Fit:
    """A fit computes its standard errors only when a table asks for them."""
    for name in ("items", *names):
        fitted.table(name)
    return fitted


def on_fit(work: str, function: Callable[[cdm.Fit], object], counterpart: str = "", peer_calls: int = 1) -> Call:
    """A call that takes a fit, which is made beforehand and is not timed."""
    return Call(work, function, counterpart, fit, peer_calls)


def from_files(work: str, counterpart: str, *, errors: bool = False, peer_calls: int = 1, **declared: Any) -> Call:
    """A fit of data that declare something, which are read beforehand."""

    def ours(prepared: tuple[Any, str]) -> cdm.Fit:
        fitted = cdm.fit(prepared[0], model=prepared[1])
        return with_tables(fitted) if errors else fitted

    return Call(work, ours, counterpart, lambda case: (read(*case.files, **declared), case.model), peer_calls)


def growth(case: Case) -> cdm.Fit:
    responses, q = case.arrays
    rows = pd.DataFrame(responses, pd.Index(case.column("pupil"), name="id"))
    return cdm.fit(rows, q, model=case.model, occasion=case.column("occasion"))


def first_half_known(case: Case) -> tuple[Case, cdm.Fit]:
    responses, q = case.arrays
    return case, cdm.fit(responses[:, : len(q) // 2], q[: len(q) // 2], model=case.model)


def simulate(case: Case) -> object:
    responses, q = case.arrays
    profiles = cdm.draw_profiles(len(responses), q.shape[1], correlation=0.5, rng=1)
    return cdm.simulate(profiles, q, 0.2, 0.2, model=case.model, rng=2)


def dif(case: Case, **options: Any) -> object:
    return cdm.dif(*case.arrays, case.column("group"), model=case.model, **options)


FIT = Call("`fit`", fit, "fit")
ERRORS = Call("`fit` with errors", lambda case: with_tables(fit(case)), "errors")
MODEL_FIT = on_fit("`model_fit`", cdm.model_fit, "model_fit")
QCHECK = on_fit("`qcheck`", cdm.qcheck, "qcheck")
REDUCE = on_fit("`reduce_items`", cdm.reduce_items, "reduce_items")

HIGHER_ORDER = Call("Higher-order attributes", partial(fit, structure="higher_order"), "higher_order")
MONOTONE = Call("Monotone items", partial(fit, monotone=True), "monotone")
WEIGHTS = from_files("Sampling weights", "weights", weight="weight")
JACKKNIFE = from_files(
    "Errors from 75 replicates", "weights", errors=True, peer_calls=76, weight="weight", jackknife="zone,half"
)
CLUSTERS = Call(
    "Weights and clusters, with errors",
    lambda case: with_tables(fit(case, weight=case.column("weight"), cluster=case.column("school"))),
)
GROUPS = Call("Two groups, with errors", lambda case: with_tables(fit(case, group=case.column("group"))), "groups")
STEPS = from_files("Partial credit", "steps")
LEVELS = from_files("Attributes with levels", "fit", levels=True)
COVARIATES = Call(
    "Two covariates, with errors",
    lambda case: fit(case, covariate={name: case.column(name) for name in ("age", "group")}).table("regression"),
    "covariates",
)
GROWTH = Call("Growth over two occasions", growth, "growth")
# The peer's items are fixed at other values than ours, so the log-likelihoods are not compared.
FIXED = Call("Half of the items fixed", lambda given: fit(given[0], fixed=given[1]).loglik, "fixed", first_half_known)
MCMC = Call("`fit` by MCMC", partial(fit, estimator="mcmc", rng=1))

CLASSIFICATION = Call(
    "`fit` with errors, profiles and accuracy", lambda case: with_tables(fit(case), "attributes"), "classification"
)
SCORE = Call(
    "`score`", lambda given: cdm.score(*given).mastery, "score", lambda case: (fit(case).calibration, case.arrays[0])
)
NPC = Call("`classify` by NPC", lambda case: cdm.classify(*case.arrays, "npc", rng=1), "npc")
GNPC = Call("`classify` by GNPC", lambda case: cdm.classify(*case.arrays, rng=1))
SIMULATE = Call("`draw_profiles` and `simulate`", simulate, "simulate")

ITEM_FIT = on_fit("`item_fit`", partial(cdm.item_fit, rng=1))
POWER_DIVERGENCE = on_fit("`item_fit`, `em_pd`", partial(cdm.item_fit, methods="em_pd"), "power_divergence")
STONE = on_fit(
    "`item_fit`, Stone's 1,000 refits", partial(cdm.item_fit, methods="em_stone_q1", resamples=1000, rng=1), "fit", 1000
)
PREDICTIVE_CHECK = on_fit("`item_fit`, `ppmc_stone_q1`", partial(cdm.item_fit, methods="ppmc_stone_q1", rng=1))
PAIRS = on_fit("`pair_residuals`", cdm.pair_residuals, "pair_residuals")
PERSON_FIT = on_fit("`person_fit`", partial(cdm.person_fit, rng=1), "person_fit")
DIF = Call("`dif`", dif, "dif")
WALD_DIF = Call("`dif`, `wald_complete`", partial(dif, methods="wald_complete"), "dif")
