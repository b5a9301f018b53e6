"""Simulating from a fitted model."""

from typing import Any, NamedTuple

import numpy as np

from studyrunner.cdm.data import MAX_CELLS
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.simulation.arguments import level_array, profile_array, whole_number
from studyrunner.cdm.simulation.responses import draw_from_columns
from studyrunner.errors import UserError


class Simulated(NamedTuple):
    """The result of `simulate_from`."""

    responses: np.ndarray  # (persons, items), int8
    profiles: np.ndarray  # (persons, attributes): bool, or int for levels


def simulate_from(fit: Any, persons: Any, *, rng: Any = None) -> Simulated:
    """Draw new persons' responses from a fitted model, taking its estimates as the truth.

    Parameters
    ----------
    fit : Fit or Calibration
        The result of `fit` or of `load`.
    persons : int or array, (persons, attributes)
        How many persons to draw from the fit's population, or the persons' own profiles.
    rng : seed or generator, optional

    Returns
    -------
    responses : array of int8, (persons, items)
        The items are in the order of the fit's Q-matrix. With partial credit these are their scores.
    profiles : array of bool, (persons, attributes)
        If attributes have levels, these are integers, and so are any profiles that are given.

    Notes
    -----
    A profile α is drawn with its estimated probability π̂(α), and then each answer independently, with
    P(Xⱼ = 1) = P̂ⱼ(α). This is the resample of a parametric bootstrap. No answer is missing.

    Examples
    --------
    >>> new, profiles = cdm.simulate_from(fit, 500, rng=1)
    >>> new.shape, profiles.shape
    ((500, 20), (500, 3))
    >>> cdm.simulate_from(fit, [[1, 1, 1], [0, 0, 0]], rng=1).responses.shape
    (2, 20)
    """
    model, rng = getattr(fit, "calibration", fit), np.random.default_rng(rng)
    if not hasattr(model, "profile_probabilities"):
        raise UserError(f"`fit` must be the result of cdm.fit, or of cdm.load(path), and is a {type(fit).__name__}.")
    design = model.design
    if np.isscalar(persons):
        count = whole_number("persons", persons, 1, MAX_CELLS // len(design.q))
        rows = rng.choice(
            len(design.profiles), count, p=model.profile_probabilities / model.profile_probabilities.sum()
        )
    else:
        rows = _rows(persons, model)
    responses = draw_from_columns(design.class_of[rows], model.success[design.latent_group[0].T], rng)
    return Simulated(
        model.steps.scores(responses) if model.steps else responses,
        (model.levels.highest(design.profiles) if model.levels else design.profiles.astype(bool))[rows],
    )


def _rows(given: Any, model: Calibration) -> np.ndarray:
    """(persons,): each given profile's row among those that the model allows."""
    levels, possible = model.levels, model.design.profiles
    profiles = (level_array if levels else profile_array)("persons", given)
    if profiles.shape[1] != (attributes := len((levels or model).attributes)):
        raise UserError(f"The profiles need one column for each of the fit's {attributes} attributes.")
    profiles = levels.binary_profiles(profiles) if levels else profiles
    if (ruled_out := ~np.isin(numbers(profiles), numbers(possible))).any():
        raise UserError(
            f"The fit's hierarchy rules out the profile {model.profile_labels(profiles[ruled_out])[0]}, so it has no "
            "success probabilities. Leave those persons out, or fit the model without the hierarchy."
        )
    return np.searchsorted(numbers(possible), numbers(profiles))
