"""Summaries, tables and figures compare like with like, or say that they do not."""

import warnings

import numpy as np
import pytest

import studyrunner
from studyrunner.errors import UserError
from studyrunner.report.labels import Labels

DEFINITION = """\
name = "fair"
seed = 1
replications = 20
generate = "fair.py:generate"
same_data = ["k"]
[factors]
n = [10, 20]
k = [1, 2]
[analyses]
wide = "fair.py:analyse"
narrow = { call = "fair.py:analyse", where = { n = 20 } }
[labels]
narrow = "Narrow"
"""
CODE = """\
def generate(rng, *, n):
    return rng.normal(size=3) / n, {"target": ["a", "b", "c"], "truth": 0.0}

def analyse(x, rng, *, k):
    return {"target": ["a", "b", "c"], "estimate": k * x + rng.normal(size=3) / 100, "conv": rng.random(3) < 0.6}
"""
CAVEAT = "arrow is run at only some of the pooled levels of n, so pooled values do not compare methods fairly."
BIAS = {"measure": "bias"}


@pytest.fixture(scope="module")
def fair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fair")
    (folder / "fair.toml").write_text(DEFINITION)
    (folder / "fair.py").write_text(CODE)
    studyrunner.run(folder / "fair.toml", db=folder / "fair.db", workers=1)
    return folder / "fair.db"


def test_pooling_methods_over_different_conditions_is_told_everywhere(fair, tmp_path):
    with pytest.warns(UserWarning, match=CAVEAT):
        assert f"N{CAVEAT}" in studyrunner.summary("fair", by="k", where=BIAS, digits=2, db=fair).layout.note
    with pytest.warns(UserWarning, match=CAVEAT):
        figure = studyrunner.plot("fair", measure="bias", x="k", db=fair)
    assert CAVEAT in figure.get_supxlabel().replace("\n", " ")
    studyrunner.report("fair", tmp_path / "r.html", by="k", db=fair)
    assert CAVEAT in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "options", [{"by": "n"}, {"where": {"n": 20}}, {"where": {"method": "narrow"}}, {"versus": "wide"}]
)
def test_like_is_compared_with_like_without_a_word(fair, options):
    with warnings.catch_warnings(action="error"):
        assert "fairly" not in studyrunner.summary("fair", **{"by": "k"} | options, digits=2, db=fair).layout.note


def test_differences_by_a_returned_column_are_of_the_same_rows(fair):
    results = studyrunner.results("fair", where={"n": 20, "k": 1}, db=fair)
    pairs = results.pivot(index=["conv", "replication", "target"], columns="method", values="estimate").dropna()
    expected = (pairs.narrow - pairs.wide).groupby("conv").mean()
    chosen = {"measure": "bias", "n": 20, "k": 1}
    found = studyrunner.summary("fair", by="conv", where=chosen, versus="wide", db=fair)
    assert found.value.tolist() == pytest.approx(expected.tolist())
    found = studyrunner.summary("fair", where=chosen | {"conv": True}, versus="wide", db=fair)
    assert found.value.tolist() == pytest.approx([expected[True]])


def test_times_show_their_digits_and_have_no_level_of_a_returned_column(fair):
    times = {"measure": "analysis_seconds"}
    table = studyrunner.summary("fair", where=times, digits=2, db=fair)
    printed = [float(str(cell).split()[0]) for (cell,) in table.layout.cells]
    np.testing.assert_allclose(printed, table.frame.value, rtol=0.05)
    with pytest.raises(UserError, match="cannot be grouped by conv"):
        studyrunner.summary("fair", by="conv", where=times, db=fair)


def test_a_heading_names_its_factor_once():
    labels = Labels({"trim=0.1": "10%", "trim=0.2": "γ = .2", "trim=0.3": "Heavy trim"})
    assert [labels.heading("trim", level) for level in (0.1, 0.2, 0.3)] == ["trim = 10%", "γ = .2", "Heavy trim"]


@pytest.mark.parametrize(("by", "where"), [(None, {"n": 20}), ("n", {"n": 20, "k": 2}), ([], {"method": "wide"})])
def test_levels_that_share_data_are_paired(fair, by, where):
    results = studyrunner.results("fair", where={"method": "wide", "n": where.get("n", [10, 20])}, db=fair)
    means = results.pivot_table(index=["n", "replication"], columns="k", values="estimate")
    differences = (means[2] - means[1]).groupby("n")
    found = studyrunner.summary("fair", by=by, where=BIAS | where, versus="k=1", db=fair)
    (row,) = found.query("method == 'wide'").itertuples()
    assert (row.k, row.n_used) == (2, len(means))
    assert row.value == pytest.approx(differences.mean().mean())
    assert row.mcse == pytest.approx(np.sqrt((differences.sem() ** 2).sum()) / differences.ngroups)


@pytest.mark.parametrize(
    ("versus", "message"), [("n=10", "data of their own"), ("k=3", "k = 3"), ("z=1", "no factor column")]
)
def test_levels_that_cannot_be_paired_are_refused(fair, versus, message):
    with pytest.raises(UserError, match=message):
        studyrunner.summary("fair", versus=versus, db=fair)


@pytest.mark.parametrize(("versus", "named"), [("narrow", "Narrow"), ("k=1", "k = 1")])
def test_a_figure_draws_the_paired_differences(fair, versus, named):
    where = {"n": 20, "method": "wide"}
    figure = studyrunner.plot("fair", measure="rmse", x="k", where=where, versus=versus, db=fair)
    expected = studyrunner.summary("fair", by="k", where=where | {"measure": "rmse"}, versus=versus, db=fair)
    (axes,) = figure.axes
    assert axes.containers[0][0].get_ydata().tolist() == pytest.approx(expected.value.tolist())
    assert axes.get_ylabel() == f"RMSE versus {named}"
