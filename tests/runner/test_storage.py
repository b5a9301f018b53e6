"""The database is safe from its users' queries and names, from other runs, and from other versions."""

import shutil
import sqlite3
import threading
import time
from collections import namedtuple
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa

import studyrunner
from studyrunner.errors import RunError, UserError
from studyrunner.store import schema
from studyrunner.store.connection import lease, migrate
from studyrunner.store.connection.address import is_on_local_disk
from studyrunner.store.connection.database import connect
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.writing.writer import Writer
from studyrunner.study.replication.packet import Packet, Problem
from tests.runner.servers import PASSWORD, free_port, wait_for
from tests.runner.support import CODE, DEFINITION, command, done, edit, everything, rows, start, write

SAVED = Path(__file__).parent / "saved"
SLOW = DEFINITION.replace("pause = 0", "pause = 0.02").replace("replications = 6", "replications = 1000")


def test_sql_cannot_write(db):
    studyrunner.register(write("."), db=db)
    for sql in [
        "DELETE FROM conditions",
        "DROP VIEW toy_results",
        "CREATE TEMP TABLE x (a int)",
        "SELECT 1; DELETE FROM conditions",
        "SELECT 1; COMMIT; SET default_transaction_read_only = off; DELETE FROM conditions",
        "WITH gone AS (DELETE FROM conditions RETURNING id) SELECT * FROM gone",
        "SELECT * INTO copied FROM conditions",
        "SELECT nextval('runs_id_seq')",
        "SELECT set_config('transaction_read_only', 'off', false)",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = DELETE",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'copy.db'",
        "",
    ]:
        with pytest.raises(UserError, match=r"read-only|empty"):
            studyrunner.sql(sql, db=db)
    assert rows("SELECT count(*), '100% :x ?' FROM conditions;", db) == [(4, "100% :x ?")]
    assert str(rows("SELECT sum(CAST(id AS BIGINT)), avg(id) FROM conditions", db)) == "[(10, 2.5)]"
    assert sorted(path.name for path in Path().iterdir()) == ["toy.py", "toy.toml"]


def test_keywords_as_names_and_sql_as_values_stay_what_they_are(db):
    nasty = "x'); DROP TABLE results; -- :a %s \\ \" é"
    factors = f"order = ['''{nasty}''']\nId = [true, false]\n\"größe\" = [inf, 3]\nposition = [[1, 2]]\nn = [5]"
    code = CODE.replace('"kind": ["odd", "even", "odd"]', f'"group": {nasty!r}, "y": [True, False, None]')
    code = code.replace('"verdict"', '"select"').replace('"up"', repr(nasty)).replace('"a", "b"', f'{nasty!r}, "b"')
    studyrunner.run(write(".", DEFINITION.replace("n = [5, 20]", factors), code), db=db, workers=1, replications=2)
    where = {
        "order": nasty,
        "group": nasty,
        "target": nasty,
        "Id": "True",
        "größe": "inf",
        "position": "[1, 2]",
        "y": "true",
    }
    summary = studyrunner.summary("toy", by=list(where), where=where, db=db)
    assert set(map(tuple, summary[list(where)].to_numpy())) == {(nasty, nasty, nasty, True, "Infinity", "[1, 2]", True)}
    assert (nasty, nasty) in rows('SELECT "order", "select" FROM toy_results WHERE "Id"', db)
    with pytest.raises(UserError, match="no column"):
        studyrunner.summary("toy", by=nasty, db=db)


def test_deleting_one_study_leaves_another_whole(db):
    studyrunner.run(write("one"), db=db, workers=1)
    before = everything(db)
    counts = "SELECT " + ", ".join(
        f"(SELECT count(*) FROM {t.name})" for t in vars(schema).values() if isinstance(t, sa.TableClause)
    )
    sizes = rows(counts, db)
    studyrunner.run(write("two", DEFINITION.replace('"toy"', '"second"')), db=db, workers=1)
    assert everything(db, "second") == before
    studyrunner.delete("second", db=db)
    assert (everything(db), rows(counts, db)) == (before, sizes)
    with pytest.raises(UserError, match="second_results"):
        rows("SELECT * FROM second_results", db)


@pytest.mark.slow
def test_delete_asks_first():
    studyrunner.register(write("."))
    assert [command("delete", "toy", input=answer).returncode for answer in ("", "n\n")] == [2, 1]
    assert done(None) == 0
    assert command("delete", "toy", input="y\n").returncode == 0
    assert studyrunner.list_studies().empty


