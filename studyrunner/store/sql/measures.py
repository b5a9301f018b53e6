"""The performance measures of Morris, White and Crowther (2019), with their Monte Carlo errors.

A measure takes one number x from each result (a `Quantity`), and an *estimator* turns these into a value and its
Monte Carlo standard error (MCSE). A new measure is one line in `measures`.

The estimators are written in the columns that `pooling` gives each row of a summary:

    n        N, the number of usable x
    used     R, the number of replications that gave any
    mean     m = Σ x / N
    squares  Σ (x − m)²
    V        the variance of the sum of the replications' influences on the measure

With one condition and one x a replication, N = R and V = R s² for a mean, where s² = Σ (x − m)² / (N − 1). Each error
then is the textbook one that its estimator names. Otherwise V allows for the dependence within a replication.

References
----------
Morris, T. P., White, I. R., and Crowther, M. J. (2019). Using simulation studies to evaluate statistical methods.
Statistics in Medicine, 38, 2074-2102. Table 6.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

from sqlalchemy import Double, and_, case, column, func, literal_column, type_coerce

from studyrunner.store.sql.columns import Expression, StudyColumns
from studyrunner.store.sql.student import critical_value
from studyrunner.study.definition.columns import STANDARD
from studyrunner.study.definition.measures import SECONDS

# A number of 10⁶⁰ or more counts as missing, since the error of `mse` sums fourth powers, which could overflow.
LARGEST = math.nextafter(1e60, 0)
SMALLEST = 1e-50  # on Postgres a smaller one counts as zero, since there a product that underflows is an error

Estimate = tuple[Expression, Expression]  # a value and its Monte Carlo error

n, used, mean, squares, V = (column(name, Double) for name in ("n", "used", "mean", "squares", "influence_variance"))
is_simple_sample = and_(column("pooled_conditions") == 1, n == used)
# The columns of a result `r`, and of its stratum `s`.
truth, estimate, se, lower, upper, statistic, p_value = (literal_column(f"r.{x}", Double) for x in ("truth", *STANDARD))
is_null: Expression = literal_column("s.is_null")


def sqrt(x: Expression) -> Expression:
    """The square root, or 0 where rounding has taken a variance of zero just below it."""
    return func.sqrt(case((x > 0, x), else_=0), type_=Double)


def average() -> Estimate:
    """m, with MCSE = √V / N. In a simple sample that is s / √R."""
    return mean, sqrt(V) / n


def proportion() -> Estimate:
    """The share p = m of events, with MCSE = √(p (1 − p) / R) in a simple sample, and otherwise √V / N."""
    return mean, case((is_simple_sample, sqrt(mean * (1 - mean) / n)), else_=sqrt(V) / n)


def root_of_average() -> Estimate:
    """√m, with MCSE = (√V / N) / (2 √m) by the delta method."""
    return sqrt(mean), case((mean > 0, sqrt(V) / n / (2 * sqrt(mean))), else_=0)


def standard_deviation() -> Estimate:
    """s = √(Σ (x − m)² / (N − 1)), with MCSE = s / √(2 (R − 1)) in a simple sample, otherwise √V / (2 (N − 1) s)."""
    s = case((n > 1, sqrt(squares / (n - 1))))
    return s, case((is_simple_sample | (squares <= 0), s / sqrt(2 * (used - 1))), else_=sqrt(V) / (2 * (n - 1) * s))


def quantile() -> Estimate:
    """A quantile is no function of sums, so it has steps of its own, in `quantiles`."""
    return column("quantile", Double), column("quantile_error", Double)


@dataclass(frozen=True, eq=False)
class Quantity:
    """The number x that a measure takes from a row `r` of `results`.

    A result counts if it is `usable`, which it can be only where x is `expected`. One that is expected but not usable
    is a failure, unless its method never gives that target one of the columns that the quantity `needs`.
    """

    x: Expression
    usable: Expression
    needs: tuple[str, ...]
    expected: Expression | None = None  # None for everywhere
    is_event: bool = False  # then x is true or false, and is true only where it is usable
    reads_stratum: bool = False  # it also takes columns from the result's stratum `s`
    reads_condition: bool = False  # or from its condition `c`


@dataclass(frozen=True, eq=False)
class Measure:
    """A performance measure: a quantity, and the estimator that summarises it."""

    name: str
    analyses: tuple[int, ...]  # the ids of those that it applies to
    quantity: Quantity
    estimator: Callable[[], Estimate] = average
    strata: Expression | None = None  # a test of the stratum `s`, where the measure is for some targets only
    is_fallback: bool = False  # only for a row of the summary for which the other measure of its name has nothing
    probability: float | None = None  # of a quantile


def seconds(columns: StudyColumns) -> Measure:
    """The mean time of a unit, for a query whose rows `r` are those of `units`."""
    time: Expression = literal_column("r.seconds", Double)
    return Measure(SECONDS, tuple(columns.returned), Quantity(time, time.is_not(None), ()))


def measures(columns: StudyColumns, alpha: float) -> list[Measure]:
    """The measures for which some analysis of the study gives the columns.

    With the estimate θ̂ of the truth θ, and z the quantile at 1 − α/2 of the normal distribution, or of Student's t
    for a result with a column `df`:

    ===================================  =====================================  ==================
    Measure                              x                                      Estimator
    ===================================  =====================================  ==================
    type_i_error, power, rejection_rate  p < α                                  proportion
    bias                                 θ̂ − θ                                  average
    relative_bias                        (θ̂ − θ) / θ                            average
    empirical_se                         θ̂ − θ, or with no truth θ̂              standard_deviation
    model_se                             se²                                    root_of_average
    mse                                  (θ̂ − θ)²                               average
    rmse                                 (θ̂ − θ)²                               root_of_average
    coverage                             lower ≤ θ ≤ upper, or |θ̂ − θ| ≤ z se   proportion
    mean_estimate, mean_statistic        θ̂; the statistic                       average
    ===================================  =====================================  ==================
    """

    def giving(*names: str, without: tuple[str, ...] = ()) -> tuple[int, ...]:
        return tuple(id for id, found in columns.returned.items() if found >= set(names) and found.isdisjoint(without))

    def finite(*numbers: Expression) -> Expression:
        # The two tests agree. Each database has the one with which its summary is about 5% quicker.
        return and_(*(x.between(-LARGEST, LARGEST) if columns.is_sqlite else func.abs(x) <= LARGEST for x in numbers))

    def no_underflow(x: Expression) -> Expression:
        return x if columns.is_sqlite else type_coerce(case((func.abs(x) < SMALLEST, 0), else_=x), Double)

    error, scale, z = no_underflow(estimate - truth), no_underflow(se), -NormalDist().inv_cdf(alpha / 2)
    has_truth, has_error, has_se = truth.is_not(None), finite(estimate, truth), finite(estimate, truth, se)
    has_ratio = (truth != 0) & has_error & (func.abs(truth) > 1e-60 * func.abs(error))  # a ratio below 10⁶⁰
    has_interval = has_truth & lower.is_not(None) & upper.is_not(None)

    rejected = Quantity(p_value < alpha, p_value.is_not(None), ("p_value",), is_event=True)
    errors = Quantity(error, has_error, ("estimate",), has_truth)
    relative_errors = Quantity(no_underflow(error / truth), has_ratio, ("estimate",), truth != 0)
    squared_errors = Quantity(error * error, has_error, ("estimate",), has_truth)
    variances = Quantity(scale * scale, finite(se), ("se",))
    covered = Quantity(truth.between(lower, upper), has_interval, ("lower", "upper"), has_truth, is_event=True)
    is_within_z = case((has_se, func.abs(error) <= z * scale))
    wald_covered = Quantity(is_within_z, has_se, ("estimate", "se"), has_truth, is_event=True)
    estimates = Quantity(no_underflow(estimate), ~has_truth & finite(estimate), ("estimate",), ~has_truth)
    statistics = Quantity(no_underflow(statistic), finite(statistic), ("statistic",))

    has_df = columns.kinds.get("df") in ("integer", "real") and "df" in columns.extra
    wald = giving("estimate", "se", "truth", without=("lower", "upper"))
    student = tuple(id for id in wald if has_df and "df" in columns.returned[id])
    student_covered = wald_covered
    if student:
        df: Expression = literal_column(f"r.{columns.stored['df']}", Double)
        t: Expression = literal_column(critical_value(str(df), alpha), Double)
        has_t = has_se & (func.coalesce(df, 1) >= 1)
        # Since t > z, most results are settled without t. An infinite df gives z, and so does a missing one.
        is_within_t = case(
            (~has_t, None), (is_within_z | df.is_(None), is_within_z), else_=func.abs(error) <= t * scale
        )
        student_covered = Quantity(is_within_t, has_t, ("estimate", "se"), has_truth, is_event=True)

    testing, estimating = giving("p_value"), giving("estimate", "truth")
    table = [
        Measure("type_i_error", testing, rejected, proportion, is_null),
        Measure("power", testing, rejected, proportion, ~is_null),
        Measure("rejection_rate", testing, rejected, proportion, is_null.is_(None)),
        Measure("bias", estimating, errors),
        Measure("relative_bias", estimating, relative_errors),
        Measure("empirical_se", estimating, errors, standard_deviation),
        Measure("empirical_se", giving("estimate"), estimates, standard_deviation, is_fallback=True),
        Measure("model_se", giving("se"), variances, root_of_average),
        Measure("mse", estimating, squared_errors),
        Measure("rmse", estimating, squared_errors, root_of_average),
        Measure("coverage", giving("lower", "upper", "truth"), covered, proportion),
        Measure("coverage", tuple(id for id in wald if id not in student), wald_covered, proportion),
        Measure("coverage", student, student_covered, proportion),
        Measure("mean_estimate", giving("estimate"), estimates),
        Measure("mean_statistic", giving("statistic", without=("estimate", "p_value")), statistics),
    ]
    return [measure for measure in table if measure.analyses]
