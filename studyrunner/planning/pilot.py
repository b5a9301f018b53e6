"""A pilot's estimates as the truth of a simulation, and what a plan takes for granted about them."""

from dataclasses import replace
from typing import Any

import numpy as np

from studyrunner.cdm.data import MISSING
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.models.design import make_design
from studyrunner.errors import UserError
from studyrunner.phrases import counted, joined
from studyrunner.planning.question import number

MOST_MISSING = 0.9


def as_truth(pilot: Calibration) -> Calibration:
    """The parameters to simulate from: the mean of the fit's posterior draws if it has any, and else its estimates.

    A small sample's maximum-likelihood estimates lie too near 0 and 1, so its items look far better than they are
    (docs/plan.md). A fit has draws wherever that error matters.
    """
    success, classes = pilot.success, pilot.class_probabilities
    if pilot.draws:
        success, classes = pilot.draws.success.mean(axis=0), pilot.draws.classes.mean(axis=0)
    profiles = classes[pilot.design.class_of] * pilot.within_class
    return replace(pilot, success=success, profile_probabilities=profiles / profiles.sum(), draws=None)


def success_by_profile(pilot: Calibration) -> np.ndarray:
    """(profiles, items)"""
    return pilot.success[pilot.design.latent_group[0][pilot.design.class_of]]


def model_options(pilot: Calibration) -> dict[str, Any]:
    """The keywords with which `fit` and `dif` use the pilot's model."""
    return {"model": pilot.design.models, "hierarchy": pilot.design.hierarchy}


def lengthened(pilot: Calibration, items: int, rng: np.random.Generator) -> Calibration:
    """A test of that many items: whole copies of the pilot's test, and the rest a random sample of its items."""
    design, length = pilot.design, len(pilot.items)
    rows = np.append(np.tile(np.arange(length), items // length), rng.permutation(length)[: items % length])
    longer = make_design(design.q[rows], np.array(design.models)[rows].tolist(), hierarchy=design.hierarchy)
    success = np.concatenate([pilot.success[design.latent_groups(row)] for row in rows.tolist()])
    names = tuple(f"item{number}" for number in range(1, items + 1))
    return Calibration(names, pilot.attributes, longer, success, pilot.profile_probabilities)


def missing_share(pilot: Calibration, given: float | None) -> float:
    """The share of answers that a plan takes to be missing. By default it is the pilot's, to two decimals."""
    if given is not None:
        return number("missing", given, 0, MOST_MISSING)
    if (share := round(float(pilot.missing), 2)) > MOST_MISSING:
        raise UserError(
            f"The pilot lacks {share:.0%} of its answers, and a plan can allow for {MOST_MISSING:.0%} at most. "
            "Give the planned sample's share as --missing."
        )
    return share


def with_missing(responses: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """The responses, of which each is missing with that chance."""
    return np.where(rng.random(responses.shape) < share, np.int8(MISSING), responses) if share else responses


def assumptions(pilot: Calibration, missing: float) -> list[str]:
    source = f", from {counted(pilot.sample[0], 'person')}," if pilot.sample else ""
    notes = [
        f"The plan takes the pilot's model ({joined(dict.fromkeys(pilot.design.models))}), its Q-matrix and its "
        f"estimates{source} as the truth. The Monte Carlo error leaves out their error, and any misfit of the model.",
        f"Each answer is taken to be missing with the chance {missing:g}, at random. --missing sets that chance."
        if missing
        else "Everyone is taken to answer every item. If the test has booklets or omissions, give --missing.",
    ]
    if pilot.sample_notes:
        notes.append("The pilot is too small for its model, so its estimates are rough, and so is this plan.")
    return notes
