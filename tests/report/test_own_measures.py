"""A study's own measures, and a method that is for some conditions only, in every table and figure."""

import pytest

import studyrunner
from studyrunner.report.plots import KINDS
from tests.files.commands import command

pytestmark = pytest.mark.slow

STUDY = """
name = "own"
seed = 1
replications = 4
generate = "own.py:generate"

[factors]
n = [1, 2, 3]

[analyses]
wide = { call = "own.py:classify", right = 1 }
narrow = { call = "own.py:classify", right = 0, where = { n = [1, 2] } }

[measures]
accuracy = { mean = "correct" }
size = { median = "width" }
never = { mean = "width", where = "width < 0" }

[labels]
accuracy = "Pattern accuracy"
wide = "Wide"
"""
# Of four targets, n + right are correct.
CODE = """
import numpy as np

def generate(rng, *, n):
    return n, {"target": list("abcd")}

def classify(data, *, right):
    return {"target": list("abcd"), "correct": np.arange(4) < data + right, "width": data / 10}
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "own.toml").write_text(STUDY)
    (folder / "own.py").write_text(CODE)
    studyrunner.run(folder / "own.toml", db=folder / "own.db", workers=1, quiet=True)
    return folder / "own.db"


def test_only_a_proportion_lacks_its_leading_zero(own):
    options = ["--where", "measure!=never", "--pivot", "method", "--digits", 2, "--db", own]
    assert command("summary", "own", *options).stdout.splitlines()[:7] == [
        "Measure           n         Wide       narrow",
        "----------------  -  -----------  -----------",
        "Pattern accuracy  1   .50 (.00)    .25 (.00)",
        "                  2   .75 (.00)    .50 (.00)",
        "                  3  1.00 (.00)    —",
        "Size              1  0.10 (0.00)  0.10 (0.00)",
        "                  2  0.20 (0.00)  0.20 (0.00)",
    ]


def test_paired_differences_say_what_they_are_in_a_notebook_and_in_a_file(own, tmp_path):
    table = studyrunner.summary("own", where={"measure": "accuracy"}, versus="wide", digits=2, db=own)
    assert table.frame["value"].tolist() == [-0.25, -0.25]
    assert table._repr_html_().count(".25 (.00)") == 2
    options = ["--where", "measure=accuracy", "--versus", "wide", "--digits", 2, "--db", own]
    for name in ("summary", "export"):
        assert not command(name, "own", *options, "-o", tmp_path / f"{name}.md").stdout
        text = (tmp_path / f"{name}.md").read_text(encoding="utf-8")
        assert "| 2 | −.25 (.00) |" in text
        assert "each method less Wide" in text


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "zip"])
@pytest.mark.parametrize(("measure", "label"), [("accuracy", "Pattern accuracy"), ("size", "Size")])
def test_each_kind_of_figure_draws_an_own_measure(own, kind, measure, label):
    figure = studyrunner.plot("own", kind=kind, measure=measure, where={"n >": 1}, db=own)
    assert label in {text for axes in figure.axes for text in (axes.get_xlabel(), axes.get_ylabel())}
    assert "n > 1" in figure.get_supxlabel().replace("\n", " ")


def test_the_report_draws_ranks_and_tabulates_them_and_says_why_one_is_missing(own, tmp_path):
    studyrunner.report("own", tmp_path / "r.html", db=own)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.count("<figure>") == page.count("<h3>Pattern accuracy</h3>") == 2
    assert "The measure never has no rows" in page
    assert "only where n = 1 or 2" in page
