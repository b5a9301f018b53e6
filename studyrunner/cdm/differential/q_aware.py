"""A Wald test with each group under its own Q-matrix, which tells DIF from a difference in the attributes asked for."""

from dataclasses import replace
from itertools import compress

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.data.cells import listed
from studyrunner.cdm.differential import calibrated
from studyrunner.cdm.differential.fits import GroupFits
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.q_search import Search
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.results import ALPHA, holm

NO_DIFFERENCE, PARAMETERS, ATTRIBUTES = "no difference", "different parameters", "different attributes"


def compare(sample: Sample) -> Outcome:
    """The p-value is for the parameters. The verdict names different attributes first, whatever the parameters do."""
    data, fits = sample.data, GroupFits(Search(sample).run())
    outcome, q, differs = calibrated.compare(sample, fits), fits.q, fits.differs
    is_flagged = holm(np.where(sample.tested, outcome.p_value, np.nan)) < ALPHA
    place = np.select([differs, is_flagged, outcome.df > 0], [0, 1, 2], 3)
    verdict = np.array([ATTRIBUTES, PARAMETERS, NO_DIFFERENCE, None])[place]
    attributes = np.array([_asked(data, q[:, j]) if differs[j] else None for j in range(len(place))], object)
    if moved := list(compress(data.items, ~differs & (q[0] != data.q).any(axis=1))):
        sample.notes.append(
            f"In all groups alike, other attributes than the Q-matrix's fit {listed(moved)} better, "
            "and wald_q_aware used those. Check the Q-matrix with qcheck."
        )
    return replace(outcome, effects=outcome.effects | {"verdict": verdict, "attributes": attributes})


def _asked(data: Data, rows: np.ndarray) -> str:
    """Each group's attributes, as in `boys: A1 + A2; girls: A1`."""
    groups: dict[str, list[str]] = {}
    for name, row in zip(data.groups, rows, strict=True):
        groups.setdefault(" + ".join(compress(data.attributes, row)), []).append(name)
    return "; ".join(f"{', '.join(names)}: {asked}" for asked, names in groups.items())
