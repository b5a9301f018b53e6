"""An archive lets a stranger recompute a study's cells, shows them nothing private, and tells of any tampering."""

import hashlib
import os
import random
import re
import shlex
import shutil
import socket
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import chdir, closing
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest

import studyrunner
from studyrunner.errors import UserError
from tests.runner import support
from tests.runner.support import command, everything, run, write, write_simple

pytestmark = pytest.mark.slow


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(contents, path="other.zip", *, new_checksums=False):
    if new_checksums:
        lines = [
            f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in contents.items() if "SUMS" not in name
        ]
        contents = contents | {"SHA256SUMS": "".join(lines)}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return path


def forged(archive, statement, *values):
    """The archive as a careful forger leaves it: with a changed database, and all else made to match."""
    Path("forged.db").write_bytes(members(archive)["results.db"])
    with closing(sqlite3.connect("forged.db")) as connection, connection:
        assert connection.execute(statement, values).rowcount
    return studyrunner.archive("toy", "forged.zip", db="forged.db", quiet=True)


def verify(path, **options):
    return studyrunner.verify(path, workers=1, **options)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Of the toy study, with data and published values, merged from two shards. Its folder and database are gone."""
    folder, path = tmp_path_factory.mktemp("author"), tmp_path_factory.mktemp("sent") / "toy paper.zip"
    with chdir(folder):
        definition = f'{support.DEFINITION}[published]\nfile = "theirs.csv"\n'
        Path("theirs.csv").write_text("n,method,measure,value\n5,plain,bias,-0.01\n")
        write(".", definition, support.CODE.replace("0, shift, shift", '0, shift, shift * np.loadtxt("scale.csv")'))
        Path("scale.csv").write_text("1.5")
        for number in (1, 2):
            run(f"part{number}.db", shard=f"{number}/2")
        studyrunner.merge(["part1.db", "part2.db"], db="all.db")
        studyrunner.archive("toy", path, db="all.db")
    shutil.rmtree(folder)
    return path


def test_the_readmes_command_agrees_elsewhere_and_leaves_the_archive_alone(archive):
    shutil.copy(archive, ".")
    contents = members(archive)
    words = shlex.split(re.search(r"^studyrunner (verify .*)", contents["README.md"].decode(), re.MULTILINE)[1])
    done = command(*words, "--workers", 1)
    assert done.returncode == 0, done.stderr
    assert "running the code" in done.stderr
    assert "All versions are the author's" in done.stdout
    assert "The results agree, in 6 units of 1 cell." in done.stdout
    assert os.listdir() == [archive.name]
    assert Path(archive.name).read_bytes() == archive.read_bytes()
    assert f"numpy=={version('numpy')}" in contents["requirements.txt"].decode().splitlines()
    assert all(
        re.fullmatch(r"# .*|[\w-]+==[\w.]+", line) for line in contents["requirements.txt"].decode().splitlines()
    )
    assert b"unfinished" not in contents["README.md"]


def test_an_unzipped_archive_is_a_study_that_can_be_checked_and_grown(archive):
    shutil.unpack_archive(archive, "unzipped")
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd="unzipped", check=True)
    found = verify("unzipped", replications=6)
    assert found.agrees
    assert found.cells["units_compared"].sum() == 48
    assert found.cells["largest_difference"].max() == 0
    assert pd.read_csv("unzipped/cells.csv")["units_failed"].sum() > 0
    with chdir("unzipped/study"):
        studyrunner.run("toy", db="../results.db", replications=7, workers=1)
    assert support.done("unzipped/results.db") == 56
    assert studyrunner.compare("toy", db="unzipped/results.db")["published"].unique().tolist() == [-0.01]


def test_a_forged_result_is_reported_with_its_size(archive):
    where = "condition_id = 3 AND replication = 5 AND p_value IS NOT NULL"
    path = forged(archive, f"UPDATE results SET estimate = estimate + 0.25 WHERE {where}")
    done = command("verify", path, "--where", "n=20", "--analysis", "plain", "--workers", 1, "--format", "csv")
    assert done.returncode == 1
    assert (
        "plain in condition 3 (n=20, size=none, shift=0.0) disagrees in 1 replication. In replication 5" in done.stderr
    )
    Path("cells.csv").write_text(done.stdout)
    cells = pd.read_csv("cells.csv")
    assert cells["units_disagreeing"].tolist() == [1, 0]
    assert cells["largest_difference"].tolist() == pytest.approx([0.25, 0])


def test_a_failure_that_was_hidden_and_a_result_that_was_dropped_are_reported(archive):
    path = forged(forged(archive, "DELETE FROM failures"), "DELETE FROM results WHERE p_value < 0.05")
    problems = " ".join(verify(path, replications=6).problems)
    assert "it now fails with ArithmeticError" in problems
    assert "was None and is now" in problems


def test_other_versions_are_named_and_allow_only_rounding(archive):
    path = forged(archive, "UPDATE runs SET versions = json_set(versions, '$.numpy', '1.0')")
    path = forged(path, "UPDATE recipes SET recipe = json_set(recipe, '$.versions.numpy', '1.0')")
    path = forged(path, "UPDATE results SET estimate = estimate * iif(condition_id = 1, 1.0001, 1.01)")
    found = verify(path, condition=[1, 2], analyses="plain")
    assert f"numpy is {version('numpy')} here and was 1.0" in str(found)
    assert found.cells["units_disagreeing"].tolist() == [0, 6]


def test_edited_code_is_reported(archive):
    contents = members(archive)
    code = contents["study/toy.py"].replace(b"ddof=1", b"ddof=0")
    assert "study/toy.py does not match its checksum" in str(verify(zipped(contents | {"study/toy.py": code})))
    found = verify(zipped(contents | {"study/toy.py": code}, new_checksums=True))
    assert found.problems == ["study/toy.py is not the file that results.db records with the results."]
    found = verify(forged(archive, "UPDATE files SET content = ? WHERE path = 'toy.py'", code), condition=1)
    assert not found
    assert found.cells["units_disagreeing"].tolist() == [6, 0]


def test_parts_that_do_not_match_are_reported_before_any_code_runs(archive):
    contents = members(archive)
    lines = contents["summary.csv"].decode().splitlines()
    cells = lines[2].split(",")
    cells[lines[0].split(",").index("value")] = "0.123"
    summary = "\n".join([*lines[:2], ",".join(cells), *lines[3:]]).encode()
    padded = forged(archive, "UPDATE results SET replication = 99 WHERE replication = 1").rename("padded.zip")
    relabelled = forged(archive, "UPDATE conditions SET levels = json_set(levels, '$.n', 20) WHERE id = 1")
    for changed, new_checksums, problem in [
        (contents | {"summary.csv": summary}, True, "Line 3 of summary.csv does not follow"),
        (contents | {"study/numpy.py": b"1 / 0"}, False, "study/numpy.py has no checksum"),
        ({name: contents[name] for name in contents if "scale" not in name}, False, "study/scale.csv is missing"),
        (members(padded), False, "results that belong to no unit"),
        (members(relabelled), False, "The design in results.db is not that of study/toy.toml"),
    ]:
        found = verify(zipped(changed, new_checksums=new_checksums))
        assert not found.agrees
        assert problem in found.problems[0]
        assert found.cells.empty


def test_a_damaged_or_hostile_zip_is_refused(archive, tmp_path):
    contents, whole = members(archive), archive.read_bytes()
    outside = tmp_path / "escaped.txt"
    for changed, cause in [
        (contents | {f"{'../' * 20}{outside}": b"x"}, "outside its folder"),
        (contents | {str(outside): b"x"}, "outside its folder"),
        (contents | {"C:\\x": b"x"}, "outside its folder"),
        (contents | {"study": b"x"}, "cannot be read"),
        (contents | {"zeros": bytes(210 * 2**20)}, "far more than it can hold"),
        (contents | {"archive.json": b'{"format": 2}'}, "newer studyrunner"),
        (contents | {"archive.json": b"[]"}, "cannot be read"),
        (contents | {"results.db": b"no database" * 99}, "cannot be read"),
        (contents | {"results.db": contents["results.db"][:40_000]}, "cannot be read"),
        ({"notes.txt": b"x"}, "it has no archive.json"),
    ]:
        with pytest.raises(UserError, match=cause):
            verify(zipped(changed, new_checksums=True))
    assert not outside.exists()
    rng = random.Random(1)
    for place in rng.sample(range(len(whole)), 20):
        Path("cut.zip").write_bytes(whole[:place] + whole[place + 50 :][: rng.choice([0, len(whole)])])
        with pytest.raises(UserError, match="cannot be read as a study's archive"):
            verify("cut.zip")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"condition": 9}, "no condition 9"), ({"analyses": "plan"}, "plain"), ({"replications": 0}, "whole number")],
)
def test_a_choice_of_nothing_is_no_agreement(archive, options, message):
    with pytest.raises(UserError, match=message):
        verify(archive, **options)


def test_an_archive_has_one_study_and_nothing_of_its_authors_machine(db, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SURVEY_TOKEN", "hunter2-secret")
    monkeypatch.setattr(socket, "gethostname", lambda: "annas-laptop")
    (outside := tmp_path / "weights.txt").write_text("2")
    body = """\
