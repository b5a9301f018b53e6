"""Classifying persons by the ideal response pattern that is nearest to their answers: NPC and GNPC."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from studyrunner.cdm.data import MISSING, Data, check, check_new
from studyrunner.cdm.models.design import MAX_TABLE
from studyrunner.cdm.models.profiles import every_profile, labels, reduced_numbers
from studyrunner.cdm.results import Columns, Result
from studyrunner.errors import UserError
from studyrunner.phrases import counted

CHOICES = {"method": ("gnpc", "npc"), "rule": ("dina", "dino"), "distance": ("hamming", "weighted")}
LEAST_VARIANCE = 0.05 * 0.95  # of an item, so that its weight stays finite; as in the R package NPCD
TIE = 1e-9  # distances that differ by less are equal but for rounding
TILE = 2**18  # distances, or answers, that are held at once


@dataclass(frozen=True, repr=False)
class Classification(Result):
    """The result of `classify`. A person with no answers has no profile: a row of False, with a distance of NaN."""

    data: Data
    method: str
    profile: np.ndarray  # (persons, attributes), bool
    distance: np.ndarray  # (persons,): to the ideal responses of that profile
    tied: np.ndarray  # (persons,), bool: whether another profile is as near
    ideal: np.ndarray  # (items, 2 ** attributes): the ideal responses, laid out as `success_table` is
    iterations: int  # the times that GNPC estimated its weights
    notes: tuple[str, ...]

    @property
    def answered(self) -> np.ndarray:
        """(persons,), bool: who gave any answer."""
        return ~np.isnan(self.distance)

    @property
    def headline(self) -> str:
        persons = counted(int(self.answered.sum()), "person")
        return f"{self.method.upper()} classified {persons}, {self.tied.sum():,} of them by the rule for ties."

    def columns(self) -> Columns:
        return {
            "id": np.arange(1, len(self.profile) + 1) if self.data.ids is None else self.data.ids,
            "profile": np.where(self.answered, labels(self.profile).astype(object), np.array(None)),
            "distance": self.distance,
            "tied": self.tied,
        }


def classify(
    responses: Any,
    q: Any = None,
    method: str = "gnpc",
    *,
    rule: str = "dina",
    distance: str = "hamming",
    rng: Any = None,
) -> Classification:
    """Give each person the profile whose ideal responses are nearest to their answers, with no model fitted.

    Parameters
    ----------
    responses : array or data frame, (persons, items)
        0, 1 or missing. Sums run over the items that a person answered.
    q : array or data frame, (items, attributes)
        The Q-matrix. Data from `read` hold their own.
    method : {"gnpc", "npc"}
        The general nonparametric classification, or the one with a fixed rule, from which GNPC also starts.
    rule : {"dina", "dino"}
        Whether NPC's ideal response is 1 for a person with all of an item's attributes, or with any.
    distance : {"hamming", "weighted"}
        Whether NPC counts every item alike, or weights it by the inverse of its variance.
    rng : seed or generator, optional
        With one, ties are broken by lot, as the authors break them. Without, the profile with fewest attributes is
        taken, and of several such the first in binary order, so that the result is the same on every call.

    Returns
    -------
    Classification
        Its `profile` is an array (persons, attributes), and `tied` says for whom the rule for ties decided.

    Notes
    -----
    NPC minimises Σⱼ vⱼ |xⱼ − ηⱼ(α)| over the profiles α, where ηⱼ(α) is the rule's ideal response. The weight vⱼ is 1,
    or 1 / (p̄ⱼ (1 − p̄ⱼ)), with the item's share of right answers p̄ⱼ kept between 0.05 and 0.95.

    GNPC minimises Σⱼ (xⱼ − ηⱼʷ(α))², where ηʷ = w η^DINA + (1 − w) η^DINO has a weight w for each item and reduced
    profile. So ηʷ is 0 with none of the item's attributes and 1 with all, and between them the least-squares w makes it
    the share of right answers among the persons who now have that reduced profile. If none of them answered the item,
    it is the rule's ideal response. Weights and profiles are updated in turn until nobody moves. A person moves only
    to a profile that is strictly nearer, so the total distance falls at every step and the iteration ends.

    References
    ----------
    Chiu, C.-Y., & Douglas, J. (2013). A nonparametric approach to cognitive diagnosis by proximity to ideal response
    patterns. Journal of Classification, 30, 225–250.

    Chiu, C.-Y., Sun, Y., & Bian, Y. (2018). Cognitive diagnosis for small educational programs: The general
    nonparametric classification method. Psychometrika, 83, 355–375.

    Examples
    --------
    >>> cdm.classify([[1, 0, 0], [1, 1, 1]], [[1, 0], [0, 1], [1, 1]], "npc").profile.astype(int).tolist()
    [[1, 0], [1, 1]]
    >>> cdm.classify(responses, q).profile.shape
    (1000, 3)
    """
    method, rule, distance = _choice("method", method), _choice("rule", rule), _choice("distance", distance)
    data = check(responses, q)
    if data.steps or data.levels or data.survey:
        what = "partial credit" if data.steps else "attributes with levels" if data.levels else "a survey design"
        raise UserError(f"NPC and GNPC are not defined for {what}. Use cdm.fit, and then cdm.score.")
    if data.ids is not None:  # `check` may have left out persons with no answers, whose rows must stay
        data = check_new(responses, data.q, data.items, data.attributes)
    x, (items, attributes) = data.responses, data.q.shape
    if items * 2**attributes > MAX_TABLE:
        raise UserError(
            f"{items} items by {2**attributes:,} profiles is past the limit of {MAX_TABLE:,}. "
            "Classify from parts of the test."
        )
    profiles = every_profile(attributes)
    order = np.argsort(profiles.sum(axis=1), kind="stable")  # of equally near profiles, the first in this order wins
    reduced = reduced_numbers(data.q, profiles[order])
    has_all, has_any = reduced == 2 ** data.q.sum(axis=1) - 1, reduced > 0
    ideal = by_rule = (has_all if rule == "dina" else has_any).astype(float)
    lots = np.zeros(len(x)) if rng is None else np.random.default_rng(rng).random(len(x))
    nearest, least, tied = _nearest(x, ideal, _item_weights(x) if distance == "weighted" else 1.0, lots)
    iterations, has_moved = 0, method == "gnpc"
    while has_moved:
        ideal = _weighted_ideal(x, nearest, reduced, has_any & ~has_all, by_rule)
        before, (nearest, least, tied) = nearest, _nearest(x, ideal, 1.0, lots, nearest)
        iterations, has_moved = iterations + 1, bool((nearest != before).any())
    silent = x.max(axis=1) == MISSING
    nearest[silent], least[silent], tied[silent] = 0, np.nan, False
    profile = profiles[order].astype(bool)[nearest]
    return Classification(data, method, profile, least, tied, ideal[np.argsort(order)].T, iterations, data.notes)


def _choice(name: str, value: object) -> str:
    if (key := str(value).lower()) not in CHOICES[name]:
        raise UserError(f"There is no {name} {value!r}. Choose {' or '.join(CHOICES[name])}.")
    return key


def _item_weights(x: np.ndarray) -> np.ndarray:
    right = (x == 1).sum(axis=0) / np.maximum((x != MISSING).sum(axis=0), 1)
    return 1 / np.maximum(right * (1 - right), LEAST_VARIANCE)


def _nearest(
    x: np.ndarray, ideal: np.ndarray, weights: np.ndarray | float, lots: np.ndarray, current: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each person's nearest row of `ideal` (profiles, items), the distance to it, and whether another is as near.

    Of n equally near rows a person keeps the `current` one, and otherwise takes number ⌊lot × n⌋.
    """
    costs = np.hstack([weights * (1 - ideal) ** 2, weights * ideal**2]).T
    nearest, least, tied = np.empty(len(x), np.intp), np.empty(len(x)), np.empty(len(x), bool)
    step = max(TILE // max(costs.shape), 1)
    for first in range(0, len(x), step):
        rows = slice(first, first + step)
        distances = np.hstack([x[rows] == 1, x[rows] == 0], dtype=float) @ costs
        least[rows] = distances.min(axis=1)
        is_nearest = distances <= least[rows, None] + TIE
        counts = is_nearest.sum(axis=1)
        best = np.nonzero(is_nearest)[1][counts.cumsum() - counts + (lots[rows] * counts).astype(np.intp)]
        if current is not None:
            best = np.where(is_nearest[np.arange(len(best)), current[rows]], current[rows], best)
        nearest[rows], tied[rows] = best, counts > 1
    return nearest, least, tied


def _weighted_ideal(
    x: np.ndarray, nearest: np.ndarray, reduced: np.ndarray, is_partial: np.ndarray, by_rule: np.ndarray
) -> np.ndarray:
    """(profiles, items), as the last three arguments are: the share of right answers in each partial latent group."""
    ideal = by_rule.copy()
    for item in np.flatnonzero(is_partial.any(axis=0)):
        groups = reduced[:, item]
        counts = np.bincount(3 * groups[nearest] + x[:, item] - MISSING, minlength=3 * (groups.max() + 1))
        _, wrong, right = counts.reshape(-1, 3)[groups].T
        np.divide(right, right + wrong, out=ideal[:, item], where=is_partial[:, item] & (right + wrong > 0))
    return ideal
