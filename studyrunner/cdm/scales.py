"""Scores and attributes that have more than two values, written as the binary ones that the estimator takes.

An item with partial credit becomes its *steps*, as in the sequential model of Ma and de la Torre (2016). Step s is
passed by a score of s or more, failed by a score of s − 1, and not reached, and so missing, below that.

An attribute with levels becomes one binary attribute for each level that an item asks for, which says that the level
has been reached, and each is a prerequisite of the next. That is the model of Chen and de la Torre (2013).
"""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.frames import MISSING

MAX_SCORE = 12  # above what rubrics use, so that a missing code such as 99 is not taken for a score


@dataclass(frozen=True, repr=False)
class Steps:
    """The steps of an item stand together, in their order. An item that is right or wrong has one."""

    items: tuple[str, ...]
    counts: np.ndarray  # (items,): each one's steps, which is its highest score

    @property
    def item(self) -> np.ndarray:
        """(steps,): each one's item."""
        return np.repeat(np.arange(len(self.items)), self.counts)

    @property
    def first(self) -> np.ndarray:
        """(items,): the column of each one's first step."""
        return self.counts.cumsum() - self.counts

    @property
    def number(self) -> np.ndarray:
        """(steps,): from 1 within each item."""
        return np.arange(self.counts.sum()) - self.first[self.item] + 1

    @property
    def names(self) -> tuple[str, ...]:
        """Such as `item3:2`. An item's only step has the item's name."""
        pairs = zip(self.item, self.number, strict=True)
        return tuple(f"{self.items[j]}:{s}" if self.counts[j] > 1 else self.items[j] for j, s in pairs)

    def split(self, scores: np.ndarray) -> np.ndarray:
        """(persons, steps), int8, from `scores` (persons, items), which may be MISSING."""
        beyond = scores.astype(np.int8)[:, self.item] - (self.number - 1).astype(np.int8)
        return np.ascontiguousarray(beyond.clip(MISSING, 1))

    def scores(self, responses: np.ndarray) -> np.ndarray:
        """(persons, items), int8: the steps passed before the first that was not; MISSING if the first step is."""
        passed = responses == 1
        for step in np.flatnonzero(self.number > 1):
            passed[:, step] &= passed[:, step - 1]
        totals = np.add.reduceat(passed, self.first, axis=1, dtype=np.int8)
        return np.where(responses[:, self.first] == MISSING, np.int8(MISSING), totals)


@dataclass(frozen=True, repr=False)
class Levels:
    """The binary attributes of one attribute stand together, from its lowest level up."""

    attributes: tuple[str, ...]
    attribute: np.ndarray  # (binary attributes,): the attribute that each belongs to
    level: np.ndarray  # (binary attributes,): the level that it says has been reached

    @classmethod
    def of(cls, q: np.ndarray, attributes: tuple[str, ...]) -> "Levels":
        """Those that a Q-matrix of whole numbers asks for."""
        pairs = [(k, level) for k, column in enumerate(q.T) for level in np.unique(column[column > 0]).tolist()]
        return cls(attributes, *np.array(pairs).T)

    @property
    def names(self) -> tuple[str, ...]:
        """Such as `algebra>=2`. An attribute with only the level 1 keeps its name."""
        is_plain = np.bincount(self.attribute, self.level) == 1
        pairs = zip(self.attribute, self.level, strict=True)
        return tuple(self.attributes[k] + ("" if is_plain[k] else f">={level}") for k, level in pairs)

    @property
    def hierarchy(self) -> tuple[tuple[int, int], ...]:
        return tuple((k, k + 1) for k in np.flatnonzero(np.diff(self.attribute) == 0).tolist())

    def binary_q(self, q: np.ndarray) -> np.ndarray:
        """(items, binary attributes), bool: an item sees only whether its own level has been reached."""
        return np.ascontiguousarray(q[:, self.attribute] == self.level)

    def binary_profiles(self, profiles: np.ndarray) -> np.ndarray:
        """(profiles, binary attributes), bool"""
        return profiles[:, self.attribute] >= self.level

    def highest(self, binary: np.ndarray) -> np.ndarray:
        """(rows, attributes): the levels of binary profiles, or of the rows of a binary Q-matrix."""
        return np.maximum.reduceat(binary * self.level, np.unique(self.attribute, return_index=True)[1], axis=1)
