"""The table of DIF methods."""

from collections.abc import Callable
from types import ModuleType

from studyrunner.cdm.differential import logistic, mantel, profile, propensity, q_aware, ratio, sibtest, wald
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.purification import purify
from studyrunner.cdm.differential.sample import Sample


def _on_score(method: ModuleType, sample: Sample) -> Outcome:
    return method.with_effects(method.compare(sample.matching.counts), sample.matching.counts)


def _purified(method: ModuleType, sample: Sample, first: Outcome) -> Outcome:
    outcome, counts = purify(method.compare, sample.matching, first)
    return first if outcome is first else method.with_effects(outcome, counts)


DEFAULT = "propensity"
METHODS: dict[str, Callable[[Sample], Outcome]] = {
    DEFAULT: propensity.compare,
    "mh": lambda sample: _on_score(mantel, sample),
    "mh_purified": lambda sample: _purified(mantel, sample, run(sample, "mh")),
    "mh_profile": profile.compare,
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
