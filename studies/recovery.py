"""Estimates of success probabilities and their intervals, beside the values that made the data."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import worlds
from misfit import blueprint

from studyrunner import cdm
from studyrunner.files.read import read

QUALITIES = {"high": (0.05, 0.15), "medium": (0.1, 0.3), "low": (0.25, 0.4)}  # the range of guess and slip
POPULATION, POPULATIONS = 50_000, 5  # the persons of one in which the model is wrong, and their number in each world


@dataclass(frozen=True)
class Sample:
    responses: np.ndarray  # (persons, items), −1 where missing
    q: np.ndarray
    model: str  # the one that is fitted

    def fit(self, **options: Any) -> cdm.Fit:
        return cdm.fit(self.responses, self.q, model=self.model, **options)


def _described(sample: Sample, success: np.ndarray) -> tuple[Sample, dict[str, Any]]:
    """`success` is the truth in each latent group of each item in turn, as in a fit's table `probabilities`."""
    sizes = np.full(len(sample.q), 2) if sample.model == "dina" else 2 ** sample.q.sum(axis=1)
    parameter = np.concatenate([["guess", *["between"] * (size - 2), "1 - slip"] for size in sizes])
    return sample, {"target": _targets(len(success)), "truth": success, "parameter": parameter}


def _targets(count: int) -> list[str]:
    return [f"p{number + 1:03}" for number in range(count)]


def generate(
    rng: np.random.Generator,
    *,
    world: str,
    model: str,
    persons: int,
    n_items: int,
    attributes: int,
    item_sizes: Sequence[int],
    rho: float,
    quality: str,
) -> tuple[Sample, dict[str, Any]]:
    """A sample from the fitted model, or from one of the `worlds` in which mastery is a matter of degree."""
    if world != "model":
        number = int(rng.integers(POPULATIONS))
        return _resampled(rng, persons, *_graded_population(world, model, n_items, attributes, rho, number))
    q = blueprint(n_items, attributes, item_sizes) if attributes <= 5 else worlds.random_q(rng, n_items, attributes)
    table = cdm.success_table(q, *rng.uniform(*QUALITIES[quality], size=(2, n_items)), model=model, rng=rng)
    responses = cdm.draw_responses(cdm.draw_profiles(persons, attributes, correlation=rho, rng=rng), table, rng=rng)
    # Each latent group has one profile with none of the attributes that the item does not ask for.
    numbers, digits = np.arange(2**attributes), 2 ** np.arange(attributes)[::-1]
    success = [row[(numbers & ~(own @ digits)) == 0] for row, own in zip(table, q, strict=True)]
    return _described(
        Sample(responses, q, model), np.concatenate([p[[0, -1]] if model == "dina" else p for p in success])
    )


def generate_real(
    rng: np.random.Generator, *, data_set: str, model: str, persons: int
) -> tuple[Sample, dict[str, Any]]:
    """Persons drawn with replacement from real data."""
    return _resampled(rng, persons, *_real_population(data_set, model))


def _resampled(
    rng: np.random.Generator, persons: int, population: Sample, success: np.ndarray
) -> tuple[Sample, dict[str, Any]]:
    return _described(Sample(rng.choice(population.responses, persons), population.q, population.model), success)


def _with_truth(population: Sample) -> tuple[Sample, np.ndarray]:
    """Where the model is wrong, what a sample estimates is the model's fit to the whole population."""
    return population, population.fit().solution.probabilities


@cache
def _graded_population(
    world: str, model: str, n_items: int, attributes: int, rho: float, number: int
) -> tuple[Sample, np.ndarray]:
    rng = np.random.default_rng([number, n_items, attributes])
    q = worlds.random_q(rng, n_items, attributes)
    chance = worlds.success(rng, world, worlds.draw_traits(rng, POPULATION // 2, attributes, rho, "none"), q)
    return _with_truth(Sample((rng.random(chance.shape) < chance).astype(np.int8), q, model))


@cache
def _real_population(data_set: str, model: str) -> tuple[Sample, np.ndarray]:
    if "STUDYRUNNER_DATA" not in os.environ:
        raise ValueError("Set STUDYRUNNER_DATA to a folder with NAME/responses.csv and NAME/q.csv for each data set.")
    data = read(*(Path(os.environ["STUDYRUNNER_DATA"], data_set, name) for name in ("responses.csv", "q.csv")))
    return _with_truth(Sample(data.responses, data.q, model))


def _results(fit: cdm.Fit) -> dict[str, Any]:
    table = fit.table("probabilities")
    columns = {name: table[name] for name in ("se", "lower", "upper")}
    return {"target": _targets(len(table["se"])), "estimate": table["probability"], **columns}


def em(data: Sample, *, standard_errors: str | None = None) -> dict[str, Any]:
    return _results(data.fit(standard_errors=standard_errors))


def mcmc(data: Sample, rng: np.random.Generator, *, draws: int, burn_in: int) -> dict[str, Any]:
    fit = data.fit(estimator="mcmc", draws=draws, burn_in=burn_in, chains=1, rng=rng)
    if not fit.converged:
        warnings.warn("no convergence", stacklevel=1)
    return _results(fit)
