"""Attributes that a Q-matrix cannot identify."""

import numpy as np

from studyrunner.cdm.data.cells import listed
from studyrunner.cdm.fitted import Fit
from studyrunner.cdm.results import Columns

LEAST_ITEMS = 3  # an attribute needs these (Gu and Xu, 2019)


def identification(fit: Fit) -> Columns:
    """For each attribute: its items, those that ask for it alone, and the share of persons for whom none tells it."""
    plan, q, names = fit.design, fit.data.q, fit.data.attributes
    masters = plan.masters()
    mixed = (masters > 0) & (masters < plan.class_sizes[:, None])
    hidden, reasons = fit.solution.expected.prior[0] @ mixed, []
    for k, column in enumerate(q.T):
        twins = [name for other, name in enumerate(names) if other != k and (q[:, other] == column).all()]
        faults = {
            f"always goes with {listed(twins)}": twins,
            f"has fewer than {LEAST_ITEMS} items": column.sum() < LEAST_ITEMS,
            "no item tells it apart in some profiles": mixed[:, k].any(),
        }
        reasons.append("; ".join(reason for reason, present in faults.items() if present))
    return {
        "attribute": names,
        "items": q.sum(axis=0),
        "alone": q[q.sum(axis=1) == 1].sum(axis=0),
        "undetermined": hidden,
        "identified": np.array([not reason for reason in reasons]),
        "reason": reasons,
    }
