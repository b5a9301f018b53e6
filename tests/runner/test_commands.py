"""The study commands as a user meets them, from the checkout and from the wheel."""

import csv
import inspect
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import studyrunner
from studyrunner.cli import app
from tests.runner.support import COMMAND, command, write

ROOT = Path(__file__).parents[2]


def call(*arguments):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_a_study_from_new_to_its_tables():
    call("new", "mine")
    call("register", "mine.toml")
    assert json.loads(call("list", "--format", "json"))[0]["state"] == "registered"
    printed = call("run", "mine", "--replications", "20", "--workers", "1")
    assert printed == call("summary", "mine") == call("resume")
    assert max(map(len, printed.splitlines())) <= 80
    assert "160 of 160 done" in call("status", "mine")
    options = "--by", "n", "--where", "measure=power", "--where", "measure=bias", "--format", "csv"
    wide = list(csv.DictReader(io.StringIO(call("summary", "mine", "--pivot", "method", *options))))
    sql = "SELECT value FROM mine_summary WHERE n = 10 AND method = 'welch' AND measure = 'power'"
    assert [row["measure"] for row in wide] == ["power", "bias"] * 2
    assert wide[0]["welch"] == call("sql", sql, "--format", "csv").split()[1]
    replayed = json.loads(call("replay", "mine", "--condition", "2", "--replication", "7", "--format", "json"))
    stored = studyrunner.results("mine").query("condition_id == 2 and replication == 7")
    assert [row["p_value"] for row in replayed] == list(stored.p_value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quickstrat"], "Did you mean 'quickstart'"),
        (["run", "toy", "--where", "n=6"], "No condition has n = 6. The choices are: 5, 20"),
        (["run", "toy", "--where", "n"], "no equals sign"),
        (["run", "toy", "--replications", "0"], "from 1 to"),
        (["run", "toy", "--workers", "2", "--scheduler", "x"], "only one"),
        (["run", "toy.toml", "--db", "nowhere/x.db"], "folder exists"),
        (["summary", "tyo"], "no study 'tyo'"),
        (["summary", "toy", "--by", "effect"], "name one of size, shift"),
        (["summary", "toy", "--alpha", "5"], "between 0 and 1"),
        (["compare", "toy"], "no published values"),
        (["sql", "SELECT * FROM toy"], "The views are toy_results, toy_summary"),
        (["replay", "toy", "--condition", "9", "--replication", "1"], "from 1 to 4"),
    ],
)
def test_a_mistake_gets_its_cause_and_cure(arguments, message):
    studyrunner.register(write("."))
    with pytest.raises(studyrunner.errors.UserError, match=message):
        call(*arguments)


@pytest.mark.parametrize("name", ["new", "register", "run", "resume", "replay", "delete"])
def test_every_option_of_a_command_is_a_documented_keyword_of_its_function(name):
    function = getattr(studyrunner, name)
    options = {option.name for option in typer.main.get_command(app).commands[name].params} - {"format"}
    keywords = set(inspect.signature(function).parameters)
    assert {"analyses" if option == "analysis" else option for option in options} <= keywords
    entries = [line.partition(" : ")[0] for line in inspect.getdoc(function).splitlines()]
    assert keywords <= {word for entry in entries for word in entry.split(", ")}


def test_delete_asks_with_the_size_of_the_loss_and_heeds_the_answer():
    studyrunner.register(write("."))
    declined = CliRunner().invoke(app, ["delete", "toy"], input="n\n")
    assert (declined.exit_code, "Delete toy and its 0 computed units" in declined.stderr) == (1, True)
    assert studyrunner.delete("toy", yes=False) is False
    assert list(studyrunner.list_studies().name) == ["toy"]
    call("delete", "toy", "--yes")
    assert studyrunner.list_studies().empty


@pytest.mark.parametrize("argument", ["--help", "list"])
def test_quick_commands_import_nothing_heavy(argument):
    studyrunner.register(write("."))
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], argument], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numba", "numpy", "dask", "distributed", "pandas", "matplotlib", "alembic"}


@pytest.mark.slow
def test_reading_runs_none_of_a_studys_code():
    studyrunner.run(write("."), workers=1)
    Path("toy.py").write_text("open('ran', 'w')")
    for arguments in (["summary", "toy"], ["status", "toy"], ["failures", "toy"], ["sql", "SELECT * FROM toy_summary"]):
        assert command(*arguments).returncode == 0
    assert not Path("ran").exists()


@pytest.mark.slow
def test_the_wheel_runs_quickstart_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run(install, check=True, capture_output=True)
    environment = os.environ | {"PYTHONPATH": str(site)}
    finished = subprocess.run(
        [site / "bin/studyrunner", "run", "quickstart"], env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    assert "wald_complete" in finished.stdout
    assert studyrunner.status("quickstart").failed == 0
    assert studyrunner.sql("SELECT path FROM studies").path[0] == str(site / "studyrunner/studies/quickstart.toml")
