"""The measures in SQL, beside calculations from the raw results that share no code with them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import norm

import studyrunner
from studyrunner.errors import UserError
from tests.runner.support import DEFINITION, command, edit, write, write_simple

MANY = DEFINITION.replace("replications = 6", "replications = 60")


def indexed(summary):
    return summary.set_index(list(summary.columns[:-4])).sort_index()


def morris(rows, alpha):
    """Table 6 of Morris, White and Crowther (2019), and the delta method for the root of the mean squared error."""
    n, truth, estimate, variance = len(rows), rows.truth.iloc[0], rows.estimate, rows.se**2
    spread, squared = estimate.std(), (estimate - truth) ** 2
    rejected, covered = (
        (rows.p_value < alpha).mean(),
        ((estimate - truth).abs() <= norm.isf(alpha / 2) * rows.se).mean(),
    )
    expected = {
        "power" if truth else "type_i_error": (rejected, np.sqrt(rejected * (1 - rejected) / n)),
        "bias": (estimate.mean() - truth, spread / np.sqrt(n)),
        "empirical_se": (spread, spread / np.sqrt(2 * (n - 1))),
        "model_se": (np.sqrt(variance.mean()), np.sqrt(variance.var() / (4 * n * variance.mean()))),
        "mse": (squared.mean(), squared.sem()),
        "rmse": (np.sqrt(squared.mean()), squared.sem() / (2 * np.sqrt(squared.mean()))),
        "coverage": (covered, np.sqrt(covered * (1 - covered) / n)),
    }
    return expected | ({"relative_bias": (estimate.mean() / truth - 1, estimate.sem() / truth)} if truth else {})


def clustered(values, rows):
    """A mean and its error, from each condition's regression on a constant with replications as clusters."""
    variance = 0
    for _, own in rows.assign(x=values.astype(float)).groupby("condition_id"):
        fit = sm.OLS(own.x, np.ones(len(own))).fit(cov_type="cluster", cov_kwds={"groups": own.replication})
        variance += (fit.bse.iloc[0] * len(own) / len(rows)) ** 2
    return values.mean(), np.sqrt(variance)


def test_measures_match_independent_calculations(db):
    studyrunner.run(write(".", MANY), db=db, workers=1)
    results = studyrunner.results("toy", where={"method": "plain"}, db=db)

    single = indexed(studyrunner.summary("toy", by=["n", "size", "target"], alpha=0.1, db=db))
    for cell, rows in results.groupby(["n", "size", "target"]):
        found = single.xs((*cell, "plain"))
        expected = morris(rows, 0.1)
        assert set(found.index) == set(expected)
        for measure, pair in expected.items():
            assert tuple(found.loc[measure]) == pytest.approx((*pair, 60, 0), rel=1e-9, abs=1e-12)

    pooled = indexed(studyrunner.summary("toy", by="kind", where={"kind": "odd", "n": "5"}, db=db)).xs(("odd", "plain"))
    rows = results.query("kind == 'odd' and n == 5")
    error, nulls = rows.estimate - rows.truth, rows[rows.is_null]
    variance_mcse = clustered((error - error.mean()) ** 2, rows)[1] * len(rows) / (len(rows) - 1)
    expected = {
        "type_i_error": clustered(nulls.p_value < 0.05, nulls),
        "bias": clustered(error, rows),
        "mse": clustered(error**2, rows),
        "coverage": clustered(error.abs() <= norm.isf(0.025) * rows.se, rows),
        "empirical_se": (error.std(), variance_mcse / (2 * error.std())),
    }
    for measure, pair in expected.items():
        assert tuple(pooled.loc[measure]) == pytest.approx((*pair, 120, 0), rel=1e-9)

    view = indexed(studyrunner.sql("SELECT * FROM toy_summary", db=db))
    pd.testing.assert_frame_equal(view, indexed(studyrunner.summary("toy", db=db)))
    assert set(view.xs("half", level="method").eval("n_used + n_failed")) == {60}
    assert view.n_failed.sum() > 0


def test_missing_and_infinite_values_count_as_failed_and_given_intervals_are_used(db):
    body = """\
if n == 2:
    raise ValueError("never works")
wild = np.inf if u < 0.2 else 1e-200 if u < 0.4 else u
p = np.nan if u < 0.3 else u
return {"target": "t", "p_value": p, "estimate": wild, "lower": -np.inf, "upper": u - 0.5, "u": u}"""
    path = write_simple(".", body, replications=50)
    Path("toy.py").write_text(Path("toy.py").read_text().replace('"is_null": True', '"is_null": True, "truth": 0'))
    summary = indexed(studyrunner.run(path, db=db, workers=1))
    u = studyrunner.results("toy", db=db).u
    usable = u[u >= 0.3]
    rate = studyrunner.summary("toy", by=[], where={"measure": "type_i_error"}, alpha=0.5, db=db).iloc[0]
    assert (rate.value, rate.n_used, rate.n_failed) == ((usable < 0.5).mean(), len(usable), 100 - len(usable))
    assert summary.loc[1, "only", "bias"].value == pytest.approx(u[u >= 0.4].sum() / (u >= 0.2).sum())
    assert summary.loc[1, "only", "mse"].n_failed == (u < 0.2).sum() > 0
    assert summary.loc[1, "only", "coverage"].value == (u >= 0.5).mean()
    assert summary.loc[2, "only", "bias"].fillna(-1).tolist() == [-1, -1, 0, 50]


