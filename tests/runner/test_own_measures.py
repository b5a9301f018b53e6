"""A study's own measures, paired differences and times, beside pandas and NumPy working from the rows of `results`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import studyrunner
from tests.runner.support import rows, write

REPLICATIONS = 14
DEFINITION = f"""\
name = "toy"
seed = 8
replications = {REPLICATIONS}
generate = "toy.py:generate"
factors = {{ count = [1, 4], n = [3, 9], wrong = [0.0, 0.5] }}
analyses = {{ first = "toy.py:analyse", second = {{ call = "toy.py:analyse", shrink = 0.7 }} }}

[measures]
accuracy = {{ mean = "correct" }}
scaled = {{ mean = "(estimate - truth) * sqrt(n) / steps", where = "side == 'left' or steps > 1" }}
tpr = {{ mean = "correct and se < 1", where = "not is_null", methods = ["second"] }}
spread = {{ sd = "1e7 + estimate", where = "count < 2 or target != 'b'" }}
median_bias = {{ median = "estimate - truth" }}
most_steps = {{ quantile = "steps", probability = 0.7, where = "correct" }}
"""
CODE = """\
import numpy as np

def generate(rng, *, count, n):
    truth, side = np.arange(count) / 2, rng.choice(["left", "right"], count)
    targets = {"target": list("abcd")[:count], "truth": truth, "is_null": rng.random(count) < 0.4, "side": side}
    return truth + rng.normal() + rng.normal(size=count), targets

def analyse(x, rng, *, n, wrong, shrink=1.0):
    if rng.random() < 0.1:
        raise ArithmeticError
    size = len(x)
    gaps = lambda values: [None if rng.random() < 0.1 else value for value in values.tolist()]
    estimate = np.where(rng.random(size) < 0.05, np.inf, shrink * x + wrong + rng.normal(size=size) / 5)
    return {
        "target": list("abcd")[:size], "estimate": gaps(estimate), "se": rng.uniform(0.2, 1.2, size),
        "df": gaps(rng.uniform(1, n, size)), "correct": gaps(abs(x) < 1.5), "steps": gaps(rng.poisson(2, size)),
        "verdict": gaps(rng.choice(["up", "it's 5%: down"], size)),
    }
"""
FACTORS = ["count", "n", "wrong"]


def numbers(results):
    """By measure: its statistic, each result's number, and whether it should have one."""
    r = results.astype({"correct": "boolean", "is_null": "boolean", "steps": "Float64"})
    estimate, every = r.estimate.where(np.isfinite(r.estimate)), pd.Series(True, r.index, "boolean")
    error = estimate - r.truth
    critical = np.where(r.df.isna(), stats.norm.ppf(0.975), stats.t.ppf(0.975, r.df))
    table = {
        "accuracy": ("share", r.correct, every),
        "scaled": ("mean", error * np.sqrt(r.n) / r.steps.mask(r.steps == 0), (r.side == "left") | (r.steps > 1)),
        "tpr": ("share", r.correct & (r.se < 1), ~r.is_null & (r.method == "second")),
        "spread": ("sd", 1e7 + estimate, every & ((r["count"] < 2) | (r.target != "b"))),
        "median_bias": (0.5, error, every),
        "most_steps": (0.7, r.steps, r.correct),
        "coverage": ("share", (error.abs() <= critical * r.se).astype(float).where(error.notna()), every),
        "empirical_se": ("sd", error, every),
        "rmse": ("root", error**2, every),
    }
    return {
        name: (statistic, x.astype("Float64").astype(float).where(kept.fillna(False)), kept.fillna(True))
        for name, (statistic, x, kept) in table.items()
    }


def noise(influences):
    """The standard deviation of the sum of influences, which are by stratum and replication, as in docs/sql.md."""
    total = 0
    for _, own in influences.groupby(level=0):
        u, e = len(own), own.to_numpy()
        if u == 1:
            total += e[0] ** 2 * len(influences) / (len(influences) - 1)
        else:
            total += u * e.var(ddof=1) + u * (1 - u / REPLICATIONS) * e.mean() ** 2
    return np.sqrt(total)


def linearised(statistic, x):
    """A statistic of x, whose index is the stratum and the replication; and each replication's influence on it."""
    n, deviation = len(x), x - x.mean()

    def summed(values):
        return values.groupby(level=[0, 1]).sum()

    if statistic in ("mean", "share"):
        return x.mean(), summed(deviation) / n
    if statistic == "root":
        return x.mean() ** 0.5, summed(deviation) / n / 2 / x.mean() ** 0.5
    if statistic == "sd":
        return x.std(), summed(deviation**2 - x.var(ddof=0)) / 2 / (n - 1) / x.std()
    value = np.quantile(x, statistic)
    below = (x < value).astype(float)
    if (x == value).any():
        below[x == value] = (statistic * n - below.sum()) / (x == value).sum()
    shares = summed(below - below.mean()) / n
    low, high = np.clip(statistic + np.array([-1.96, 1.96]) * noise(shares), 0, 1)
    return value, shares * ((np.quantile(x, low) - np.quantile(x, high)) / (high - low) if high > low else 0)


def cells(results, by, strata):
    """For each row of a summary that has at least three replications: its key, statistic and results."""
    for measure, (statistic, x, expected) in numbers(results).items():
        frame = results.assign(x=x, stratum=results.groupby(strata).ngroup())[expected.to_numpy(bool)]
        for key, own in frame.set_index(["stratum", "replication"]).groupby([*by, "method"], dropna=False):
            if own.x.dropna().index.nunique() > 2:
                yield (*(None if pd.isna(level) else level for level in key), measure), statistic, own