@pytest.mark.parametrize("kind", ["text", "other tables", "newer"])
def test_a_file_that_is_not_ours_or_is_newer_is_refused_untouched(kind):
    study, path = write("."), Path("data.db")
    if kind == "text":
        path.write_text("person,item\n" * 100)
    else:
        if kind == "newer":
            studyrunner.register(study, db=path)
        with closing(sqlite3.connect(path)) as other:
            newer = "UPDATE studyrunner_version SET version_num = '9999'; PRAGMA journal_mode = DELETE"
            other.executescript(newer if kind == "newer" else "CREATE TABLE studies (x)")
    before = path.read_bytes()
    for action in (lambda: studyrunner.run(study, db=path), lambda: studyrunner.sql("SELECT 1", db=path)):
        with pytest.raises(UserError, match="newer studyrunner" if kind == "newer" else "not a studyrunner database"):
            action()
    assert path.read_bytes() == before
    assert len(list(Path().iterdir())) == 3


def test_a_database_in_a_folder_that_cannot_be_written_is_read_without_writing_there(monkeypatch):
    studyrunner.register(write("."), db="theirs.db")
    monkeypatch.setattr("os.access", lambda *_: False)
    with connect("theirs.db") as database:
        assert StoredStudy(database, "toy").progress().total == 48
        assert [path.name for path in Path().glob("theirs*")] == ["theirs.db"]


def test_reading_creates_no_database():
    with pytest.raises(UserError, match="no studies"):
        studyrunner.summary("toy")
    assert not list(Path().iterdir())


def test_the_migrations_make_the_tables_that_the_code_expects(db):
    with connect(db, write=True) as database:
        inspector = sa.inspect(database.connection)
        found = {name: [c["name"] for c in inspector.get_columns(name)] for name in inspector.get_table_names()}
    expected = {t.name: list(t.c.keys()) for t in vars(schema).values() if isinstance(t, sa.TableClause)}
    assert found == expected | {schema.VERSION_TABLE: ["version_num"]}


@pytest.mark.parametrize("revision", migrate.revisions())
def test_a_saved_database_of_each_revision_opens_and_resumes(revision, tmp_path):
    """`saved/REVISION.sql` is a dump of the toy study after two replications, with its path set to `gone/toy.toml`."""
    with closing(sqlite3.connect("saved.db")) as saved:
        saved.executescript((SAVED / f"{revision}.sql").read_text(encoding="utf-8"))
    assert studyrunner.status("toy", db="saved.db").done == 16
    resumed = studyrunner.run("toy", db="saved.db", workers=1)
    fresh = studyrunner.run(write("."), workers=1)
    assert resumed.n_used.tolist() == fresh.n_used.tolist()
    assert resumed.value.tolist() == pytest.approx(fresh.value.tolist())


def test_an_upgrade_is_all_or_nothing_and_rebuilds_the_views(db, tmp_path, monkeypatch):
    studyrunner.run(write("."), db=db, workers=1)
    before, head = everything(db), migrate.revisions()[-1]
    folder = shutil.copytree(migrate.FOLDER, tmp_path / "100% migrations")
    script = f"""\
import sqlalchemy as sa
from alembic import op
revision, down_revision = "9998", "{head}"
def upgrade():
    with op.batch_alter_table("analyses") as batch:
        batch.add_column(sa.Column("added", sa.Text))
        batch.alter_column("reports", nullable=True)
    1 / 0
"""
    (folder / "versions/9998_next.py").write_text(script)
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "FOLDER", folder)
        with pytest.raises(ZeroDivisionError):
            studyrunner.status("toy", db=db)
    assert everything(db) == before
    assert "added" not in studyrunner.sql("SELECT * FROM analyses", db=db)
    edit(folder / "versions/9998_next.py", "1 / 0", "pass")
    monkeypatch.setattr(migrate, "FOLDER", folder)
    assert everything(db) == before
    assert "added" in studyrunner.sql("SELECT * FROM analyses", db=db)


def test_a_run_that_lost_its_study_cannot_write_and_a_repeated_write_is_stored_once(db):
    studyrunner.register(write("."), db=db)
    packet = Packet(1, failures=[Problem(0, 1, "plain", "Error", "message")])
    with connect(db, write=True) as database:
        study = database.read(lambda _: StoredStudy(database, "toy"))
        first = Writer(study, {}, {}, replacing=False)
        first.store(packet)
        first.writes -= 1  # as when the connection breaks before the commit is confirmed
        first.store(packet)
        Writer(study, {}, {}, replacing=False)
        with pytest.raises(RunError, match="taken the study over"):
            first.store(packet)
    assert done(db) == 1


