"""A Wald test with each group under its own Q-matrix, which tells DIF from a difference in the attributes asked for."""

from dataclasses import replace
from itertools import compress

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.differential import calibrated
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.sample import ROUGH, Sample
from studyrunner.cdm.results import ALPHA, holm

NO_DIFFERENCE, PARAMETERS, ATTRIBUTES = "no difference", "different parameters", "different attributes"


def compare(sample: Sample) -> Outcome:
    """The p-value is for the parameters. The verdict names different attributes first, whatever the parameters do."""
    data = sample.data
    plans = [sample.design_of(q, sample.affordable_structure) for q in sample.own_rows(sample.tested)]
    fits = sample.alone(plans, ROUGH)
    outcome, q, differs = calibrated.compare(sample, fits), fits.q, fits.differs
    is_flagged = holm(np.where(sample.tested, outcome.p_value, np.nan)) < ALPHA
    place = np.select([differs, is_flagged, outcome.df > 0], [0, 1, 2], 3)
    verdict = np.array([ATTRIBUTES, PARAMETERS, NO_DIFFERENCE, None])[place]
    attributes = np.array([_asked(data, q[:, j]) if differs[j] else None for j in range(len(place))], object)
    if changes := changed_rows(data, q):
        sample.notes.append(f"wald_q_aware changed these rows of the Q-matrix; see qcheck. {changes}")
    return replace(outcome, effects=outcome.effects | {"verdict": verdict, "attributes": attributes})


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
