"""The verdict on an item, and the rows of the Q-matrix behind it in words."""

from itertools import compress

import numpy as np

from studyrunner.cdm.data import Data

NO_DIFFERENCE, PARAMETERS, ATTRIBUTES = "no difference", "different parameters", "different attributes"
NOT_TESTED = "not tested"


def rows_differ(q: np.ndarray) -> np.ndarray:
    """(items,): whether the groups have different rows in `q` (groups, items, attributes)."""
    return (q != q[0]).any(axis=(0, 2))


def verdict_columns(data: Data, q: np.ndarray, is_flagged: np.ndarray, is_tested: np.ndarray) -> dict[str, np.ndarray]:
    """`verdict`, and each group's `attributes` where its rows in `q` (groups, items, attributes) differ."""
    differs = rows_differ(q)
    verdict = np.select([differs, is_flagged, is_tested], [ATTRIBUTES, PARAMETERS, NO_DIFFERENCE], NOT_TESTED)
    attributes = [_by_group(data, q[:, j]) if own else None for j, own in enumerate(differs)]
    return {"verdict": verdict.astype(object), "attributes": np.array(attributes, object)}


def changed_rows(data: Data, q: np.ndarray) -> str:
    """A sentence for every item whose rows in `q` (groups, items, attributes) are not all the given one."""
    sentences, differs = [], rows_differ(q)
    for j in np.flatnonzero((q != data.q).any(axis=(0, 2))):
        found = f"({_by_group(data, q[:, j])})" if differs[j] else f"{_attribute_names(data, q[0, j])} in all groups"
        sentences.append(f"{data.items[j]}: from {_attribute_names(data, data.q[j])} to {found}.")
    return " ".join(sentences)


def _attribute_names(data: Data, row: np.ndarray) -> str:
    if data.levels:  # a level implies those below it
        row = data.levels.binary_q(data.levels.highest(row[None]))[0]
    return " + ".join(compress(data.attributes, row))


def _by_group(data: Data, rows: np.ndarray) -> str:
    """Each group's attributes, as in `boys: A1 + A2; girls: A1`."""
    groups: dict[str, list[str]] = {}
    for name, row in zip(data.groups, rows, strict=True):
        groups.setdefault(_attribute_names(data, row), []).append(name)
    return "; ".join(f"{', '.join(names)}: {asked}" for asked, names in groups.items())
