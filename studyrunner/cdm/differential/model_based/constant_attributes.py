"""Attributes that nobody in a group has, or everybody.

Fitted separately, such a group is still divided into two classes on the attribute, by chance alone. The parameters
of the class that should be empty then look estimated, and differ wildly from the other groups'. So the group is
refitted with the attribute constant, in which fit no person informs them and no test compares them.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import posterior_tiles
from studyrunner.cdm.estimation.starts import best_of_starts, start_like
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.profiles import numbers

VARIES = -1  # in a table (groups, attributes) whose other entries are the value, 0 or 1, that a whole group has
CONSTANT_ALPHA = 0.001  # of the test that an attribute varies. It is low, since a constant one taken to vary gives DIF
INFLATION = 2  # a class that chance may place freely gains about twice its df: 61 for 31 df under G-DINA
RARE = 0.05  # a share of a group that moves the others' success by a few hundredths at most
SHARE_ITERATIONS = 30  # of EM for a group's shares of masters, which need only be placed on one side of `RARE`


def fix_constant_attributes(
    sample: Sample, solutions: Sequence[Solution], tolerance: float
) -> tuple[list[Solution], np.ndarray]:
    """Refit the groups with their constant attributes fixed, and give those as a table (groups, attributes).

    `solutions` are one for each group, or one for all. An attribute is constant in a group if it explains little
    there, if its masters or its non-masters are rare under the pooled fit, and if a likelihood-ratio test agrees.
    """
    is_weak = np.concatenate([_explains_little(solution) for solution in solutions])
    found, constant, is_joint = list(solutions), np.full(is_weak.shape, VARIES), len(solutions) == 1
    for g in np.flatnonzero(is_weak.any(axis=1)).tolist():
        values, place = _near_constant_values(sample.pooled, sample.by_group[g]), 0 if is_joint else g
        for k in np.flatnonzero(is_weak[g] & (values != VARIES)):
            constant[g, k], solution = values[k], found[place]
            design = with_constant(solutions[place].design, constant if is_joint else constant[g : g + 1])
            first, patterns = start_like(design, [solution]), solution.patterns
            restricted, _ = best_of_starts(
                design, solution.responses, None, 0, patterns=patterns, first=first, tolerance=tolerance
            )
            if _fits_as_well(restricted, solution):
                found[place] = restricted
            else:
                constant[g, k] = VARIES
    return found, constant


def with_constant(design: Design, constant: np.ndarray | None) -> Design:
    """The model in which a group's persons all answer as if they had its `constant` (groups, attributes) values."""
    if constant is None:
        return design
    latent_group, profiles = design.latent_group.copy(), numbers(design.profiles)
    for own, values in zip(latent_group, constant, strict=True):
        is_allowed = ((values == VARIES) | (design.profiles == values)).all(axis=1)
        place = np.searchsorted(profiles, numbers(np.where(values == VARIES, design.class_profiles, values)))
        place = place.clip(max=len(profiles) - 1)
        # Under a hierarchy the profile with these values may not exist, and any that is allowed stands in.
        stand_in = design.class_of[np.where(is_allowed[place], place, is_allowed.argmax())]
        is_other = np.bincount(design.class_of, is_allowed) == 0
        own[is_other] = own[stand_in[is_other]]
    return design.with_latent_groups(latent_group)


def _explains_little(solution: Solution) -> np.ndarray:
    """(groups, attributes): whether an attribute explains so little that it may be constant. This takes no refit.

    If the attribute alone explains the share r_j of item j's variance, it adds √(r_i r_j) to the correlation of two
    items. Among n persons the likelihood ratio for its varying is thus about n Σ_{i<j} r_i r_j. Under a general
    model a constant attribute can take over part of another's effect, so there every attribute is a candidate.
    """
    design = solution.design
    if not design.has_only_rules:
        return np.ones((design.n_groups, design.profiles.shape[1]), bool)
    profiles, found = numbers(design.profiles), []
    flipped = profiles ^ (1 << np.arange(design.profiles.shape[1] - 1, -1, -1))[:, None]
    partner = np.searchsorted(profiles, flipped).clip(max=len(profiles) - 1)
    partner = np.where(profiles[partner] == flipped, partner, np.arange(len(profiles)))
    for g, prior in enumerate(solution.profile_probabilities):
        success, persons = solution.success[g].T[design.class_of], solution.expected.persons[g].sum()
        weight, mean = prior * prior[partner] / (prior + prior[partner]) / 2, prior @ success
        r = np.array([w @ (success - success[p]) ** 2 for w, p in zip(weight, partner, strict=True)])
        r /= mean * (1 - mean)
        ratio = persons * (r.sum(axis=1) ** 2 - (r**2).sum(axis=1)) / 2
        found.append(ratio < chdtri((r > 0).sum(axis=1) + design.classes / 2, CONSTANT_ALPHA))
    return np.array(found)


def _near_constant_values(pooled: Solution, responses: np.ndarray) -> np.ndarray:
    """(attributes,): 0 where a group's masters are `RARE`, 1 where its non-masters are, and otherwise `VARIES`.

    The items keep their parameters from the `pooled` fit, and EM moves the class probabilities.
    """
    patterns, prior = pack(responses, pooled.design.classes), pooled.prior[0]
    masters = pooled.design.masters(pooled.within_class[0])
    share = prior @ masters
    for _ in range(SHARE_ITERATIONS):
        tiles = posterior_tiles(patterns, pooled.success[0], prior)
        prior = np.sum([patterns.weight[rows] @ posterior for rows, posterior in tiles], axis=0) / len(responses)
        before, share = share, prior @ masters
        if np.abs(share - before).max() < RARE / SHARE_ITERATIONS:
            break
    return np.select([share < RARE, share > 1 - RARE], [0, 1], VARIES)


def _fits_as_well(restricted: Solution, solution: Solution) -> bool:
    """Whether a likelihood-ratio test allows the `restricted` model, from `with_constant`, in place of the other."""
    fewer, latent_group = restricted.design.latent_group, solution.design.latent_group
    df = len(np.unique(latent_group)) - len(np.unique(fewer)) + (fewer != latent_group).any(axis=2).sum()
    return bool(df and 2 * (solution.loglik - restricted.loglik) < INFLATION * chdtri(df, CONSTANT_ALPHA))
