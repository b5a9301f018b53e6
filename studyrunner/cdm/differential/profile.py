"""The Mantel–Haenszel test among persons of the same most likely profile."""

import numpy as np

from studyrunner.cdm.differential import mantel
from studyrunner.cdm.differential.matching import Counts, Matching
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.differential.score_tests import matched
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import posterior_tiles


def compare(sample: Sample) -> Outcome:
    """One rule, blind to the groups, classifies all. Strata are many and small, so continuity is not corrected."""
    return matched(sample, lambda matching: _compare(sample, matching))


def _compare(sample: Sample, matching: Matching) -> Outcome:
    if not matching.anchors.any():
        counts = matching.counts
    elif matching.anchors.all():
        solution = sample.pooled(matching.responses, matching.anchors)
        likeliest = np.concatenate([posterior.argmax(axis=1) for _, posterior in solution.posterior_tiles()])
        classes, stratum = np.unique(likeliest, return_inverse=True)
        counts = matching.by_stratum(stratum[solution.patterns.pattern], len(classes))
    else:
        counts = _by_anchors(sample.pooled(matching.responses, np.ones(len(matching.anchors), bool)), matching)
    return mantel.with_effects(mantel.compare(counts, continuity=False), counts)


def _by_anchors(solution: Solution, matching: Matching) -> Counts:
    """Counts by the class that is most likely given the anchors and the studied item."""
    responses, anchors, success = matching.responses, matching.anchors, solution.success[0]
    patterns = pack(responses.compress(anchors, axis=1), solution.design.classes, merge=False)
    likeliest = np.zeros(responses.shape, np.intp)
    for rows, posterior in posterior_tiles(patterns, success[anchors], solution.prior[0]):
        likeliest[rows] = posterior.argmax(axis=1)[:, None]
        for j in np.flatnonzero(~anchors):
            chance = np.where(responses[rows, j, None] == 1, success[j], 1 - success[j])
            likeliest[rows, j] = (posterior * chance).argmax(axis=1)
    classes, stratum = np.unique(likeliest, return_inverse=True)
    shape = (matching.n_forms, len(classes), matching.n_groups, len(anchors))
    cell = np.ravel_multi_index((matching.form[:, None], stratum, matching.group[:, None], range(len(anchors))), shape)
    right, wrong = (np.bincount(cell[responses == answer], minlength=np.prod(shape)) for answer in (1, 0))
    return Counts(right.reshape(shape).astype(float), wrong.reshape(shape).astype(float))
