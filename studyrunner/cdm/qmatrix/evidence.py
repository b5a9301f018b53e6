"""The standard of evidence for changing a row of the Q-matrix, in units of log-likelihood."""

import math

import numpy as np
from scipy.special import ndtri

from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.results import ALPHA

MATERIAL_EFFECT = 0.15  # of an attribute on the chance of success: a quarter of a usual item's rise from 0.2 to 0.8


def parameter_penalty(persons: int) -> float:
    """The log-likelihood that an added parameter must gain: BIC's ½ log(persons)."""
    return math.log(persons) / 2


def row_penalty(persons: int, comparisons: int) -> float:
    """The log-likelihood that a changed row must gain.

    A wrong row's gain over the right one is about normal, with some mean −m and the variance 2m. Whatever m is, it
    passes c with probability at most Φ(−√(2c)). The penalty is the c at which this is `ALPHA` / `comparisons`, or
    one parameter's penalty if that is more: a large sample shows misfit of the model that no row mends.
    """
    return max(ndtri(ALPHA / comparisons) ** 2 / 2, parameter_penalty(persons))


def cell_counts(design: Design, rows: np.ndarray) -> np.ndarray:
    """The latent groups that each item would have under `rows` (..., items, candidates), as binary numbers."""
    counts = 2 ** np.bitwise_count(rows).astype(np.intp)
    if design.hierarchy and not design.has_only_rules:
        distinct, place = np.unique(rows, return_inverse=True)
        profiles = numbers(design.profiles)
        counts = np.array([len(np.unique(profiles & row)) for row in distinct])[place]
    return np.where([[bool(MODELS[name].rule)] for name in design.models], 2, counts)


def parameter_counts(design: Design, rows: np.ndarray) -> np.ndarray:
    """The parameters that each item would have under `rows` (..., items, candidates), as binary numbers."""
    cells = cell_counts(design, rows)
    is_additive = [[MODELS[name].additive] for name in design.models]
    return np.where(is_additive, np.minimum(cells, np.bitwise_count(rows) + 1), cells)
