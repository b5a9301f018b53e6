import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from studyrunner.cdm.data import check, check_new
from studyrunner.errors import UserError
from tests.files.samples import coded, sample

TABLE, Q = sample()
X = coded(TABLE, Q)
FLOATS = np.where(X < 0, np.nan, X)


@pytest.mark.parametrize(
    "responses",
    [
        X.astype(np.int8),
        FLOATS,
        np.asfortranarray(FLOATS, dtype=np.float32),
        np.ma.masked_less(X, 0),
        np.where(X < 0, None, X).tolist(),
        np.where(X < 0, "", X.astype(str)),
        pd.DataFrame(FLOATS),
        TABLE,
        TABLE[Q.index].astype("boolean"),
        TABLE[Q.index].astype("string"),
        TABLE[Q.index].astype("category"),
        TABLE[Q.index].to_numpy(),
        TABLE[TABLE.columns[::-1]].rename(columns=lambda name: f" {name.lower()} "),
    ],
)
def test_every_container_gives_the_same_responses(responses):
    data = check(responses, Q)
    assert data.responses.tolist() == X.tolist()
    assert data.responses.dtype == np.int8
    assert data.responses.flags.c_contiguous
    assert data.items == tuple(Q.index)


def test_arrays_are_checked_without_pandas():
    code = (
        "import sys, numpy as np; from studyrunner.cdm.data import check;"
        "check(np.eye(2)[[0, 1] * 20], np.eye(2), ['a', 'b'] * 20); assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_changing_the_array_afterwards_leaves_the_data_alone():
    given, q = X.astype(np.int8), Q.to_numpy(dtype=bool).copy()
    data = check(given, q)
    given[:], q[:] = 0, False
    assert data.responses.tolist() == X.tolist()
    assert data.q.sum() == 9


def test_ids_come_from_a_column_or_the_index():
    assert check(TABLE, Q).ids[6] == "0007"
    assert check(TABLE.set_index("id"), Q).ids[6] == "0007"
    assert check(TABLE.rename(columns={"id": "code"}), Q).ids[6] == "0007"
    assert check(TABLE[Q.index], Q).ids is None


def test_a_person_with_no_answers_is_dropped_and_counted():
    responses = FLOATS.copy()
    responses[1] = np.nan
    data = check(responses, Q, TABLE["group"])
    assert data.ids[:2].tolist() == ["1", "3"]
    assert data.group[:3].tolist() == [1, 1, 0]
    assert "Left out 1 person with no answers (first at row 2)." in data.notes


def test_a_constant_item_is_kept_and_counted():
    data = check(TABLE.assign(E2=1, E5=0), Q)
    assert len(data.items) == 6
    assert ["passed 1 item (E2)" in data.notes[0], "failed 1 item (E5)" in data.notes[1]] == [True, True]


@pytest.mark.parametrize(
    ("levels", "reference", "expected"),
    [
        (["m", "f"], None, ("f", "m")),
        (["m", "f"], " M", ("m", "f")),
        (["focal", "reference"], None, ("reference", "focal")),
        ([10, 2], None, ("2", "10")),
        ([1.0, 2.0], "2", ("2", "1")),
        ([True, False], None, ("False", "True")),
        ([-1, 1], 1, ("1", "-1")),
    ],
)
def test_the_reference_group_comes_first(levels, reference, expected):
    data = check(FLOATS, Q, levels * 30, reference=reference)
    assert data.groups == expected
    assert data.groups[data.group[0]] == str(levels[0]).removesuffix(".0")


def test_spellings_of_a_group_are_merged_and_blanks_counted():
    data = check(TABLE, Q, ["Girl ", None, np.nan, *["girl"] * 27, *["boy"] * 30])
    assert data.groups == ("boy", "girl")
    assert data.group[:4].tolist() == [1, -1, -1, 1]
    assert "girl, Girl were read as one group" in data.notes[0]
    assert "2 persons" in data.notes[1]


def test_checked_data_pass_through_or_get_a_new_reference():
    data = check(TABLE, Q, "group")
    assert check(data) is data
    turned = check(data, reference="garçon")
    assert turned.groups == ("garçon", "fille")
    assert (turned.group == 1 - data.group).all()


def test_a_column_of_zeros_and_ones_beside_the_items_is_left_out_with_a_note():
    assert "left out column urban" in check(TABLE.assign(urban=[0, 1] * 30), Q).notes[0]


@pytest.mark.parametrize(
    "q", [Q.reset_index(), Q.rename_axis("name").reset_index().reset_index(), Q.assign(domain=["sums", "other"] * 3)]
)
def test_a_q_matrix_may_have_its_names_and_descriptions_in_columns(q):
    data = check(TABLE[TABLE.columns[::-1]], q)
    assert (data.items, data.attributes) == (tuple(Q.index), tuple(Q.columns))
    assert data.responses.tolist() == X.tolist()


def test_new_persons_are_matched_by_name_and_all_kept():
    new = pd.DataFrame({name: [np.nan, number % 2] for number, name in enumerate(Q.index)}).iloc[:, ::-1]
    data = check_new(new, Q.to_numpy(), list(Q.index), list(Q.columns))
    assert data.responses.tolist() == [[-1] * 6, [0, 1, 0, 1, 0, 1]]


def changed(frame, row, column, value):
    frame = frame.astype(object)
    frame.loc[row, column] = value
    return frame


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((changed(TABLE, 4, "E3", 2), Q), r"row 5, column E3: '2' is not 0, 1 or missing"),
        ((changed(TABLE, 4, "E3", 0.5), Q), r"'0.5' is not"),
        ((changed(TABLE, 4, "E3", 257), Q), r"'257' is not"),
        ((X, Q), r"'-1' \(and \d+ more cells\) is not"),
        ((TABLE.rename(columns={"E4": "F4"}), Q), "no column for E4"),
        ((TABLE, Q.drop("E6")), "E6 looks like an item"),
        ((TABLE.rename(columns={"E3": "sums"}), Q.drop("E3")), "sums looks like an item"),
        ((TABLE.assign(e1=0), Q), "item E1 has two columns"),
        ((TABLE, Q.rename({"E2": "e1"})), "row 1 and row 2: item E1 is listed twice"),
        ((TABLE, changed(Q, "E2", "carry", 0)), "row 2: item E2 needs no attribute"),
        ((TABLE, changed(Q, "E2", "carry", 2)), "row 2, column carry: '2' is not 0 or 1"),
        ((TABLE, changed(Q, "E2", "add", None)), "row 2, column add: an empty cell"),
        ((TABLE, Q.assign(spare=["yes", "no"] * 3)), "column spare: 'yes'"),
        ((TABLE, Q.assign(spare=0)), "no item needs the attribute spare"),
        ((TABLE.assign(E2=np.nan)[Q.index].to_numpy(), Q), "nobody answered item E2"),
        ((FLOATS[:, :5], Q), "5 columns, but q has 6 rows"),
        ((FLOATS, np.ones((6, 17))), "the limit is 16"),
        ((TABLE, Q.T), "Transpose it"),
        ((FLOATS[0], Q), "2-D array"),
        (([[0, 1], [1]], Q), "differ in length"),
        ((FLOATS[:0], Q), "no rows"),
        ((FLOATS,), "Q-matrix is needed"),
        ((check(TABLE, Q), Q), "Leave q out"),
        ((FLOATS, Q, [0, 1]), "one value for each"),
        ((FLOATS, Q, ["a"] * 60), "only the group a"),
        ((FLOATS, Q, ["a"] * 41 + ["b"] * 19), r"too few persons to fit in group b \(19\)"),
        ((TABLE, Q, "sex"), "no column 'sex'"),
        ((np.broadcast_to(np.int8(1), (10**8, 6)), Q), "limit is 500,000,000 cells"),
    ],
)
def test_a_mistake_is_refused_with_its_place(arguments, message):
    with pytest.raises(UserError, match=message) as refusal:
        check(*arguments)
    assert "--" not in str(refusal.value)
