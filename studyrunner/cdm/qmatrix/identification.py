"""The table of attributes that a Q-matrix cannot identify."""

from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.identifiability import obstacles, undetermined
from studyrunner.cdm.results import Columns


def identification(fit: Fit) -> Columns:
    """For each attribute: its items, those that ask for it alone, and the share of persons for whom none tells it."""
    q, names = fit.data.q, fit.data.attributes
    return {
        "attribute": names,
        "items": q.sum(axis=0),
        "alone": q[q.sum(axis=1) == 1].sum(axis=0),
        "undetermined": fit.solution.prior[0] @ undetermined(fit.design),
        "identified": fit.calibration.identified,
        "reason": obstacles(fit.design, names),
    }
