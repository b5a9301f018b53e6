"""The saved choice of models, read-only files, progress, and wide tables."""

import io
import sys
import time

import pandas as pd
import pytest

from studyrunner.cli import output
from studyrunner.errors import UserError
from studyrunner.tables.write import write_text
from tests.files.commands import command, printed


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    command("simulate", "-o", folder, "--items", 12, "--persons", 1500)
    names = {"item08": "=1+1", "item11": "007"}
    pd.read_csv(folder / "responses.csv").rename(columns=names).to_csv(folder / "responses.csv", index=False)
    pd.read_csv(folder / "q.csv", index_col=0).rename(index=names).to_csv(folder / "q.csv")
    return folder / "responses.csv", "--q", folder / "q.csv"


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_fit_takes_the_models_that_reduce_saves(files, tmp_path, suffix):
    saved = tmp_path / f"models{suffix}"
    tests = printed("reduce", *files, "--resamples", 0, "--save", saved)
    suggested = dict(zip(tests["item"], tests["suggested"], strict=True))
    assert suggested["'=1+1"] == "dina"  # as the data were drawn
    items = printed("fit", *files, "--model", "dino", "--item-models", saved)
    assert items["model"].tolist() == [suggested.get(item, "gdina") for item in items["item"]]


def test_reduce_ends_with_a_summary(files):
    assert command("reduce", *files).stderr.splitlines()[-1].startswith("Suggested models of the items")


def test_an_option_overrides_the_file_and_other_items_are_named(files, tmp_path):
    (saved := tmp_path / "models.csv").write_text("Item,Model\nitem09,A-CDM\nitem10,llm\ngone,dino\n")
    words = *files, "--item-models", saved, "--item-model", "item10=rrum"
    result = command("fit", *words, "--format", "csv")
    assert pd.read_csv(io.StringIO(result.stdout))["model"].tolist() == ["dina"] * 8 + ["acdm", "rrum", "dina", "dina"]
    assert "also names gone" in result.stderr
    assert "has no row for item01" in result.stderr
    table = printed("modelfit", *words, "--model", "dina", "--model", "dina", "--resamples", 0)
    assert table["model"].tolist() == ["mixed", "dina"]
    with pytest.raises(UserError, match="which this command reads"):
        command("fit", *words, "--persons", saved)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,kind\nitem01,dina\n", "needs the columns item and model"),
        ("item,model\nitem01,dina\nITEM01,dino\n", "more than one row for item01"),
        ("item,model\nitem01,rasch\n", "item item01: There is no model 'rasch'"),
        ("item,model\nother,dina\n", "has none of the items"),
    ],
)
def test_a_wrong_file_of_models_is_refused(files, tmp_path, text, message):
    (saved := tmp_path / "models.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        command("fit", *files, "--item-models", saved)


def test_a_read_only_file_is_kept_until_it_is_made_writable(files, tmp_path):
    (kept := tmp_path / "persons.csv").write_text("last year")
    kept.chmod(0o444)
    with pytest.raises(UserError, match="is read-only"):
        command("fit", *files, "--persons", kept)
    with pytest.raises(UserError, match="is read-only"):
        write_text(kept, "this year")
    assert kept.read_text() == "last year"
    kept.chmod(0o644)
    command("fit", *files, "--persons", kept)
    assert len(pd.read_csv(kept)) == 1500


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, "0:00:0"), (False, "Waiting: still at work after")])
def test_a_call_that_counts_nothing_still_shows_progress(monkeypatch, capsys, is_terminal, shown):
    monkeypatch.setattr(sys, "stderr", screen := type("Screen", (io.StringIO,), {"isatty": lambda _: is_terminal})())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(output, "BAR_AFTER", 0)
    monkeypatch.setattr(output, "LINE_AFTER", 0)
    deadline = time.monotonic() + 30
    with output.progress("Waiting"):
        while shown not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert shown in screen.getvalue()
    assert capsys.readouterr().out == ""


def test_a_long_table_that_is_too_wide_names_each_row_once(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    items = [f"M{number:06}" for number in range(174)]
    output.show({"item": items} | {f"measure_{k}": [row / 7 + k for row in range(174)] for k in range(7)})
    lines = capsys.readouterr().out.splitlines()
    assert [line[:7] for line in lines if line.startswith("M")] == items
    assert max(map(len, lines)) <= 40