def test_the_views_need_nothing_but_sqlite():
    summary = studyrunner.run(write("."), workers=1)
    with closing(sqlite3.connect("studyrunner.db")) as plain:
        assert plain.execute("SELECT count(*) FROM toy_summary").fetchone() == (len(summary),)
        sql = "SELECT DISTINCT typeof(n), typeof(shift), typeof(verdict), typeof(steps) FROM toy_results"
        assert set(plain.execute(sql)) == {("integer", "real", "text", "null"), ("integer", "real", "null", "integer")}


def test_compare_sets_published_values_beside_the_same_cells_from_the_database_alone(db):
    Path("paper.csv").write_text(
        "table,n,kind,method,measure,value\n1,5,odd,z,power,0.4\n1,5,even,z,power,0.5\n1,99,odd,z,power,0.9\n1,20,odd,z,bias,\n"
    )
    published = '[published]\nfile = "paper.csv"\nmethods = { z = "plain" }\nwhere = { size = "large" }'
    studyrunner.run(write(".", DEFINITION + published), db=db, workers=1)
    for path in Path().iterdir():
        path.unlink()
    rows = studyrunner.results("toy", where={"n": 5, "size": "large", "method": "plain", "is_null": False}, db=db)
    power = (rows.p_value < 0.05).groupby(rows.kind).mean()
    found = studyrunner.compare("toy", db=db).set_index("kind")
    assert list(found) == ["n", "method", "measure", "value", "mcse", "n_used", "n_failed", "published", "difference"]
    assert found.difference.to_dict() == pytest.approx({"odd": power.odd - 0.4, "even": power.even - 0.5})
    pooled = studyrunner.compare("toy", by=[], db=db)
    assert pooled[["value", "published"]].to_numpy().tolist() == [pytest.approx([power.mean(), 0.45])]
    assert studyrunner.compare("toy", where={"n": 20}, db=db).empty
    with pytest.raises(UserError, match=r"No result has kind = od\. Did you mean 'odd'"):
        studyrunner.compare("toy", where={"kind": "od"}, db=db)


def test_a_target_without_a_truth_or_a_standard_error_spoils_no_measure_of_the_others(db):
    code = """\
def generate(rng, *, n):
    return rng.normal([0, 5], 0.1), {"target": ["slope", "variance"], "truth": [0, None]}

def only(x, *, n):
    return {"target": ["slope", "variance"], "estimate": x, "se": [0.1 if n == 1 else None, None]}
"""
    path = write_simple(".", "pass", replications=30)
    Path("toy.py").write_text(code)
    summary = indexed(studyrunner.run(path, db=db, workers=1))
    estimates = studyrunner.results("toy", where={"n": 1}, db=db).groupby("target").estimate
    assert summary.loc[1, "only", "empirical_se"].value == pytest.approx(estimates.std().slope)
    assert summary.loc[1, "only", "model_se"].tolist() == pytest.approx([0.1, 0, 30, 0])
    # The slope has a standard error elsewhere, so here it has failed, whichever conditions are read.
    alone = indexed(studyrunner.summary("toy", where={"n": 2}, db=db))
    assert summary.loc[2, "only", "model_se"].n_failed == alone.loc[2, "only", "model_se"].n_failed == 30
    variance = indexed(studyrunner.summary("toy", by="target", where={"n": 1}, db=db)).loc["variance", "only"]
    assert variance.value.to_dict() == pytest.approx(
        {"empirical_se": estimates.std().variance, "mean_estimate": estimates.mean().variance}
    )


def test_levels_that_look_alike_stay_apart(db):
    path = write_simple(".", "return fine(0.0 if n == 1 else 1.0)")
    edit(path, "n = [1, 2]", """n = [1, "1", '"1"', "one"]\nx = [0.1, 0.10001, 0.3333333333333333]""")
    studyrunner.run(path, db=db, workers=1)
    rates = {"1": 1, '"1"': 0, '""1""': 0, "one": 0}
    assert dict(studyrunner.summary("toy", by="n", db=db)[["n", "value"]].to_numpy()) == rates
    assert dict(studyrunner.sql("SELECT n, value FROM toy_summary", db=db).to_numpy()) == rates
    assert list(studyrunner.results("toy", db=db).n.unique()) == list(rates)
    for asked, level in ((1, "1"), ("1", "1"), ('"1"', '"1"')):
        assert studyrunner.summary("toy", by="n", where={"n": asked}, db=db).n.tolist() == [level]
    assert studyrunner.summary("toy", db=db).x.dtype == float
    printed = command("summary", "toy", "--by", "x", "--db", db).stdout.splitlines()[2:]
    assert [float(line.split()[0]) for line in printed] == [0.1, 0.10001, 1 / 3]
    printed = command("sql", "SELECT DISTINCT x FROM toy_summary WHERE x < 0.2 ORDER BY x", "--db", db).stdout
    assert printed.split()[2:] == ["0.10000", "0.10001"]


def test_a_target_for_the_error_says_when_there_is_no_rate_to_judge(capsys):
    with pytest.raises(UserError, match="applies to rejection rates and coverage, and toy gives neither"):
        studyrunner.run(write_simple(".", 'return {"target": "t", "estimate": u}'), workers=1, target_mcse=0.01)
    assert studyrunner.run("toy", workers=1).n_used.tolist() == [6] * 4
    partly = write_simple("partly", "return fine(u if n == 1 else np.nan)")
    assert studyrunner.run(partly, db="partly.db", workers=1, target_mcse=0.05).n_used[0] >= 19
    assert "added nothing to 1 of the conditions" in capsys.readouterr().err