import pathlib, warnings
token, path = os.environ["SURVEY_TOKEN"], pathlib.Path(__file__).resolve().parents[1] / "weights.txt"
host = "annas-" + "laptop"
warnings.warn(f"{path} on {host}, with {np.__file__}")
if u < 0.3:
    raise OSError(f"{token} was refused by postgresql://anna:{'pw' + '123'}@dbserver/x for {str(path)!r}")
return fine(u / float(path.read_text())) | {"worker": "node" + "0417", "note": "fine"}"""
    write_simple(".", body)
    support.edit("toy.toml", "seed = 5", 'seed = 5\nunrepeatable = ["worker"]')
    run(db, where={"n": 1})
    Path("other.toml").write_text(Path("toy.toml").read_text().replace('"toy"', '"unpublished"'))
    studyrunner.register("other.toml", db=db)
    contents = members(path := studyrunner.archive("toy", db=db))
    assert "unfinished: it has 6 of its 12 units" in capsys.readouterr().err
    whole = b"".join(contents.values())
    for private in (tmp_path.name, "/a folder", "site-packages", "hunter2", "annas-laptop", "pw123", "node0417"):
        assert private.encode() not in whole, private
    assert b"unpublished" not in whole
    readme = contents["README.md"].decode()
    assert "unfinished: it has 6 of its 12 units" in readme
    assert "the environment variable SURVEY_TOKEN" in readme
    assert "the file weights.txt, from outside" in readme
    shutil.unpack_archive(path, "unzipped")
    assert everything("unzipped/results.db")["units"] == everything(db)["units"]
    pd.testing.assert_frame_equal(
        studyrunner.summary("toy", db="unzipped/results.db"), studyrunner.summary("toy", db=db)
    )
    assert set(studyrunner.results("toy", db="unzipped/results.db")["note"]) == {"fine"}
    assert "was refused by" in studyrunner.failures("toy", db="unzipped/results.db").to_string()
    shutil.copy(outside, "unzipped")
    found = verify("unzipped")
    assert found.agrees
    assert "weights.txt" in str(found)


@pytest.mark.parametrize(
    ("line", "kind"),
    [("# see {folder}/notes", "a path of this machine"), ("# postgresql://anna:pw123@server/x", "a password")],
)
def test_code_that_holds_something_private_is_refused(archive, line, kind):
    Path("own.db").write_bytes(members(archive)["results.db"])
    with closing(sqlite3.connect("own.db")) as connection, connection:
        connection.execute("UPDATE studies SET path = ?", [str(Path("toy.toml").absolute())])
        connection.execute(
            "UPDATE files SET content = ? WHERE path = 'toy.py'", [f"\n{line.format(folder=Path.cwd())}".encode()]
        )
    with pytest.raises(UserError, match=rf"toy\.py, line 2, has {kind}") as refusal:
        studyrunner.archive("toy", db="own.db")
    assert "pw123" not in str(refusal.value)
    assert not Path("toy.zip").exists()
    assert studyrunner.archive("toy", db="own.db", allow_private=True).exists()


def test_a_secret_that_a_script_has_read_into_a_global_is_kept_out_of_the_archive(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "made-up-value-1234")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "mean")  # a setting, whose value the study has by chance
    Path("script.py").write_text("""\
