"""Pages for pupils and classes, from models whose posteriors can be worked out by hand, and printed by a browser."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.api.scoring import pupil_pages, score_file
from studyrunner.errors import UserError
from studyrunner.report.pupils.wording import finding
from tests.files.commands import command, printed
from tests.files.samples import HOSTILE

NAN = np.nan


def saved(path, q, attributes, profiles=None, **more):
    """A DINA fit with every guess and slip at 0.25, so that a right answer triples the odds of mastery."""
    size = len(attributes)
    profiles = profiles or [format(number, f"0{size}b") for number in range(2**size)]
    items = []
    for name, row in q.items():
        reduced = [format(number, f"0{sum(row)}b") for number in range(2 ** sum(row))]
        success = {own: 0.25 if "0" in own else 0.75 for own in reduced}
        items.append({"item": name, "model": "dina", "q": row, "success": success})
    fit = {"format": "studyrunner fit", "version": 1, "attributes": attributes, "hierarchy": [], "items": items}
    path.write_text(json.dumps(fit | {"profiles": dict.fromkeys(profiles, 1 / len(profiles))} | more))
    return path


@pytest.fixture
def fit(tmp_path):
    return saved(tmp_path / "fit.json", {f"q{j + 1}": [int(j < 3), int(j > 2)] for j in range(6)}, ["add", "cut"])


@pytest.fixture
def answers(tmp_path):
    (tmp_path / "answers.csv").write_text(
        "id,Name,Form,q1,q2,q3,q4,q5,q6,profile\n"
        "007,Ana,7a,1,1,1,0,0,,x\n"
        "008,Ben,7B,1,1,0,,,,y\n"
        "009,Cem,7A,,,,,,,z\n"
        "010,Dee,,0,0,0,1,1,,\n"
    )
    return tmp_path / "answers.csv"


def sections(path, kind="pupil"):
    found = re.findall(rf'<section class="{kind}.*?>(.*?)</section>', path.read_text(encoding="utf-8"), re.DOTALL)
    return [" ".join(html.unescape(re.sub("<.*?>", " ", part)).split()) for part in found]


def test_the_table_adds_raw_scores_and_keeps_the_other_columns(fit, answers):
    table = printed("score", answers, "--fit", fit, dtype=str, keep_default_na=False)
    assert ",".join(table.columns[:7]) == (
        "id,profile,profile_probability,mastery_add,mastery_cut,decision_add,decision_cut"
    )
    assert table.iloc[:, 7:].to_dict("list") == {
        "raw_score": ["3", "2", "0", "2"],
        "items_answered": ["5", "3", "0", "5"],
        "Name": ["Ana", "Ben", "Cem", "Dee"],
        "Form": ["7a", "7B", "7A", ""],
        "input_profile": ["x", "y", "z", ""],
    }


def test_the_persons_of_a_fit_keep_their_own_columns_when_some_are_left_out(tmp_path):
    command("simulate", "-o", tmp_path, "--persons", 3000, "--items", 10, "--attributes", 2, "--missing", 0.1)
    given = pd.read_csv(tmp_path / "responses.csv").assign(name=lambda rows: "N" + rows["id"].astype(str))
    given.loc[[0, 5], given.filter(like="item").columns] = NAN
    given.to_csv(tmp_path / "responses.csv", index=False)
    command("fit", tmp_path / "responses.csv", "--q", tmp_path / "q.csv", "--persons", tmp_path / "persons.csv")
    persons, kept = pd.read_csv(tmp_path / "persons.csv"), given.drop([0, 5]).reset_index(drop=True)
    assert persons[["id", "group", "name"]].equals(kept[["id", "group", "name"]])
    assert (persons["raw_score"] == kept.filter(like="item").sum(axis=1)).all()
    assert (persons["items_answered"] == kept.filter(like="item").count(axis=1)).all()


def test_a_page_gives_each_decision_with_its_certainty(fit, answers, tmp_path):
    (tmp_path / "skills.csv").write_text("Attribute;Name;Description\nADD;Adding;Sums up to 100\n")
    options = "--name", "name", "--class", "form", "--attributes", tmp_path / "skills.csv", "--title", "May"
    assert not command("score", answers, "--fit", fit, "--report", tmp_path / "p.html", *options).stdout
    ana, cem, ben, dee = sections(tmp_path / "p.html")
    assert ana.startswith("May Ana Class: 7a ID: 007 Answered 5 questions, and got 3 right.")
    assert "Adding Sums up to 100 ● Mastered 96% sure cut ○ Not yet mastered 90% sure" in ana  # 27 / 28 and 9 / 10
    assert "? Undecided 75% chance that it is mastered cut × Not measured Not measured by the questions answered" in ben
    assert "No answers were recorded" in cem
    assert cem.count("× Not measured") == 2
    assert "Class" not in dee
    first, _, last = sections(tmp_path / "p.html", "sheet")
    assert "1. Adding 1 0 0 1 2. cut 0 1 0 1" in first
    assert "Ana ( 007 ) 5 3 ● 96% ○ 10% Cem ( 009 ) 0 0 × ×" in first
    assert "pupils with no class" in last
    words = {"add": ("Adding", "Sums up to 100")}
    pupil_pages(
        score_file(answers, fit), tmp_path / "q.html", name="Name", class_="Form", attributes=words, title="May"
    )
    assert (tmp_path / "q.html").read_bytes() == (tmp_path / "p.html").read_bytes()


def test_names_that_serve_as_ids_can_be_named(fit, answers, tmp_path):
    pd.read_csv(answers).drop(columns="id").to_csv(answers, index=False)
    command("score", answers, "--fit", fit, "--report", tmp_path / "p.html", "--name", "Name")
    assert sections(tmp_path / "p.html")[0].startswith("Test results Ana Answered")


def test_mastery_that_only_follows_from_another_attribute_is_not_measured(tmp_path):
    q = {f"q{j}": [int(j < 3), int(j > 2)] for j in range(6)}
    profiles = {"00": 0.49, "01": 0.01, "10": 0.01, "11": 0.49}
    path = saved(tmp_path / "fit.json", q, ["add", "cut"], sample={"persons": 20, "parameters": 15})
    path.write_text(json.dumps(json.loads(path.read_text()) | {"profiles": profiles}))
    scores = cdm.score(cdm.load(path), [[1, 1, 1, NAN, NAN, NAN]])
    assert scores.decision.tolist() == [[1, 1]]
    (page,) = sections(*pupil_pages(scores, tmp_path / "p.html"))
    assert "cut × Not measured" in page
    assert "results are rough" in page


def test_a_step_that_was_not_reached_measures_nothing(tmp_path):
    q = {"a:1": [1, 0], "a:2": [0, 1], "b:1": [1, 0], "b:2": [0, 1]}
    path = saved(tmp_path / "fit.json", q, ["add", "cut"], version=2, steps={"a": 2, "b": 2})
    scores = cdm.score(cdm.load(path), [[2, 2], [0, 0], [1, NAN]])
    assert scores.to_frame()[["raw_score", "items_answered"]].to_numpy().tolist() == [[4, 2], [0, 2], [1, 1]]
    full, none, part = sections(*pupil_pages(scores, tmp_path / "p.html"))
    assert "won 4 of 4 points" in full
    assert "add ● Mastered 90% sure cut ● Mastered 90% sure" in full
    assert "add ○ Not yet mastered 90% sure cut × Not measured" in none
    assert "only if the steps before it were right" in none
    assert "Answered 1 question, and won 1 of 2 points" in part


def test_each_level_has_a_result_which_may_follow_from_another(tmp_path):
    q = {f"q{j}": [int(j < 3), int(j > 2)] for j in range(6)}
    more = {"version": 2, "levels": {"add": [1, 2]}, "hierarchy": [["add>=1", "add>=2"]]}
    path = saved(tmp_path / "fit.json", q, ["add>=1", "add>=2"], ["00", "10", "11"], **more)
    rows = [[1, 1, 1, NAN, NAN, NAN], [0, 0, 0, NAN, NAN, NAN], [NAN, NAN, NAN, 1, 1, 1]]
    words = {"add": ("Adding", "Sums"), "add>=2": "Carrying"}
    low, none, high = sections(*pupil_pages(cdm.score(cdm.load(path), rows), tmp_path / "p.html", attributes=words))
    assert "Adding, level 1 Sums ● Mastered 98% sure Carrying Sums × Not measured" in low  # 54 / 55
    assert "Not yet mastered 93% sure Carrying Sums ○ Not yet mastered 97% sure" in none  # 27 / 29 and 28 / 29
    assert "Mastered 97% sure Carrying Sums ● Mastered 93% sure" in high


@pytest.mark.parametrize(
    ("mastery", "decision", "words"),
    [
        (0.9999, 1, "Over 99% sure"),
        (0.0, -1, "Over 99% sure"),
        (0.799, 0, "79% chance that it is mastered"),
        (0.201, 0, "21% chance that it is mastered"),
        (0.9, 0, "The questions cannot tell it apart from other skills"),
    ],
)
def test_a_figure_never_contradicts_its_decision(mastery, decision, words):
    assert finding(mastery, decision, True).certainty == words


def test_a_folder_has_a_file_for_each_pupil_whatever_the_names(fit, tmp_path):
    names = ["Ana", "ana", "Ana", "../../up", "CON", "a\\b:c*?", "", "𠀀" * 200, "Zoë Ng", *HOSTILE]
    rows = pd.DataFrame(1, range(len(names)), [f"q{j + 1}" for j in range(6)])
    rows = rows.assign(id=[f"id{n:02}" for n in rows.index], name=names, form=["7/a", "7?a"] * 6 + [".."])
    scores, folder = cdm.score(cdm.load(fit), rows), tmp_path / "pages"
    written = pupil_pages(scores, folder, name="name", class_="form")
    assert sorted(written) == sorted(folder.iterdir())
    assert len({path.name.casefold() for path in written}) == len(names) + 3
    assert all(re.fullmatch(r"[\w-]+\.html", path.name) for path in written)
    assert folder / "pupil-09-Zoë-Ng.html" in written
    for own, path in zip(rows["id"], sorted(folder.glob("pupil-*")), strict=True):
        assert re.findall(r"id\d\d", path.read_text(encoding="utf-8")) == [own]
    with pytest.raises(UserError, match="already holds pupils' pages"):
        pupil_pages(scores, folder)
    for path in written:
        path.unlink()
    assert len(pupil_pages(scores, folder)) == len(names) + 1


@pytest.mark.parametrize(
    ("options", "skills", "message", "cure"),
    [
        ("--name Name", "", "Add --report pupils.html", "--name Name --report pupils.html"),
        ("--report p.pdf", "", "End its name in .html", "--report p.html"),
        ("--report a/b", "", "there is no folder a", "--report a"),
        ("--report p.html --class x", "", "no column 'x' .* Choose from id, Name, Form", "--report p.html --class id"),
        ("", "attribute,name\nsum,Adding", "no attribute 'sum'.* one of add, cut", "attribute,name\nadd,Adding"),
        ("", "attribute,name\nadd,Sum\nAdd,Plus", "listed twice", "attribute,name\nadd,Sum"),
        ("", "add,Adding\ncut,Cutting", "needs the header", "attribute,description\nadd,Adding\ncut,Cutting"),
        ("", f"attribute,name\nadd,{'x' * 61}", "Shorten it to 60", f"attribute,name\nadd,{'x' * 60}"),
    ],
)
def test_a_refusal_names_a_cure_that_works(fit, answers, tmp_path, monkeypatch, options, skills, message, cure):
    def run(text):
        if skills:
            (tmp_path / "skills.csv").write_text(text)
        command(
            "score", answers, "--fit", fit, *("--report p.html --attributes skills.csv" if skills else text).split()
        )

    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        run(skills or options)
    assert not list(tmp_path.rglob("*.html"))
    run(cure)
    assert list(tmp_path.rglob("*.html"))


def printed_pages(browser, path, paper):
    """The text of each page of the PDF, after checking that nothing ran or was fetched."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")
    page, events = browser.new_page(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(what))
    page.on("request", lambda request: events.append(request.url))
    page.goto(path.as_uri())
    assert page.locator("script, b, img, iframe").count() == 0
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.pdf(path=path.with_suffix(".pdf"), format=paper)
    page.close()
    assert events == [path.as_uri()]
    done = subprocess.run(["pdftotext", "-raw", path.with_suffix(".pdf"), "-"], capture_output=True, check=True)
    return [" ".join(text.split()) for text in done.stdout.decode().split("\f")[:-1]]


