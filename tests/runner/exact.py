"""Every measure and its Monte Carlo error from a table of results, in fractions, as docs/sql.md defines them.

Nothing is rounded before the last square root, and no code is shared with the SQL.
"""

import math
from collections import defaultdict
from fractions import Fraction
from statistics import NormalDist

RATES = ("type_i_error", "power", "rejection_rate", "coverage")
MISSING = "missing"


def _finite(value):
    return value is not None and abs(value) < 1e60


def _numbers(row, columns, alpha):
    """By measure, the columns that it needs of this row and the number that it takes, or MISSING."""
    truth, p = row["truth"], row["p_value"]
    estimate, se = (Fraction(row[name]) if _finite(row[name]) else None for name in ("estimate", "se"))
    found = {}
    if "p_value" in columns:
        measure = {True: "type_i_error", False: "power", None: "rejection_rate"}[row["is_null"]]
        found[measure] = {"p_value"}, MISSING if p is None else int(p < alpha)
    if "se" in columns:
        found["model_se"] = {"se"}, MISSING if se is None else se**2
    if "statistic" in columns and not columns & {"estimate", "p_value"}:
        found["mean_statistic"] = set(), Fraction(row["statistic"]) if _finite(row["statistic"]) else MISSING
    if "estimate" in columns and truth is None:
        found["mean_estimate"] = found["sd_of_estimates"] = {"estimate"}, MISSING if estimate is None else estimate
    if "estimate" in columns and truth is not None:
        error = None if estimate is None else estimate - Fraction(truth)
        takes = {"bias": error, "empirical_se": error, "mse": error and error**2, "rmse": error and error**2}
        if truth:
            takes["relative_bias"] = error and error / Fraction(truth)
        found |= {name: ({"estimate"}, MISSING if error is None else number) for name, number in takes.items()}
        if "se" in columns and "lower" not in columns:
            z = Fraction(NormalDist().inv_cdf(1 - alpha / 2))
            found["coverage"] = {"estimate", "se"}, MISSING if None in (error, se) else int(abs(error) <= z * se)
    if "lower" in columns and truth is not None:
        ends = row["lower"], row["upper"]
        found["coverage"] = {"lower", "upper"}, MISSING if None in ends else int(ends[0] <= truth <= ends[1])
    return found


def _noise(influences, tried):
    """The variance of the sum of `influences`, which are by condition and replication."""
    total, used = Fraction(0), sum(map(len, influences))
    for own in influences:
        u, mean = len(own), sum(own) / len(own)
        if u == 1:
            total += own[0] ** 2 * used / (used - 1)
        else:
            total += sum((e - mean) ** 2 for e in own) * u / (u - 1) + u * (1 - Fraction(u, tried)) * mean**2
    return total


def _estimate(measure, conditions, tried):
    """`conditions` holds, for each, a list of numbers for each replication that has any."""
    numbers = [x for own in conditions for xs in own for x in xs]
    n, used = len(numbers), sum(map(len, conditions))
    if not n:
        return None, None
    mean, is_simple = Fraction(sum(numbers), n), len(conditions) == 1 and n == used

    def noise(influence):
        return _noise([[sum(map(influence, xs)) for xs in own] for own in conditions], tried)

    if measure in ("empirical_se", "sd_of_estimates"):
        squares = sum((x - mean) ** 2 for x in numbers)
        sd = math.sqrt(squares / (n - 1)) if n > 1 else None
        if used < 2:
            return sd, None
        if is_simple or not sd:
            return sd, sd / math.sqrt(2 * (used - 1))
        return sd, math.sqrt(noise(lambda x: (x - mean) ** 2 - squares / n)) / (2 * (n - 1) * sd)
    value = math.sqrt(mean) if measure in ("rmse", "model_se") else float(mean)
    if used < 2:
        return value, None
    if measure in RATES and is_simple:
        return value, math.sqrt(mean * (1 - mean) / n)
    error = math.sqrt(noise(lambda x: x - mean)) / n
    return value, value and error / (2 * value) if measure in ("rmse", "model_se") else error


def summary(rows, by, alpha, *, columns, failures, tried, keep=lambda row: True):
    """(value, mcse, n_used, n_failed) by (*levels, method, measure).

    `columns` has the set that each method returns, and `failures` its failed units by (condition_id, method), which
    must leave each such pair some results. `tried` is the number of replications.
    """
    given = defaultdict(set)
    for row in rows:
        given[row["method"], row["target"]] |= {name for name, value in row.items() if value is not None}
    numbers = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row in filter(keep, rows):
        has = given[row["method"], row["target"]]
        for measure, (needs, number) in _numbers(row, columns[row["method"]], alpha).items():
            if needs <= has or not has & {"estimate", "p_value"}:
                key = *(row[name] for name in by), row["method"], measure
                numbers[key][row["condition_id"]][row["replication"]].append(number)
    found = {}
    for (*levels, method, measure), conditions in numbers.items():
        usable = [[[x for x in xs if x is not MISSING] for xs in own.values()] for own in conditions.values()]
        usable = [kept for own in usable if (kept := [xs for xs in own if xs])]
        failed = sum(MISSING in xs for own in conditions.values() for xs in own.values())
        failed += sum(failures.get((condition, method), 0) for condition in conditions)
        outcome = *_estimate(measure, usable, tried), sum(map(len, usable)), failed
        if measure != "sd_of_estimates":
            found[*levels, method, measure] = outcome
        elif (*levels, method, "empirical_se") not in numbers:
            found[*levels, method, "empirical_se"] = outcome
    return found
