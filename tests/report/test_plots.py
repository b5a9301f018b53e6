from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import StepPatch
from scipy import stats

import studyrunner
from studyrunner.errors import UserError
from studyrunner.report.plots import KINDS
from studyrunner.report.plots.zip import MISSING, ranked_intervals
from tests.files.commands import command
from tests.report import journal

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize(("levels", "scale"), [([0.1, 0.10001, 0.25], "linear"), ([400, 10, 20], "log")])
def test_points_on_a_numeric_axis_stand_at_their_values(tmp_path, levels, scale):
    study = journal.STUDY.replace("[10, 20, 40]", str(levels)).replace("exclude", "#")
    (tmp_path / "known.toml").write_text(study, encoding="utf-8")
    (tmp_path / "known.py").write_text(journal.CODE)
    studyrunner.run(tmp_path / "known.toml", db=tmp_path / "k.db", replications=2, workers=1, quiet=True)
    (axes,) = studyrunner.plot("known", measure="power", x="n", db=tmp_path / "k.db").axes
    assert [list(bars.lines[0].get_xdata()) for bars in axes.containers] == [sorted(levels)] * 2
    assert (axes.get_xscale(), axes.get_xlabel(), axes.get_ylabel()) == (scale, "Persons", "Hit rate")
    assert sum(bool(label.get_text()) for label in axes.get_xticklabels()) == (2 if scale == "linear" else 3)


@slow
def test_a_nested_loop_plot_steps_through_the_conditions_that_there_are(known):
    (axes,) = studyrunner.plot("known", kind="nested-loop", measure="power", by=["shift", "n"], db=known).axes
    first, second, outer, inner = (own.get_data().values for own in axes.patches if isinstance(own, StepPatch))
    assert list(first) == list(second) == [0.25, 0.5, 1, 0.25, 0.5]
    assert list(stats.rankdata(outer, "dense")) == [1, 1, 1, 2, 2]
    assert list(stats.rankdata(inner, "dense")) == [1, 2, 3, 1, 2]
    assert inner.max() < outer.min() < outer.max() < 0
    assert [text.get_text() for text in axes.texts] == ["shift: −0.25, Large", "Persons: 10, 20, 40"]


@slow
def test_a_zip_plot_draws_every_interval_and_opens_at_the_coverage(known):
    where = {"n": 10, "shift": -0.25, "kind": "odd", "method": "first"}
    (axes,) = studyrunner.plot("known", kind="zip", where=where, db=known).axes
    results = studyrunner.results("known", where=where, db=known)
    estimates = results["estimate"].to_numpy()[np.argsort(abs(results["estimate"] - 1))]
    (lines,) = axes.collections
    expected = np.clip(estimates[:, None] + np.multiply([-0.2, 0.2], stats.norm.ppf(0.975)), *axes.get_xlim())
    np.testing.assert_allclose(np.array(lines.get_segments())[:, :, 0], expected)
    misses = [to_hex(colour) == MISSING for colour in lines.get_colors()]
    (coverage,) = studyrunner.summary("known", where=where | {"measure": "coverage"}, db=known)["value"]
    assert misses == sorted(misses)
    assert 0 < 1 - np.mean(misses) == pytest.approx(coverage)
    assert coverage < 1


def test_an_interval_is_ranked_by_its_half_on_the_truths_side_and_follows_its_df():
    nothing = np.nan
    rows = [
        ("own", 1.0, nothing, 0.5, 9.0, nothing),  # misses narrowly, though it is wide
        ("own", 1.0, nothing, -1.0, 1.1, nothing),
        ("wald", 2.2, 1.0, nothing, nothing, 4),  # covers only by t
        ("wald", 2.2, 1.0, nothing, nothing, nothing),
        ("wald", 0.0, nothing, nothing, nothing, 4),
    ]
    results = pd.DataFrame(rows, columns=["method", "estimate", "se", "lower", "upper", "df"]).assign(truth=0.0)
    found = ranked_intervals(results, {"own"}, 0.05)
    assert list(found.index) == [1, 2, 3, 0]
    assert list(found["covers"]) == [True, True, False, False]
    assert found.loc[2, "upper"] == pytest.approx(2.2 + 2.776445)


@slow
def test_a_lollipop_runs_from_the_right_value_to_the_methods_and_brackets_its_interval(known):
    (axes,) = studyrunner.plot("known", kind="lollipop", measure="bias", x="shift", db=known).axes
    found = studyrunner.summary("known", by="shift", where={"measure": "bias"}, db=known)
    np.testing.assert_allclose([line.get_xdata() for line in axes.lines[:4]], np.c_[[0] * 4, found["value"]])
    ends = found["value"].to_numpy()[:, None] + np.outer(found["mcse"], [-1.959964, 1.959964])
    np.testing.assert_allclose([text.get_position()[0] for text in axes.texts], ends.ravel())
    assert [label.get_text() for label in axes.get_yticklabels()][3:] == ["shift = Large", "First method", "second"]


@slow
def test_a_heat_map_leaves_an_excluded_condition_empty(known):
    figure = studyrunner.plot("known", kind="heat", measure="power", x="n", by="shift", methods="first", db=known)
    axes = figure.axes[0]
    assert axes.collections[0].get_array().tolist() == [[0.25, 0.5, 1], [0.25, 0.5, None]]
    assert [text.get_text() for text in axes.texts][2:6] == ["1.00\n(.00)", ".25\n(.00)", ".50\n(.00)", "—"]
    assert "Pooled over kind." in figure.get_supxlabel().replace("\n", " ")


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_fits_a_column_and_keeps_hostile_labels_as_text(known, tmp_path, kind):
    options = ["--kind", kind, "--x", "n", "--rows", "kind", "--width", 3.4, "--db", known]
    assert command("plot", "known", "-o", tmp_path / "f.svg", *options).stderr.startswith("Wrote")  # with no warning
    root = ElementTree.parse(tmp_path / "f.svg").getroot()
    assert root.get("width") == "244.8pt"
    text = " ".join(" ".join(root.itertext()).split())
    assert journal.HOSTILE in text
    assert "First method" in text


@slow
@pytest.mark.filterwarnings("error:Tight layout")
def test_a_study_file_declares_each_kind_for_its_report(tmp_path):
    figures = "".join(
        f'[[figures]]\ntitle = "A {kind}"\nkind = "{kind}"\nmeasure = "coverage"\nx = "n"\n' for kind in KINDS
    )
    (tmp_path / "known.toml").write_text(journal.STUDY + figures, encoding="utf-8")
    (tmp_path / "known.py").write_text(journal.CODE)
    studyrunner.run(tmp_path / "known.toml", db=(db := tmp_path / "k.db"), replications=2, workers=1, quiet=True)
    studyrunner.report("known", tmp_path / "r.html", db=db)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.count("<figure>") == len(KINDS)
    assert "<b>" not in page
    assert studyrunner.plot("known", kind="heat", db=db).get_suptitle() == "A heat"


@slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "nested"}, "Did you mean 'nested-loop'"),
        ({"kind": "zip", "measure": "bias"}, "shows coverage"),
        ({"kind": "heat", "baseline": {"kind": "plain"}}, "Only a line plot"),
        ({"kind": "heat", "by": "size"}, "no column 'size'"),
        ({"kind": "nested-loop", "where": {"n": 10, "shift": 0.5, "kind": "odd"}}, "needs a factor that varies"),
        ({"width": 85}, "inches"),
    ],
)
def test_a_mistake_is_explained(known, options, message):
    with pytest.raises(UserError, match=message):
        studyrunner.plot("known", **options, db=known)
