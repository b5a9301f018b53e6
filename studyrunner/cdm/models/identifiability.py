"""Which attributes a Q-matrix and its item models can identify."""

from collections.abc import Sequence

import numpy as np

from studyrunner.cdm.models.design import Design
from studyrunner.phrases import listed

LEAST_ITEMS = 3  # an attribute needs these (Gu and Xu, 2019)


def undetermined(design: Design) -> np.ndarray:
    """(classes, attributes), bool: where a class holds profiles both with the attribute and without it."""
    masters = design.masters()
    return (masters > 0) & (masters < design.class_sizes[:, None])


def obstacles(design: Design, attributes: Sequence[str]) -> list[str]:
    """For each attribute, why it is not identified; empty if it is."""
    q, mixed, reasons = design.q, undetermined(design), []
    for k, column in enumerate(q.T):
        twins = [name for other, name in enumerate(attributes) if other != k and (q[:, other] == column).all()]
        faults = {
            f"always goes with {listed(twins)}": twins,
            f"has fewer than {LEAST_ITEMS} items": column.sum() < LEAST_ITEMS,
            "no item tells it apart in some profiles": mixed[:, k].any(),
        }
        reasons.append("; ".join(reason for reason, present in faults.items() if present))
    return reasons
