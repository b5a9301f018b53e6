"""Rates of rejection at 0.05 under a true null. Each rests on 1,400 tests or more, so its error is under 0.006."""

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.cdm.data import check
from tests.differential import simulated
from tests.differential.simulated import blueprint, p_values
from tests.shared import dataset

pytestmark = pytest.mark.slow

# wald_itemwise is left out: its inflation is one of the DIF study's findings.
VALID = ["propensity", "mh", "mh_purified", "mh_profile", "logistic", "logistic_purified", "sibtest"]
VALID += ["wald_complete", "wald_q_aware"]
PAPER = blueprint(5, 31, 5)
ORDINARY = {
    "two groups": {},
    "three groups": {"sizes": (1000,) * 3},
    "hierarchy": {"hierarchy": [(0, 1), (1, 2)]},
    "anchors": {"anchors": range(7)},
    "booklets": {"missing": simulated.booklets},
    "booklets, three groups": {"missing": simulated.booklets, "sizes": (1000,) * 3},
    "booklets with omissions": {"missing": simulated.booklets_with_omissions},
    "half missing": {"missing": simulated.half_at_random},
    "one group omits": {"missing": simulated.one_group_omits},
    "gdina": {"model": "gdina"},
    "rrum": {"model": "rrum"},
}
HARD = {
    "200 a group": {"sizes": (200, 200), "q": PAPER},
    "100 beside 1,000": {"sizes": (1000, 100)},
    "lower mastery": {"mastery": (0.5, 0.3)},
    "lower mastery, 200 a group": {"sizes": (200, 200), "q": PAPER, "mastery": (0.5, 0.25)},
    "one weak attribute": {"mastery": (0.5, [0.3, 0.5, 0.5])},
    "gdina, 300 a group": {"sizes": (300, 300), "model": "gdina"},
    "eight attributes": {"sizes": (300, 300), "q": np.vstack([blueprint(8, 16, 1), blueprint(8, 24)])},
}


def miscalibrated(found):
    rates = {name: np.mean(p[~np.isnan(p)] < 0.05) for name, p in found.items()}
    print(*(f"{name} {rate:.3f}" for name, rate in rates.items()))  # shown by `pytest -s`
    assert rates
    assert all(np.isnan(p).mean() < 0.001 for p in found.values())
    return {name: rate for name, rate in rates.items() if not 0.03 <= rate <= 0.07}


@pytest.mark.parametrize("name", ORDINARY)
def test_every_method_holds_its_size(name):
    assert not miscalibrated(p_values(150, VALID, **ORDINARY[name]))


@pytest.mark.parametrize("name", ["two groups", "hierarchy", "anchors", "booklets, three groups", "gdina"])
def test_the_likelihood_ratio_holds_its_size(name):
    assert not miscalibrated(p_values(100, ["lr"], **ORDINARY[name]))


@pytest.mark.parametrize("name", HARD)
def test_the_default_holds_its_size_where_other_methods_fail(name):
    assert not miscalibrated(p_values(120, None, **HARD[name]))


def test_random_halves_of_real_data_seldom_get_a_verdict_against_them():
    data, rng = check(*dataset("ecpe")[:2]), np.random.default_rng(0)
    results = [cdm.dif(data, group=rng.integers(2, size=len(data.responses)), methods=VALID) for _ in range(75)]
    table = pd.concat(result.to_frame() for result in results)
    print((table.p_value < 0.05).groupby(table.method).mean())
    assert np.mean([(result.verdicts.verdict != "no difference").any() for result in results]) <= 0.1
