"""A Wald test with each group under its own Q-matrix, which tells DIF from a difference in the attributes asked for."""

from dataclasses import replace
from itertools import compress

import numpy as np

from studyrunner.cdm.compiled.mstep import BOUND
from studyrunner.cdm.covariance import complete_covariance, itemwise_covariance
from studyrunner.cdm.data import Data
from studyrunner.cdm.differential import wald
from studyrunner.cdm.differential.fits import Estimates, GroupFits
from studyrunner.cdm.differential.outcome import Outcome, chi_square, homogeneity
from studyrunner.cdm.differential.q_search import Search
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.estimation import Solution
from studyrunner.cdm.models import MODELS
from studyrunner.cdm.results import ALPHA, holm, listed

NO_DIFFERENCE, PARAMETERS, ATTRIBUTES = "no difference", "different parameters", "different attributes"
MOST_CROWDED = 0.6  # parameters for each person, up to which the complete outer product is worth inverting
BOUNDARY_EFFICIENCY = 0.5  # the share of a cell's persons that count, where the outer product cannot tell


def test(sample: Sample) -> Outcome:
    """The p-value is for the parameters. The verdict names different attributes first, whatever the parameters do."""
    data, fits = sample.data, GroupFits(Search(sample).run())
    differs = (fits.q != fits.q[0]).any(axis=(0, 2))
    outcome = _compare(fits, differs, sample)
    is_flagged = holm(np.where(sample.tested, outcome.p_value, np.nan)) < ALPHA
    place = np.select([differs, is_flagged, outcome.df > 0], [0, 1, 2], 3)
    verdict = np.array([ATTRIBUTES, PARAMETERS, NO_DIFFERENCE, None])[place]
    attributes = np.array([_asked(data, fits.q[:, j]) if differs[j] else None for j in range(len(place))], object)
    if moved := list(compress(data.items, ~differs & (fits.q[0] != data.q).any(axis=1))):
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


def _compare(fits: GroupFits, differs: np.ndarray, sample: Sample) -> Outcome:
    """All parameters, where they mean the same in every group; otherwise guess and slip, which always do."""
    covariances = [_covariance(s, matrix) for s, (matrix,) in zip(fits.solutions, fits.information, strict=True)]
    ends = fits.ends(covariances)
    statistic, df = homogeneity(ends.values, ends.covariance, ends.known)
    is_gated, is_additive = np.array([(bool(MODELS[m].gate), MODELS[m].additive) for m in sample.models]).T
    sizes = np.where(differs & ~is_gated, 0, fits.n_parameters[0])
    for size, additive in {pair for pair in zip(sizes.tolist(), is_additive.tolist(), strict=True) if pair[0]}:
        items = (sizes == size) & (is_additive == additive)
        found = fits.parameters(covariances, items, size)
        found = found if additive else _under_null(found, fits.persons(items, size))
        statistic[items], df[items] = homogeneity(found.values, found.covariance, found.known)
    return wald.with_effects(chi_square(statistic, df), fits, ends)


def _covariance(solution: Solution, information: np.ndarray) -> np.ndarray:
    """The complete covariance, less the inflation by 1 / (1 − parameters / persons) of an inverted outer product."""
    crowding = len(information) / len(solution.responses)
    if crowding > MOST_CROWDED:
        return itemwise_covariance(solution, information)
    return complete_covariance(solution, information) * (1 - crowding)


def _under_null(found: Estimates, persons: np.ndarray) -> Estimates:
    """Probabilities with their variances at the groups' common value, as in the test of two proportions.

    A probability on the boundary has no scores to speak of, so its variance comes from its number of persons.
    """
    p, total = found.values, np.maximum(persons.sum(axis=1, keepdims=True), 1e-9)
    common = np.clip((p * persons).sum(axis=1, keepdims=True) / total, BOUND, 1 - BOUND)
    spread = common * (1 - common)
    is_extreme = persons * np.minimum(p, 1 - p) < 0.5
    scale = (~is_extreme * np.sqrt(spread / (p * (1 - p)))).reshape(len(p), -1)
    own = np.where(persons < 1, 1e6, is_extreme * spread / np.maximum(BOUNDARY_EFFICIENCY * persons, 1e-9))
    covariance = found.covariance * scale[:, :, None] * scale[:, None, :]
    return Estimates(p, covariance + own.reshape(len(p), -1, 1) * np.eye(scale.shape[1]))
