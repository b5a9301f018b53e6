"""How attributes go together: which profiles can occur, and what gives their probabilities."""

from collections.abc import Iterable, Sequence

import numpy as np

from studyrunner.cdm._kernels.mstep import FREE, LOGIT
from studyrunner.cdm.models.items import Curve
from studyrunner.errors import UserError

Hierarchy = tuple[tuple[int, int], ...]  # pairs of attribute places, the prerequisite first

TRAIT = np.linspace(-5, 5, 41)
_NORMAL = np.exp(-(TRAIT**2) / 2)

# The weights of the levels of a trait, given which the attributes are independent, and each attribute's curve.
# A higher-order attribute is logistic in a standard normal trait (de la Torre and Douglas, 2004), with its
# intercept inside ±10 and its slope inside ±5.
STRUCTURES: dict[str, tuple[np.ndarray, Curve | None]] = {
    "free": (np.empty(0), None),
    "independent": (np.ones(1), Curve(FREE, np.eye(1), np.empty((0, 1)), np.empty(0), np.array([0.5]))),
    "higher_order": (
        _NORMAL / _NORMAL.sum(),
        Curve(
            LOGIT,
            np.column_stack([np.ones_like(TRAIT), TRAIT]),
            np.vstack([np.eye(2), -np.eye(2)]),
            np.array([-10.0, -5.0, -10.0, -5.0]),
            np.array([0.0, 1.0]),
        ),
    ),
}


def check_structure(structure: str, attributes: int, hierarchy: Hierarchy) -> None:
    if structure not in STRUCTURES:
        raise UserError(f"There is no attribute structure {structure!r}. Choose from {', '.join(STRUCTURES)}.")
    if hierarchy and structure != "free":
        raise UserError(f"A hierarchy cannot go with the structure {structure!r}. Leave one of them out.")
    if structure == "higher_order" and attributes < 3:
        raise UserError("A higher-order structure needs three attributes or more. Use the free structure.")


def check_hierarchy(hierarchy: Iterable[Sequence[str | int]] | None, attributes: Sequence[str]) -> Hierarchy:
    """Pairs of attribute names, or of places counted from 0, as pairs of places."""
    places: dict[str | int, int] = {key: k for k, name in enumerate(attributes) for key in (name, k)}
    pairs = set()
    for pair in hierarchy or ():
        if isinstance(pair, str) or len(pair) != 2:
            raise UserError(f"A hierarchy is a list of pairs, each a prerequisite and what it leads to; got {pair!r}.")
        for name in pair:
            if name not in places:
                raise UserError(f"The hierarchy names {name!r}, but the attributes are {', '.join(attributes)}.")
        pairs.add((places[pair[0]], places[pair[1]]))
    if not pairs:
        return ()
    reach = np.zeros((len(attributes), len(attributes)), dtype=bool)
    reach[tuple(zip(*pairs, strict=True))] = True
    for _ in attributes:
        reach |= reach @ reach
    if reach.diagonal().any():
        circle = ", ".join(name for name, closed in zip(attributes, reach.diagonal(), strict=True) if closed)
        raise UserError(f"The hierarchy goes in a circle through {circle}. Remove one of its prerequisites.")
    return tuple(sorted(pairs))


def permitted(attributes: int, hierarchy: Hierarchy = ()) -> np.ndarray:
    """The profiles that can occur, as binary numbers with the first attribute highest."""
    profiles = np.arange(2**attributes)
    for before, after in hierarchy:
        profiles = profiles[profiles >> attributes - 1 - before & 1 >= profiles >> attributes - 1 - after & 1]
    return profiles