def test_a_held_study_is_refused_to_others_until_it_is_let_go(db, monkeypatch):
    monkeypatch.setattr(lease, "PATIENCE", 0.1)
    studyrunner.register(write("."), db=db)
    with connect(db, write=True) as database, lease.hold(database, "toy"):
        assert studyrunner.status("toy", db=db).state == "running"
        for action in (studyrunner.run, studyrunner.resume, studyrunner.register, studyrunner.delete):
            with pytest.raises(UserError, match="already being run"):
                action("toy", db=db)
    studyrunner.delete("toy", db=db)


def test_a_run_that_starts_as_another_ends_holds_the_study_too(db):
    studyrunner.register(write("."), db=db)
    held = threading.Event()

    def hold_briefly():
        with connect(db, write=True) as first, lease.hold(first, "toy"):
            held.set()
            time.sleep(0.3)

    threading.Thread(target=hold_briefly).start()
    held.wait()
    with connect(db, write=True) as second, lease.hold(second, "toy"):
        assert studyrunner.status("toy", db=db).state == "running"


@contextmanager
def open_read(db):
    """An outside client in the middle of reading a view."""
    import psycopg

    with closing(psycopg.connect(db) if "://" in db else sqlite3.connect(db, check_same_thread=False)) as client:
        if "://" not in db:
            client.execute("BEGIN")
        client.execute("SELECT * FROM toy_results").fetchone()
        yield client


@pytest.mark.slow
def test_readers_and_another_study_share_the_database_with_a_run(db):
    studyrunner.register(write("one", SLOW), db=db)
    with open_read(db):  # from before the run has found its columns, so that the views are due to be rebuilt
        run = start("run", "toy", "--db", db, "--workers", 1)
        try:
            wait_for(lambda: done(db) > 60)
            second = command("run", "toy", "--db", db)
            assert (second.returncode, "already being run" in second.stderr) == (2, True)
            studyrunner.run(write("two", DEFINITION.replace('"toy"', '"second"')), db=db, workers=1)
            counts = studyrunner.summary("toy", where={"method": "plain", "measure": "bias"}, db=db).n_used
            assert counts.max() <= 1.125 * counts.min() + 2
            so_far = done(db)
            wait_for(lambda: done(db) > so_far)
            opened = psutil.Process(run.pid).net_connections()
            assert {connection.laddr.ip for connection in opened} == {"127.0.0.1"}
        finally:
            run.kill()
            run.communicate()
    studyrunner.run("toy", db=db, replications=2)  # straight after the crash
    assert "verdict" in studyrunner.sql("SELECT * FROM toy_results LIMIT 1", db=db)


@pytest.mark.slow
def test_a_network_disk_gets_a_rollback_journal_and_the_run_waits_for_readers(monkeypatch, capsys):
    studyrunner.register(write("."))
    with closing(sqlite3.connect("studyrunner.db")) as plain:
        expected = "wal" if is_on_local_disk(Path.cwd()) else "delete"
        assert plain.execute("PRAGMA journal_mode").fetchone() == (expected,)
    Disk = namedtuple("Disk", "mountpoint fstype opts")
    disks = [Disk("/", "ext4", "rw"), Disk(str(Path.cwd()), "nfs4", "rw"), Disk(f"{Path.cwd()}/stud", "xfs", "rw")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: disks)
    studyrunner.register("toy")
    with open_read("studyrunner.db") as reader:
        assert reader.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        threading.Timer(7, reader.rollback).start()
        studyrunner.run("toy", workers=1)
    assert done(None) == 48
    assert "Waiting for another program" in capsys.readouterr().err


@pytest.mark.slow
def test_a_password_is_neither_printed_nor_stored(postgres):
    db, closed = postgres.new_database(), free_port()
    finished = command("run", write("."), "--db", db)
    assert finished.returncode == 0
    stored = [rows(f"SELECT * FROM {table}", db) for table in ("studies", "runs", "recipes", "cells", "failures")]
    assert PASSWORD not in f"{finished.stdout}{finished.stderr}{stored}"
    for address in (
        db,
        db.replace("tester", "stranger"),
        f"postgresql://tester:{PASSWORD}@127.0.0.1:{closed}/x",
        f"postgresql://tester@127.0.0.1:{closed}/x?password={PASSWORD}",
        f"postgresql://tester:a@{PASSWORD}@127.0.0.1:{closed}/x",
        f"postgresql://tester:{PASSWORD}",
        f"postgresql:/tester:{PASSWORD}@127.0.0.1/x",
        f"host=127.0.0.1 password={PASSWORD}",
    ):
        with pytest.raises(UserError) as raised:
            studyrunner.status("unknown", db=address)
        assert PASSWORD not in str(raised.value)
