"""Attribute profiles α: rows of integers with a column for each attribute, and the hierarchies that rule some out."""

from collections.abc import Iterable, Sequence

import numpy as np

from studyrunner.errors import UserError

Hierarchy = tuple[tuple[int, int], ...]  # pairs of attributes' columns, the prerequisite first


def every_profile(attributes: int, hierarchy: Hierarchy = ()) -> np.ndarray:
    """(profiles, attributes): all that the hierarchy allows, in binary order with the first attribute highest."""
    profiles = bits(np.arange(2**attributes), attributes)
    for prerequisite, dependent in hierarchy:
        profiles = profiles[profiles[:, prerequisite] >= profiles[:, dependent]]
    return profiles


def numbers(profiles: np.ndarray) -> np.ndarray:
    """Each profile's row in the table of every profile, which is its value as a binary number."""
    return profiles @ (1 << np.arange(profiles.shape[-1] - 1, -1, -1))


def bits(values: np.ndarray, attributes: int) -> np.ndarray:
    """(values, attributes): the profiles that have these `numbers`."""
    return values[:, None] >> np.arange(attributes - 1, -1, -1) & 1


def labels(profiles: np.ndarray) -> np.ndarray:
    """Profiles as text, such as `0110`."""
    return np.ascontiguousarray(profiles + ord("0"), dtype=np.uint32).view(f"U{profiles.shape[1]}").ravel()


def reduced_numbers(q: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """(profiles, items): the number of each reduced profile α*, which keeps only the attributes of the item."""
    place_values = (q << q.sum(axis=1, keepdims=True) - q.cumsum(axis=1)).astype(np.float32)
    return (profiles.astype(np.float32) @ place_values.T).astype(np.int32)  # floats, for the speed of BLAS


def check_hierarchy(hierarchy: Iterable[Sequence[str | int]] | None, attributes: Sequence[str]) -> Hierarchy:
    """Pairs of attributes' names, or of their columns counted from 0, as pairs of columns."""
    columns: dict[str | int, int] = {key: k for k, name in enumerate(attributes) for key in (name, k)}
    pairs = set()
    for pair in hierarchy or ():
        if isinstance(pair, str) or len(pair) != 2:
            raise UserError(f"A hierarchy is a list of pairs, each a prerequisite and what it leads to; got {pair!r}.")
        for name in pair:
            if name not in columns:
                raise UserError(f"The hierarchy names {name!r}, but the attributes are {', '.join(attributes)}.")
        pairs.add((columns[pair[0]], columns[pair[1]]))
    if not pairs:
        return ()
    reachable = np.zeros((len(attributes), len(attributes)), dtype=bool)
    reachable[tuple(zip(*pairs, strict=True))] = True
    for _ in attributes:
        reachable |= reachable @ reachable
    if reachable.diagonal().any():
        circle = ", ".join(np.array(attributes)[reachable.diagonal()])
        raise UserError(f"The hierarchy goes in a circle through {circle}. Remove one of its prerequisites.")
    return tuple(sorted(pairs))
