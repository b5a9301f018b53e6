"""From a measure's sums in each condition to its value and Monte Carlo error, as SQL.

Replication i gives n_i usable targets, whose numbers x sum to Y_i. A measure pools N = Σ n_i of them, with the mean m
and the variance v = Σ (x − m)² / N. To first order a replication moves the measure in proportion to its influence

    e_i = Y_i − m n_i  for a mean,        e_i = Σ (x − m)² − v n_i  for a standard deviation.

Replications are independent and conditions are fixed, so the variance of Σ e_i is a sum over conditions of

    u / (u − 1) · Σ (e_i − ē)²  +  u (1 − u / R) ē²,

where u of the condition's R replications are usable, with the mean influence ē. The second term is there because the
condition's weight in the pool is random too if u < R. Where u = 1 there is no spread to see, and the whole of e_i
counts, which errs on the safe side. For one condition with one target a replication, the errors are those of Morris,
White and Crowther (2019, Table 6).

`sums` explains the columns of a condition. `gap` is its centre less m, and `pool_variance` is v.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

TOTAL = "(centre * n + y)"  # of a condition's x
DEVIATIONS = "(y + gap * n)"  # of x − m
SQUARES = "(q + within * n + gap * (2 * y + gap * n))"  # of (x − m)²


@dataclass(frozen=True)
class Estimator:
    """`value` and `mcse` are SQL on the columns of `POOLED`."""

    value: str
    mcse: str
    of_squares: bool = False  # which of the two influences it has


def _root(sql: str) -> str:
    """Rounding can take a variance of zero just below it."""
    return f"sqrt(CASE WHEN {sql} > 0 THEN {sql} ELSE 0 END)"


# The influence is weight_n n_i + weight_y y_i + weight_q q_i.
WEIGHTS = {
    "weight_n": "CASE WHEN of_squares = 1 THEN within + gap * gap - pool_variance ELSE gap END",
    "weight_y": "CASE WHEN of_squares = 1 THEN 2 * gap ELSE 1 END",
    "weight_q": "of_squares",
}
_INFLUENCE = "(weight_n * n + weight_y * y + weight_q * q)"  # u ē
# u Σ (e_i − ē)². The sums behind a rate are whole numbers, so that each bracket is exact.
_SPREAD = " + ".join(
    f"{1 if a == b else 2} * weight_{a} * weight_{b} * (used * {a}{b} - {a} * {b})"
    for a, b in combinations_with_replacement("nyq", 2)
)
POOLED = {
    "n": "SUM(n)",
    "used": "SUM(used)",
    "pooled_conditions": "count(*) FILTER (WHERE used > 0)",
    "mean": f"SUM({TOTAL}) / NULLIF(SUM(n), 0)",
    # The second term takes out the rounding error of m.
    "squares": f"SUM({SQUARES}) - SUM({DEVIATIONS}) * SUM({DEVIATIONS}) / NULLIF(SUM(n), 0)",
    "noise": f"""SUM(CASE WHEN used > 1
      THEN ({_SPREAD}) / (used - 1) + {_INFLUENCE} * {_INFLUENCE} * (tried - used) / tried / used ELSE 0 END)
    + SUM(CASE WHEN used = 1 THEN {_INFLUENCE} * {_INFLUENCE} ELSE 0 END) * SUM(used) / NULLIF(SUM(used) - 1, 0)""",
}

_IS_SIMPLE_SAMPLE = "pooled_conditions = 1 AND n = used"
_ERROR = f"{_root('noise')} / n"
_SD = f"CASE WHEN n > 1 THEN {_root('squares / (n - 1)')} END"

MEAN = Estimator("mean", _ERROR)
RATE = Estimator("mean", f"CASE WHEN {_IS_SIMPLE_SAMPLE} THEN sqrt(mean * (1 - mean) / n) ELSE {_ERROR} END")
ROOT_MEAN = Estimator(_root("mean"), f"CASE WHEN mean > 0 THEN {_ERROR} / (2 * sqrt(mean)) ELSE 0 END")
STANDARD_DEVIATION = Estimator(
    _SD,
    f"CASE WHEN {_IS_SIMPLE_SAMPLE} OR squares <= 0 THEN {_SD} / sqrt(2 * (used - 1)) "
    f"ELSE {_root('noise')} / (2 * (n - 1) * {_SD}) END",
    of_squares=True,
)
