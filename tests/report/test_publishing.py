import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from statsmodels.stats.proportion import proportion_confint

import studyrunner
from studyrunner.errors import UserError
from studyrunner.report.labels import Labels
from studyrunner.report.measures import Summaries, interval, measure_grid
from studyrunner.report.plots import plot_of
from studyrunner.store.queries.reading import open_study
from studyrunner.study.definition import schema as definition
from tests.files.commands import command
from tests.files.samples import HOSTILE
from tests.runner.support import CODE, write

slow = pytest.mark.slow


@pytest.mark.parametrize("count", [0, 1, 37, 99, 100])
def test_a_rate_has_wilsons_interval(count):
    rate = count / 100
    record = {"measure": "power", "value": rate, "mcse": np.sqrt(rate * (1 - rate) / 100), "n_used": 100}
    assert interval(record) == pytest.approx(proportion_confint(count, 100, 0.05, "wilson"), abs=1e-8)


def test_a_table_has_each_kind_of_interval_and_a_row_for_each_of_two_close_levels():
    record = {"method": "a", "measure": "power", "value": 1.0, "mcse": 0.0, "n_used": 100, "n_failed": 0, "x": 0.1}
    assert measure_grid([record], [], ["a"], Labels()).rows[0][0].details == ["0.963 to 1.000"]
    assert measure_grid([record | {"measure": "bias", "mcse": 0.01}], [], ["a"], Labels()).rows[0][0].details == [
        "0.980 to 1.020"
    ]
    rows = measure_grid([record, record | {"x": 0.100000000001}], ["x"], ["a"], Labels()).rows
    assert [row[0] for row in rows] == ["0.1", "0.100000000001"]


@slow
def test_a_panel_draws_the_known_power_and_its_baseline_dashed(db):
    with open_study("odd", db) as study:
        curves = plot_of(Summaries(study), study.definition.figures[0])
    assert [fixed["label"] for fixed in curves.panels()] == [HOSTILE[0], "=1+1", "$x$"]
    curves.draw({"label": "$x$"}, axes := Figure().subplots())
    lines = [line for line in axes.lines if len(line.get_ydata()) == 3 and line.get_linestyle() != "None"]
    assert [line.get_linestyle() for line in lines] == ["--", "-", "--", "-"]
    drawn = np.array([line.get_ydata() for line in lines], dtype=float)
    np.testing.assert_array_equal(drawn, [[0, 0, 0], [0.25, 0.5, 1], [0, 0, np.nan], [0.25, 0.5, np.nan]])
    assert lines[1].get_marker() != lines[3].get_marker()
    bars = np.array(axes.containers[0].lines[2][0].get_segments())[:, :, 1]
    assert 0 < bars[0, 0] < 0.25 < bars[0, 1]
    assert bars[2, 0] < 0.99 < bars[2, 1] == 1


@slow
@pytest.mark.parametrize(("ends", "aim"), [("", 0.8), (', "lower": -1, "upper": 1', 0.95)])
def test_the_aim_of_coverage_is_the_level_of_the_intervals(tmp_path, ends, aim):
    path = write(tmp_path, code=CODE.replace('"se": se', f'"se": se{ends}'))
    studyrunner.run(path, db=tmp_path / "toy.db", workers=1)
    with open_study("toy", tmp_path / "toy.db") as study:
        curves = plot_of(Summaries(study, alpha=0.2), definition.Figure(title="", measure="coverage", x="n"))
    assert curves.nominal == aim


@slow
def test_names_stay_text_in_a_plot(db, tmp_path):
    command("plot", "odd", "-o", tmp_path / "plot.svg", "--x", "label", "--rows", "n", "--title", "$x$ <b>", "--db", db)
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()}
    assert {"=1+1", "a_b%", "$x$", "_$x^$", "=fragile", "$x$ <b>", "n = 40"} <= texts


@slow
@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF")])
def test_plot_writes_the_format_of_its_name(db, tmp_path, suffix, start):
    command("plot", "odd", "-o", tmp_path / f"plot.{suffix}", "--db", db)
    assert (tmp_path / f"plot.{suffix}").read_bytes().startswith(start)


@slow
def test_plot_returns_its_figure_and_needs_no_file(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figure = studyrunner.plot("odd", x="n", methods="_$x^$", where={"label": "$x$"}, db=db)
    assert isinstance(figure, Figure)
    (axes,) = figure.axes
    assert list(axes.containers[0].lines[0].get_ydata()) == [0.25, 0.5, 1]
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert not list(tmp_path.iterdir())


@slow
def test_report_is_a_function_before_and_after_its_package_is_imported(db, tmp_path):
    script = f"""
import inspect, studyrunner
studyrunner.report("odd", "first.html", by="n", db={str(db)!r})
from studyrunner.report import page
studyrunner.report("odd", "second.html", by="n", db={str(db)!r})
assert "alpha" in inspect.signature(studyrunner.report).parameters and page.Page
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "first.html").read_bytes() == (tmp_path / "second.html").read_bytes()


@slow
def test_an_unfinished_study_is_a_warning_in_python_and_a_note_in_a_command(tmp_path):
    studyrunner.register(write(tmp_path), db=(db := tmp_path / "toy.db"))
    with pytest.warns(UserWarning, match="not finished: 0 of") as caught:
        studyrunner.export("toy", tmp_path / "none.parquet", db=db)
    assert caught[0].filename == __file__
    assert list(pd.read_parquet(tmp_path / "none.parquet")) == list(studyrunner.results("toy", db=db))
    assert "The study is not finished" in command("export", "toy", "-o", tmp_path / "t.csv", "--db", db).stderr


@slow
def test_exported_results_are_those_of_the_view(db, tmp_path):
    view = studyrunner.sql("SELECT * FROM odd_results ORDER BY condition_id, replication, method, target", db=db)
    for name, read in (("all.csv", pd.read_csv), ("all.parquet", pd.read_parquet)):
        command("export", "odd", "-o", tmp_path / name, "--db", db)
        found = read(tmp_path / name).replace({"'=1+1": "=1+1", "'=fragile": "=fragile"})
        found = found.sort_values(["condition_id", "replication", "method", "target"])
        assert list(found) == list(view)
        assert len(found) == 400 * 4
        for column in ("n", "label", "method", "is_null", "p_value"):
            assert found[column].tolist() == view[column].tolist()


@slow
def test_a_summary_goes_to_excel_in_a_papers_layout(db, tmp_path):
    command("export", "odd", "-o", tmp_path / "t.xlsx", "--pivot", "n", "--where", "method=_$x^$", "--db", db)
    sheet = pd.read_excel(tmp_path / "t.xlsx", index_col="label", engine="openpyxl")
    assert sheet.index.tolist() == HOSTILE
    assert sheet["n=20"].tolist() == [0.5, 0.5, 0, 0.5]


@slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export -o {folder}/published.csv", "would overwrite"),
        ("export -o {folder}/odd.db", "would overwrite"),
        ("report -o {folder}/odd.toml", "would overwrite"),
        ("export -o t.xlsx --table results", "Results are written as they are"),
        ("plot -o t.jpg", r"\.png or \.svg or \.pdf"),
        ("plot -o t.png --figure 2", "no figure 2"),
        ("plot -o t.png --x size", "no column 'size'"),
        ("plot -o t.png --measure bias", "No stored result gives bias"),
        ("plot -o t.png --x n --rows n", "a factor of their own"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(db, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        command(*(word.format(folder=db.parent) for word in words.split()), "odd", "--db", db)
    assert not list(tmp_path.iterdir())
