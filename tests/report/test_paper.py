import re
import shutil
import subprocess
from xml.etree import ElementTree

import docx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import studyrunner
from studyrunner.errors import UserError
from studyrunner.tables.paper.latex import latex
from studyrunner.tables.paper.layout import Layout, cell, number
from tests.files.commands import command
from tests.report.journal import HOSTILE

slow = pytest.mark.slow
BOTH = {"by": ["n", "shift", "kind"], "where": {"measure": ["power", "bias"]}, "digits": 2, "caption": HOSTILE}


def needs(*programs):
    return pytest.mark.skipif(
        not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)} on the PATH"
    )


@pytest.mark.parametrize(
    ("value", "error", "decimals", "leading_zero", "text"),
    [
        (0.8712, 0.0106, 2, False, ".87 (.01)"),
        (0.8712, 0.0106, 2, True, "0.87 (0.01)"),
        (0.999, 0.0, 2, False, "1.00 (.00)"),
        (-0.031, None, 2, False, "−.03"),
        (-0.001, 0.02, 2, True, "0.00 (0.02)"),
        (-1234.6, 12.2, 0, True, "−1,235 (12)"),
        (0.2, None, 0, False, "0"),
        (float("inf"), None, 2, True, "∞"),
        (None, None, 2, True, "—"),
    ],
)
def test_a_value_is_written_in_apa_style(value, error, decimals, leading_zero, text):
    assert str(cell(value, error, decimals, leading_zero)) == text


@given(st.floats(-1e9, 1e9), st.integers(0, 6), st.booleans())
def test_a_written_number_reads_back_as_the_rounded_one(value, decimals, leading_zero):
    assert float(number(value, decimals, leading_zero).replace("−", "-").replace(",", "")) == round(value, decimals)


@slow
def test_a_word_table_has_merged_headings_blank_repeats_and_the_summarys_values(known, tmp_path):
    studyrunner.export("known", tmp_path / "t.docx", pivot=["shift", "method"], **BOTH, db=known)
    document = docx.Document(tmp_path / "t.docx")
    (table,) = document.tables
    top, names, *body = ([cell.text for cell in row.cells] for row in table.rows)
    assert top[3:] == ["shift = −0.25"] * 2 + ["shift = Large"] * 2
    assert [cell.grid_span for cell in table.rows[0].cells[3:]] == [2] * 4
    assert names == ["Measure", "Persons", "kind", *["First method", "second"] * 2]
    assert body[0] == ["Hit rate", "10", "plain", *[".25 (.00)"] * 4]
    assert body[1][:3] == ["", "", HOSTILE]
    assert body[4] == ["", "40", "plain", "1.00 (.00)", "1.00 (.00)", "—", "—"]
    results = studyrunner.results(
        "known", where={"n": 10, "shift": -0.25, "kind": "plain", "method": "first"}, db=known
    )
    means = results.groupby("replication")["estimate"].mean() - 1
    assert body[6][:4] == ["Bias", "10", "plain", f"−{-means.mean():.2f} ({means.sem():.2f})"]
    caption, note = (paragraph.text for paragraph in document.paragraphs)
    assert caption == HOSTILE
    assert note.startswith(
        "Note. Monte Carlo standard errors are in parentheses. Each value is based on 20 replications."
    )
    assert "A dash marks" in note


def words(pdf):
    """Each word of a PDF file, with where it starts and ends."""
    page = subprocess.run(["pdftotext", "-bbox", pdf, "-"], capture_output=True, check=True).stdout
    found = ElementTree.fromstring(page).iterfind(".//{*}word")
    return [(word.text, float(word.get("xMin")), float(word.get("xMax"))) for word in found]


def assert_aligned(pdf):
    """The table has one column of values, all with two decimals, so they end where their decimal points line up."""
    values = [(text, end) for text, _, end in words(pdf) if re.fullmatch(r"−?\d*\.\d\d", text) and end > 330]
    assert {len(text) for text, _ in values} >= {3, 4, 5}
    assert max(end for _, end in values) - min(end for _, end in values) < 0.5


def compiled(folder, packages):
    preamble = rf"\documentclass{{article}}\usepackage[margin=1in]{{geometry}}\usepackage{{{packages}}}"
    (folder / "paper.tex").write_text(preamble + r"\begin{document}\input{t}\end{document}")
    for _ in range(2):  # a longtable finds its widths in the first run
        run = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=folder, capture_output=True, input=b"")
        assert run.returncode == 0, run.stdout.decode(errors="replace")
    assert b"Overfull" not in run.stdout
    return folder / "paper.pdf"


@slow
@needs("pdflatex", "pdftotext")
@pytest.mark.parametrize(("pivot", "packages"), [(["kind", "method"], "booktabs"), (None, "booktabs,longtable")])
def test_the_latex_compiles_and_prints_hostile_text(known, tmp_path, pivot, packages):
    studyrunner.export("known", tmp_path / "t.tex", pivot=pivot, **BOTH, note=HOSTILE, db=known)
    found = [text for text, _, _ in words(compiled(tmp_path, packages))]
    for word in ("<b>&amp;", "50%", "#1", "\\input{none}", "--", "≤", "α"):
        assert found.count(word) >= 3  # the caption, a level and the note


