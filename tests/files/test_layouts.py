"""Keys, logs, answers with no separator and the layouts of a Q-matrix all give the data of the clean file."""

import re
import shlex
from csv import reader

import numpy as np
import openpyxl
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.cdm.data import check
from studyrunner.errors import UserError
from studyrunner.files.read import read, read_new
from tests.files.commands import command, printed
from tests.files.samples import coded, sample
from tests.shared import shared

TABLE, Q = sample()
TABLE, X, ITEMS = TABLE.drop(columns="group"), coded(TABLE, Q), list(Q.index)
KEY = "item,key\nE1,A\nE2,B|D\nE3,C\nE4,A\nE4,b\nE5,D\nE6,B\n"
LETTERS = TABLE.assign(
    **{
        item: [None if x < 0 else (right if x else wrong)[row % 2] for row, x in enumerate(column)]
        for item, column, right, wrong in zip(
            ITEMS, X.T, ["Aa", "BD", "CC", "AB", "DD", "BB"], ["BC", "AC", "AD", "CD", "AB", "CD"], strict=True
        )
    }
)
NUMBERS = {"A": "1", "a": "1", "B": "2", "b": "2", "C": "3", "D": "4"}
SKILLS = {item: list(row.index[row == 1]) for item, row in Q.iterrows()}
CODES = {item: (np.flatnonzero(row) * 3 + 4).tolist() for item, row in Q.iterrows()}
NUMBERED = dict(zip(ITEMS, range(1, 7), strict=True))


