import csv
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studyrunner.errors import UserError
from studyrunner.files import text
from studyrunner.files.read import read
from tests.files.samples import coded, sample
from tests.shared import dataset, shared

TABLE, Q = sample()
CLEAN, CLEAN_Q = TABLE.to_csv(index=False, lineterminator="\n"), Q.to_csv(lineterminator="\n")
LONG = TABLE.melt(["id", "group"], var_name="item", value_name="response").sort_values("id", kind="stable")


def saved(table=TABLE, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def retyped(kind):
    return TABLE.astype(dict.fromkeys(Q.index, kind))


@pytest.fixture
def reading(tmp_path):
    def run(responses=CLEAN, q=CLEAN_Q, **options):
        for name, content in (("responses.csv", responses), ("q.csv", q)):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / "responses.csv", tmp_path / "q.csv", **{"group": "group"} | options)

    return run


def assert_clean(data):
    assert data.responses.tolist() == coded(TABLE, Q).tolist()
    assert data.q.tolist() == Q.astype(bool).to_numpy().tolist()
    assert data.ids.tolist() == TABLE["id"].tolist()
    assert np.array(data.groups)[data.group].tolist() == TABLE["group"].tolist()


WAYS = {
    "clean": CLEAN,
    **{f"separator {name!r}": saved(sep=name, na_rep="NA") for name in ";\t| "},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "aligned": TABLE.to_string(index=False).replace("<NA>", "."),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip("\n"),
    "title": "Spring test, form 1\n\n" + CLEAN,
    "padded title": "Spring test,,,,,,,\nVersion,1,,,,,,\n,,,,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + saved(sep=";"),
    "empty rows": CLEAN.replace("\n0009", "\n\n,,,,,,,\n  \n0009") + ",,,,,,,\n\n",
    "floats": saved(retyped(float)),
    "long floats": saved(retyped(float), float_format="%.18e"),
    "decimal commas": saved(retyped(float), sep=";", decimal=","),
    "truth values": saved(retyped("boolean")).replace("True", "TRUE"),
    "dots": saved(na_rep="."),
    "quoted": saved(quoting=csv.QUOTE_ALL),
    "spaces after commas": saved(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "shuffled": saved(TABLE[["E4", "E1", "group", "E6", "E2", "id", "E5", "E3"]]),
    "capitals and padding": saved(TABLE.rename(columns=lambda name: f" {name.swapcase()}\N{NO-BREAK SPACE}")),
    "comments": saved(TABLE.assign(remark='late, "ill"\nleft early', age=11)),
    "a remark of two lines and many commas": saved(TABLE.assign(remark="late, ill, tired, sad\nleft early")),
    "a long remark": saved(TABLE.assign(remark=["left early " * 20, *[""] * 59])),
    "inches": CLEAN.replace("\n", ",6'1\"\n").replace("6'1\"", "height", 1),
    "ragged": CLEAN.replace("0\n", "0,,\n"),
    "row numbers": saved(index=True),
    "R's write.table": saved(TABLE.set_index("id"), index=True, index_label=False, sep=" ", na_rep="NA"),
    "long": saved(LONG),
    "long without the missing": saved(LONG.dropna()),
    "long by item": saved(LONG.sort_values("item", kind="stable"), sep="\t"),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_responses_gives_the_clean_result(reading, way):
    assert_clean(reading(WAYS[way]))


@pytest.mark.parametrize(
    "q",
    [
        "Q-matrix, final\n\n" + Q.to_csv(sep=";"),
        Q.to_csv(header=False),
        Q.to_csv(index=False),
        Q.to_csv(index=False, header=False, sep=" "),
        Q.to_csv(index_label=""),
        Q.to_csv(index_label=False, sep=" "),
        Q.reset_index().to_csv(),
        Q.reset_index(drop=True).to_csv(),
        Q.set_axis([1, 2, 3], axis=1).to_csv(),
        Q.assign(text=list("uvwxyz")).to_csv(),
        Q.astype(bool).to_csv(),
        Q.rename_axis("name").reset_index().rename_axis("no").to_csv(),
        CLEAN_Q.replace("E3", ",,,\nE3") + ",,,\n",
        Q.replace(0, np.nan).to_csv(),
    ],
)
def test_every_way_of_saving_a_q_matrix_gives_the_clean_result(reading, q):
    assert_clean(reading(q=q))


def test_items_follow_the_order_of_the_q_matrix(reading):
    data = reading(q=Q[::-1].to_csv())
    assert data.items == tuple(Q.index[::-1])
    assert data.responses.tolist() == coded(TABLE, Q)[:, ::-1].tolist()


def test_items_with_numbers_for_names_are_matched_by_name(reading):
    numbers = dict(zip(Q.index, range(1, 7), strict=True))
    table = TABLE[["id", "group", *Q.index[::-1]]].rename(columns=numbers)
    assert_clean(reading(saved(table), Q.rename(numbers).to_csv()))
    assert_clean(reading(saved(table), Q.rename(numbers).to_csv(index_label="")))
    assert len(reading(saved(table.iloc[:, 2:]), Q.rename(numbers).to_csv(), group=None).responses) == 60


def test_a_file_with_no_header_loses_no_row(reading):
    data = reading(saved(header=False), group="2")
    assert_clean(data)
    assert "matched by position" in data.notes[-1]
    assert_clean(reading(saved(LONG, header=False), group="2", long=["1", "3", "4"]))


@pytest.mark.parametrize("separator", [",", "\t", ", "])
def test_without_ids_an_empty_row_is_counted_and_the_others_keep_their_numbers(reading, separator):
    table = TABLE[Q.index].copy()
    table.loc[1] = pd.NA
    data = reading(saved(table).replace(",", separator), group=None)
    assert data.ids[:3].tolist() == ["1", "3", "4"]
    assert "skipped 1 empty row (first at line 3)" in data.notes[0]


def test_a_declared_code_is_missing_in_any_spelling(reading):
    assert_clean(reading(saved(retyped(float), na_rep="9.0"), missing=["9"]))
    assert_clean(reading(saved(LONG, na_rep="Omit"), missing=["omit", "-99"]))


@pytest.mark.parametrize("table", [TABLE, LONG])
def test_a_name_to_ignore_that_matches_nothing_is_noted(reading, table):
    data = reading(saved(table), ignore=["e2", "E22"])
    assert data.items == ("E1", "E3", "E4", "E5", "E6")
    assert data.notes == ("--ignore E22 left nothing out. Check the name.",)


def test_an_item_of_a_long_file_that_is_ignored_may_hold_anything(reading):
    assert_clean(reading(saved(LONG) + "0001,garçon,essay,7\n", ignore=["essay"]))


def test_one_code_or_name_needs_no_list(reading):
    assert_clean(reading(saved(na_rep="99"), missing="99"))
    assert_clean(reading(saved(na_rep="9"), missing=9))
    assert "E2" not in reading(ignore="E2").items


def test_a_code_page_is_named_since_it_is_a_guess(reading):
    assert "save it as UTF-8" in reading(CLEAN.encode("cp1252")).notes[0]
    assert not reading(CLEAN.encode("utf-16")).notes


def test_swapped_files_are_recognised():
    with pytest.raises(UserError, match="swap the two"):
        read(shared("data", "ecpe", "q.csv"), shared("data", "ecpe", "responses.csv"))


def test_excel(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        TABLE.to_excel(book, sheet_name="Answers", index=False, startrow=2, startcol=1)
        Q.to_excel(book, sheet_name="Q")
    book = openpyxl.load_workbook(tmp_path / "book.xlsx")
    book["Answers"]["A1"] = "Spring test"
    book["Answers"]["B10"], book["Answers"]["B10"].number_format = 7, "0000"
    book.save(path := tmp_path / "book.xlsx")
    assert_clean(read(path, path, group="group", sheet="answers", q_sheet="Q"))
    with pytest.raises(UserError, match=r"several sheets\. Choose from Answers, Q with --q-sheet"):
        read(path, path)
    book["Answers"]["E5"] = "#N/A"
    book.save(path)
    with pytest.raises(UserError, match=r"\(sheet Answers\), row 5, column E2: '#N/A'"):
        read(path, path, sheet="Answers", q_sheet="Q")


def test_an_opendocument_spreadsheet(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = [f"<table:table-row>{''.join(map(cell, line.split(',')))}</table:table-row>" for line in CLEAN.splitlines()]
    sheet = f'<table:table table:name="Answers">{"".join(rows)}</table:table>'
    with zipfile.ZipFile(tmp_path / "responses.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    Q.to_csv(tmp_path / "q.csv")
    assert_clean(read(tmp_path / "responses.ods", tmp_path / "q.csv", group="group"))


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Read me": ["Scored in May"]}).to_excel(book, sheet_name="Notes", index=False)
        TABLE.to_excel(book, sheet_name="Answers", index=False)
    Q.to_excel(tmp_path / "q.xlsx")
    assert_clean(read(tmp_path / "book.xlsx", tmp_path / "q.xlsx", group="group"))


@pytest.mark.parametrize(("suffix", "write"), [("sav", pyreadstat.write_sav), ("dta", pyreadstat.write_dta)])
def test_spss_and_stata_groups_get_their_labels_and_items_keep_their_codes(tmp_path, suffix, write):
    table = retyped(float).assign(group=[1, 2] * 30)
    labels = {"group": {1: "garçon", 2: "fille"}, "E1": {0: "wrong", 1: "right"}}
    write(table, tmp_path / f"responses.{suffix}", variable_value_labels=labels)
    write(Q.reset_index(), tmp_path / f"q.{suffix}")
    assert_clean(read(tmp_path / f"responses.{suffix}", tmp_path / f"q.{suffix}", group="group"))


@pytest.mark.parametrize("table", [TABLE, retyped("boolean").set_index("id"), LONG, TABLE.assign(tags=[["late"]] * 60)])
def test_parquet(tmp_path, table):
    table.to_parquet(tmp_path / "responses.parquet")
    Q.to_parquet(tmp_path / "q.parquet")
    assert_clean(read(tmp_path / "responses.parquet", tmp_path / "q.parquet", group="group"))


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        ("Title\n\n" + CLEAN.replace("\n0009", "\n\n0009") + "Total,,9,8,7,6,5,4\n", r"csv, line 65, column E1: '9'"),
        (CLEAN + "0061,fille,1,0", r"line 62 \('0061'\) has 4 cells, but the header has 8"),
        (CLEAN + "0061,fille,1,0,1,0,1,0,1", "line 62 .* has 9 cells"),
        (CLEAN.replace("0009", '"0009'), "line 10: a quotation mark is not closed"),
        (CLEAN.replace("0009", '"0009').replace("0010", '0010"'), "line 10: a quotation mark is not closed"),
        (CLEAN + CLEAN, "line 62, column E1: 'E1'"),
        ("\n \n", "is empty"),
        (CLEAN.splitlines()[0], "no rows of responses"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x10", "not a text file"),
        (saved(pd.concat([LONG, LONG.iloc[[1]]])), "line 3 and line 362: person 0001 answers item E2 twice"),
        (saved(LONG).replace("0001,garçon", "0001,fille", 1), "person 0001 is in two groups"),
        (saved(LONG) + "0001,garçon,extra,1\n", "extra looks like an item"),
        (saved(LONG) + ",garçon,E1,1\n", "line 362: column id is empty"),
        (saved(LONG.rename(columns={"item": "part"})), "use --long"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_faulty_file_is_refused_with_its_place(reading, responses, message):
    with pytest.raises(UserError, match=message):
        reading(responses)


def test_a_bad_cell_never_shifts_the_items_of_a_file_with_no_names(reading):
    table = TABLE.drop(columns="group").assign(urban=[0, 1] * 30)
    table.loc[30, "E2"] = 7
    with pytest.raises(UserError, match="matched by position"):
        reading(saved(table, header=False), group=None)


@pytest.mark.parametrize("name", ["a.xlsx", "a.sav", "a.dta", "a.parquet", "a.xls"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name):
    (tmp_path / name).write_text(CLEAN, encoding="utf-8")
    with pytest.raises(UserError, match="cannot be read"):
        read(tmp_path / name, tmp_path / name)


def test_a_file_past_the_limit_is_refused(reading, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 500)
    with pytest.raises(UserError, match=r"responses\.csv is larger than the limit"):
        reading()


@pytest.mark.parametrize("long", [False, True])
def test_a_file_of_many_blocks_equals_its_frame(reading, long):
    table, _ = sample(12_000)
    table["id"] = [f"school-{number % 7}-pupil-{number}" for number in range(len(table))]
    form = table.melt(["id", "group"], var_name="item", value_name="response") if long else table
    data = reading(saved(form, na_rep="-99").replace("\nschool-1-pupil-9003", "\n\nschool-1-pupil-9003"), missing=[-99])
    assert data.responses.tolist() == coded(table, Q).tolist()
    assert data.ids.tolist() == table["id"].tolist()
    assert np.array(data.groups)[data.group].tolist() == table["group"].tolist()


REMARKS = st.text('0é" ,\n', max_size=5).filter(lambda remark: remark.count(",") < 3)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(REMARKS, st.integers(0, 2), st.integers(0, 2)), min_size=2, max_size=6), st.data())
def test_a_fault_is_found_on_the_line_that_an_editor_shows(tmp_path_factory, rows, choices):
    """Whatever the remarks of several lines, the empty lines and the rows that run on with empty cells."""
    faulty, stream = choices.draw(st.integers(0, len(rows) - 1)), io.StringIO()
    stream.write("Spring test\n\nid,remark,a,b\n")
    for number, (remark, empty_lines, empty_cells) in enumerate(rows):
        stream.write("\n" * empty_lines)
        if number == faulty:
            line = stream.getvalue().count("\n") + 1
        csv.writer(stream).writerow([f"p{number}", remark, 1, 7 if number == faulty else 0, *[""] * empty_cells])
    folder = tmp_path_factory.mktemp("lines")
    (folder / "responses.csv").write_bytes((stream.getvalue() + "last,,0,1\n").encode())
    (folder / "q.csv").write_bytes(b"item,A,B\na,1,0\nb,0,1\n")
    with pytest.raises(UserError, match=f"line {line}, column b: '7' is"):
        read(folder / "responses.csv", folder / "q.csv")


def test_an_open_quotation_mark_is_found_in_a_large_file(reading):
    with pytest.raises(UserError, match="line 10: a quotation mark is not closed"):
        reading(CLEAN.replace("0009", '"0009') + CLEAN * 2000)


@pytest.mark.parametrize("form", ["wide", "long", "labelled"])
def test_a_missing_code_is_no_group(tmp_path, form):
    table, path = retyped(float).assign(group=[1] * 20 + [2] * 20 + [9] * 20), tmp_path / "responses.csv"
    if form == "long":
        table = table.melt(["id", "group"], var_name="item", value_name="response")
        table.loc[0, "group"] = 9  # the person's other rows give the group
    if form == "labelled":
        pyreadstat.write_sav(table, path := tmp_path / "responses.sav", variable_value_labels={"group": {9: "refused"}})
    else:
        table.to_csv(path, index=False)
    Q.to_csv(tmp_path / "q.csv")
    data = read(path, tmp_path / "q.csv", group="group", missing=["9"])
    assert data.groups == ("1", "2")
    assert data.group.tolist() == [0] * 20 + [1] * 20 + [-1] * 20


@pytest.mark.parametrize("q", [CLEAN_Q, Q.rename_axis("name").reset_index().to_csv()])
def test_an_ignored_item_leaves_both_files(reading, q):
    data = reading(q=q, ignore=["e2"])
    assert data.items == ("E1", "E3", "E4", "E5", "E6")
    assert data.responses.tolist() == np.delete(coded(TABLE, Q), 1, axis=1).tolist()


@pytest.mark.parametrize("name", ["ecpe", "fraction", "timss2007", "timss2011", "verbal", "sim_dif20"])
def test_real_files_read_as_pandas_reads_them(name):
    responses, q, group = dataset(name)
    data = read(
        shared("data", name, "responses.csv"), shared("data", name, "q.csv"), group=None if group is None else "group"
    )
    assert np.array_equal(data.responses, responses.fillna(-1))
    assert np.array_equal(data.q, q)
    assert group is None or np.array(data.groups)[data.group].tolist() == group.tolist()
    assert not data.notes
