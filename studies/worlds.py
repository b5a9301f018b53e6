"""Two groups in worlds where mastery is discrete or a matter of degree, and in real data whose truth is constructed."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, ndtr, ndtri

from studyrunner import cdm
from studyrunner.files.read import read

WHOLE = "data set"  # the target that stands for all fair items at once
SHARES_TAUGHT = {"untaught": 0.0, "rarely_taught": 0.02, "all_taught": 1.0}


@dataclass(frozen=True)
class Sitting:
    responses: np.ndarray  # (persons, items), −1 where missing
    q: np.ndarray
    group: np.ndarray  # 0 is the reference group, and 1 the focal one
    is_fair: np.ndarray  # (items,)


def random_q(rng: np.random.Generator, items: int, attributes: int) -> np.ndarray:
    """Each attribute twice alone, then rows of one, two or three attributes drawn at random."""
    sizes = rng.choice([1, 2, 3], size=(items - 2 * attributes, 1), p=[0.3, 0.5, 0.2])
    order = rng.random((len(sizes), attributes)).argsort(axis=1)
    return np.vstack([np.tile(np.eye(attributes, dtype=bool), (2, 1)), order < sizes])


def draw_traits(rng: np.random.Generator, persons: int, attributes: int, correlation: float, gap: str) -> np.ndarray:
    """Standard normal traits (2 × persons, attributes), mastered where above zero. The focal group is last.

    Its traits are lower by 0.5 (`all`), or its first is lower by 0.6 (`one`), or its first is moved so that a given
    share masters it. For a share of 0 or 1, each person keeps their rank within that half of the distribution.
    """
    common, own = rng.normal(size=(2 * persons, 1)), rng.normal(size=(2 * persons, attributes))
    traits = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
    focal = traits[persons:]
    if gap == "all":
        focal -= 0.5
    elif gap == "one":
        focal[:, 0] -= 0.6
    elif gap in SHARES_TAUGHT:
        share = SHARES_TAUGHT[gap]
        focal[:, 0] = focal[:, 0] + ndtri(share) if 0 < share < 1 else ndtri((share + ndtr(focal[:, 0])) / 2)
    elif gap != "none":
        raise ValueError(f"There is no gap {gap!r}.")
    return traits


def success(rng: np.random.Generator, world: str, traits: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Each person's chance on each item, (persons, items), from item parameters drawn anew."""
    if world == "dina":
        guess, slip = rng.uniform(0.1, 0.3, size=(2, len(q)))
        return np.where((traits <= 0) @ q.T, guess, 1 - slip)
    if world == "graded":
        slope, difficulty = rng.uniform(1.2, 2.2, len(q)), rng.normal(0, 0.6, len(q))
        return expit(slope * (traits @ q.T / q.sum(axis=1) - difficulty))
    if world == "product":
        slope, difficulty = rng.uniform(1.2, 2.2, q.shape), rng.normal(0, 0.6, q.shape)
        parts = (expit(a[row] * (traits[:, row] - b[row])) for a, b, row in zip(slope, difficulty, q, strict=True))
        return 0.15 + 0.85 * np.column_stack([part.prod(axis=1) for part in parts])
    raise ValueError(f"There is no world {world!r}.")


def _with_dif(
    rng: np.random.Generator, responses: np.ndarray, q: np.ndarray, group: np.ndarray, dif_items: int, dif_loss: float
) -> tuple[Sitting, dict[str, Any]]:
    """On some items, a share `dif_loss` of the focal group's right answers become wrong."""
    is_fair = rng.permutation(len(q)) >= dif_items
    is_lost = (group[:, None] == 1) & ~is_fair & (responses == 1) & (rng.random(responses.shape) < dif_loss)
    sitting = Sitting(np.where(is_lost, 0, responses).astype(np.int8), q, group, is_fair)
    unit = ["item"] * len(q) + [WHOLE]
    return sitting, {"target": _targets(len(q)), "is_null": [*is_fair.tolist(), True], "unit": unit}


def generate(
    rng: np.random.Generator,
    *,
    world: str,
    gap: str,
    persons: int,
    attributes: int,
    items: int,
    correlation: float,
    dif_items: int,
    dif_loss: float,
) -> tuple[Sitting, dict[str, Any]]:
    """A simulated test, with `persons` in each group."""
    q = random_q(rng, items, attributes)
    chance = success(rng, world, draw_traits(rng, persons, attributes, correlation, gap), q)
    return _with_dif(rng, rng.random(chance.shape) < chance, q, np.repeat([0, 1], persons), dif_items, dif_loss)


@cache
def _real(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Responses, the Q-matrix, and each item's task. Items such as M031346A and M031346B are parts of one."""
    if "STUDYRUNNER_DATA" not in os.environ:
        raise ValueError("Set STUDYRUNNER_DATA to a folder that holds NAME/responses.csv and NAME/q.csv for each set.")
    folder = Path(os.environ["STUDYRUNNER_DATA"], name)
    data = read(folder / "responses.csv", folder / "q.csv")
    tasks = [re.sub(r"(?<=\d)[A-Z]$", "", item) for item in data.items]
    return data.responses, data.q, np.array([list(dict.fromkeys(tasks)).index(task) for task in tasks])


def split_real(
    rng: np.random.Generator, *, data_set: str, gap: str, dif_items: int, dif_loss: float
) -> tuple[Sitting, dict[str, Any]]:
    """Real answers, of which a fifth of the tasks are set aside. The others are fair to groups formed without them.

    A person's group is a coin toss (`none`), or whether their standardised score on the items set aside, plus
    standard normal noise, is below zero (`all`). A task's parts go together: one that stayed would have more in
    common with the group than proficiency, and so would not be fair.
    """
    responses, q, task = _real(data_set)
    aside = (rng.permutation(task.max() + 1) < (task.max() + 1) // 5)[task]
    scored = np.ma.masked_less(responses[:, aside], 0)
    score = (scored - scored.mean(axis=0)).mean(axis=1).filled(0)
    group = ({"none": 0, "all": 1}[gap] * score / score.std() + rng.normal(size=len(score)) < 0).astype(int)
    kept = q[~aside]
    return _with_dif(rng, responses[:, ~aside], kept[:, kept.any(axis=0)], group, dif_items, dif_loss)


def detect(sitting: Sitting, *, methods: Sequence[str]) -> dict[str, Any]:
    """Each item's test, and for the data set the least adjusted p-value of its fair items.

    `is_flagged` is after Holm's adjustment. `is_classed` says whether DIF was classed above negligible, and for the
    data set whether any fair item's was.
    """
    table = cdm.dif(sitting.responses, sitting.q, sitting.group, methods=methods).columns()
    classes = table.get("dif_class", np.full(len(table["item"]), None))
    p_value, adjusted, is_classed = (
        column.reshape(len(methods), -1)
        for column in (table["p_value"], table["p_adjusted"], np.isin(classes, ["moderate", "large"]))
    )
    least = np.nanmin(adjusted[:, sitting.is_fair], axis=1, initial=1)
    return {
        "target": _targets(len(sitting.q)) * len(methods),
        "method": np.repeat(methods, len(sitting.q) + 1),
        "p_value": np.column_stack([p_value, least]).ravel(),
        "is_flagged": np.column_stack([adjusted, least]).ravel() < 0.05,
        "is_classed": np.column_stack([is_classed, is_classed[:, sitting.is_fair].any(axis=1)]).ravel(),
    }


def _targets(items: int) -> list[str]:
    return [*(f"item{j + 1:03}" for j in range(items)), WHOLE]
