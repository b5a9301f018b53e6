import csv
import io
import json
import sys
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from studyrunner.errors import UserError
from studyrunner.tables import formats, terminal
from studyrunner.tables.columns import Column, columns
from studyrunner.tables.pivot import pivot
from studyrunner.tables.readable import readable
from studyrunner.tables.write import check_outputs, write_table
from tests.files.samples import HOSTILE

read_excel = partial(pd.read_excel, engine="openpyxl")


def text(format, table):
    return b"".join(format(table)).decode()


def shown(table, width=None):
    found = [readable(column) for column in columns(table)[0]]
    return list(terminal.fitted(found, width) if width else terminal.unbounded(found))


def test_markdown_renders_names_as_text():
    names = [*HOSTILE, "a|b", "*a* _b_ `c` ~~d~~", "[x](y)", "&amp;", "a\\"]
    source = text(formats.markdown, {"<b>": names})
    cells = [
        token.children for token in MarkdownIt().enable(["table", "strikethrough"]).parse(source) if token.children
    ]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [[("text", n)] for n in ["<b>", *names]]
    assert r"\$x\$" in source


def test_latex_escapes_every_special_character():
    lines = text(formats.latex, {"a_b%": ["$x$ & #{}", r"[\input]~^<"], "n": [1, 2.5]}).splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[2] == r"a\_b\% & n \\"
    assert lines[4] == r"\$x\$ \& \#\{\} & 1 \\"
    assert lines[5] == r"{[}\textbackslash{}input{]}\textasciitilde{}\textasciicircum{}\textless{} & 2.5 \\"


@pytest.mark.parametrize("repeats", [1, 50])
def test_csv_disarms_formulas_and_keeps_numbers_whole(repeats):
    rows = [("=1+1", -1 / 3, True), ("@a", np.nan, None), ("-0.5", 1e-300, False), ("a\rb,", None, True)] * repeats
    found = list(csv.reader(io.StringIO(text(formats.csv, pd.DataFrame(rows, columns=["+x", "y", "z"])), newline="")))
    expected = [["'=1+1", repr(-1 / 3), "true"], ["'@a", "", ""], ["-0.5", "1e-300", "false"], ["a\rb,", "", "true"]]
    assert found == [["'+x", "y", "z"], *expected * repeats]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("lead", ["", " ", "\t", "\r", "\u00a0", "\u3000"])
def test_csv_disarms_a_formula_in_any_kind_of_column(dtype, lead):
    table = pd.DataFrame({"a": pd.Series([f"{lead}=1+1", "-"], dtype=dtype), "mixed": [1, "@a"]})
    found = list(csv.reader(io.StringIO(text(formats.csv, table), newline="")))
    assert found == [["a", "mixed"], [f"'{lead}=1+1", "1"], ["-", "'@a"]]


def test_csv_keeps_integers_and_reals_apart_and_quotes_nothing_needlessly():
    table = pd.DataFrame({"id": ["a b", None], "n": pd.array([2**62 + 1, None]), "x": [-1.0, 0.0]})
    assert text(formats.csv, table) == f"id,n,x\na b,{2**62 + 1},-1.0\n,,0.0\n"


@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=30))
def test_any_number_reads_back_exactly(numbers):
    table = {"x": np.array(numbers)}
    assert list(map(float, text(formats.csv, table).split()[1:])) == numbers
    assert [row["x"] for row in json.loads(text(formats.json, table))] == numbers


def test_json_is_strict():
    source = text(formats.json, {"a": [np.int64(1), pd.NA], "b": [np.nan, np.inf]})
    assert json.loads(source, parse_constant=pytest.fail) == [{"a": 1, "b": None}, {"a": None, "b": None}]
    assert json.loads(text(formats.json, {"a": []})) == []
    assert json.loads(formats.json_object({"a": np.array([[-np.inf, 0.5]])})) == {"a": [[None, 0.5]]}


def test_columns_of_one_name_are_all_kept_or_refused():
    table = pd.DataFrame([[1, 2]], columns=["a", "a"])
    assert text(formats.csv, table) == "a,a\n1,2\n"
    with pytest.raises(UserError, match="Two columns are called 'a'"):
        text(formats.json, table)


