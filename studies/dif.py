"""Groups that take one test, on which a few items have DIF and some may ask for other attributes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from studyrunner import cdm

FEW = 2  # an item with more attributes than this has many
FOCAL = "focal group"


@dataclass(frozen=True)
class Sitting:
    responses: np.ndarray  # (persons, items)
    q: np.ndarray  # the one that the analysis uses
    group: np.ndarray  # 0 is the reference group, and the last is the focal one
    profiles: np.ndarray  # (persons, attributes): the truth


@cache
def blueprint(test: str, attributes: int) -> np.ndarray:
    """An item for `every_set` of attributes; or a `ring`: each attribute twice alone, in a pair and in a triple."""
    if test == "every_set":
        rows = [row for n in range(attributes) for row in combinations(range(attributes), n + 1)]
    elif test == "ring":
        spans = (0,), (0,), (0, 1), (0, 1, 3)
        rows = [tuple((first + step) % attributes for step in span) for span in spans for first in range(attributes)]
    else:
        raise ValueError(f"test must be every_set or ring, not {test!r}")
    return np.array([[k in row for k in range(attributes)] for row in rows])


def flipped(rng: np.random.Generator, q: np.ndarray, eligible: np.ndarray, flips: int) -> np.ndarray:
    """`q` with some entries of its eligible rows flipped. A draw that empties a row is made again."""
    entries = np.flatnonzero(np.repeat(eligible, q.shape[1]))
    for _ in range(10_000):
        altered = q.copy()
        altered.flat[rng.choice(entries, flips, replace=False)] ^= True
        if altered.any(axis=1).all():
            return altered
    raise ValueError(f"{flips} flips all but always leave an item with no attribute. Ask for fewer.")


def generate(
    rng: np.random.Generator,
    *,
    persons: int,
    attributes: int,
    test: str,
    correlation: float,
    mastery: float,
    lowest: float,
    highest: float,
    dif_items: int,
    delta_guess: float,
    delta_slip: float,
    groups: int = 2,
    correlation_across: float | None = None,
    focal_loss: float | Sequence[float] = 0.0,
    misspecified_group: str = "none",
    misspecified_items: str = "none",
    flips: int = 0,
    altered_q: str = "generates",
    fixed_draw: int = 0,
    classified: bool = False,
) -> tuple[Sitting, dict[str, Any]]:
    """The design of Svetina and others (2018), with `persons` in each group. Only the last group differs.

    `focal_loss` lowers its share of masters, of all attributes or of each. `correlation_across` holds between an
    odd and an even attribute. `altered_q` either `generates` the affected groups' data or `analyses` everyone's.
    A `fixed_draw` other than 0 is a seed for one set of item parameters, DIF items and flips in all replications.
    The targets are the items, and if it is to be `classified`, the focal group.
    """
    q = blueprint(test, attributes)
    draw = np.random.default_rng(fixed_draw) if fixed_draw else rng
    guess, slip = draw.uniform(lowest, highest, size=(2, len(q)))
    has_dif = draw.permutation(len(q)) < (dif_items if delta_guess or delta_slip else 0)
    few = q.sum(axis=1) <= FEW
    eligible = {"none": None, "random": np.ones(len(q), bool), "few": few, "many": ~few}[misspecified_items]
    altered = q if eligible is None else flipped(draw, q, eligible, flips)
    analysed, other = {"generates": (q, altered), "analyses": (altered, q)}[altered_q]
    reference_q, focal_q = {"none": (analysed,) * 2, "both": (other,) * 2, "focal": (analysed, other)}[
        misspecified_group
    ]

    is_across = np.add.outer(range(attributes), range(attributes)) % 2 == 1
    matrix = correlation if correlation_across is None else np.where(is_across, correlation_across, correlation)
    reference = cdm.draw_profiles((groups - 1) * persons, attributes, correlation=matrix, mastery=mastery, rng=rng)
    focal = cdm.draw_profiles(
        persons, attributes, correlation=matrix, mastery=np.subtract(mastery, focal_loss), rng=rng
    )
    responses = [
        cdm.simulate(reference, reference_q, guess, slip, rng=rng),
        cdm.simulate(focal, focal_q, guess + delta_guess * has_dif, slip + delta_slip * has_dif, rng=rng),
    ]
    group = np.repeat(np.arange(groups), persons)
    targets = {
        "target": _items(len(q)),
        "is_null": (~has_dif).tolist(),
        "item_attributes": np.where(few, "few", "many").tolist(),
        "q_altered": (altered != q).any(axis=1).tolist(),
    }
    if classified:
        targets = {name: [*column, FOCAL if name == "target" else None] for name, column in targets.items()}
    return Sitting(np.concatenate(responses), analysed, group, np.concatenate([reference, focal])), targets


def detect(sitting: Sitting, *, methods: Sequence[str], keep: Sequence[str] = ()) -> dict[str, Any]:
    """The named DIF methods, with the columns of effects to `keep`."""
    result = cdm.dif(sitting.responses, sitting.q, sitting.group, methods=methods)
    for note in result.notes:
        if "converge" in note:
            warnings.warn(note, stacklevel=1)
    count = len(sitting.q)
    columns: dict[str, Any] = {
        "target": _items(count) * len(methods),
        "method": [name for name in methods for _ in range(count)],
    }
    for column in ("statistic", "p_value", *keep):
        parts = [result.methods[name].get(column, np.full(count, np.nan)) for name in methods]
        columns[column] = np.concatenate(parts)
    return columns


def classification(sitting: Sitting, *, pooled: bool) -> dict[str, Any]:
    """The share of the focal group's attributes that are classified rightly, by a fit to everyone or to it alone."""
    is_focal = sitting.group == sitting.group[-1]
    structure = "free" if is_focal.sum() >= 2 ** sitting.q.shape[1] else "higher_order"
    fit = cdm.fit(sitting.responses[is_focal | pooled], sitting.q, structure=structure, starts=1)
    mastered = cdm.score(fit.calibration, sitting.responses[is_focal]).mastery > 0.5
    return {"target": FOCAL, "estimate": (mastered == sitting.profiles[is_focal]).mean()}


def _items(count: int) -> list[str]:
    return [f"item{j + 1:02}" for j in range(count)]
