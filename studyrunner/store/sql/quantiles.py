"""The steps of a summary's query that find quantiles, with Woodruff's Monte Carlo errors.

Put a pool's N numbers in order, with places from 0. Their quantile Q(p) is at the place (N − 1) p, by linear
interpolation, as in NumPy and R. The share of numbers below Q(p) is a mean, so `pooling` gives its error s, with
replications as clusters. The slope of Q turns that into the error of the quantile:

    MCSE = s (Q(b) − Q(a)) / (b − a),   where a = max(p − 1.96 s, 0) and b = min(p + 1.96 s, 1).

Numbers that equal Q(p) count as below it by the fraction that makes the share p. So the error is right for a count or
another number with many ties, too.

References
----------
Woodruff, R. S. (1952). Confidence intervals for medians and other position measures. Journal of the American
Statistical Association, 47, 635-646.
"""

from collections.abc import Sequence

from sqlalchemy import CTE

from studyrunner.store.sql.columns import commas, step
from studyrunner.store.sql.measures import Measure
from studyrunner.store.sql.pooling import INFLUENCE_VARIANCE
from studyrunner.store.sql.sums import PRODUCTS, Sums

Z = 1.96
OF_POOL = "pool, size, p, quantile"


def _quantile(p: str) -> str:
    """SQL for Q(p), as an aggregate of a pool's rows of `ranked`."""
    place = f"(size - 1) * {p}"
    below, above = (f"{end}(x) FILTER (WHERE abs(place - {place}) < 1)" for end in ("min", "max"))
    return f"({below} + max({place} - floor({place})) * ({above} - {below}))"


def steps(sums: Sums, measures: Sequence[Measure]) -> list[CTE]:
    """Steps from `named` and a further pass over the results to `quantiles`, which has a row for each `pool`."""
    names = commas(*(f"'{measure.name}'" for measure in measures))

    def by_measure(values: Sequence[str]) -> str:
        cases = (f"WHEN '{measure.name}' THEN {value}" for measure, value in zip(measures, values, strict=True))
        return f"CASE measure {' '.join(cases)} END"

    series = [sums.series[sums.numbers[measure]] for measure in measures]
    probability = by_measure([f"CAST({measure.probability:.17e} AS DOUBLE PRECISION)" for measure in measures])
    same_group = " AND ".join(f"g.group_{name} = {sql}" for name, sql in sums.keys("r").items())
    products = (f"CAST(SUM({' * '.join(product)}) AS DOUBLE PRECISION) AS {product}" for product in PRODUCTS)
    pool = "OVER (PARTITION BY pool)"
    pools = f"SELECT *, SUM(n) {pool} AS size, {probability} AS p FROM named WHERE measure IN ({names})"
    ranked = f"""
  SELECT *, row_number() OVER (PARTITION BY pool ORDER BY x) - 1 AS place FROM (
    SELECT pool, size, p, tried, g.group_condition_id AS condition_id, r.replication,
      {by_measure([own.x for own in series])} AS x
    FROM chosen_rows_to_rank r CROSS JOIN chosen_strata s CROSS JOIN chosen_conditions c CROSS JOIN quantile_pools g
    WHERE r.condition_id IN (SELECT id FROM chosen_conditions) AND s.id = r.stratum_id AND c.id = r.condition_id
      AND {same_group} AND {by_measure([" AND ".join(filter(None, (own.in_strata, own.usable))) for own in series])}
  ) numbers"""
    values = (
        f"SELECT pool, {_quantile('p')} AS quantile FROM ranked WHERE abs(place - (size - 1) * p) < 1 GROUP BY pool"
    )
    # In the terms of `pooling`, y counts a replication's numbers below the quantile, and q those that equal it.
    by_condition = f"""
  SELECT {commas(OF_POOL, "tried", *products)}, CAST(count(*) AS DOUBLE PRECISION) AS used FROM (
    SELECT pool, condition_id, max(size) AS size, max(p) AS p, max(quantile) AS quantile, max(tried) AS tried,
      count(*) AS n, count(*) FILTER (WHERE x < quantile) AS y, count(*) FILTER (WHERE x = quantile) AS q
    FROM ranked JOIN quantile_values USING (pool) GROUP BY pool, condition_id, replication
  ) replications GROUP BY {OF_POOL}, condition_id, tried"""
    variances = f"""
  SELECT {OF_POOL}, {INFLUENCE_VARIANCE} AS v FROM (
    SELECT *, -CASE WHEN SUM(q) {pool} > 0 THEN p ELSE SUM(y) {pool} / size END AS weight_n, 1 AS weight_y,
      COALESCE((p * size - SUM(y) {pool}) / NULLIF(SUM(q) {pool}, 0), 0) AS weight_q
    FROM quantile_sums
  ) weighted GROUP BY {OF_POOL}"""
    intervals = f"""
  SELECT pool, quantile, s, CASE WHEN p > {Z} * s THEN p - {Z} * s ELSE 0 END AS a,
    CASE WHEN p + {Z} * s < 1 THEN p + {Z} * s ELSE 1 END AS b
  FROM (SELECT *, sqrt(CASE WHEN v > 0 THEN v ELSE 0 END) / size AS s FROM share_variances) errors"""
    quantiles = f"""
  SELECT pool, max(quantile) AS quantile,
    COALESCE(max(s) * ({_quantile("b")} - {_quantile("a")}) / NULLIF(max(b - a), 0), 0) AS quantile_error
  FROM ranked JOIN share_intervals USING (pool)
  WHERE abs(place - (size - 1) * a) < 1 OR abs(place - (size - 1) * b) < 1 GROUP BY pool"""
    queries = {"quantile_pools": pools, "ranked": ranked, "quantile_values": values, "quantile_sums": by_condition}
    queries |= {"share_variances": variances, "share_intervals": intervals, "quantiles": quantiles}
    return [step(name, query, "MATERIALIZED") for name, query in queries.items()]