def test_a_workbook_holds_text_and_no_formula(tmp_path):
    write_table(tmp_path / "t.xlsx", pd.DataFrame([[*HOSTILE[:2], "#N/A", 0.25]], columns=HOSTILE))
    header, row = openpyxl.load_workbook(tmp_path / "t.xlsx").active.iter_rows()
    assert [(cell.value, cell.data_type) for cell in header] == [(name, "s") for name in HOSTILE]
    assert [(cell.value, cell.data_type) for cell in row[1:]] == [("=1+1", "s"), ("#N/A", "s"), (0.25, "n")]


EVERY_KIND = {
    "id": ["007", " a & <b> ", 'é,"漢', "%s {0}"],
    "p %": [0.1 + 0.2, 1e-5, None, -1.5e300],
    "n": [1, None, -3, 2**40],
    "flagged": [True, False, True, None],
}


@pytest.mark.parametrize("suffix", [".csv", ".json", ".xlsx", ".parquet"])
def test_every_value_of_a_long_table_reads_back_exactly(tmp_path, suffix):
    table = {name: values * 600 for name, values in EVERY_KIND.items()}
    write_table(path := tmp_path / f"t{suffix}", table)
    if suffix == ".xlsx":  # openpyxl writes 16 digits, one more than Excel keeps
        table["p %"] = [value and float(f"{value:.16g}") for value in table["p %"]]
    found = {
        ".csv": lambda: pd.read_csv(path, dtype={"id": str}, converters={"p %": lambda text: float(text or "nan")}),
        ".json": lambda: pd.DataFrame(json.loads(path.read_bytes())),
        ".xlsx": lambda: read_excel(path, dtype=object),
        ".parquet": lambda: pd.read_parquet(path),
    }[suffix]()
    assert found.astype(object).where(found.notna(), None).to_dict("list") == table


@pytest.mark.parametrize(
    ("suffix", "read"), [(".csv", pd.read_csv), (".xlsx", read_excel), (".parquet", pd.read_parquet)]
)
def test_a_table_may_be_empty_or_hold_infinity(tmp_path, suffix, read):
    write_table(path := tmp_path / f"t{suffix}", {"a": []})
    assert read(path).to_dict("list") == {"a": []}
    write_table(path, {"a": [np.inf, np.nan, -np.inf, 0.5]})
    np.testing.assert_array_equal(read(path)["a"].astype(float), [np.inf, np.nan, -np.inf, 0.5])


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "persons.csv").touch(0o600)
    before = path.stat().st_mode
    write_table(path, {"a": [1]})
    assert path.stat().st_mode == before


@pytest.mark.parametrize("suffix", [".csv", ".json", ".md", ".tex", ".parquet", ".xlsx"])
def test_a_table_in_chunks_is_written_as_the_whole_is(tmp_path, suffix):
    table = pd.DataFrame({"a": [np.nan, 0.5, 2.0], "n": pd.array([None, 1, 2])})
    write_table(whole := tmp_path / f"whole{suffix}", table)
    write_table(parts := tmp_path / f"parts{suffix}", iter([table[:0], table[:1], table[1:]]))
    read = {".parquet": pd.read_parquet, ".xlsx": read_excel}.get(suffix)
    assert read(parts).equals(read(whole)) if read else parts.read_bytes() == whole.read_bytes()


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    def chunks():
        yield {"a": [1]}
        raise OSError(28, "No space left on device")

    (path := tmp_path / "t.csv").write_text("old")
    with pytest.raises(UserError, match="No space left"):
        write_table(path, chunks())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_missing_library_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(UserError, match="pip install openpyxl"):
        check_outputs([(tmp_path / "persons.xlsx", [".xlsx"])], [])


