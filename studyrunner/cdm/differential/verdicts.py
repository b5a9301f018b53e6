"""The verdict on an item, and the rows of the Q-matrix behind it in words."""

from itertools import compress

import numpy as np

from studyrunner.cdm.data import Data

NO_DIFFERENCE, PARAMETERS, ATTRIBUTES = "no difference", "different parameters", "different attributes"
NOT_TESTED = "not tested"


def verdict_columns(data: Data, q: np.ndarray, is_flagged: np.ndarray, is_tested: np.ndarray) -> dict[str, np.ndarray]:
    """`verdict`, and each group's `attributes` where its rows in `q` (groups, items, attributes) differ."""
    differs = (q != q[0]).any(axis=(0, 2))
    verdict = np.select([differs, is_flagged, is_tested], [ATTRIBUTES, PARAMETERS, NO_DIFFERENCE], NOT_TESTED)
    attributes = [_asked(data, q[:, j]) if own else None for j, own in enumerate(differs)]
    return {"verdict": verdict.astype(object), "attributes": np.array(attributes, object)}


def changed_rows(data: Data, q: np.ndarray) -> str:
    """A sentence for every item whose rows in `q` (groups, items, attributes) are not all the given one."""
    sentences = []
    for j in np.flatnonzero((q != data.q).any(axis=(0, 2))):
        is_common = (q[:, j] == q[0, j]).all()
        found = f"{_named(data, q[0, j])} in all groups" if is_common else f"({_asked(data, q[:, j])})"
        sentences.append(f"{data.items[j]}: from {_named(data, data.q[j])} to {found}.")
    return " ".join(sentences)


def _named(data: Data, row: np.ndarray) -> str:
    return " + ".join(compress(data.attributes, row))


def _asked(data: Data, rows: np.ndarray) -> str:
    """Each group's attributes, as in `boys: A1 + A2; girls: A1`."""
    groups: dict[str, list[str]] = {}
    for name, row in zip(data.groups, rows, strict=True):
        groups.setdefault(_named(data, row), []).append(name)
    return "; ".join(f"{', '.join(names)}: {asked}" for asked, names in groups.items())
