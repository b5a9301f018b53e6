"""Raw answers that could be misread are refused, and the cure that the refusal names gives the right scores."""

import numpy as np
import pandas as pd
import pytest

from studyrunner.errors import UserError
from studyrunner.files.read import read, read_new

ITEMS, RIGHT = [f"Q{number}" for number in range(1, 7)], list("DBACBA")
RAW = pd.DataFrame(np.random.default_rng(1).choice(list("ABCD"), (40, 6)), columns=ITEMS)
X = (RAW == RIGHT).to_numpy(int)
PUPILS = pd.DataFrame({"id": [f"{n:04}" for n in range(40)], "name": [f"N {n}" for n in range(40)], "class": "7A"})
LETTERS, RUNS = PUPILS.join(RAW), PUPILS.assign(answers=RAW.sum(axis=1))
KEY = pd.DataFrame({"item": ITEMS, "key": RIGHT})
Q = pd.DataFrame({"item": ITEMS, "add": [1, 0, 1, 1, 0, 1], "carry": [0, 1, 1, 0, 1, 1]})


@pytest.fixture
def reading(tmp_path):
    def run(responses=LETTERS, key=KEY, q=Q, *, new=False, header=True, **options):
        responses.to_csv(tmp_path / "r.csv", index=False, header=header)
        q.to_csv(tmp_path / "q.csv", index=False)
        if key is not None:
            options["key"] = tmp_path / "key.csv"
            key.to_csv(options["key"], index=False)
        if new:
            return read_new(tmp_path / "r.csv", q[["add", "carry"]].to_numpy(), list(q["item"]), ["a", "c"], **options)
        return read(tmp_path / "r.csv", tmp_path / "q.csv", **options)

    return run


def scores(data):
    return data.responses[:, np.argsort(data.items)].tolist()


def with_row(table, cells, place):
    return pd.concat([table[:place], pd.DataFrame([cells], columns=table.columns), table[place:]])


@pytest.mark.parametrize("new", [False, True])
def test_a_misnamed_column_of_answers(reading, new):
    misnamed = LETTERS.rename(columns={"Q6": "Question 6"})
    with pytest.raises(UserError, match="no column for Q6, but its column Question 6"):
        reading(misnamed, new=new)
    assert reading(misnamed, new=new, ignore="Question 6").responses[:, :5].tolist() == X[:, :5].tolist()
    assert scores(reading(LETTERS.drop(columns="Q6").assign(**{"class": "A"}))) == X[:, :5].tolist()


def test_a_key_that_nobody_gave(reading):
    key = KEY.assign(key=[*RIGHT[:5], "E"])
    with pytest.raises(UserError, match=r"Q6 is E, which nobody.*--ignore Q6"):
        reading(key=key, new=True)
    assert scores(reading(key=key, ignore="Q6")) == X[:, :5].tolist()
    assert "Nobody gave the right answer to Q6 (E)" in reading(LETTERS[:10], key, new=True).notes[0]


@pytest.mark.parametrize(
    "files",
    [
        {"q": Q[::-1], "new": True},
        {"key": KEY[::-1]},
        {"key": KEY[::-1], "q": Q[::-1]},
        {"key": KEY[::-1], "q": Q.drop(columns="item")},
    ],
)
def test_answers_with_no_separator_in_an_unknown_order(reading, files):
    with pytest.raises(UserError, match=r"Q6\+Q5.*Q1\+Q2|Q1\+Q2.*Q6\+Q5"):
        reading(RUNS, **files)
    for table in (RUNS, RUNS[["answers"]]):
        data = reading(table.rename(columns={"answers": "+".join(ITEMS)}), **files)
        assert scores(data) == X.tolist()
        assert data.q[np.argsort(data.items)].tolist() == Q[["add", "carry"]].to_numpy().tolist()
    with pytest.raises(UserError, match="Add a header"):
        reading(RAW, header=False, **files)


def test_the_order_of_answers_with_no_separator_is_told(reading):
    assert "in the order Q1, Q2, Q3, Q4, Q5, Q6." in reading(RUNS).notes[0]
    with pytest.raises(UserError, match="name each item once"):
        reading(RUNS.rename(columns={"answers": "Q1+Q2"}))


@pytest.mark.parametrize("heading", ["also accept", "second"])
def test_a_further_column_of_right_answers(reading, heading):
    further = ["A", "", "", "", "", ""]
    with pytest.raises(UserError, match="head it key2"):
        reading(key=KEY.assign(**{heading: further}))
    assert reading(key=KEY.assign(key2=further)).responses[:, 0].tolist() == RAW["Q1"].isin(["A", "D"]).tolist()
    assert "column points was not used" in reading(key=KEY.assign(points=1)).notes[0]


@pytest.mark.parametrize(
    ("cells", "place", "message"),
    [
        (["KEY", "", "", *RIGHT], 0, "line 2 is labelled 'KEY'"),
        (["", "Correct answer", "", *RIGHT], 40, "line 42 is labelled"),
        (["", "% right", "", *[0.5] * 6], 40, "line 42 is labelled"),
        (["", "p", "", *X.mean(axis=0)], 40, "line 42 holds numbers"),
        (["id", "name", "class", *ITEMS[::-1]], 20, "line 22 holds names of items"),
    ],
)
def test_a_row_that_is_no_pupils(reading, cells, place, message):
    with pytest.raises(UserError, match=message):
        reading(with_row(LETTERS, cells, place))


def test_a_pupil_called_key_and_one_with_only_codes_are_kept(reading):
    table = with_row(with_row(LETTERS, ["41", "Key", "7A", *RIGHT], 40), ["42", "N", "7A", *[9] * 6], 41)
    assert scores(reading(table)) == [*X.tolist(), [1] * 6, [0] * 6]


def test_a_key_row_among_scores(reading):
    with pytest.raises(UserError, match="labelled 'KEY'"):
        reading(with_row(PUPILS.join(pd.DataFrame(X, columns=ITEMS)), ["KEY", "", "", *[1] * 6], 0), None)


def test_a_key_of_all(reading):
    with pytest.raises(UserError, match=r"list them all: A\|B\|C\|D\."):
        reading(key=KEY.assign(key=["ALL", *RIGHT[1:]]))
    assert reading(key=KEY.assign(key=["A|B|C|D", *RIGHT[1:]])).responses[:, 0].all()


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"q": Q.drop(columns="item")},
        {"responses": RAW.assign(id=PUPILS["id"]).melt("id", None, "item", "response")},
    ],
)
def test_an_item_that_the_key_lacks(reading, files):
    with pytest.raises(UserError, match=r"no key for item Q5.*--ignore Q5"):
        reading(key=KEY.drop(4), **files)
    assert scores(reading(key=KEY.drop(4), ignore="Q5", **files)) == np.delete(X, 4, 1).tolist()


@pytest.mark.parametrize(("names", "other"), [(ITEMS, "7A"), (ITEMS, [0, 1] * 20), (list("uvwxyz"), "7A")])
def test_no_other_column_takes_the_place_of_an_ignored_item(reading, names, other):
    table = PUPILS.assign(**{"class": other}).join(pd.DataFrame(X, columns=names))
    data = reading(table, None, Q.drop(columns="item"), ignore=[names[4], "name"])
    assert scores(data) == np.delete(X, 4, 1).tolist()
    assert data.q.tolist() == Q.drop(4)[["add", "carry"]].to_numpy().tolist()