@slow
@needs("pdflatex", "pdftotext")
def test_decimal_points_line_up_in_latex(known, tmp_path):
    studyrunner.export("known", tmp_path / "t.tex", by=["shift"], where=BOTH["where"], digits=2, db=known)
    assert_aligned(compiled(tmp_path, "booktabs"))


def wide_layout(rows, name="row"):
    """Four sample sizes by six methods. No two cells have the same value."""
    headings = [(f"n = {n}", f"method {method}") for n in (10, 20, 40, 80) for method in "abcdef"]
    cells = [[cell(row + column / 100, 0.001, 3, True) for column in range(24)] for row in range(rows)]
    return Layout(["Name"], [False], [(f"{name}{row}",) for row in range(rows)], headings, cells, "Wide", "Ends.")


@slow
@needs("pdflatex", "pdftotext")
@pytest.mark.parametrize("rows", [3, 40])
def test_a_wide_latex_table_is_continued_with_every_value_inside_the_margins(tmp_path, rows):
    layout = wide_layout(rows)
    (tmp_path / "t.tex").write_text(latex(layout) + r"\begin{table}\caption{Next}\end{table}")
    found = words(compiled(tmp_path, "booktabs,longtable"))
    assert max(end for _, _, end in found) < 541  # points: the right margin
    texts = [text for text, _, _ in found]
    values = [text for text in texts if re.fullmatch(r"\d+\.\d{3}", text)]
    assert sorted(values) == sorted(str(own).split()[0] for row in layout.cells for own in row)
    assert texts.count("row0") == 4  # a part for each sample size
    assert re.findall(r"Table (\d):? (\S+)", " ".join(texts)) == [
        ("1", "Wide"),
        *[("1", "(continued)")] * 3,
        ("2", "Next"),
    ]
    assert texts.count("Ends.") == 1


def test_a_latex_table_whose_row_names_fill_the_page_stays_whole_at_its_own_width():
    with pytest.warns(UserWarning, match="Shorten its labels"):
        text = latex(wide_layout(3, "a long name " * 12))
    assert text.count(r"\begin{table}") == 1
    assert "tabular*" not in text


@slow
@needs("soffice", "pdftotext")
def test_the_word_file_opens_and_its_decimal_points_line_up(known, tmp_path):
    studyrunner.export("known", tmp_path / "t.docx", by=["shift"], where=BOTH["where"], digits=2, db=known)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    subprocess.run(["soffice", profile, "--headless", "--convert-to", "pdf", "t.docx"], cwd=tmp_path, check=True)
    assert_aligned(tmp_path / "t.pdf")


@slow
def test_a_browser_shows_hostile_text_as_text_and_lines_up_decimal_points(known, tmp_path, browser):
    studyrunner.export("known", tmp_path / "t.html", pivot=["kind", "method"], **BOTH, db=known)
    page = browser.new_page()
    page.goto((tmp_path / "t.html").as_uri())
    assert page.locator("caption").inner_text() == page.locator("th[colspan='2']").last.inner_text() == HOSTILE
    assert not page.locator("b").count()
    points = page.locator("tbody td:last-child span:last-child").all()
    assert len(points) == 10
    assert len({round(point.bounding_box()["x"]) for point in points}) == 1


@slow
def test_without_errors_the_note_gives_the_largest_and_what_is_pooled(known, tmp_path):
    options = ["--by", "n", "--where", "measure=power", "--where", "shift=-0.25", "--pivot", "method", "--db", known]
    command("export", "known", "-o", tmp_path / "t.md", "--no-mcse", "--leading-zero", "--digits", 1, *options)
    text = (tmp_path / "t.md").read_text(encoding="utf-8")
    assert "| 20 | 0.5 | 0.5 |" in text
    assert (
        "largest Monte Carlo standard error is 0.00. Each value is based on 40 replications, pooled over kind." in text
    )
    assert "shift = −0.25." in text


@slow
def test_a_format_for_programs_gets_rounded_numbers_and_exact_levels(known, tmp_path):
    studyrunner.export("known", tmp_path / "t.csv", by="shift", digits=1, db=known)
    found, exact = pd.read_csv(tmp_path / "t.csv"), studyrunner.summary("known", by="shift", db=known)
    assert found["value"].tolist() == exact["value"].round(1).tolist()
    assert found["shift"].tolist() == exact["shift"].tolist()


@slow
@pytest.mark.filterwarnings("ignore:The summary is empty")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"digits": -1}, "whole number from 0 to 12"),
        ({"pivot": "persons"}, "Cannot pivot on 'persons'"),
        ({"where": {"measure": "type_i_error"}}, "No stored result"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(known, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        studyrunner.export("known", tmp_path / "t.docx", **options, db=known)
    assert not list(tmp_path.iterdir())
