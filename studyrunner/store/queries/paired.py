"""Differences from one method's measures, or from those at one level of a factor, on the replications of both.

To first order a measure's error is a sum of influences, one for each number x that it is made from:

    mean m                (x − m) / N
    root of a mean        (x − m) / (2 N √m)
    standard deviation s  ((x − m)² − v) / (2 (N − 1) s), where v is the mean of (x − m)²
    quantile Q(p)         −Q′(p) (1[x < Q(p)] − p) / N, with Woodruff's slope Q′, as in `sql.quantiles`

A replication's influence on a difference is the sum of its influences on one measure, less the sum of those on the
other. What the shared data do to both methods then cancels. The variance of the total is V of `sql.pooling`.

References
----------
Morris, T. P., White, I. R., and Crowther, M. J. (2019). Using simulation studies to evaluate statistical methods.
Statistics in Medicine, 38, 2074-2102. Table 6.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import CTE

from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.reference import Reference
from studyrunner.store.queries.results import CHUNK
from studyrunner.store.sql import pairs
from studyrunner.store.sql.columns import Selection
from studyrunner.store.sql.measures import Measure, root_of_average, standard_deviation
from studyrunner.store.sql.quantiles import Z
from studyrunner.store.sql.statements import from_results, from_units
from studyrunner.store.sql.sums import Sums
from studyrunner.study.definition.measures import RELATIVE_PRECISION

SPAN = 2**30  # above any replication's number, so that an id and a replication make one whole number
Estimate = tuple[float | None, float | None]  # a value and its Monte Carlo error


class Sample(NamedTuple):
    """One method's numbers in one row of a summary."""

    units: np.ndarray  # of each number, its condition and replication
    data_sets: np.ndarray  # its `data_id` and replication. They are its unit's, unless conditions share data
    targets: np.ndarray  # its target's id where targets are paired one by one, and otherwise 0
    x: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, x: np.ndarray) -> "Sample":
        data_id, condition, replication = table[:, :3].astype(np.int64).T
        units, data_sets = condition * SPAN + replication, data_id * SPAN + replication
        return cls(units, data_sets, table[:, -1].astype(np.int64), x).part(~np.isnan(x))

    def part(self, kept: np.ndarray) -> "Sample":
        return Sample(*(column[kept] for column in self))


