"""The performance measures, as SQL. A new one is a line in `measures`.

Each is a function of the mean of some quantity over targets. Replication i gives n_i usable targets, whose quantities
sum to y_i (and their squares to q_i). Formulas see the sums over replications: `n`, `y`, `q`, the products `nn`, `ny`,
`yy`, `qn`, `qy`, `qq`, and `used`, the number of replications. With one target a replication they are those of Morris,
White and Crowther (2019, Table 6); with more, they treat replications as clusters.
"""

from dataclasses import dataclass
from statistics import NormalDist

from studyrunner.store.layout import Layout

MEAN = "(y / n)"
ONE_EACH = "n = used"
CLUSTERS = "used / (used - 1.0)"


def _root(sql: str) -> str:
    """Rounding can take a variance of zero just below it."""
    return f"sqrt(CASE WHEN {sql} > 0 THEN {sql} ELSE 0 END)"


SPREAD = f"(yy - 2 * {MEAN} * ny + {MEAN} * {MEAN} * nn)"  # the sum of (y_i - mean * n_i)^2
MEAN_MCSE = f"{_root(f'{SPREAD} * {CLUSTERS}')} / n"
RATE_MCSE = f"{_root(SPREAD)} * CASE WHEN {ONE_EACH} THEN 1 ELSE sqrt({CLUSTERS}) END / n"
ROOT_MCSE = f"CASE WHEN y > 0 THEN {MEAN_MCSE} / (2 * sqrt{MEAN}) ELSE 0 END"

SD = f"CASE WHEN n > 1 THEN {_root(f'(q - y * {MEAN}) / (n - 1)')} END"
# Replication i moves the variance by q_i + A y_i + B n_i, over n.
A, B = f"(-2 * {MEAN})", f"(2 * {MEAN} * {MEAN} - q / n)"
SD_SPREAD = f"(qq + {A} * {A} * yy + {B} * {B} * nn + 2 * ({A} * qy + {B} * qn + {A} * {B} * ny))"
SD_MCSE = (
    f"CASE WHEN {ONE_EACH} OR {SD} = 0 THEN {SD} / sqrt(2.0 * (used - 1)) "
    f"ELSE {_root(f'{SD_SPREAD} * {CLUSTERS}')} / (2 * (n - 1) * {SD}) END"
)


@dataclass(frozen=True)
class Quantity:
    """SQL on a row of `results`: the number to average, where it is due, and where it can be had."""

    number: str
    usable: str
    due: str = ""
    squared: bool = False


@dataclass(frozen=True)
class Measure:
    name: str
    analyses: list[int]  # the ids of those that it applies to
    quantity: Quantity
    value: str = MEAN
    mcse: str = MEAN_MCSE
    stratum: str = ""  # SQL on the stratum `s`, where the measure is for some targets only


def _one_if(sql: str) -> str:
    return f"CASE WHEN {sql} THEN 1 ELSE 0 END"


def _finite(*columns: str) -> str:
    """False for a missing or infinite number, and for one whose fourth power could overflow."""
    return " AND ".join(f"abs(r.{column}) < 1e60" for column in columns)


def measures(layout: Layout, alpha: float) -> list[Measure]:
    """The measures for which some analysis of the study gives the columns."""

    def giving(*columns: str, without: tuple[str, ...] = ()) -> list[int]:
        return [key for key, found in layout.reports.items() if found >= set(columns) and found.isdisjoint(without)]

    def tame(sql: str) -> str:
        """Postgres raises an error where a product underflows, so there a number too small to matter counts as zero."""
        return f"({sql})" if layout.is_sqlite else f"CASE WHEN abs({sql}) < 1e-60 THEN 0 ELSE {sql} END"

    error, known, has_truth = tame("r.estimate - r.truth"), _finite("estimate", "truth"), "r.truth IS NOT NULL"
    rejected = Quantity(_one_if(f"r.p_value < {alpha!r}"), "r.p_value IS NOT NULL")
    squared_error = Quantity(f"{error} * {error}", known, has_truth)
    relative = Quantity(tame(f"{error} / r.truth"), f"{known} AND abs(r.truth) > 1e-60 * abs({error})", "r.truth <> 0")
    deviation = Quantity(
        tame("r.estimate - COALESCE(r.truth, 0)"),
        f"{_finite('estimate')} AND abs(COALESCE(r.truth, 0)) < 1e60",
        squared=True,
    )
    variance = Quantity(f"{tame('r.se')} * {tame('r.se')}", _finite("se"))
    in_interval = Quantity(
        _one_if("r.truth BETWEEN r.lower AND r.upper"), "r.lower IS NOT NULL AND r.upper IS NOT NULL", has_truth
    )
    z = -NormalDist().inv_cdf(alpha / 2)
    within_z = Quantity(_one_if(f"abs({error}) <= {z!r} * r.se"), f"{known} AND {_finite('se')}", has_truth)
    estimate = Quantity(tame("r.estimate"), _finite("estimate"), "r.truth IS NULL")
    statistic = Quantity(tame("r.statistic"), _finite("statistic"))

    tests, estimates = giving("p_value"), giving("estimate", "truth")
    table = [
        Measure("type_i_error", tests, rejected, mcse=RATE_MCSE, stratum="s.is_null"),
        Measure("power", tests, rejected, mcse=RATE_MCSE, stratum="NOT s.is_null"),
        Measure("rejection_rate", tests, rejected, mcse=RATE_MCSE, stratum="s.is_null IS NULL"),
        Measure("bias", estimates, Quantity(error, known, has_truth)),
        Measure("relative_bias", estimates, relative),
        Measure("empirical_se", giving("estimate"), deviation, SD, SD_MCSE),
        Measure("model_se", giving("se"), variance, f"sqrt{MEAN}", ROOT_MCSE),
        Measure("mse", estimates, squared_error),
        Measure("rmse", estimates, squared_error, f"sqrt{MEAN}", ROOT_MCSE),
        Measure("coverage", giving("lower", "upper", "truth"), in_interval, mcse=RATE_MCSE),
        Measure("coverage", giving("estimate", "se", "truth", without=("lower", "upper")), within_z, mcse=RATE_MCSE),
        Measure("mean_estimate", giving("estimate"), estimate),
        Measure("mean_statistic", giving("statistic", without=("estimate", "p_value")), statistic),
    ]
    return [measure for measure in table if measure.analyses]
