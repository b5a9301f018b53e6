"""What workbooks and the files of SPSS and Stata hold besides plain values."""

import zipfile

import numpy as np
import openpyxl
import pyreadstat
import pytest

from studyrunner.errors import UserError
from studyrunner.files.read import read
from tests.files.samples import coded, sample

TABLE, Q = sample()
X = coded(TABLE, Q)


@pytest.fixture
def q(tmp_path):
    Q.to_csv(tmp_path / "q.csv")
    return tmp_path / "q.csv"


def workbook(path, change=lambda sheet: None, table=TABLE, replacing=(), **options):
    table.to_excel(path, index=False, **options)
    book = openpyxl.load_workbook(path)
    change(book.active)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            for old, new in replacing:
                xml = xml.replace(old, new)
            archive.writestr(name, xml)
    return path


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_spreadsheets_error_is_no_group(tmp_path, q, suffix):
    def reading(error):
        table, path = TABLE.assign(group=["a"] * 20 + ["b"] * 20 + [error] * 20), tmp_path / f"r.{suffix}"
        (table.to_csv if suffix == "csv" else table.to_excel)(path, index=False)
        return read(path, q, group="group")

    assert reading("#N/A").group.tolist() == reading("").group.tolist() == [0] * 20 + [1] * 20 + [-1] * 20
    with pytest.raises(UserError, match=r"42, column group: '#REF!' .* error of a formula"):
        reading("#REF!")


def test_a_missing_code_is_no_weight_but_may_be_a_count_or_a_school(tmp_path, q):
    TABLE.assign(w=[9, 1, 3] * 20, times=9, school=[1, 9] * 30).to_csv(tmp_path / "r.csv", index=False)
    data = read(tmp_path / "r.csv", q, weight="w", cluster="school", missing=9)
    assert data.survey.weight.tolist() == [0.5, 1.5] * 20
    assert set(data.survey.cluster) == {0, 1}
    assert "Left out 20 persons whose weight is missing (first at line 2)." in data.notes
    assert len(read(tmp_path / "r.csv", q, count="times", missing=9).responses) == 540


@pytest.mark.parametrize("stored", ["<v></v>", "", "<v>0</v>"])
def test_a_formula_with_no_stored_value_is_refused(tmp_path, q, stored):
    def reading(value, **options):
        change = [("<v></v>", value), ("<v/>", value), ("<v />", value)]
        return read(
            workbook(tmp_path / "r.xlsx", lambda sheet: sheet.cell(5, 8, "=2-1"), replacing=change), q, **options
        )

    with pytest.raises(UserError, match=r"row 5, column E6: the formula has no stored value.*--ignore E6"):
        reading(stored)
    assert reading(stored, ignore="E6").responses.tolist() == X[:, :5].tolist()
    assert reading("<v>1</v>").responses[3, 5] == 1


def test_hidden_rows_are_counted(tmp_path, q):
    data = read(workbook(tmp_path / "r.xlsx", lambda sheet: sheet.row_dimensions.group(4, 6, hidden=True)), q)
    assert data.responses.tolist() == X.tolist()
    assert "3 hidden rows (first at row 4)" in data.notes[0]


@pytest.mark.parametrize("named", [True, False])
def test_merged_cells_keep_their_names_and_values(tmp_path, q, named):
    def merge(sheet):
        sheet["A1"], sheet["B1"], sheet["C1"], sheet["F1"] = "id", "group", "Part 1", "Part 2"
        for cells in ("A1:A2", "B1:B2", "C1:E1", "F1:H1", "B3:B32", "B33:B62"):
            sheet.merge_cells(cells)

    Q.to_csv(q, index=named)
    table = TABLE.assign(group=["a"] * 30 + ["b"] * 30)
    data = read(workbook(tmp_path / "r.xlsx", merge, table, startrow=1), q, group="group", id="id")
    assert (data.responses.tolist(), data.group.tolist()) == (X.tolist(), [0] * 30 + [1] * 30)


def test_a_header_of_two_rows_keeps_its_names_in_a_text_file(tmp_path, q):
    (tmp_path / "r.csv").write_text(
        "id,group,Part 1,,,Part 2,,\n" + TABLE.to_csv(index=False).replace("id,group", ","), "utf-8"
    )
    assert read(tmp_path / "r.csv", q, group="group").groups == ("fille", "garçon")


def test_a_strict_workbook(tmp_path, q):
    def pad(sheet):
        sheet["A8"], sheet["A8"].number_format = 7, "0000"

    strict = [
        ("schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml"),
        ("schemas.openxmlformats.org/officeDocument/2006", "purl.oclc.org/ooxml/officeDocument"),
    ]
    data = read(workbook(tmp_path / "r.xlsx", pad, replacing=strict), q)
    assert (data.responses.tolist(), data.ids.tolist()) == (X.tolist(), TABLE["id"].tolist())


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_user_missing_codes_are_counted_by_label_and_may_be_wrong(tmp_path, q, suffix):
    table, path = TABLE.astype(dict.fromkeys(Q.index, float)), tmp_path / f"r.{suffix}"
    omitted, not_reached = (9, 6) if suffix == "sav" else ("a", "b")
    table["E1"] = [omitted] * 7 + [not_reached] * 3 + [0, 1] * 25
    labels = {"variable_value_labels": {"E1": {omitted: "Omitted", not_reached: "Not reached"}}}
    if suffix == "sav":
        pyreadstat.write_sav(table, path, missing_ranges={"E1": [{"lo": 6, "hi": 9}]}, **labels)
    else:
        pyreadstat.write_dta(table, path, missing_user_values={"E1": ["a", "b"]}, **labels)
    data = read(path, q)
    assert data.responses[:10, 0].tolist() == [-1] * 10
    assert all(words in data.notes[0] for words in ("7 Omitted", "3 Not reached", "--wrong Omitted"))
    for wrong in ("Omitted", 9 if suffix == "sav" else ".a"):
        scored = read(path, q, wrong=wrong).responses
        assert scored[:10, 0].tolist() == [0] * 7 + [-1] * 3
        assert np.array_equal(scored[:, 1:], X[:, 1:])


def test_hidden_rows_of_an_opendocument_spreadsheet_are_counted(tmp_path, q):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    lines = TABLE.to_csv(index=False).splitlines()
    rows = [f"<table:table-row>{''.join(map(cell, line.split(',')))}</table:table-row>" for line in lines]
    rows[4] = rows[4].replace("<table:table-row", '<table:table-row table:visibility="filter"')
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    sheet = f'<table:table table:name="Answers">{"".join(rows)}</table:table>'
    with zipfile.ZipFile(tmp_path / "r.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<office:document-content {spaces}>{sheet}</office:document-content>")
    assert "1 hidden row (first at row 5)" in read(tmp_path / "r.ods", q).notes[0]


def test_a_sheet_that_is_hidden_can_be_chosen(tmp_path, q):
    path = workbook(tmp_path / "r.xlsx", replacing=[('state="visible"', 'state="hidden"')])
    with pytest.raises(UserError, match=r"shows no sheet\. Choose from Sheet1 with --sheet"):
        read(path, q)
    assert read(path, q, sheet="Sheet1").responses.tolist() == X.tolist()
