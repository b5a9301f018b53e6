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
from tests.runner.support import DEFINITION, write, write_simple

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
