import csv
import json
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from studyrunner.errors import UserError
from studyrunner.tables import terminal
from studyrunner.tables import text as tables
from studyrunner.tables.values import readable
from studyrunner.tables.write import BATCH, check_outputs, write_table
from tests.files.samples import HOSTILE


def test_markdown_renders_names_as_text():
    names = [*HOSTILE, "a|b", "*a* _b_ `c` ~~d~~", "[x](y)", "&amp;", "a\\"]
    source = "\n".join(tables.markdown_lines(["<b>"], [[name] for name in names]))
    cells = [
        token.children for token in MarkdownIt().enable(["table", "strikethrough"]).parse(source) if token.children
    ]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [[("text", n)] for n in ["<b>", *names]]
    assert r"\$x\$" in source


def test_latex_escapes_every_special_character():
    lines = list(tables.latex_lines(["a_b%", "n"], [["$x$ & #{}", 1], [r"[\input]~^<", 2.5]]))
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[2] == r"a\_b\% & n \\"
    assert lines[4] == r"\$x\$ \& \#\{\} & 1 \\"
    assert lines[5] == r"{[}\textbackslash{}input{]}\textasciitilde{}\textasciicircum{}\textless{} & 2.5 \\"


@pytest.mark.parametrize("repeats", [1, 50])
def test_csv_disarms_formulas_and_keeps_numbers_whole(repeats):
    rows = [("=1+1", -1 / 3, True), ("@a", np.nan, None), ("-0.5", 1e-300, False), ("a\rb,", None, True)] * repeats
    found = list(csv.reader(tables.csv_lines(["+x", "y", "z"], rows)))
    expected = [["'=1+1", repr(-1 / 3), "true"], ["'@a", "", ""], ["-0.5", "1e-300", "false"], ["a\rb,", "", "true"]]
    assert found == [["'+x", "y", "z"], *expected * repeats]


def test_json_is_strict():
    source = "".join(tables.json_lines(["a", "b"], [(np.int64(1), np.nan), (pd.NA, np.inf)]))
    assert json.loads(source, parse_constant=pytest.fail) == [{"a": 1, "b": None}, {"a": None, "b": None}]
    assert json.loads("".join(tables.json_lines(["a"], []))) == []


def test_a_workbook_holds_text_and_no_formula(tmp_path):
    write_table(tmp_path / "t.xlsx", HOSTILE, [[*HOSTILE[:2], "#N/A", 0.25]])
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
    write_table(path := tmp_path / f"t{suffix}", *tables.split(table))
    if suffix == ".xlsx":  # openpyxl writes 16 digits, one more than Excel keeps
        table["p %"] = [value and float(f"{value:.16g}") for value in table["p %"]]
    found = {
        ".csv": lambda: pd.read_csv(path, dtype={"id": str}, converters={"p %": lambda text: float(text or "nan")}),
        ".json": lambda: pd.DataFrame(json.loads(path.read_bytes())),
        ".xlsx": lambda: pd.read_excel(path, dtype=object),
        ".parquet": lambda: pd.read_parquet(path),
    }[suffix]()
    assert found.astype(object).where(found.notna(), None).to_dict("list") == table


@pytest.mark.parametrize(
    ("suffix", "read"), [(".csv", pd.read_csv), (".xlsx", pd.read_excel), (".parquet", pd.read_parquet)]
)
def test_a_table_may_be_empty_or_hold_infinity(tmp_path, suffix, read):
    write_table(path := tmp_path / f"t{suffix}", ["a"], [])
    assert read(path).to_dict("list") == {"a": []}
    write_table(path, ["a"], [[np.inf], [np.nan], [-np.inf], [0.5]])
    np.testing.assert_array_equal(read(path)["a"].astype(float), [np.inf, np.nan, -np.inf, 0.5])


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "persons.csv").touch(0o600)
    before = path.stat().st_mode
    write_table(path, ["a"], [[1]])
    assert path.stat().st_mode == before


def test_parquet_keeps_the_type_of_a_column_that_starts_empty(tmp_path):
    write_table(tmp_path / "t.parquet", ["a", "b"], [(None, None)] * BATCH + [(1.0, "x")])
    assert pd.read_parquet(tmp_path / "t.parquet").iloc[-1].tolist() == [1.0, "x"]


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    def rows():
        yield [1]
        raise OSError(28, "No space left on device")

    (path := tmp_path / "t.csv").write_text("old")
    with pytest.raises(UserError, match="No space left"):
        write_table(path, ["a"], rows())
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
    columns = ["n", "method", "measure", "value", "mcse"]
    assert tables.pivot(columns, rows, ["method"]) == (
        ["n", "measure", "a", "b"],
        [[10, "power", 0.1, 0.2], [40, "power", 0.3, None]],
    )
    with pytest.raises(UserError, match="Cannot pivot on 'mcse'"):
        tables.pivot(columns, rows, ["mcse"])


def test_a_small_number_is_never_shown_as_zero():
    assert readable([0.5, 1e-9, 0.12346, None]) == (["0.5000", "1.0e-09", "0.1235", ""], True)
    assert readable([1234.5678, 0.004])[0] == ["1234.5678", "0.0040"]


def test_control_characters_do_not_reach_the_terminal():
    assert list(terminal.lines(["a"], [["x\x1b[2J\ny"]], 80))[-1] == "x [2J y"


WORDS = st.text("abc_漢", min_size=1, max_size=13)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.integers(1, 14).flatmap(lambda n: st.lists(st.lists(WORDS, min_size=n, max_size=n), min_size=2, max_size=5)))
def test_any_table_fits_eighty_columns_and_loses_no_value(table):
    lines = list(terminal.lines(table[0], table[1:], 80))
    assert max(map(cell_len, lines)) <= 80
    assert all(cell in "\n".join(lines) for row in table[1:] for cell in row)
