"""The table of DIF methods."""

from collections.abc import Callable

from studyrunner.cdm.differential import logistic, mantel, profile, propensity, q_aware, ratio, sibtest, wald
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.differential.score_tests import matched, on_score, purified

DEFAULT = "propensity"
METHODS: dict[str, Callable[[Sample], Outcome]] = {
    DEFAULT: propensity.compare,
    "mh": lambda sample: on_score(mantel, sample),
    "mh_purified": lambda sample: purified(mantel, sample, "mh_purified"),
    "mh_profile": profile.compare,
    "logistic": lambda sample: on_score(logistic, sample),
    "logistic_purified": lambda sample: purified(logistic, sample, "logistic_purified"),
    "sibtest": lambda sample: matched(sample, sibtest.compare),
    "wald_itemwise": lambda sample: wald.compare(sample.fits, sample.fits.itemwise),
    "wald_complete": lambda sample: wald.compare(sample.fits, sample.fits.complete),
    "wald_q_aware": q_aware.compare,
    "lr": ratio.compare,
}


def run(sample: Sample, method: str) -> Outcome:
    if method not in sample.outcomes:
        sample.outcomes[method] = METHODS[method](sample)
    return sample.outcomes[method]
