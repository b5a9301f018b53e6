"""The table of DIF methods."""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from studyrunner.cdm.differential import logistic, mantel, q_aware, ratio, sibtest, wald
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.purification import purify
from studyrunner.cdm.differential.sample import Sample


def _on_score(method: ModuleType, sample: Sample) -> Outcome:
    return method.with_effects(method.compare(sample.matching.counts), sample.matching.counts)


def _purified(method: ModuleType, sample: Sample, first: Outcome) -> Outcome:
    outcome, counts = purify(method.compare, sample.matching, first)
    return first if outcome is first else method.with_effects(outcome, counts)


def _on_profile(sample: Sample) -> Outcome:
    """Mantel–Haenszel within each person's most likely class. Classes are many and small: no continuity correction."""
    solution = sample.pooled(sample.matching.responses, np.ones(len(sample.data.items), bool))
    likeliest = np.concatenate([posterior.argmax(axis=1) for _, posterior in solution.posterior_tiles()])
    classes, stratum = np.unique(likeliest, return_inverse=True)
    counts = sample.matching.by_stratum(stratum[solution.patterns.pattern], len(classes))
    return mantel.with_effects(mantel.compare(counts, continuity=False), counts)


METHODS: dict[str, Callable[[Sample], Outcome]] = {
    "mh": lambda sample: _on_score(mantel, sample),
    "mh_purified": lambda sample: _purified(mantel, sample, run(sample, "mh")),
    "mh_profile": _on_profile,
    "logistic": lambda sample: _on_score(logistic, sample),
    "logistic_purified": lambda sample: _purified(logistic, sample, run(sample, "logistic")),
    "sibtest": lambda sample: sibtest.compare(sample.matching),
    "wald_itemwise": lambda sample: wald.compare(sample.fits, sample.fits.itemwise),
    "wald_complete": lambda sample: wald.compare(sample.fits, sample.fits.complete),
    "wald_q_aware": q_aware.compare,
    "lr": ratio.compare,
}


def run(sample: Sample, method: str) -> Outcome:
    if method not in sample.outcomes:
        sample.outcomes[method] = METHODS[method](sample)
    return sample.outcomes[method]
