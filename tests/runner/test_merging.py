"""Merging the databases of shards loses no result, doubles none and mixes none."""

import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing
from pathlib import Path

import pytest

import studyrunner
from studyrunner.errors import RunError, UserError
from studyrunner.store import schema
from studyrunner.store.connection import lease
from studyrunner.store.connection.database import connect
from studyrunner.store.merging.extract import extract
from studyrunner.store.queries.reading import open_study
from tests.runner.support import CODE, DEFINITION, command, done, edit, everything, rows, run, write, write_simple
from tests.runner.test_upgrade import restore, unpack

pytestmark = pytest.mark.slow

PARTS = ["part1.db", "part2.db", "part3.db"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Three shards of the toy study, and one whole run. The second shard's ids and slots are all unlike the others'."""
    with chdir(tmp_path_factory.mktemp("project")):
        head, plain, both = DEFINITION.rsplit("\n", 3)[:3]
        write(".", f"{head}\n{both}\n{plain}\n".replace('"toy"', '"other"'))
        run("part2.db", replications=1)
        write(".", f"{head}\n{both}\n".replace("[5, 20]", "[20, 5]"))
        run("part2.db", shard="2/3")
        write(".")
        for number, part in enumerate(PARTS, 1):
            run(part, shard=f"{number}/3")
        run("one.db")
        return Path.cwd()


@pytest.fixture
def parts(project):
    shutil.copytree(project, ".", dirs_exist_ok=True)


def contents():
    return {path.name: path.read_bytes() for path in Path().glob("part*") if not path.name.endswith("-shm")}


def merged_toy(inputs, db, **options):
    return next(study for study in studyrunner.merge(inputs, db=db, **options) if study.name == "toy")


def change_recipes(db, **fields):
    with closing(sqlite3.connect(db)) as plain, plain:
        for name, value in fields.items():
            plain.execute("UPDATE recipes SET recipe = json_set(recipe, ?, json(?))", [f"$.{name}", json.dumps(value)])


@pytest.mark.usefixtures("parts")
def test_shards_merge_to_one_run_in_any_steps_and_stay_as_they_were(db, capsys):
    slots = "SELECT reports FROM analyses a JOIN studies s ON s.id = study_id WHERE s.name = 'toy' AND a.name = 'plain'"
    assert rows(slots, "part1.db") != rows(slots, "part2.db")
    before = contents()
    first = merged_toy(["part3.db", "./part3.db"], db)
    assert (first.added, first.lacking, first.missing) == (16, 32, [1, 2])
    assert "\n  studyrunner run toy.toml --shard 2/3 --db part2.db\n" in capsys.readouterr().err
    assert studyrunner.status("toy", db=db).state == "partial"
    assert [merged_toy("part*.db", db).added for _ in range(2)] == [32, 0]
    assert merged_toy(["one.db", *PARTS], db).added == 0
    assert contents() == before
    assert everything(db) == everything("one.db")
    assert everything(db, "other") == everything("part2.db", "other")
    status = studyrunner.status("toy", db=db)
    assert (status.state, status.request.shard) == ("finished", None)
    assert sum(run.units for run in status.runs if run.state != "merged") == 2 * 48
    assert rows("SELECT count(*) FROM units WHERE seconds IS NULL", db) == rows("SELECT count(*) FROM failures", db)


@pytest.mark.usefixtures("parts")
def test_the_merged_database_is_an_ordinary_one(db, capsys):
    merged_toy(PARTS, db)
    ours, theirs = (studyrunner.summary("toy", db=each) for each in (db, "one.db"))
    assert ours["value"].tolist() == pytest.approx(theirs["value"].tolist(), nan_ok=True)
    assert studyrunner.failures("toy", db=db)["units"].sum() == studyrunner.failures("toy", db="one.db")["units"].sum()
    studyrunner.report("toy", "report.html", db=db)
    assert "merged" in Path("report.html").read_text(encoding="utf-8")
    capsys.readouterr()
    for each in (db, "one.db"):
        run(each, replications=8)
    assert "recomputed first" not in capsys.readouterr().err
    assert everything(db) == everything("one.db")
    edit("toy.py", "ddof=1", "ddof=0")
    with pytest.raises(UserError, match=r"z_test in toy\.py has changed"):
        run(db)


@pytest.mark.usefixtures("parts")
def test_shards_that_grow_merge_again(capsys):
    merged_toy(PARTS, "all.db")
    edit("toy.toml", "[5, 20]", "[3, 5, 20]")
    write(".", Path("toy.toml").read_text() + 'new = "toy.py:new"\n', f"{CODE}\n\nnew = z_test\n")
    run("part1.db", shard="1/3", replications=10)
    capsys.readouterr()
    assert merged_toy(PARTS, "all.db").unfinished == [2, 3]
    cures = [shlex.split(line) for line in capsys.readouterr().err.splitlines() if line.startswith("  studyrunner")]
    assert [command(*cure[1:], "--workers", 1).returncode for cure in cures] == [0, 0]
    assert merged_toy(PARTS, "all.db").lacking == 0
    run("one.db", replications=10)
    assert everything("all.db") == everything("one.db")


@pytest.mark.usefixtures("parts")
@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("toy.toml", "seed = 5", "seed = 6", r"seed is 5 in (part2|all)\.db, but 6 in (late\.db|the inputs)"),
        ("toy.toml", "sd = 1.0", "sd = 2.0", r"setting sd is 1 in (part2|all)\.db, but 2 in (late\.db|the inputs)"),
        ("toy.py", "ddof=1", "ddof=0", "z_test in toy.py differs"),
    ],
)
def test_another_recipe_is_refused_and_nothing_is_merged(file, old, new, message):
    merged_toy("part1.db", "all.db")
    edit(file, old, new)
    run("late.db", shard="3/3", replications=7)
    for inputs, target in (
        (["part2.db", "late.db"], "new.db"),
        (["late.db", "part2.db"], "all.db"),
        ("late.db", "all.db"),
    ):
        with pytest.raises(UserError, match=message):
            studyrunner.merge(inputs, db=target)
    assert not Path("new.db").exists()
    assert done("all.db") == 16


@pytest.mark.usefixtures("parts")
def test_other_versions_need_consent_and_other_processors_are_told(capsys):
    change_recipes("part3.db", **{"versions.numpy": "0.1"}, processors=["an abacus"])
    with pytest.raises(UserError, match=r"(?s)numpy is .*0\.1 in part3.*--accept-versions"):
        merged_toy(PARTS, "all.db")
    assert merged_toy(PARTS, "all.db", accept_versions=True).added == 48
    assert "2 kinds of processor" in capsys.readouterr().err
    run("all.db", replications=7)
    assert "numpy was 0.1 or " in capsys.readouterr().err  # and so units are recomputed


def test_shards_may_read_different_files_and_run_different_functions(monkeypatch):
    body = "side = 'low' if u < 0.5 else 'high'\nscale = float(os.environ['SCALE'])\n"
    body += "return globals()['by_' + side](scale * float(open(side + '.txt').read()))"
    write_simple(".", body, replications=1)
    edit("toy.toml", "[1, 2]", "[1, 2, 3, 4, 5, 6]")
    with Path("toy.py").open("a") as code:
        code.writelines(f"\ndef by_{side}(x):\n    return fine(x / 1)\n" for side in ("low", "high"))
    for side, value in (("low", "0.1"), ("high", "0.9")):
        Path(f"{side}.txt").write_text(value)
    monkeypatch.setenv("SCALE", "1")
    run("one.db")
    values = [value for (value,) in rows("SELECT p_value FROM toy_results ORDER BY n", "one.db")]
    for side, value in (("low", 0.1), ("high", 0.9)):
        run(f"{side}.db", shard=f"{values.index(value) + 1}/6")
        assert rows("SELECT path FROM files ORDER BY 1", f"{side}.db") == [(f"{side}.txt",), ("toy.py",)]
    merged_toy(["low.db", "high.db"], "all.db")
    assert rows("SELECT path FROM files ORDER BY 1", "all.db") == [("high.txt",), ("low.txt",), ("toy.py",)]
    for side in ("low", "high"):
        edit("toy.py", f"by_{side}(x):\n    return fine(x / 1)", f"by_{side}(x):\n    return fine(x / 2)")
        with pytest.raises(UserError, match=f"by_{side} in toy.py has changed"):
            run("all.db")
        edit("toy.py", "x / 2", "x / 1")
    run("all.db")
    assert everything("all.db") == everything("one.db")

    Path("low.txt").write_text("0.2")
    monkeypatch.setenv("SCALE", "0.5")
    run("late.db")
    with pytest.raises(UserError, match=r"low\.txt differs\n  the variable SCALE differs"):
        merged_toy(["low.db", "late.db"], "new.db")


def test_a_cache_that_one_shard_writes_is_no_input_of_the_merged_study():
    write_simple(
        ".", "if not os.path.exists('cache.npy'):\n    np.save('cache.npy', 1)\nreturn fine(u * np.load('cache.npy'))"
    )
    for number in (1, 2):
        run(f"part{number}.db", shard=f"{number}/2")
    assert ("cache.npy",) in rows("SELECT path FROM files", "part2.db")
    merged_toy("part*.db", "all.db")
    assert rows("SELECT path FROM files", "all.db") == [("toy.py",)]
    Path("cache.npy").unlink()
    run("all.db", replications=7)
    assert done("all.db") == 14


def test_a_retry_replaces_its_failure_and_never_the_reverse(new_db):
    write_simple(".", "if u < 0.5 and os.path.exists('broken'):\n    raise OSError('down')\nreturn fine(u)")
    Path("broken").touch()
    run("part1.db", shard="1/1")
    shutil.copy("part1.db", "stale.db")
    db = new_db()
    merged_toy("part1.db", db)
    failed = studyrunner.status("toy", db=db).failed
    with closing(sqlite3.connect("stale.db")) as stale, stale:
        stale.execute("UPDATE runs SET started = '2000'")
        stale.execute("UPDATE failures SET category = 'Timeout'")
    for number, order in enumerate((["stale.db", "part1.db"], ["part1.db", "stale.db"])):
        merged_toy(order, f"both{number}.db")
        assert rows("SELECT DISTINCT category FROM failures", f"both{number}.db") == [("OSError",)]
    Path("broken").unlink()
    studyrunner.resume(db="part1.db", retry_failed=True, workers=1)
    assert merged_toy(["stale.db", "part1.db"], db).added == failed > 0
    assert merged_toy("stale.db", db).added == 0
    assert everything(db) == everything("part1.db")
    assert studyrunner.status("toy", db=db).failed == 0


def test_failures_of_a_typo_do_not_stand_in_the_way_of_the_mended_shards(capsys):
    write_simple(".", "return fien(u)")
    with pytest.raises(RunError, match="NameError"):
        run("part1.db", shard="1/2")
    merged_toy("part1.db", "all.db")
    edit("toy.py", "fien", "fine")
    run("part2.db", shard="2/2", replications=6)
    merged = merged_toy("part*.db", "all.db")
    assert (merged.added, merged.unfinished) == (6, [1])
    assert "Failures of only from before the study was mended" in capsys.readouterr().err
    assert everything("all.db") == everything("part2.db")


@pytest.mark.usefixtures("parts")
@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_shard_that_was_killed_while_writing_gives_what_it_had_committed(journal):
    crash = f"""
import os, sqlite3
db = sqlite3.connect("part3.db", isolation_level=None)
db.executescript('''PRAGMA journal_mode = {journal}; UPDATE runs SET state = 'running'; PRAGMA cache_size = 1; BEGIN;
  DELETE FROM results; INSERT INTO files SELECT id, 'spill', zeroblob(2000000) FROM studies''')
os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", crash], check=False)
    before = contents()
    assert before["part3.db-journal" if journal == "DELETE" else "part3.db-wal"]
    merged_toy(PARTS, "all.db")
    assert contents() == before
    assert everything("all.db") == everything("one.db")
    assert "interrupted" in {run.state for run in studyrunner.status("toy", db="all.db").runs}


@pytest.mark.usefixtures("parts")
def test_a_merge_that_is_killed_before_its_commit_leaves_the_target_as_it_was(db):
    merged_toy("part1.db", db)
    script = f"""
import os, studyrunner
from studyrunner.store.merging import merge
merge._Merge._conclude = lambda *_: os.kill(os.getpid(), 9)
studyrunner.merge("part*.db", db={db!r})"""
    assert (
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": "."}, check=False).returncode == -9
    )
    assert everything(db) == everything("part1.db")
    assert merged_toy(PARTS, db).added == 32


@pytest.mark.usefixtures("parts")
def test_bad_inputs_and_targets_are_refused(capsys):
    os.link("part1.db", "link.db")
    with closing(sqlite3.connect("foreign.db")) as foreign:
        foreign.execute("CREATE TABLE theirs (x)")
    Path("empty.db").touch()
    Path("cut.db").write_bytes(Path("part1.db").read_bytes()[:100_000])
    for inputs, target, message in [
        (PARTS, "link.db", "both an input and the target"),
        (["part1.db", "part9.db"], "all.db", "There is no file part9.db"),
        ("none*.db", "all.db", "There is no file"),
        ([], "all.db", "nothing to merge"),
        (["part1.db", "toy.py"], "all.db", "toy.py is not a studyrunner database. Leave it out"),
        ("foreign.db", "all.db", "foreign.db is not a studyrunner database. Leave it out"),
        ("cut.db", "all.db", "cut.db is damaged"),
        ("empty.db", "all.db", "None of the inputs holds a study"),
        ("postgresql://me:secret@127.0.0.1:1/none", "all.db", "^postgresql://me@127.0.0.1:1/none is not a SQLite"),
        (PARTS, "foreign.db", "foreign.db is not a studyrunner database, and was left"),
        (PARTS, "nowhere/all.db", "cannot be opened"),
    ]:
        with pytest.raises(UserError, match=message):
            studyrunner.merge(inputs, db=target)
    assert not Path("all.db").exists()
    assert merged_toy(["empty.db", "part1.db"], "all.db").missing == [2, 3]
    assert "empty.db holds no study yet" in capsys.readouterr().err
    with (
        connect("all.db", write=True) as database,
        lease.hold(database, "toy"),
        pytest.raises(UserError, match="being run"),
    ):
        studyrunner.merge(PARTS, db="all.db")


def test_a_database_of_the_first_schema_merges_unaltered_and_resumes(db):
    unpack(restore("part1.db"), "code")
    shutil.copy("part1.db", "upgraded.db")
    before = contents()
    merged_toy("part1.db", db)
    assert contents() == before
    assert everything(db) == everything("upgraded.db")
    studyrunner.resume(db="upgraded.db", workers=1)
    merged_toy(["part1.db", "upgraded.db"], db, accept_versions=True)
    for each in (db, "upgraded.db"):
        studyrunner.run(write("code", DEFINITION, Path("code/toy.py").read_text()), db=each, replications=8, workers=1)
    assert everything(db) == everything("upgraded.db")


@pytest.mark.usefixtures("parts")
def test_one_study_is_extracted_with_every_table_and_its_ids(db):
    studyrunner.merge(PARTS, db=db)
    with open_study("toy", db) as study:
        extract(study, Path("alone.db").resolve(), "toy.toml")
    assert [path.name for path in Path().glob("alone*")] == ["alone.db"]
    assert everything("alone.db") == everything("one.db")
    studyrunner.delete("other", db=db)
    tables = rows("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'", "alone.db")
    for (table,) in set(tables) - {("studies",), (schema.VERSION_TABLE,)}:
        assert set(rows(f"SELECT * FROM {table}", "alone.db")) == set(rows(f"SELECT * FROM {table}", db)) != set(), (
            table
        )


@pytest.mark.usefixtures("parts")
@pytest.mark.parametrize("same_data", ["", 'same_data = ["sd"]\n'])
def test_a_setting_that_becomes_a_factor_and_a_cell_that_is_hidden_merge_as_they_run(same_data):
    merged_toy(PARTS, "all.db")
    edit("toy.toml", "[settings]", f"{same_data}[settings]")
    edit("toy.toml", "[factors]", "[factors]\nsd = [1.0, 2.0]")
    edit("toy.toml", '"noisy"]', '"noisy"], where = { n = 5 }')
    for number, part in enumerate(PARTS, 1):
        run(part, shard=f"{number}/3")
    merged = merged_toy(PARTS, "all.db")
    assert (merged.added, merged.lacking) == (36, 0)
    run("one.db")
    assert everything("all.db") == everything("one.db")
    assert studyrunner.status("toy", db="all.db").done == 72
    assert run("all.db").n_used.max() == 6  # and a run accepts the merged recipes


def cures(refusal):
    return [shlex.split(line)[1:] for line in str(refusal.value).splitlines() if line.startswith("  studyrunner")]


def test_other_same_data_is_refused_without_blame_and_the_cure_finds_the_shard():
    write_simple(".", "return fine(u)")
    run("part1.db", shard="1/2")
    edit("toy.toml", "[factors]", 'same_data = ["n"]\n[factors]')
    run("part2.db", shard="2/2")
    with pytest.raises(UserError, match=r'same_data is not set in part1\.db, but \["n"\] in part2\.db') as refusal:
        merged_toy("part*.db", "all.db")
    assert cures(refusal) == [["run", "toy.toml", "--shard", f"{k}/2", "--db", f"part{k}.db"] for k in (1, 2)]
    run("part1.db", shard="1/2", redo=True)
    assert merged_toy("part*.db", "all.db").lacking == 0


def test_the_cure_for_a_harmless_edit_keeps_the_merged_results():
    write_simple(".", "return fine(u)")
    run("part1.db", shard="1/1")
    merged_toy("part1.db", "all.db")
    edit("toy.py", "return fine(u)", "return fine(1 * u)")
    run("part1.db", shard="1/1", replications=8, accept_code_change=True)
    with pytest.raises(UserError, match=r"only in toy\.py differs") as refusal:
        merged_toy("part1.db", "all.db")
    assert "delete" not in str(refusal.value)
    assert command(*cures(refusal)[0], "--workers", 1).returncode == 0
    assert merged_toy("part1.db", "all.db").added == 4


def test_a_stale_shard_leaves_the_measures_and_the_target_error_of_the_merged_study(capsys):
    def make_latest(db, year):
        with closing(sqlite3.connect(db)) as plain, plain:
            plain.execute("UPDATE runs SET started = ?", [year])

    write_simple(".", "return fine(u)")
    run("stale.db", shard="1/2")
    merged_toy("stale.db", "all.db")
    write_simple(".", "return fine(u)", extra='[measures]\nmine = { mean = "p_value" }')
    run("all.db", target_mcse=0.1)
    run("current.db", shard="2/2")
    for shard, year in (("stale.db", "3000"), ("current.db", "3001")):
        make_latest(shard, year)
        merged_toy(shard, "all.db")
        assert "mine" in set(studyrunner.summary("toy", db="all.db").measure)
        assert studyrunner.status("toy", db="all.db").request.target_mcse == 0.1

    write_simple(".", "return fine(u)", replications=8)
    run("edited.db", shard="2/2")
    make_latest("edited.db", "3002")
    merged_toy("edited.db", "all.db")
    assert "does not define mine" in capsys.readouterr().err