import os, studyrunner
LOGIN, db_password, KEY = os.environ["SERVICE_TOKEN"], input(), "ABCDA"
def generate(rng):
    return len(LOGIN + db_password + KEY), {"target": "mean"}
analyses = {"size": lambda data: {"target": "mean", "estimate": data}}
studyrunner.run(studyrunner.Study(name="kept", seed=1, replications=1, generate=generate, analyses=analyses), workers=1)
""")
    subprocess.run([sys.executable, "script.py"], input=b"typed at a prompt", check=True)
    with pytest.raises(UserError) as refusal:
        studyrunner.archive("kept")
    lines = Path("kept_code.py").read_text().splitlines()
    named = re.findall(r"kept_code.py, line (\d+), has a password", str(refusal.value))
    assert {lines[int(number) - 1].split()[0] for number in named} == {"LOGIN", "db_password"}


@pytest.mark.skipif(not shutil.which(os.environ.get("RSCRIPT", "Rscript")), reason="needs R")
def test_a_study_of_a_script_with_an_r_analysis_is_archived_and_checked():
    Path("paper").mkdir()
    Path("paper/middle.R").write_text(
        'middle <- function(data) list(target = "mean", estimate = median(data) + runif(1))'
    )
    Path("paper/script.py").write_text("""\
from pathlib import Path
import numpy as np, studyrunner
SHIFT, HERE = np.array([0.5]), Path(__file__).parent
(HERE / "sd.txt").write_text("2")
def generate(rng):
    return rng.normal(SHIFT, float((HERE / "sd.txt").read_text()), 9), {"target": "mean", "truth": SHIFT}
analyses = {"mean": lambda data: {"target": "mean", "estimate": data.mean()}, "median": "middle.R:middle"}
study = studyrunner.Study(name="both", seed=1, replications=3, generate=generate, analyses=analyses)
studyrunner.run(study, workers=1, db="paper/results.db")
studyrunner.archive("both", db="paper/results.db")
""")
    subprocess.run([sys.executable, "paper/script.py"], check=True)
    shutil.rmtree("paper")
    assert members("both.zip")["requirements-r.txt"].startswith(b"# R 4.")
    found = verify("both.zip", condition=1)
    assert found.agrees, found
    assert found.cells["units_compared"].tolist() == [3, 3]
