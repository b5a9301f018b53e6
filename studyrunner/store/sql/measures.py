"""The performance measures: what each takes from a result, as SQL. A new one is a line in `measures`."""

from dataclasses import dataclass
from statistics import NormalDist

from studyrunner.store.sql.columns import StudyColumns
from studyrunner.store.sql.estimators import MEAN, RATE, ROOT_MEAN, STANDARD_DEVIATION, Estimator


@dataclass(frozen=True)
class Quantity:
    """SQL on a row of `results`: the number to average, where it can be had, and where it is due."""

    number: str
    usable: str
    needs: tuple[str, ...]  # columns of the analysis. Nothing is due from a target that never has one of them.
    due: str = ""
    is_event: bool = False  # then `number` is a test, which is true only where the quantity is usable


@dataclass(frozen=True)
class Measure:
    name: str
    analyses: tuple[int, ...]  # the ids of those that it applies to
    quantity: Quantity
    estimator: Estimator = MEAN
    stratum: str = ""  # SQL on the stratum `s`, where the measure is for some targets only
    is_fallback: bool = False  # only for a row of the summary that the other measure of its name has nothing for


def _finite(*columns: str) -> str:
    """False for a missing or infinite number, and for one whose fourth power could overflow."""
    return " AND ".join(f"abs(r.{column}) < 1e60" for column in columns)


def measures(layout: StudyColumns, alpha: float) -> list[Measure]:
    """The measures for which some analysis of the study gives the columns."""

    def giving(*columns: str, without: tuple[str, ...] = ()) -> tuple[int, ...]:
        reports = layout.returned.items()
        return tuple(key for key, found in reports if found >= set(columns) and found.isdisjoint(without))

    def tame(sql: str) -> str:
        """Postgres raises an error where a product underflows, so there a number too small to matter counts as zero."""
        return f"({sql})" if layout.is_sqlite else f"CASE WHEN abs({sql}) < 1e-50 THEN 0 ELSE {sql} END"

    def of_error(number: str) -> Quantity:
        return Quantity(number, known, ("estimate",), has_truth)

    error, known, has_truth = tame("r.estimate - r.truth"), _finite("estimate", "truth"), "r.truth IS NOT NULL"
    rejected = Quantity(f"r.p_value < {alpha!r}", "r.p_value IS NOT NULL", ("p_value",), is_event=True)
    relative = Quantity(
        tame(f"{error} / r.truth"), f"{known} AND abs(r.truth) > 1e-60 * abs({error})", ("estimate",), "r.truth <> 0"
    )
    variance = Quantity(f"{tame('r.se')} * {tame('r.se')}", _finite("se"), ("se",))
    in_interval = Quantity(
        "r.truth BETWEEN r.lower AND r.upper",
        "r.lower IS NOT NULL AND r.upper IS NOT NULL",
        ("lower", "upper"),
        has_truth,
        is_event=True,
    )
    z = -NormalDist().inv_cdf(alpha / 2)
    has_se = f"{known} AND {_finite('se')}"
    is_near = f"CASE WHEN {has_se} THEN abs({error}) <= {z!r} * {tame('r.se')} END"
    within_z = Quantity(is_near, has_se, ("estimate", "se"), has_truth, is_event=True)
    estimate = Quantity(tame("r.estimate"), _finite("estimate"), ("estimate",), "r.truth IS NULL")
    statistic = Quantity(tame("r.statistic"), _finite("statistic"), ("statistic",))

    tests, estimates = giving("p_value"), giving("estimate", "truth")
    table = [
        Measure("type_i_error", tests, rejected, RATE, "s.is_null"),
        Measure("power", tests, rejected, RATE, "NOT s.is_null"),
        Measure("rejection_rate", tests, rejected, RATE, "s.is_null IS NULL"),
        Measure("bias", estimates, of_error(error)),
        Measure("relative_bias", estimates, relative),
        Measure("empirical_se", estimates, of_error(error), STANDARD_DEVIATION),
        Measure("empirical_se", giving("estimate"), estimate, STANDARD_DEVIATION, is_fallback=True),
        Measure("model_se", giving("se"), variance, ROOT_MEAN),
        Measure("mse", estimates, of_error(f"{error} * {error}")),
        Measure("rmse", estimates, of_error(f"{error} * {error}"), ROOT_MEAN),
        Measure("coverage", giving("lower", "upper", "truth"), in_interval, RATE),
        Measure("coverage", giving("estimate", "se", "truth", without=("lower", "upper")), within_z, RATE),
        Measure("mean_estimate", giving("estimate"), estimate),
        Measure("mean_statistic", giving("statistic", without=("estimate", "p_value")), statistic),
    ]
    return [measure for measure in table if measure.analyses]
