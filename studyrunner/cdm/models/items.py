"""The item models: which profiles an item treats alike, and how its probabilities hang together.

All are constraints on G-DINA (de la Torre, 2011). A *pattern* is a profile on the item's own attributes, as a binary
number with the first attribute highest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np

from studyrunner.cdm._kernels.mstep import BOUND, FREE, IDENTITY, LOG, LOGIT
from studyrunner.errors import UserError

LINKS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    FREE: lambda p: p,
    IDENTITY: lambda p: p,
    LOGIT: lambda p: np.log(p / (1 - p)),
    LOG: np.log,
}


def slope(link: int, p: np.ndarray) -> np.ndarray:
    """The derivative of a probability by its linear predictor."""
    return p * (1 - p) if link == LOGIT else p if link == LOG else np.ones_like(p)


@dataclass(frozen=True)
class Model:
    """`gate` turns a pattern, given the number of attributes, into one of two cells; without it each is its own."""

    gate: Callable[[np.ndarray, int | np.ndarray], np.ndarray] | None = None
    additive: bool = False
    link: int = IDENTITY
    most_attributes: int = 16


MODELS = {
    "dina": Model(gate=lambda pattern, size: pattern == 2**size - 1),
    "dino": Model(gate=lambda pattern, size: pattern > 0),
    "gdina": Model(most_attributes=8),
    "lcdm": Model(link=LOGIT, most_attributes=8),
    "acdm": Model(additive=True, most_attributes=10),
    "llm": Model(additive=True, link=LOGIT, most_attributes=10),
    "rrum": Model(additive=True, link=LOG, most_attributes=10),
}


def model_named(name: str) -> Model:
    if name not in MODELS:
        raise UserError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
    return MODELS[name]


@dataclass(frozen=True)
class Curve:
    """The success probabilities of some cells: link(p) = design × parameters, where rules × parameters ≥ floor."""

    link: int
    design: np.ndarray  # (cells, parameters)
    rules: np.ndarray  # (rules, parameters)
    floor: np.ndarray  # (rules,)
    start: np.ndarray  # (parameters,)

    @cached_property
    def solver(self) -> np.ndarray:
        """(parameters, cells): least squares."""
        return np.linalg.pinv(self.design)

    def parameters(self, p: np.ndarray) -> np.ndarray:
        """The parameters whose cell probabilities are nearest to `p`, on the link's scale."""
        return p if self.link == FREE else LINKS[self.link](p) @ self.solver.T


@dataclass(frozen=True)
class ItemCurve(Curve):
    model: str
    size: int  # attributes that the item asks for
    cell: np.ndarray  # (2 ** size,): the cell of each pattern that can occur
    patterns: np.ndarray  # (cells,): the pattern of each cell; for a gate, none and all of the attributes

    @cached_property
    def mastered(self) -> np.ndarray:
        """(cells, size): `patterns` as rows of 0 and 1."""
        return bits(self.patterns, self.size)

    @cached_property
    def effects(self) -> tuple[list[list[int]], np.ndarray]:
        """The attributes of the intercept and of each effect, and the matrix that gives them from linear predictors."""
        if len(self.start) < len(self.patterns):
            return np.eye(self.size + 1, self.size, -1, dtype=int).tolist(), self.solver
        order = np.lexsort((-self.patterns, self.mastered.sum(axis=1)))
        within = self.patterns[:, None] & self.patterns == self.patterns
        return self.mastered[order].tolist(), np.linalg.inv(within)[order]

    def terms(self, attributes: Sequence[str]) -> list[str]:
        joint = "|" if self.model == "dino" else ":"
        return [joint.join(compress(attributes, row)) or "intercept" for row in self.effects[0]]


def bits(values: np.ndarray, size: int) -> np.ndarray:
    """Profiles or patterns as rows of 0 and 1."""
    return values[:, None] >> np.arange(size - 1, -1, -1) & 1


def numbers(rows: np.ndarray) -> np.ndarray:
    """Rows of 0 and 1 as binary numbers."""
    return rows @ (1 << np.arange(rows.shape[-1] - 1, -1, -1))


def labels(rows: np.ndarray) -> np.ndarray:
    """Rows of 0 and 1 as text, such as `0110`."""
    return np.ascontiguousarray(rows + ord("0"), dtype=np.uint32).view(f"U{rows.shape[1]}").ravel()


@lru_cache(maxsize=512)
def item_curve(name: str, size: int, monotone: bool = False, possible: tuple[int, ...] | None = None) -> ItemCurve:
    """The curve of an item with `size` attributes, of whose patterns a hierarchy may leave only some `possible`."""
    model = model_named(name)
    if size > model.most_attributes:
        raise UserError(
            f"An item asks for {size} attributes, and {name} takes at most {model.most_attributes} an item. "
            "Use dina or dino for that item."
        )
    if model.gate:
        patterns, cell = np.array([0, 2**size - 1]), model.gate(np.arange(2**size), size).astype(np.uint32)
    else:
        patterns = np.arange(2**size) if possible is None else np.array(possible)
        cell = np.searchsorted(patterns, np.arange(2**size)).astype(np.uint32)
    mastered = bits(patterns, size)
    additive = model.additive and len(patterns) > size + 1
    link = model.link if additive else IDENTITY if monotone else FREE
    design = np.column_stack([np.ones(len(patterns)), mastered]) if additive else np.eye(len(patterns))
    rules, floor = _rules(link, design, patterns, monotone)
    low, high = LINKS[link](np.array([0.2, 0.8]))
    start = np.append(low, np.full(size, (high - low) / size)) if additive else low + (high - low) * mastered.mean(1)
    return ItemCurve(link, design, rules, floor, start, name, size, cell, patterns)


def _rules(link: int, design: np.ndarray, patterns: np.ndarray, monotone: bool) -> tuple[np.ndarray, np.ndarray]:
    """Every cell inside the bounds; if monotone, each pattern at least as likely to succeed as those just below it."""
    if link == FREE:
        return design[:0], np.empty(0)
    low, high = LINKS[link](np.array([BOUND, 1 - BOUND]))
    if not monotone:
        return np.vstack([design, -design]), np.repeat([low, -high], len(design))
    above = (patterns[:, None] & patterns == patterns) & (patterns[:, None] != patterns)
    upper, lower = np.nonzero(above & ~(above @ above))
    rises = np.unique(design[upper] - design[lower], axis=0)
    return np.vstack([design[0], -design[-1], rises]), np.append([low, -high], np.zeros(len(rises)))
