"""The fewest persons at which a simulated rate reaches its goal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

PREFERRED = (100, 125, 160, 200, 250, 315, 400, 500, 630, 800)  # ten steps of about 26% to a power of ten
Z_SURE = 1.645  # an answer is this many Monte Carlo errors above the goal, so that 19 in 20 really reach it


class Point(NamedTuple):
    """A rate as it was simulated with one number of persons."""

    persons: int
    value: float
    mcse: float


class Answer(NamedTuple):
    """A number of persons with its Monte Carlo error, and the rate that they give with its own."""

    persons: int
    persons_mcse: float
    value: float
    mcse: float


Simulate = Callable[[Sequence[int], int], list[Point]]  # from numbers of persons, and the replications for each


def sample_sizes(least: float, most: int, step: int) -> list[int]:
    """Every `step`-th preferred number from `least`, and `most` last."""
    preferred = [number * 10**power // 10 for power in range(7) for number in PREFERRED][::step]
    return [*(size for size in preferred if least <= size < most / 1.1), most]


@dataclass(frozen=True)
class Search:
    """A rough scan up the sample sizes finds the goal, and many replications at three sizes around it give the answer.

    Through those three, Φ⁻¹(rate) = a + b N^exponent is fitted by weighted least squares. With the exponent ½ that is
    the power of a z test.
    """

    goal: float
    sizes: Sequence[int]  # at least three
    exponent: float
    scan_step: int
    scan_replications: int
    replications: int
    trials: int  # the successes and failures that one replication counts, at least

    def run(self, simulate: Simulate) -> Answer | None:
        """None if the largest size does not surely reach the goal."""
        if (rough := self._scan(simulate)) is None:
            return None
        middle = int(np.clip(np.abs(np.log(self.sizes) - rough).argmin(), 1, len(self.sizes) - 2))
        best, tried = None, set()
        while middle not in tried and 0 < middle < len(self.sizes) - 1:
            tried.add(middle)
            found = self._answer(simulate(self.sizes[middle - 1 : middle + 2], self.replications))
            best = found or best
            if found and found.persons > self.sizes[middle - 1]:
                break
            middle += -1 if found else 1
        return best

    def _scan(self, simulate: Simulate) -> float | None:
        """The log of a size near the answer. Large samples are slow, so they are tried only if small ones fail."""
        sizes, points = [*self.sizes[: -1 : self.scan_step], self.sizes[-1]], []
        for low, high in ((0, 4000), (4000, 16_000), (16_000, np.inf)):
            if part := [size for size in sizes if low < size <= high]:
                points += simulate(part, self.scan_replications)
            for place, point in enumerate(points):
                if point.value >= self.goal:
                    persons, values, _ = zip(*points[max(place - 1, 0) : place + 1], strict=True)
                    return float(np.interp(self.goal, values, np.log(persons)))
        last = points[-1]
        return float(np.log(last.persons)) if last.value + 2 * last.mcse >= self.goal else None

    def _answer(self, points: Sequence[Point]) -> Answer | None:
        """The fewest persons, within the range of the points, from whom on the line is surely above the goal."""
        persons, values, errors = np.array(points).T
        half_a_trial = 0.5 / (self.replications * self.trials)  # keeps a rate of 0 or 1 finite on the probit scale
        probits = ndtri(values.clip(half_a_trial, 1 - half_a_trial))
        weights = _density(probits) / np.maximum(errors, half_a_trial)
        line, covariance = np.polyfit(persons**self.exponent, probits, 1, w=weights, cov="unscaled")

        step = 10 ** max(int(np.log10(persons[0] / 5)) - 1, 0)  # answers are round, to within 2%
        grid = np.union1d(persons, np.arange(np.ceil(persons[0] / step) * step, persons[-1], step))
        terms = np.vander(grid**self.exponent, 2)
        fitted, spread = terms @ line, np.sqrt(((terms @ covariance) * terms).sum(axis=1))
        is_short = fitted - Z_SURE * spread < ndtri(self.goal)
        if is_short[-1]:
            return None
        at = np.flatnonzero(is_short)[-1] + 1 if is_short.any() else 0
        slope = line[0] * self.exponent * grid[at] ** (self.exponent - 1)
        persons_mcse = spread[at] / slope if slope > 0 and grid[at] > self.sizes[0] else np.nan
        value, mcse = ndtr(fitted[at]), _density(fitted[at]) * spread[at]
        return Answer(int(grid[at]), float(persons_mcse), float(value), float(mcse))


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
