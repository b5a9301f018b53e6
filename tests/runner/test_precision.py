"""The rule of --target-mcse, on simulated counts, does not bias the rates that it stops."""

import math

import numpy as np
import pytest

from studyrunner.engine.precision import grown, shortfall


@pytest.mark.parametrize("is_share", [True, False])
@pytest.mark.parametrize("rate", [0.01, 0.05, 0.5, 0.95])
def test_a_rate_is_unbiased_whether_or_not_it_is_known_to_be_one(rate, is_share):
    rng, target, found = np.random.default_rng(1), 0.01, []
    for _ in range(2_000):
        count, events, wanted = 0, 0, 10
        while wanted > count:
            count, events = wanted, events + rng.binomial(wanted - count, rate)
            value = events / count
            error = math.sqrt(value * (1 - value) / (count if is_share else count - 1))
            if (times := shortfall(value, error, count, is_share, target)) > 1:
                wanted = grown(count, times)
        assert 0 < error <= target
        found.append(value)
    assert np.mean(found) == pytest.approx(rate, abs=3 * np.std(found) / math.sqrt(len(found)))


def test_many_targets_in_a_replication_count_towards_the_floor():
    assert shortfall(0.05, math.sqrt(0.05 * 0.95 / 3_000), 100, True, 0.01) == 1
    assert shortfall(0.0, 0.0, 100, True, 0.01) == 10