def keyed(summary):
    table = summary.astype(object).where(summary.notna(), None).itertuples(index=False)
    return {tuple(row[:-4]): tuple(row[-4:]) for row in table}


def failed_units(db):
    found = rows("SELECT condition_id, name, replication FROM failures JOIN analyses ON analyses.id = analysis_id", db)
    return pd.DataFrame(found, columns=["condition_id", "method", "replication"])


def check_summary(summary, results, by, strata, failures=None):
    found, seen = keyed(summary), set()
    for key, statistic, own in cells(results, by, strata):
        x = own.x.dropna()
        value, influences = linearised(statistic, x)
        error, used = noise(influences), len(influences)
        if len(x) == used and x.index.get_level_values(0).nunique() == 1:
            simple = {"share": abs(value * (1 - value) / used) ** 0.5, "sd": value / (2 * used - 2) ** 0.5}
            error = simple.get(statistic, error)
        assert found[key][:3] == pytest.approx((value, error, used), rel=1e-7, abs=1e-9), key
        if failures is not None:
            failed = failures[(failures.method == key[-2]) & failures.condition_id.isin(own.condition_id)]
            assert found[key][3] == own.index[own.x.isna()].nunique() + len(failed), key
        seen.add(key[-1])
    assert len(seen) == 9


def check_versus(summary, results, by, strata):
    found, every = keyed(summary), {key: rest for key, *rest in cells(results, by, strata)}
    assert set(summary.method) == {"second"}
    seen = set()
    for (*levels, method, measure), (statistic, own) in every.items():
        if method == "first" or (*levels, "first", measure) not in every:
            continue
        pair = [frame.dropna(subset="x") for frame in (own, every[*levels, "first", measure][1])]
        paired_on = ["condition_id", "target"] if "verdict" in by else ["condition_id"]  # the analyses return verdict
        units = [frame.set_index(paired_on, append=True).index for frame in pair]
        x, y = pair[0].x[units[0].isin(units[1])], pair[1].x[units[1].isin(units[0])]
        if (used := x.index.nunique()) < 3:
            continue
        (a, on_a), (b, on_b) = linearised(statistic, x), linearised(statistic, y)
        expected = a - b, noise(on_a - on_b), used
        assert found[*levels, method, measure][:3] == pytest.approx(expected, rel=1e-6, abs=1e-8), (levels, measure)
        if measure == "empirical_se":
            error = 200 * (b / a) ** 2 * noise(on_b / b - on_a / a)
            if len(x) == len(y) == used and x.index.get_level_values(0).nunique() == 1:  # Morris et al., Table 6
                error = 200 * (b / a) ** 2 * np.sqrt((1 - x.corr(y) ** 2) / (used - 1))
            assert found[*levels, method, "relative_precision"][:2] == pytest.approx((100 * (b * b / a / a - 1), error))
        seen.add(measure)
    assert len(seen) == 8


def test_each_measure_and_error_agrees_with_numpy(db):
    studyrunner.run(write(".", DEFINITION, CODE), db=db, workers=1)
    results, failures = studyrunner.results("toy", db=db), failed_units(db)
    assert len(failures) > 10
    check_summary(studyrunner.sql("SELECT * FROM toy_summary", db=db), results, FACTORS, FACTORS, failures)
    for by in ([], ["n", "verdict"], ["correct", "side"], ["target"]):
        check_summary(studyrunner.summary("toy", by=by, db=db), results, by, FACTORS, failures)
    where = {"n >": 3, "steps<=": 3, "verdict!=": "up", "se >=": "0.3", "target !=": ["c"], "side": "left"}
    kept = results.query("n > 3 and steps <= 3 and verdict.str.contains('down', na=False) and se >= 0.3")
    kept = kept.query("target != 'c' and side == 'left'")
    assert studyrunner.results("toy", where=where, db=db).se.tolist() == kept.se.tolist()
    check_summary(studyrunner.summary("toy", by=[], where=where, db=db), kept, [], FACTORS)
    for by in (FACTORS, ["verdict"]):
        check_versus(studyrunner.summary("toy", by=by, versus="first", db=db), results, by, FACTORS)

    paired = studyrunner.summary("toy", by=[], versus="first", where={"measure": "accuracy"}, db=db)
    lacking = pd.concat([results[results.correct.isna()], failures])
    assert paired.n_failed.tolist() == [len(lacking.drop_duplicates(["condition_id", "replication"]))]


def test_conditions_that_share_data_are_pooled_with_the_replication_as_the_cluster(db):
    studyrunner.run(write(".", f'same_data = ["wrong"]\n{DEFINITION}', CODE), db=db, workers=1)
    results = studyrunner.results("toy", db=db)
    for by in (["count", "n"], ["target"], ["wrong"]):
        check_summary(studyrunner.summary("toy", by=by, db=db), results, by, ["count", "n"])
    check_versus(studyrunner.summary("toy", by="n", versus="first", db=db), results, ["n"], ["count", "n"])

    failures = failed_units(db).merge(results[["condition_id", *FACTORS]].drop_duplicates())
    lacking = pd.concat([results[results.correct.isna()], failures]).drop_duplicates(
        ["method", "count", "n", "replication"]
    )
    pooled = studyrunner.summary("toy", by=[], where={"measure": "accuracy"}, db=db)
    assert pooled.n_failed.tolist() == lacking.groupby("method").size().tolist()
