"""The Mantel–Haenszel test among persons of the same most likely profile (Zhang, 2006).

The statistic is that of `mantel_haenszel`. Person i's stratum is the class c with the largest P(c) P(xᵢ | c).
"""

import numpy as np

from studyrunner.cdm.differential.matched import mantel_haenszel
from studyrunner.cdm.differential.matched.matching import Counts, Matching
from studyrunner.cdm.differential.matched.purification import matched
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import posterior_tiles
from studyrunner.cdm.estimation.starts import best_of_starts


def compare(sample: Sample) -> Outcome:
    """One fit to all groups as one classifies everybody. Strata are many and small, so continuity is not corrected."""
    return matched(sample, lambda matching: _compare(sample, matching))


def _compare(sample: Sample, matching: Matching) -> Outcome:
    if not matching.anchors.any():
        counts = matching.by_stratum(np.zeros_like(matching.group), 1)
    elif matching.anchors.all():
        solution = _pooled_fit(sample, matching)
        likeliest = np.concatenate([posterior.argmax(axis=1) for _, posterior in solution.posterior_tiles()])
        classes, stratum = np.unique(likeliest, return_inverse=True)
        counts = matching.by_stratum(stratum[solution.patterns.pattern], len(classes))
    else:
        counts = _by_anchors(_pooled_fit(sample, matching), matching)
    return mantel_haenszel.with_effects(mantel_haenszel.compare(counts, continuity=False), counts)


def _pooled_fit(sample: Sample, matching: Matching) -> Solution:
    design = sample.design_of(sample.data.q, sample.affordable_structure)
    return best_of_starts(design, matching.responses, None, 0, tolerance=tolerances.ROUGH)[0]


def _by_anchors(solution: Solution, matching: Matching) -> Counts:
    """Counts by the class that is most likely given the anchors and the studied item."""
    responses, anchors, success = matching.responses, matching.anchors, solution.success[0]
    patterns = pack(responses.compress(anchors, axis=1), solution.design.classes, merge=False)
    likeliest = np.zeros(responses.shape, np.intp)
    for rows, posterior in posterior_tiles(patterns, success[anchors], solution.prior[0]):
        likeliest[rows] = posterior.argmax(axis=1)[:, None]
        for j in np.flatnonzero(~anchors):
            likelihood = np.where(responses[rows, j, None] == 1, success[j], 1 - success[j])
            likeliest[rows, j] = (posterior * likelihood).argmax(axis=1)
    classes, stratum = np.unique(likeliest, return_inverse=True)
    shape = (matching.n_forms, len(classes), matching.n_groups, len(anchors))
    place = np.ravel_multi_index((matching.form[:, None], stratum, matching.group[:, None], range(len(anchors))), shape)
    counts = [np.bincount(place[responses == answer], minlength=np.prod(shape)) for answer in (1, 0)]
    return np.array(counts, float).reshape(2, *shape)
