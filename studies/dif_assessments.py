"""DIF in assessments as they are: pupils sampled from schools with unequal chances, and items with partial credit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import hadamard
from scipy.special import expit, logit, ndtr

from studyrunner import cdm

WHOLE = "data set"  # the target that stands for all fair items at once
ATTRIBUTES, CORRELATION, INTRACLASS = 3, 0.6, 0.2
# By these, the last group's traits are lower.
GAPS: dict[str, list[float]] = {"none": [0, 0, 0], "all": [0.5, 0.5, 0.5], "one": [0.6, 0, 0]}
ROWS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
FAY = 0.5


@dataclass(frozen=True)
class Sitting:
    scores: np.ndarray  # (persons, items)
    q: np.ndarray
    group: np.ndarray
    design: dict[str, Any]  # the keywords that declare how the pupils were sampled
    shift: np.ndarray  # (items, steps): the last group's chance less the others'
    mastery: np.ndarray  # (groups, attributes): in the population


def generate(
    rng: np.random.Generator,
    *,
    world: str,
    gap: str,
    items: int,
    steps: int,
    dif_items: int,
    dif_size: float,
    dif_steps: list[int],
    schools: int,
    pupils: int,
    groups: str,
    item_effects: float,
    errors: str,
) -> tuple[Sitting, dict[str, Any]]:
    """About `pupils` from each of the `schools`. With `errors` of `none`, they are a simple random sample instead.

    Able schools and able pupils are oversampled. So are pupils of the last group who pass the first three items, which
    makes those items seem unfair without the weights. `item_effects` is the SD of a school's own logit on each item.
    """
    is_survey = errors != "none"
    school = np.repeat(np.arange(schools), pupils * (3 if is_survey else 1))
    group = {
        "pupils": rng.integers(2, size=len(school)),
        "schools": rng.permutation(np.arange(schools) % 2)[school],
        "few_schools": rng.permutation(np.arange(schools) < schools // 8)[school].astype(int),
        "three": rng.permutation(np.arange(schools) % 3)[school],
    }[groups]
    is_last = group == group.max()
    level = rng.normal(0.4 * is_survey, size=schools)  # a weight of exp(−0.4 × level) takes its mean back to 0
    between = INTRACLASS * is_survey
    traits = np.sqrt(between) * level[school, None] + np.sqrt(CORRELATION - between) * rng.normal(size=(len(school), 1))
    traits = (
        traits + np.sqrt(1 - CORRELATION) * rng.normal(size=(len(school), ATTRIBUTES)) - np.outer(is_last, GAPS[gap])
    )

    q, shift = np.resize(ROWS, (items, ATTRIBUTES)), np.zeros((items, steps))
    shift[np.ix_(rng.permutation(items)[:dif_items], np.array(dif_steps) - 1)] = -dif_size
    logits = _logits(rng, world, traits, q, steps) + rng.normal(0, item_effects, (schools, items, 1))[school]
    chance = dif_size + (1 - dif_size) * expit(logits) + is_last[:, None, None] * shift
    scores = (rng.random(chance.shape) < chance).cumprod(axis=2).sum(axis=2)

    design: dict[str, Any] = {}
    if is_survey:
        inclusion = expit(-0.8 + 0.4 * traits.mean(axis=1) + 0.4 * is_last * ((scores[:, :3] > 0).sum(axis=1) - 1.5))
        kept = rng.random(len(school)) < inclusion
        weight = np.exp(-0.4 * level[school]) / inclusion * np.where((groups == "three") & (group == 0), 5, 1)
        scores, group, design = scores[kept], group[kept], _design(errors, weight[kept], school[kept], schools)
    mastery = ndtr(-np.outer(np.arange(group.max() + 1) == group.max(), GAPS[gap]))
    truth = {"target": _targets(items), "is_null": [*(shift == 0).all(axis=1).tolist(), True]}
    return Sitting(scores, q, group, design, shift, mastery), truth | {"unit": ["item"] * items + [WHOLE]}


def _logits(rng: np.random.Generator, world: str, traits: np.ndarray, q: np.ndarray, steps: int) -> np.ndarray:
    """(persons, items, steps): of passing a step once it is reached."""
    if world == "dina":
        guess, slip = rng.uniform(0.1, 0.3, size=(2, len(q), steps))
        return np.where(((traits <= 0) @ q.T)[..., None], logit(guess), -logit(slip))
    slope, difficulty = rng.uniform(1.2, 2.2, (len(q), steps)), rng.normal(0, 0.6, (len(q), steps))
    return slope * ((traits @ q.T / q.sum(axis=1))[..., None] - difficulty)


def _design(errors: str, weight: np.ndarray, school: np.ndarray, schools: int) -> dict[str, Any]:
    """The schools as clusters; or in pairs, for TIMSS's jackknife or for Fay's balanced replicates."""
    zone, half = np.divmod(school, 2)
    if errors == "cluster":
        return {"weight": weight, "cluster": school}
    if errors == "jackknife":
        return {"weight": weight, "jackknife": (zone, half)}
    signs = hadamard(2 ** (schools // 2).bit_length())[zone + 1] * (2 * half[:, None] - 1)
    return {"weight": weight, "replicate_weights": weight[:, None] * (1 + (1 - FAY) * signs), "fay": FAY}


def detect(sitting: Sitting, *, declared: bool) -> dict[str, Any]:
    """Each item's test, and for the data set the least adjusted p-value of its fair items.

    For an item with DIF, `covers` says whether its interval holds the true effect of the step that is named, and
    `right_step` whether that step has DIF. Unless the design is `declared`, the pupils pass for a simple random sample.
    """
    design, steps = sitting.design if declared else {}, sitting.shift.shape[1]
    table = cdm.dif(sitting.scores, sitting.q, sitting.group, partial_credit=steps > 1, **design).columns()
    step = np.nan_to_num(table.get("step", np.ones(len(sitting.q))), nan=1).astype(int)
    effect, is_fair = sitting.shift[np.arange(len(step)), step - 1], (sitting.shift == 0).all(axis=1)
    if "focal_group" in table:
        effect = effect * (table["focal_group"] == str(sitting.group.max()))
    return {
        "target": _targets(len(step)),
        "p_value": np.append(table["p_value"], np.nanmin(table["p_adjusted"][is_fair], initial=1)),
        "covers": np.append((table["lower"] <= effect) & (effect <= table["upper"]), False),
        "right_step": np.append(effect != 0, False),
    }


def mastery(sitting: Sitting) -> dict[str, Any]:
    """The share of the groups' mastery rates whose intervals hold the population's."""
    table, truth = cdm.dif(sitting.scores, sitting.q, sitting.group, **sitting.design).mastery, sitting.mastery.ravel()
    assert table is not None
    return {"target": WHOLE, "rates_covered": ((table["lower"] <= truth) & (truth <= table["upper"])).mean()}


def _targets(items: int) -> list[str]:
    return [*(f"item{j + 1:02}" for j in range(items)), WHOLE]