@pytest.mark.slow
@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_a_class_with_lettered_answers_prints_one_pupil_to_a_page(browser, fit, tmp_path, paper):
    hostile = [*HOSTILE, "</section><b>x", "<img src=x>", "{{ 7 * 7 }}", "<!--"]
    names = [*hostile, *(f"Child{n:02}" for n in range(25 - len(hostile)))]
    ids, items, key = [f"id{n:02}" for n in range(25)], [f"q{j + 1}" for j in range(6)], list("ABCABC")
    letters = np.random.default_rng(1).choice(list("ABC"), (25, 6))
    rows = pd.DataFrame({"id": ids, "name": names, "class": "<b>7A"}).join(pd.DataFrame(letters, columns=items))
    with pd.ExcelWriter(tmp_path / "class.xlsx", engine="openpyxl") as book:
        rows.to_excel(book, index=False)
        book.book.active["B3"].data_type = "s"  # as a name, and no formula
    pd.DataFrame({"item": items, "key": key}).to_csv(tmp_path / "key.csv", index=False)
    (tmp_path / "skills.csv").write_text("attribute,name,description\nadd,<b>Sums,<script>alert(2)</script>\n")
    command(
        *("score", tmp_path / "class.xlsx", "--fit", fit, "--key", tmp_path / "key.csv", "--title", "</title><b>"),
        *("--report", tmp_path / "p.html", "--name", "name", "--class", "class"),
        *("--attributes", tmp_path / "skills.csv"),
    )
    sheet, *pages = printed_pages(browser, tmp_path / "p.html", paper)
    assert re.findall(r"id\d\d", sheet) == ids
    assert len(pages) == 25
    words = ["Not yet mastered 96% sure", "Undecided 25% chance", "Undecided 75% chance", "Mastered 96% sure"]
    for page, own_id, name, right in zip(pages, ids, names, letters == key, strict=True):
        assert re.findall(r"id\d\d", page) == [own_id]
        assert [other for other in names if other in page] == [name]
        assert re.findall(r"got (\d) right", page) == [str(right.sum())]
        assert re.findall("|".join(words), page) == [words[right[:3].sum()], words[right[3:].sum()]]
        assert "<b>Sums <script>alert(2)</script>" in page


@pytest.mark.slow
@pytest.mark.parametrize("size", [4, 8, 16])
def test_the_most_attributes_with_the_longest_words_fit_on_a_page(browser, tmp_path, size):
    attributes = [f"A{k}" for k in range(size)]
    q = {f"q{j}": row for j, row in enumerate(np.eye(size, dtype=int).tolist())}
    chain = {"hierarchy": [attributes[k : k + 2] for k in range(size - 1)], "sample": {"persons": 9, "parameters": 40}}
    path = saved(tmp_path / "fit.json", q, attributes, ["1" * k + "0" * (size - k) for k in range(size + 1)], **chain)
    text = "Adds and subtracts fractions with unlike denominators. " * 4
    rows = pd.DataFrame(np.tri(3, size, size - 4), columns=list(q)).assign(name=text[:60], form="7A")
    rows.iloc[0, :size] = NAN
    words = dict.fromkeys(attributes, (text[:60], text[:160]))
    pupil_pages(cdm.score(cdm.load(path), rows), tmp_path / "p.html", name="name", class_="form", attributes=words)
    assert len(printed_pages(browser, tmp_path / "p.html", "Letter")) == 1 + 3
