"""Simulated attribute profiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from studyrunner.cdm.models.profiles import check_hierarchy
from studyrunner.cdm.simulation.arguments import probabilities
from studyrunner.errors import UserError


def draw_profiles(
    persons: int,
    attributes: int,
    *,
    correlation: float | np.ndarray = 0.0,
    mastery: float | np.ndarray = 0.5,
    hierarchy: Sequence[Sequence[int]] | None = None,
    rng: Any = None,
) -> np.ndarray:
    """Draw attribute profiles by cutting correlated normal traits.

    Parameters
    ----------
    persons, attributes : int
    correlation : float or array, (attributes, attributes)
        Of the traits: one number for all pairs, or a matrix.
    mastery : float or array, (attributes,)
        The share of persons whose trait is above the cut.
    hierarchy : pairs of int, optional
        Attributes' columns counted from 0, the prerequisite first. Whoever lacks a prerequisite loses what it leads to.
    rng : seed or generator, optional

    Returns
    -------
    array of bool, (persons, attributes)

    Notes
    -----
    With θ ~ N(0, R), attribute k is mastered if θₖ > Φ⁻¹(1 − masteryₖ). R is thus the tetrachoric correlation.

    Examples
    --------
    >>> cdm.draw_profiles(100_000, 2, mastery=[0.3, 0.8], rng=1).mean(axis=0).round(2)
    array([0.3, 0.8])
    """
    from scipy.special import ndtri

    matrix = np.array(np.broadcast_to(correlation, (attributes, attributes)), dtype=float)
    np.fill_diagonal(matrix, 1)
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise UserError("No attributes can have these correlations. Give a positive definite matrix.") from None
    normal = np.random.default_rng(rng).standard_normal((persons, attributes))
    profiles = normal @ factor.T > -ndtri(probabilities("mastery", mastery, attributes))
    pairs = check_hierarchy(hierarchy, [str(k) for k in range(attributes)])
    for prerequisite, dependent in pairs * attributes:  # often enough for a loss to pass down the longest chain
        profiles[:, dependent] &= profiles[:, prerequisite]
    return profiles
