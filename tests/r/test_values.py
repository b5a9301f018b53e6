"""What crosses between Python and a real R. R itself judges what arrives, with `identical`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from studyrunner.study.definition.columns import OutputError
from studyrunner.study.provenance.watch import Watcher
from studyrunner.study.provenance.workspace import Workspace
from studyrunner.study.r.function import RFunction
from studyrunner.study.r.session import r_session
from studyrunner.study.r.values import decode, encode

CODE = """
value <- function(code) eval(str2lang(code))
compare <- function(data, code) list(same = identical(data, value(code), single.NA = FALSE), got = deparse1(data))
make <- function(code) list(value(code), list(target = "t"))
give <- function(data, code) value(code)
echo <- function(data) list(data = data)
"""


@pytest.fixture(scope="module")
def call(r, tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    (folder / "values.R").write_text(CODE)
    with pytest.MonkeyPatch.context() as patch, r_session(Watcher({}, Workspace(folder)), folder / "spare"):
        with patch.context() as starting:
            starting.setenv("LC_ALL", "C")  # as on many clusters
            functions = {name: RFunction(f"values.R:{name}") for name in ("compare", "make", "give", "echo")}
        yield lambda name, *data, **options: functions[name](*data, rng=np.random.default_rng(1), **options)


FRAME = pd.DataFrame(
    {
        "x": [1.5, np.nan],
        "count": pd.array([None, 2], "Int64"),
        "flag": pd.array([True, None], "boolean"),
        "text": ["é", None],
        "grade": pd.Categorical(["low", None], ["low", "high"], ordered=True),
    }
)
FRAME_IN_R = """data.frame(x = c(1.5, NA), count = c(NA, 2L), flag = c(TRUE, NA), text = c("\\u00e9", NA),
    grade = ordered(c("low", NA), c("low", "high")))"""


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (np.arange(6).reshape(2, 3), "matrix(0:5, 2, byrow = TRUE)"),
        (np.arange(8.0).reshape(2, 2, 2), "aperm(array(0:7 + 0, c(2, 2, 2)))"),
        (np.array([[0, 1]], np.int8), "matrix(0:1, 1)"),
        (np.ma.masked_equal(np.array([[0, -1], [1, 1]], np.int8), -1), "matrix(c(0L, 1L, NA, 1L), 2)"),
        (np.array([-1, 1]), "c(-1L, 1L)"),
        (np.array([2**31, -(2**31)]), "c(2^31, -2^31)"),
        (np.array([True, False]), "c(TRUE, FALSE)"),
        (np.array([["a", "b"]]), 'matrix(c("a", "b"), 1)'),
        (np.empty((0, 2)), "matrix(0, 0, 2)"),
        (np.float32(0.5), "0.5"),
        ((1, 1.0, True, None, 2**40), "list(1L, 1, TRUE, NULL, 2^40)"),
        (
            {"a": [1, 2.5], "b": ["x"], "c": [1, "x"], "d": []},
            'list(a = c(1, 2.5), b = "x", c = list(1L, "x"), d = list())',
        ),
        ([True, None], "c(TRUE, NA)"),
        ([[1, 2], [3]], "list(1:2, 3L)"),
        (["数学", "NA", "", None, "🙂"], 'c("\\u6570\\u5b66", "NA", "", NA, "\\U1F642")'),
        (pd.Categorical(["b", "a"], ["b", "a"]), 'factor(c("b", "a"), c("b", "a"))'),
        (pd.DataFrame({"a": [1]}, index=["item1"]), 'data.frame(a = 1L, row.names = "item1")'),
    ],
)
def test_a_python_value_arrives_as_r_would_write_it(call, value, code):
    answer = call("compare", value, code=code)
    assert answer["same"] is True, answer["got"]


def test_nan_arrives_as_na_and_a_frame_keeps_the_type_of_each_column(call):
    assert call("compare", np.array([np.nan, np.inf]), code="c(NA, Inf)")["got"] == "c(NA, Inf)"
    assert call("compare", FRAME, code="1")["got"] == call("give", 0, code=f"list(x = deparse1({FRAME_IN_R}))")["x"]


@pytest.mark.parametrize(
    ("value", "cure"),
    [
        (np.array([1, -1], np.int8), "masked_equal"),
        (np.array([2**60]), "as text"),
        ({"fit": object()}, "arrays, data frames"),
        (np.array(["2027-01-01"], "datetime64[D]"), "numbers or of text"),
        ("a\0b", "NUL"),
    ],
)
def test_what_r_would_misread_is_refused(call, value, cure):
    with pytest.raises(OutputError, match=cure):
        call("echo", value)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("matrix(1:6, 2, dimnames = list(c('a', 'b'), NULL))", np.array([[1, 3, 5], [2, 4, 6]])),
        ("matrix(c(1L, NA), 1)", np.array([[1, np.nan]])),
        ("c(TRUE, FALSE)", np.array([True, False])),
        ("c(TRUE, NA)", np.array([1, np.nan])),
        ("c(NA, NaN, -Inf)", np.array([np.nan, np.nan, -np.inf])),
        ("c(iconv('\\u00e9', 'UTF-8', 'latin1'), '\\u6570')", np.array(["é", "数"])),
        ("structure(1:2, formula = y ~ x)", np.array([1, 2])),
    ],
)
def test_the_data_of_r_arrive_as_arrays(call, code, expected):
    arrived = call("make", code=code)[0].in_python()
    np.testing.assert_array_equal(arrived, expected, strict=True)
    if arrived.dtype == float:
        with np.errstate(all="raise"):
            arrived + 1


def test_the_data_of_r_arrive_as_frames_dicts_and_tuples_and_are_pickled_so(call):
    data, _ = call("make", code=f"list(frame = {FRAME_IN_R}, pair = list(1L, 'a'), one = data.frame(a = 1))")
    arrived = pickle.loads(pickle.dumps(data))
    pd.testing.assert_frame_equal(arrived["frame"], FRAME.assign(count=[np.nan, 2], flag=[1, np.nan]))
    pd.testing.assert_frame_equal(arrived["one"], pd.DataFrame({"a": [1.0]}))
    assert arrived["pair"] == (1, "a")


def test_the_data_of_r_reach_r_with_their_attributes(call):
    code = "structure(matrix(1:4, 2, dimnames = list(NULL, c('a', 'b'))), class = 'mine', day = as.Date('2027-01-01'))"
    assert call("compare", call("make", code=code)[0], code=code)["same"] is True


def test_results_keep_whole_numbers_and_booleans_beside_na(call):
    columns = call("give", 0, code=FRAME_IN_R)
    assert [list(map(repr, columns[name])) for name in ("count", "flag", "text", "grade")] == [
        ["None", "2"],
        ["True", "None"],
        ["'é'", "None"],
        ["'low'", "None"],
    ]


@pytest.mark.parametrize(
    "code", ["c(a = 1)", "list(1, 2)", "list(a = 1, a = 2)", "NULL", "list(a = sum)", "list(a = y ~ x)"]
)
def test_a_result_that_is_no_table_is_refused(call, code):
    with pytest.raises(OutputError, match=r"[Rr]eturn"):
        call("give", 0, code=code)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(arrays(st.sampled_from([bool, np.int16, np.uint8, float]), array_shapes(min_dims=2, min_side=0)))
def test_an_array_comes_back_as_it_went(call, array):
    np.testing.assert_array_equal(call("echo", array)["data"], array)
    np.testing.assert_array_equal(decode(encode(array), as_data=True), array)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("data.frame(y = 1:4)", [1, 2, 3, 4]),
        ("data.frame(y = 7)", [7]),
        ("data.frame(y = integer())", []),
        ("data.frame(y = 1:4, g = factor(c('u', 'v')))", [1, 2, 3, 4]),
        ("as.data.frame(cbind(y = 1:3))", [1, 2, 3]),
        ("data.frame(y = 1:5, x = 0)[c(2, 4, 5), ]", [2, 4, 5]),
        ("data.frame(y = 1:3, row.names = letters[1:3])", [1, 2, 3]),
        ("rbind(data.frame(y = 1:2), data.frame(y = 3:4))", [1, 2, 3, 4]),
        ("transform(iris, y = 1:150)", list(range(1, 151))),
        ("data.frame(y = as.character(1:3))", ["1", "2", "3"]),  # R defers making these strings
        ("data.frame(y = sort(c(3, 1, 2)))", [1, 2, 3]),  # and wraps a sorted vector
        ("data.frame(y = as.numeric(1:3))", [1, 2, 3]),
    ],
)
def test_frames_and_compact_vectors_cross_as_data_and_as_results(call, code, expected):
    def column(table):
        return np.atleast_1d(table["y"]).tolist()

    for made, inside in ((code, lambda data: data), (f"list(d = {code})", lambda data: data["d"])):
        frame = inside(call("make", code=made)[0].in_python())
        assert isinstance(frame, pd.DataFrame)
        assert column(frame) == expected
    assert column(call("give", 0, code=code)) == expected
    assert column(call("give", 0, code=f"as.list({code})")) == expected
