"""Tests of items and persons in samples of schools, with informative weights, and with partial credit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import hadamard
from scipy.special import ndtri

from studyrunner import cdm

DESIGNS = ("none", "weights", "cluster", "jackknife", "balanced")
FAY = 0.5
ROWS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]])


@dataclass(frozen=True)
class Sample:
    scores: np.ndarray  # (persons, items)
    q: np.ndarray  # (items, attributes), as it is fitted
    declared: dict[str, Any]  # what `fit` is told of the sample
    is_sound: np.ndarray  # (steps,)


def shared_normal(rng: np.random.Generator, school: np.ndarray, columns: int, share: float) -> np.ndarray:
    """(persons, columns): standard normal, with the intraclass correlation `share`."""
    of_schools = rng.normal(size=(school.max() + 1, columns))
    return np.sqrt(share) * of_schools[school] + np.sqrt(1 - share) * rng.normal(size=(len(school), columns))


def declarations(design: str, weight: np.ndarray, school: np.ndarray) -> dict[str, Any]:
    """The keywords of `fit`. Neighbouring schools make a zone."""
    zone, half = np.divmod(school, 2)
    signs = hadamard(2 ** int(zone.max() + 1).bit_length())[1:][zone] * (2 * half - 1)[:, None]
    keywords: dict[str, dict[str, Any]] = {
        "none": {},
        "weights": {"weight": weight},
        "cluster": {"weight": weight, "cluster": school},
        "jackknife": {"weight": weight, "jackknife": (zone, half)},
        "balanced": {"weight": weight, "replicate_weights": weight[:, None] * (1 + (1 - FAY) * signs), "fay": FAY},
    }
    return keywords[design]


def generate(
    rng: np.random.Generator,
    *,
    design: str,
    schools: int,
    pupils: int,
    icc: float,
    item_icc: float,
    steps: int,
    wrong: int,
) -> tuple[Sample, dict[str, Any]]:
    """Eighteen DINA items on three attributes. The last six have `steps` steps, and `wrong` rows lack an attribute.

    Under a design, a pupil with under half of the highest score is kept a third as often as the others, and has three
    times the weight. So the weights depend on the answers themselves, and no model of the sample alone fits.
    """
    if design not in DESIGNS:
        raise ValueError(f"design must be one of {', '.join(DESIGNS)}, not {design!r}")
    q, counts = np.tile(ROWS, (3, 1)), np.repeat([1, steps], [12, 6])
    item, school = np.repeat(np.arange(len(q)), counts), np.repeat(np.arange(schools), pupils)
    traits = shared_normal(rng, school, 4, icc)
    profiles = traits[:, :1] + traits[:, 1:] > 0  # the traits correlate 0.5
    guess, slip = rng.uniform(0.1, 0.3, size=(2, len(item)))
    success = np.where(profiles @ q[item].T == q[item].sum(axis=1), 1 - slip, guess)
    passed = shared_normal(rng, school, len(item), item_icc) < ndtri(success)
    scores = np.column_stack([passed[:, item == j].cumprod(axis=1).sum(axis=1) for j in range(len(q))])
    weight = np.where((scores.sum(axis=1) < len(item) / 2) & (design != "none"), 3.0, 1.0)
    kept = rng.random(len(weight)) < 1 / weight
    faulty = [17, 3][:wrong]
    q[faulty, 1] = 0
    declared = declarations(design, weight[kept], school[kept]) | {"partial_credit": steps > 1}
    targets = ["wrong_item", "wrong_row"] if wrong else ["pair", "any_pair", "person"]
    sample = Sample(scores[kept], q, declared, ~np.isin(item, faulty))
    return sample, {"target": ["sound_item", "any_sound_item", "any_sound_row", *targets]}


def checks(data: Sample, rng: np.random.Generator, *, resamples: int) -> dict[str, Any]:
    """The share of each kind of test that rejects. Pairs and persons are tested only where every item is sound."""
    fit, sound = cdm.fit(data.scores, data.q, **data.declared), data.is_sound
    items = cdm.item_fit(fit, resamples=resamples, rng=rng).columns()
    changed = cdm.qcheck(fit).columns()["flagged"]
    shares = {
        "sound_item": np.mean(items["p_value"][sound] < 0.05),
        "any_sound_item": items["flagged"][sound].any(),
        "any_sound_row": changed[sound].any(),
    }
    if sound.all():
        pairs = cdm.pair_residuals(fit).columns()
        shares["pair"] = np.mean(pairs["p_value"][~np.isnan(pairs["p_value"])] < 0.05)
        shares["any_pair"] = pairs["flagged"].any()
        shares["person"] = cdm.person_fit(fit, resamples=2000, rng=rng).share_flagged
    else:
        shares["wrong_item"], shares["wrong_row"] = items["flagged"][~sound].mean(), changed[~sound].mean()
    return {"target": list(shares), "share": np.array(list(shares.values()), dtype=float)}


def ignoring_the_design(data: Sample, rng: np.random.Generator, *, resamples: int) -> dict[str, Any]:
    """The default test of items, told nothing of the weights or the schools."""
    fit = cdm.fit(data.scores, data.q, partial_credit=data.declared["partial_credit"])
    p_values = cdm.item_fit(fit, resamples=resamples, rng=rng).columns()["p_value"]
    return {"target": ["sound_item"], "share": [np.mean(p_values[data.is_sound] < 0.05)]}
