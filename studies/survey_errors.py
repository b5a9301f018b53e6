"""Samples of schools with informative weights, and the intervals of a fit to two groups under each kind of errors."""

from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import hadamard
from scipy.special import expit, ndtr, stdtrit

from studyrunner import cdm

Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 4 + [[1, 1, 0], [0, 1, 1], [1, 0, 1]] * 2, bool)
GUESS, SLIP = np.linspace(0.1, 0.3, len(Q)), np.linspace(0.3, 0.1, len(Q))
SLOPE, DIFFICULTY = np.linspace(1.2, 2.2, len(Q)), np.resize([-0.6, 0, 0.6, 0.3, -0.3], len(Q))
GAP = np.array([0, -0.2, -0.4])  # the second group's traits, less the first's
PUPILS = 25  # in a school
BETWEEN = np.sin(0.2 * np.pi / 2)  # the schools' share of a trait's variance that gives mastery a correlation of 0.2
COMMON = 0.3  # the share of a trait's variance that is a pupil's general ability
ITEM_CORRELATION = 0.05  # within a school and a latent group, as what was taught differs
TILT = 0.4  # in SDs: how far the sampled schools, and the sampled pupils within them, lie above the population
POPULATION = 1_000_000  # persons, whose fit stands for the truth where no DINA model is true
FAY = 0.5

PARAMETERS = np.repeat(["item", "mastery", "difference"], [2 * len(Q), 2 * len(GAP), len(GAP)])
TARGETS = [f"{parameter} {number}" for number, parameter in enumerate(PARAMETERS, 1)]


def draw(rng: np.random.Generator, world: str, schools: int, is_complex: bool) -> dict[str, np.ndarray]:
    """In a simple sample, every pupil comes from another school, and the weights are equal."""
    persons, tilt = schools * PUPILS, TILT * is_complex
    school = np.arange(persons) // (PUPILS if is_complex else 1)
    count = school[-1] + 1
    of_school, of_pupil = rng.normal(tilt, 1, count)[school], rng.normal(tilt, 1, persons)
    group = rng.random(persons) < rng.beta(2, 2, count)[school]
    traits = np.sqrt(1 - BETWEEN - COMMON) * rng.normal(size=(persons, len(GAP))) + np.outer(group, GAP)
    traits += (np.sqrt(BETWEEN) * of_school + np.sqrt(COMMON) * of_pupil)[:, None]
    if world == "dina":
        size = 1 / ITEM_CORRELATION - 1
        guess, slip = (rng.beta(size * p, size * (1 - p), (count, len(Q)))[school] for p in (GUESS, SLIP))
        success = np.where((traits <= 0) @ Q.T, guess, 1 - slip)
    else:
        success = expit(SLOPE * (traits @ Q.T / Q.sum(axis=1) - DIFFICULTY))
    responses = (rng.random(success.shape) < success).astype(np.int8)
    # The weight is the population's density over the sample's.
    weight = np.exp(-tilt * (of_school + of_pupil))
    return {"responses": responses, "group": group.astype(int), "school": school, "weight": weight}


@cache
def truth(world: str) -> np.ndarray:
    if world == "dina":
        return np.concatenate([GUESS, SLIP, np.full(len(GAP), 0.5), ndtr(GAP), ndtr(GAP) - 0.5])
    everyone = draw(np.random.default_rng(0), world, POPULATION // PUPILS, is_complex=False)
    return analyse(everyone, errors="none")["estimate"]


def generate(rng: np.random.Generator, *, world: str, schools: int, sample: str) -> tuple[Any, dict[str, Any]]:
    known = {"target": TARGETS, "truth": truth(world), "parameter": PARAMETERS}
    is_null = np.array(TARGETS) == TARGETS[-len(GAP)]
    return draw(rng, world, schools, sample == "complex"), known | {"is_null": is_null & (world == "dina")}


def declared(data: dict[str, np.ndarray], errors: str) -> dict[str, Any]:
    """Neighbouring schools are the two halves of a zone."""
    weight, (zone, half) = data["weight"], np.divmod(data["school"], 2)
    if errors == "fay":
        signs = hadamard(2 ** int(zone.max() + 1).bit_length())[zone + 1] * (2 * half[:, None] - 1)
        return {"weight": weight, "replicate_weights": weight[:, None] * (1 + (1 - FAY) * signs), "fay": FAY}
    designs: dict[str, dict[str, Any]] = {
        "none": {},
        "weights": {"weight": weight},
        "clusters": {"weight": weight, "cluster": data["school"]},
        "jackknife": {"weight": weight, "jackknife": (zone, half)},
    }
    return designs[errors]


def analyse(data: dict[str, np.ndarray], *, errors: str) -> dict[str, Any]:
    fit = cdm.fit(data["responses"], Q, group=data["group"], **declared(data, errors))
    items, groups, differences = (fit.table(name) for name in ("items", "groups", "differences"))
    of_items, se = np.append(items["guess"], items["slip"]), np.append(items["guess_se"], items["slip_se"])
    reach = stdtrit(fit.survey.df if fit.survey else np.inf, 0.975) * se
    return {
        "target": TARGETS,
        "estimate": np.concatenate([of_items, groups["mastery"], differences["difference"]]),
        "se": np.concatenate([se, groups["mastery_se"], differences["se"]]),
        "lower": np.concatenate([of_items - reach, groups["lower"], differences["lower"]]),
        "upper": np.concatenate([of_items + reach, groups["upper"], differences["upper"]]),
        "p_value": np.append(np.full(len(TARGETS) - len(GAP), np.nan), differences["p_value"]),
    }