class Clusters:
    """The data sets that two methods share in one row of a summary. `tried` counts those of each `data_id`."""

    def __init__(self, data_sets: np.ndarray, tried: dict[int, int]) -> None:
        self.ids = np.unique(data_sets)
        data_ids, self.strata, self.used = np.unique(self.ids // SPAN, return_inverse=True, return_counts=True)
        self.tried = np.array([tried[id] for id in data_ids.tolist()])

    def totals(self, sample: Sample, values: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(self.ids, sample.data_sets), values, len(self.ids))

    def error(self, influences: np.ndarray) -> float | None:
        """√V, the standard deviation of the sum of the data sets' influences. It takes two data sets."""
        if (count := len(self.ids)) < 2:
            return None
        u = self.used
        mean = np.bincount(self.strata, influences) / u
        squares = np.bincount(self.strata, (influences - mean[self.strata]) ** 2)
        with_spread = u / np.maximum(u - 1, 1) * squares + u * (1 - u / self.tried) * mean**2
        return math.sqrt(np.where(u > 1, with_spread, mean**2 * count / (count - 1)).sum())


def of_results(
    study: StoredStudy, by: list[str], chosen: Selection, alpha: float, versus: str | Reference
) -> list[list[Any]]:
    """The rows of a summary, each with its difference from `versus`, and rows of relative precision."""
    asked, needed = chosen.measures, _with_reference(study, chosen, versus)
    if asked and RELATIVE_PRECISION in asked:
        needed = replace(needed, measures=[*asked, "empirical_se"])
    # A column that an analysis returns may keep one target of one method and another of the other.
    by_target = not study.columns.stored.keys().isdisjoint([*by, *chosen.tested])
    rows = _differences(study, *from_results(study.columns, by, needed, alpha), by, versus, by_target)
    return [row for row in rows if asked is None or row[len(by) + 1] in asked]


def of_seconds(study: StoredStudy, by: list[str], chosen: Selection, versus: str | Reference) -> list[list[Any]]:
    """The same for the time of a unit."""
    return list(_differences(study, *from_units(study.columns, by, _with_reference(study, chosen, versus)), by, versus))


def _with_reference(study: StoredStudy, chosen: Selection, versus: str | Reference) -> Selection:
    if isinstance(versus, str):
        return replace(chosen, methods=chosen.methods and [*chosen.methods, study.method_ids[versus]])
    if chosen.conditions is None:
        return chosen
    added = (versus.counterparts.get(id, id) for id in chosen.conditions)
    return replace(chosen, conditions=sorted({*chosen.conditions, *added}))


class Side(NamedTuple):
    """One method's part in one row of a summary. Both tables begin with `data_id`, condition and replication."""

    results: np.ndarray
    failures: np.ndarray
    tried: dict[int, int]  # replications, by `data_id`


Sides = dict[tuple[Any, ...], Side]  # by the levels of the row, and then the method's id
Pair = tuple[tuple[Any, ...], Side, Side]  # such a key, its side, and the side to subtract


def _differences(
    study: StoredStudy, steps: list[CTE], sums: Sums, by: list[str], versus: str | Reference, by_target: bool = False
) -> Iterator[list[Any]]:
    names = {id: name for name, id in study.method_ids.items()}
    factors = [name for name in by if name in study.columns.factors]
    tables = _grouped(study.database.stream(pairs.numbers_query(steps, sums, by, by_target)), len(by) + 1)
    failures = _grouped(study.execute(pairs.failures_query(steps, sums, factors)), len(factors) + 1)
    tried: dict[int, dict[int, int]] = defaultdict(dict)
    for method, data_id, count in study.execute(pairs.tried_query(steps, sums)):
        tried[method][data_id] = count
    sides: Sides = {}
    for (*levels, method), table in tables.items():
        of_factors = [level for name, level in zip(by, levels, strict=True) if name in factors]
        sides[*levels, method] = Side(table, failures.get((*of_factors, method), np.empty((0, 3))), tried[method])
    paired = _by_method(sides, study.method_ids[versus]) if isinstance(versus, str) else _by_level(sides, by, versus)
    for (*levels, method), own, other in paired:
        failed_units = np.concatenate([own.failures, other.failures])
        failed = Sample.of(failed_units, np.full(len(failed_units), pairs.MISSING))
        tried_by_both = {id: min(own.tried[id], other.tried[id]) for id in own.tried.keys() & other.tried.keys()}
        others = _samples(sums, other.results)
        for name, (measure, sample) in _samples(sums, own.results).items():
            if name in others:
                for row in _compared(measure, sample, others[name][1], failed, tried_by_both):
                    yield [*levels, names[method], *row]


def _by_method(sides: Sides, other_id: int) -> Iterator[Pair]:
    for key, side in sides.items():
        if key[-1] != other_id and (other := sides.get((*key[:-1], other_id))):
            yield key, side, other


def _by_level(sides: Sides, by: list[str], reference: Reference) -> Iterator[Pair]:
    """Each unit goes by its counterpart's condition, so that the two sides have the same units."""
    counterparts, data_ids = reference.counterparts, reference.data_ids
    new_ids = np.zeros((max(data_ids) + 1, 2))  # no id is 0
    new_ids[list(counterparts)] = [(data_ids[id], counterpart) for id, counterpart in counterparts.items()]

    def renamed(side: Side) -> Side:
        tables = (np.column_stack([new_ids[table[:, 1].astype(int)], table[:, 2:]]) for table in side[:2])
        results, failures = (table[table[:, 1] > 0] for table in tables)
        own = np.unique(np.concatenate([side.results[:, 0], side.failures[:, 0]])).astype(int).tolist()
        return Side(results, failures, {data_ids[id]: side.tried[id] for id in own})

    def rest(key: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(level for name, level in zip([*by, "method"], key, strict=True) if name not in reference.columns)

    at_level = set(counterparts.values())
    references = {key: renamed(side) for key, side in sides.items() if side.results[0, 1] in at_level}
    by_rest = {rest(key): side for key, side in references.items()}
    for key, side in sides.items():
        if key not in references and (other := by_rest.get(rest(key))):
            yield key, renamed(side), other


def _grouped(rows: Iterable[Sequence[Any]], keys: int) -> dict[tuple[Any, ...], np.ndarray]:
    """The numbers in the rows, by the values of their first `keys` columns. NULL is NaN."""
    parts, remaining = defaultdict(list), iter(rows)
    while chunk := list(islice(remaining, CHUNK)):
        groups = defaultdict(list)
        for row in chunk:
            groups[tuple(row[:keys])].append(row[keys:])
        for key, numbers in groups.items():
            parts[key].append(np.array(numbers, dtype=float))
    return {key: np.concatenate(parts.pop(key)) for key in list(parts)}


def _samples(sums: Sums, table: np.ndarray) -> dict[str, tuple[Measure, Sample]]:
    """The measures that these results give. A fallback comes after the measure that it stands in for, and yields."""
    found = {}
    for measure, series in sums.numbers.items():
        if measure.name not in found and len((sample := Sample.of(table, table[:, 3 + series])).x):
            found[measure.name] = measure, sample
    return found


def _in_both(own: Sample, other: Sample) -> tuple[Sample, Sample]:
    units = np.union1d(own.units, other.units)
    a, b = (np.searchsorted(units, sample.units) * SPAN + sample.targets for sample in (own, other))
    return own.part(np.isin(a, b)), other.part(np.isin(b, a))


def _compared(
    measure: Measure, own: Sample, other: Sample, failed: Sample, tried: dict[int, int]
) -> Iterator[tuple[Any, ...]]:
    """The measure's row from `measure` on; and after `empirical_se`, that of relative precision."""
    lacking = np.concatenate([sample.data_sets[sample.x == pairs.MISSING] for sample in (own, other, failed)])
    n_failed = sum(data_set // SPAN in tried for data_set in set(lacking.tolist()))
    own, other = (sample.part(sample.x != pairs.MISSING) for sample in (own, other))
    own, other = _in_both(own, other)
    clusters = Clusters(own.data_sets, tried)
    difference: Estimate = None, None
    precision: Estimate = None, None
    if min(len(own.x), len(other.x)) > (measure.estimator is standard_deviation):
        (a, on_a), (b, on_b) = (_estimate(measure, sample, clusters) for sample in (own, other))
        difference = a - b, clusters.error(on_a - on_b)
        if measure.name == "empirical_se" and a > 0 and b > 0:
            ratio, count = (b / a) ** 2, len(clusters.ids)
            error = clusters.error(200 * ratio * (on_b / b - on_a / a))
            if len(clusters.used) == 1 and len(own.x) == len(other.x) == count:
                correlation = np.corrcoef(clusters.totals(own, own.x), clusters.totals(other, other.x))[0, 1]
                error = 200 * ratio * math.sqrt((1 - correlation**2) / (count - 1))
            precision = 100 * (ratio - 1), error
    yield measure.name, *difference, len(clusters.ids), n_failed
    if measure.name == "empirical_se":
        yield RELATIVE_PRECISION, *precision, len(clusters.ids), n_failed


def _estimate(measure: Measure, sample: Sample, clusters: Clusters) -> tuple[float, np.ndarray]:
    """The measure's value, and each data set's influence on it."""
    x, size = sample.x, len(sample.x)
    if p := measure.probability:
        value = float(np.quantile(x, p))
        below = (x < value) + (x == value) * (p * size - (x < value).sum()) / max((x == value).sum(), 1)
        on_share = clusters.totals(sample, below - below.mean()) / size
        half_width = Z * (clusters.error(on_share) or 0)
        a, b = max(p - half_width, 0), min(p + half_width, 1)
        return value, -on_share * (np.ptp(np.quantile(x, [a, b])) / (b - a) if b > a else 0)
    value = float(x.mean())
    deviations = x - value
    if measure.estimator is standard_deviation:
        value = math.sqrt((squares := deviations**2).sum() / (size - 1))
        return value, clusters.totals(sample, squares - squares.mean()) / (2 * (size - 1) * value or 1)
    if measure.estimator is root_of_average:
        return math.sqrt(value), clusters.totals(sample, deviations) / (2 * size * math.sqrt(value) or 1)
    return value, clusters.totals(sample, deviations) / size