def test_an_input_is_known_by_any_of_its_names(tmp_path):
    (given := tmp_path / "in.csv").touch()
    (tmp_path / "sub").mkdir()
    (tmp_path / "link.csv").hardlink_to(given)
    for name in ("sub/../in.csv", "link.csv"):
        with pytest.raises(UserError, match="would overwrite"):
            check_outputs([(tmp_path / name, [".csv"])], [given])


def test_pivot_gives_a_papers_layout():
    rows = [(10, "a", "power", 0.1, 0.01), (10, "b", "power", 0.2, 0.02), (40, "a", "power", 0.3, 0.03)]
    summary = pd.DataFrame(rows, columns=["n", "method", "measure", "value", "mcse"])
    assert text(formats.csv, pivot(summary, ["method"])) == "n,measure,a,b\n10,power,0.1,0.2\n40,power,0.3,\n"
    assert text(formats.csv, pivot(summary[::-1], ["n"], ["value", "mcse"])).splitlines() == [
        "method,measure,n=40,n=40 mcse,n=10,n=10 mcse",
        "a,power,0.3,0.03,0.1,0.01",
        "b,power,,,0.2,0.02",
    ]
    with pytest.raises(UserError, match="Cannot pivot on 'mcse'"):
        pivot(summary, ["mcse"])


def test_a_level_is_never_rounded_and_may_be_missing():
    summary = pd.DataFrame({"x": [1 / 3, np.nan], "method": ["a", "a"], "value": [1 / 3, 0.5]})
    summary.attrs["levels"] = ["x"]
    assert [line.split() for line in shown(pivot(summary, ["method"]))[2:]] == [[repr(1 / 3), "0.3333"], ["0.5000"]]


def test_a_small_number_is_never_shown_as_zero():
    assert readable(Column("x", [0.5, 1e-9, 0.12346, None])).cells == ["0.5000", "1.0e-09", "0.1235", ""]
    assert readable(Column("x", [1234.5678, 0.004])).cells == ["1234.5678", "0.0040"]


@pytest.mark.parametrize("width", [None, 80])
def test_a_terminal_gets_neither_control_characters_nor_markup(width, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    table = {"[b]": ["x\x1b[2J\ny", "[red]a[/]", ":dog: 漢"], "n": pd.array([1, None, 300])}
    assert shown(table, width) == ["[b]          n", "---------  ---", "x [2J y      1", "[red]a[/]", ":dog: 漢   300"]


def test_a_wide_summary_gets_subheadings_and_stays_one_table():
    design = [(first, second) for first in ("a" * 20, "b" * 20) for second in ("c" * 20, "d" * 20)]
    table = pd.DataFrame(design, columns=["first", "second"]).assign(same="e" * 20, value=[0.1, 0.2, 0.3, 0.4])
    lines = shown(table, 40)
    assert " ".join(lines[:2]).split() == ["Unless", "a", "row", "says", "otherwise,", "same:", "e" * 20]
    assert [line for line in lines if line.startswith("first")] == ["first=" + "a" * 20, "first=" + "b" * 20]
    assert sum(line.startswith("---") for line in lines) == 1


def test_a_rare_value_goes_under_its_row():
    verdicts = ["no difference", "different parameters", "no difference"]
    table = {"item": ["a", "b", "c"], "verdict": verdicts, **{name * 12: [1, 2, 3] for name in "xyz"}}
    lines = shown(table, 55)
    assert lines[0] == "Unless a row says otherwise, verdict: no difference"
    assert [" ".join(line.split()) for line in lines[3:]] == [
        "a 1 1 1",
        "b 2 2 2",
        "verdict: different parameters",
        "c 3 3 3",
    ]


WORDS = st.text("abc_漢", min_size=1, max_size=13)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.integers(1, 14).flatmap(lambda n: st.lists(st.lists(WORDS, min_size=n, max_size=n), min_size=2, max_size=5)))
def test_any_table_fits_eighty_columns_and_loses_no_value(table):
    lines = shown(pd.DataFrame(table[1:], columns=table[0]), 80)
    assert max(map(cell_len, lines)) <= 80
    assert sum(line.startswith("-") for line in lines) == 1
    assert all(cell in "\n".join(lines) for row in table[1:] for cell in row)
