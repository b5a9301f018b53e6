"""Simulated attribute profiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from studyrunner.cdm.models.profiles import check_hierarchy
from studyrunner.cdm.simulation.arguments import probabilities, scale_values
from studyrunner.errors import UserError


def draw_profiles(
    persons: int,
    attributes: int,
    *,
    correlation: float | np.ndarray = 0.0,
    mastery: float | np.ndarray | None = None,
    highest_level: int | Sequence[int] = 1,
    hierarchy: Sequence[Sequence[int]] | None = None,
    rng: Any = None,
) -> np.ndarray:
    """Draw attribute profiles by cutting correlated normal traits.

    Parameters
    ----------
    persons, attributes : int
    correlation : float or array, (attributes, attributes)
        Of the traits: one number for all pairs, or a matrix.
    mastery : float or array, (attributes,), optional
        The share of persons whose trait is above the cut, or above the lowest cut. By default all levels, from 0 up,
        are equally common, so that half of the persons master an attribute that has no further levels.
    highest_level : int or array, (attributes,)
        For attributes with levels. The persons above level 0 are spread equally over the levels up to this one.
    hierarchy : pairs of int, optional
        Attributes' columns counted from 0, the prerequisite first. Whoever lacks a prerequisite loses what it leads to.
    rng : seed or generator, optional

    Returns
    -------
    array of bool, (persons, attributes)
        They are integers if any attribute has levels above 1.

    Notes
    -----
    With θ ~ N(0, R), attribute k is mastered if θₖ > Φ⁻¹(1 − masteryₖ). R is thus the tetrachoric correlation.
    With L levels above 0, level l is reached if θₖ > Φ⁻¹(1 − masteryₖ (L − l + 1) / L).

    Examples
    --------
    >>> cdm.draw_profiles(100_000, 2, mastery=[0.3, 0.8], rng=1).mean(axis=0).round(2)
    array([0.3, 0.8])
    >>> cdm.draw_profiles(100_000, 2, highest_level=[1, 2], rng=1).mean(axis=0).round(1)
    array([0.5, 1. ])
    """
    from scipy.special import ndtri

    matrix = np.array(np.broadcast_to(correlation, (attributes, attributes)), dtype=float)
    np.fill_diagonal(matrix, 1)
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise UserError("No attributes can have these correlations. Give a positive definite matrix.") from None
    if (highest := scale_values("highest_level", highest_level, 1)).shape not in {(), (attributes,)}:
        raise UserError(f"`highest_level` must be one number, or {attributes} numbers.")
    shares = probabilities("mastery", highest / (highest + 1) if mastery is None else mastery, attributes)
    traits = np.random.default_rng(rng).standard_normal((persons, attributes)) @ factor.T
    profiles = traits > -ndtri(shares)
    for below in range(1, highest.max()):
        profiles = profiles + (traits > -ndtri(shares * (1 - below / highest).clip(min=0))).astype(np.intp)
    pairs = check_hierarchy(hierarchy, [str(k) for k in range(attributes)])
    for prerequisite, dependent in pairs * attributes:  # often enough for a loss to pass down the longest chain
        profiles[:, dependent] *= profiles[:, prerequisite] > 0
    return profiles