def csv(table, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def log(table, names=("user_id", "item_id", "score")):
    return table.melt("id").dropna().set_axis(names, axis=1)


def runs(table):
    return table[ITEMS].astype(object).fillna(".").astype(str).agg("".join, axis=1)


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


CLEAN, CLEAN_Q, NAMELESS_Q = csv(TABLE), csv(Q, index=True), csv(Q)


@pytest.fixture
def reading(tmp_path):
    def run(responses=CLEAN, q=CLEAN_Q, key=None, *, windows=False, new=False, **options):
        for name, text in (("r", responses), ("q", q), ("key", key or "")):
            saved = text.replace("\n", "\r\n").encode("utf-16") if windows else text.encode()
            (tmp_path / f"{name}.csv").write_bytes(saved)
        options["key"] = key and tmp_path / "key.csv"
        if new:
            return read_new(tmp_path / "r.csv", Q.to_numpy(), ITEMS, list(Q.columns), **options)
        return read(tmp_path / "r.csv", tmp_path / "q.csv", **options)

    return run


LAYOUTS = {
    "letters": {"responses": csv(LETTERS), "key": KEY},
    "letters, no header": {"responses": csv(LETTERS, header=False), "key": KEY.partition("\n")[2]},
    "letters, no item names in Q": {"responses": csv(LETTERS, sep=";"), "q": NAMELESS_Q, "key": KEY},
    "a key in a row": {"responses": csv(LETTERS), "key": "E1,E2,E3,E4,E5,E6\nA,B|D,C,A|B,D,B\n"},
    "a key for some items": {"responses": csv(TABLE.assign(E1=LETTERS["E1"])), "key": "item,key\nE1,A\n"},
    "numbered options": {
        "responses": csv(LETTERS.replace(NUMBERS), na_rep="0"),
        "key": "item,key\n" + KEY.partition("\n")[2].translate(str.maketrans(NUMBERS)),
        "missing": 0,
    },
    "a log of letters": {"responses": csv(log(LETTERS, ("user", "question", "answer"))), "key": KEY},
    "a run of letters": {"responses": lines(TABLE["id"] + " " + runs(LETTERS)), "key": KEY},
    "omitted": {"responses": csv(TABLE.replace(0, 9), na_rep="6"), "wrong": 9, "missing": 6},
    "empty is wrong": {"responses": csv(TABLE.fillna(6).replace(0, pd.NA)), "wrong": "", "missing": 6},
    "omitted in a log": {"responses": csv(log(TABLE.replace(0, 9))), "wrong": 9},
    "a log": {"responses": csv(log(TABLE, ("user", "problem_id", "correct")))},
    "a log of numbers": {
        "responses": csv(log(TABLE.rename(columns=NUMBERED).astype({"id": int}))),
        "q": csv(Q.rename(NUMBERED), index=True),
    },
    "a log of floats": {
        "responses": csv(log(TABLE.rename(columns=NUMBERED)).astype({"item_id": float, "score": float})),
        "q": csv(Q.rename(NUMBERED), index=True),
    },
    "runs under a title": {"responses": "Spring test,\n" + csv(TABLE[["id"]].assign(answers=runs(TABLE)))},
    "Q transposed, with remarks": {"q": csv(Q.T.assign(remark="checked"), index=True)},
    "Q in pairs, skill first": {
        "q": "skill,item\n" + lines(f"{skill},{item}" for item in ITEMS for skill in SKILLS[item])
    },
    "first attempts": {"responses": csv(pd.concat([log(TABLE), log(TABLE).assign(score=1)])), "attempt": "first"},
    "last attempts": {"responses": csv(pd.concat([log(TABLE).assign(score=1), log(TABLE)])), "attempt": "last"},
    "runs": {"responses": lines(runs(TABLE)), "q": lines(Q.astype(str).agg("".join, axis=1))},
    "runs with ids": {"responses": csv(TABLE[["id"]].assign(answers=runs(TABLE)))},
    "runs with a code": {"responses": lines(runs(TABLE).str.replace(".", "9")), "missing": 9},
    "Q in named runs": {"q": csv(Q.astype(str).agg("".join, axis=1), index=True, header=False, sep=" ")},
    "Q transposed": {"q": csv(Q.T, index=True)},
    "Q transposed, no names": {"q": csv(Q.T, header=False)},
    "Q transposed, numbered": {"q": csv(Q.rename(NUMBERED).T, index=True)},
    "Q transposed, in runs": {"q": lines(Q.T.astype(str).agg("".join, axis=1))},
    "Q transposed, a log": {"responses": csv(log(TABLE)), "q": csv(Q.T, index=True)},
    "Q in pairs": {"q": "item,skill\n" + lines(f"{item},{skill}" for item in ITEMS for skill in SKILLS[item])},
    "Q in pairs, no header": {"q": lines(f"{item},{skill}" for item in ITEMS for skill in SKILLS[item])},
    "Q in pairs of codes": {"q": "item_id,kc\n" + lines(f"{item},{code}" for item in ITEMS for code in CODES[item])},
    "Q in triples": {"q": csv(Q.rename_axis(columns="skill").stack().rename("value").reset_index())},
    "Q in lists": {"q": "item_id,knowledge_code\n" + lines(f'{item},"{CODES[item]}"' for item in ITEMS)},
    "Q in lists, semicolons": {"q": lines(f"{item};{CODES[item]}" for item in ITEMS)},
    "Q in lists of names": {"q": "item,skills\n" + lines(f"{item},{';'.join(SKILLS[item])}" for item in ITEMS)},
}


@pytest.fixture(scope="module")
def loglik():
    return cdm.fit(TABLE, Q, starts=1).loglik


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_clean_files_likelihood(reading, loglik, layout):
    for windows in (False, True):
        data = reading(**LAYOUTS[layout], windows=windows)
        order = np.argsort(data.ids.astype(int)) if data.ids is not None else slice(None)
        assert (data.responses[order].tolist(), data.q.tolist()) == (X.tolist(), Q.astype(bool).to_numpy().tolist())
    assert cdm.fit(data, starts=1).loglik == pytest.approx(loglik, abs=1e-6)


def as_workbook(text, path):
    """As a spreadsheet saves it, with numbers as numbers. Runs of answers are formatted as text."""
    book = openpyxl.Workbook()
    separator = next((mark for mark in ";, " if mark in text.partition("\n")[0]), ",")
    for row in reader(text.splitlines(), delimiter=separator):
        book.active.append([float(cell) if re.fullmatch(r"\d(\.0)?|\d{4}", cell) else cell or None for cell in row])
    book.save(path)
    return path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_alike_from_a_workbook(tmp_path, layout):
    given = {"responses": CLEAN, "q": CLEAN_Q} | LAYOUTS[layout]
    given |= {
        name: as_workbook(given[name], tmp_path / f"{name}.xlsx") for name in given.keys() & {"responses", "q", "key"}
    }
    data = read(**given)
    assert (sorted(data.responses.tolist()), data.q.tolist()) == (sorted(X.tolist()), Q.to_numpy().tolist())


def test_a_matrix_that_also_names_each_items_skill_stays_a_matrix(reading):
    data = reading(q=csv((2 * Q).assign(skill=["sums", "other"] * 3), index=True), levels=True)
    assert data.levels.attributes == ("add", "carry", "borrow")


def test_the_case_of_a_log():
    data = read(shared("cases", "log.csv"), shared("cases", "log_q.csv"))
    assert (data.ids.tolist(), data.responses.shape, data.responses[0].tolist()) == (["1", "2"], (2, 4), [0, 1, 1, 0])


def test_an_answer_that_is_no_key_is_named(reading):
    assert f"count as wrong: * ({(X < 0).sum()})" in reading(csv(LETTERS, na_rep="*"), key=KEY).notes[0]


@pytest.mark.parametrize(
    "files",
    [
        {"q": NAMELESS_Q, "ignore": "E2"},
        {"q": csv(Q.reset_index(drop=True), index=True), "ignore": "E2"},
        {"responses": csv(TABLE.assign(E2=range(60), age=11)), "q": NAMELESS_Q, "ignore": ["E2", "age"]},
        {"responses": csv(TABLE, header=False), "ignore": "3"},
        {"responses": csv(TABLE, header=False), "ignore": "E2"},
        {"responses": lines(runs(TABLE)), "ignore": "E2"},
        {"responses": csv(TABLE.assign(E2=None))},
        {"responses": csv(TABLE.assign(E2=None, age=11)), "q": NAMELESS_Q},
        {"responses": csv(TABLE.drop(columns="E2"))},
        {"responses": csv(log(TABLE.drop(columns="E2")))},
    ],
)
def test_an_item_that_is_ignored_or_that_nobody_took_leaves_with_its_row(reading, files):
    data = reading(**files)
    assert data.items == ("E1", "E3", "E4", "E5", "E6")
    assert data.responses[np.argsort(data.ids) if data.ids is not None else ...].tolist() == np.delete(X, 1, 1).tolist()
    assert data.q.tolist() == Q.drop("E2").astype(bool).to_numpy().tolist()


def test_an_ignored_column_that_is_no_item_takes_no_row(reading):
    with pytest.raises(UserError, match="matched by position"):
        reading(csv(TABLE.drop(columns="E6").assign(age=11)), NAMELESS_Q, ignore="age")


def test_a_booklet_has_one_note_and_only_its_own_attributes(reading):
    data = check(TABLE[["id", "E1", "E2", "E4"]], Q)
    assert data.notes[0] == "Left out 3 items that nobody in responses took: E3, E5, E6."
    assert data.attributes == reading(ignore=["E3", "E5", "E6"]).attributes == ("add", "carry")


def test_steps_follow_the_items_that_were_taken(reading):
    data = reading("b,c\n1,2\n0,1\n1,0\n", "item,step,A,B\na,1,1,0\na,2,1,0\nb,1,0,1\nc,1,1,0\nc,2,1,1\n")
    assert (data.items, data.q.tolist()) == (("b", "c:1", "c:2"), [[0, 1], [1, 0], [1, 1]])


def test_ignoring_a_column_spares_an_attribute_of_its_name(reading):
    files = csv(TABLE.assign(g=[0, 1] * 30)), csv(Q.assign(G=1), index=True)
    assert reading(*files, ignore="g").attributes == ("add", "carry", "borrow", "G")
    assert reading(*files, ignore="G").attributes == ("add", "carry", "borrow")


def test_a_short_form_is_scored_as_if_the_other_items_were_missing(tmp_path, reading):
    fit, short = cdm.fit(TABLE, Q, starts=1), ["id", "E4", "E1", "E2"]
    expected = cdm.score(fit, TABLE.assign(E3=np.nan, E5=np.nan, E6=np.nan)).mastery
    for data in (TABLE[short], reading(csv(LETTERS[short]), key=KEY, new=True)):
        scores = cdm.score(fit, data)
        assert np.array_equal(scores.mastery, expected)
        assert scores.data.ids[6] == "0007"
        assert any("None of these items needs borrow" in note for note in scores.notes)


def test_a_workbook_of_letters_with_its_key_and_q_matrix(tmp_path, reading):
    reading(key=KEY, responses=csv(LETTERS))
    with pd.ExcelWriter(book := tmp_path / "book.xlsx") as sheets:
        LETTERS.to_excel(sheets, sheet_name="Answers", index=False)
        pd.read_csv(tmp_path / "key.csv").to_excel(sheets, sheet_name="Key", index=False)
        Q.T.to_excel(sheets, sheet_name="Q")
    with pytest.raises(UserError, match="with --key-sheet"):
        read(book, book, key=book, q_sheet="Q")
    words = [
        "fit",
        book,
        "--q",
        book,
        "--q-sheet",
        "Q",
        "--key",
        book,
        "--sheet",
        "Answers",
        "--key-sheet",
        "Key",
        "--starts",
        1,
    ]
    assert printed(*words)["guess"].tolist() == pytest.approx(cdm.fit(TABLE, Q, starts=1).items["guess"], abs=1e-4)
    with pytest.raises(UserError, match="would overwrite"):
        command(
            "fit", tmp_path / "r.csv", "--q", book, "--key", tmp_path / "key.csv", "--persons", tmp_path / "key.csv"
        )


TWICE = csv(pd.concat([log(TABLE), log(TABLE)]))
SIX_DIGITS = csv(pd.DataFrame({"no": range(100001, 100061), "answers": runs(TABLE)}))
EXTRA = {"responses": csv(TABLE.assign(**{"E 7": 1, "E8": 0})), "ignore": ["E 7"]}


@pytest.mark.parametrize(
    ("files", "message", "cure"),
    [
        ({"responses": csv(LETTERS)}, "--key FILE", {"key": KEY}),
        ({"responses": csv(TABLE.replace(0, 9))}, "--wrong CODE", {"wrong": 9}),
        ({"responses": lines(runs(TABLE).str.replace(".", "9"))}, "--missing CODE", {"missing": 9}),
        ({"responses": csv(LETTERS), "key": KEY.replace("B|D", '"B, D"')}, r"with a bar: B\|D", {"key": KEY}),
        ({"responses": csv(LETTERS), "key": KEY.replace("B|D", "BD")}, r"with a bar: B\|D", {"key": KEY}),
        ({"responses": csv(LETTERS), "key": "A\nB\nC\n"}, "the columns item and key", {"key": KEY}),
        ({"responses": csv(LETTERS), "key": KEY.replace("E", "Q")}, "same name in both", {"key": KEY}),
        ({"responses": csv(LETTERS.replace(NUMBERS)), "key": KEY}, "same way in both", {"responses": csv(LETTERS)}),
        ({"responses": csv(LETTERS), "key": KEY, "missing": "D"}, "Leave that option out", {"missing": ()}),
        ({"responses": csv(log(TABLE)[:0])}, "a row for each person or answer", {"responses": csv(log(TABLE))}),
        ({"key": KEY}, "Leave out --key", {"key": None}),
        ({"key_sheet": "Key"}, "--key FILE", {"key_sheet": None}),
        ({"wrong": 1}, "Leave out --wrong 1", {"wrong": ()}),
        ({"wrong": 9, "missing": "9.0"}, "Choose one", {"wrong": ()}),
        ({"responses": TWICE}, "--attempt first", {"attempt": "first"}),
        ({"responses": TWICE, "new": True}, "--attempt last", {"attempt": "last"}),
        ({"responses": TWICE, "attempt": "best"}, "first or last", {"attempt": "last"}),
        ({"attempt": "last"}, "Leave it out", {"attempt": None}),
        (
            {"responses": csv(log(TABLE).assign(answer="A"))},
            "--long user_id,item_id,score",
            {"long": ["user_id", "item_id", "score"]},
        ),
        ({"responses": csv(log(TABLE, ("a", "b", "c")))}, "use --long", {"long": ["a", "b", "c"]}),
        ({"responses": SIX_DIGITS}, "--id COLUMN", {"id": "no"}),
        ({"responses": SIX_DIGITS}, "--ignore COLUMN", {"ignore": "no"}),
        ({"responses": lines(runs(TABLE).str.lstrip("0"))}, "leading zeros", {"responses": lines(runs(TABLE))}),
        ({"q": "100\n10\n1\n110\n101\n11\n"}, "leading zeros", {"q": "100\n010\n001\n110\n101\n011\n"}),
        ({"responses": CLEAN.replace("E2", "Item2")}, "If Item2 is one of those items", {"responses": CLEAN}),
        (EXTRA | {"new": True}, r"To score the other items, leave it out \(--ignore E8", {"ignore": ["E 7", "E8"]}),
        ({"responses": csv(TABLE.replace(1, 2)), "new": True}, "right or wrong", {"responses": CLEAN}),
    ],
)
def test_the_cure_of_each_refusal_works(reading, files, message, cure):
    with pytest.raises(UserError, match=message):
        reading(**files)
    assert sorted(reading(**files | cure).responses.tolist()) == sorted(X.tolist())


@pytest.mark.parametrize(
    "files",
    [
        {"responses": csv(TABLE.drop(columns="E2").assign(**{"sat again": [0, 1] * 30}))},
        {"ignore": "E2:1", "partial_credit": True},
    ],
)
def test_the_option_in_a_message_can_be_pasted(reading, files):
    with pytest.raises(UserError) as refusal:
        reading(**files)
    (name,) = shlex.split(re.search(r"\(--ignore (.+)\)", str(refusal.value))[1])
    assert reading(**files | {"ignore": name}).items == ("E1", "E3", "E4", "E5", "E6")


def test_a_step_that_nobody_reached_is_removed_from_the_q_matrix(reading):
    responses, q = "a,b\n0,1\n0,0\n", "item,step,A\nb,1,1\na,1,1\na,2,1\n"
    with pytest.raises(UserError, match="Nobody passed the step before it"):
        reading(responses, q + "a,3,1\n")
    assert reading(responses, "item,step,A\nb,1,1\na,1,1\n").items == ("b", "a")
