"""The database as others meet it: DuckDB, the sqlite3 shell, an old SQLite, and Postgres roles."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from importlib.resources import files
from pathlib import Path, PureWindowsPath

import duckdb
import pandas as pd
import psutil
import psycopg
import pytest

import studyrunner
from studyrunner.errors import UserError
from studyrunner.store.connection import migrate
from studyrunner.store.connection.address import file_uri
from tests.runner.servers import PASSWORD
from tests.runner.support import CODE, DEFINITION, command, rows, write

ODD = 'a "b" \\ é\t漢'


def run_odd_study(db=None):
    """Its factors and tags hold text that JSON escapes, and values of mixed kinds."""
    definition = DEFINITION.replace("n = [5, 20]", f'n = [5]\nflag = [true]\nlabel = [{json.dumps(ODD)}, 1, "1", ""]')
    tags = f'"kind": [{ODD!r}, None, "null"], "mixed": [True, 2, "x"], "number": [1, None, 2.5]'
    code = CODE.replace('"kind": ["odd", "even", "odd"]', tags).replace('"se": se', '"se": [*se[:2], None]')
    studyrunner.run(
        write(".", definition, code.replace("rng.normal(truth,", "rng.normal(truth + 1e6,")), db=db, workers=1
    )


VIEWS = (
    "SELECT * FROM toy_results ORDER BY condition_id, replication, method, target",
    "SELECT * FROM toy_summary ORDER BY label, size, method, measure",
)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), check_dtype=False)


def test_a_tag_of_mixed_kinds_reads_the_same_on_both_databases(db):
    run_odd_study(db)
    found = rows("SELECT DISTINCT target, kind, mixed FROM toy_results ORDER BY target", db)
    assert found == [("a", ODD, "true"), ("b", None, "2"), ("c", "null", "x")]


def test_duckdb_reads_the_views_as_sqlite_does():
    run_odd_study()
    (extension,) = Path(str(files("duckdb_extension_sqlite_scanner"))).rglob("*.duckdb_extension")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
        duck.load_extension(str(extension))
        duck.execute("ATTACH 'studyrunner.db' AS studies (TYPE sqlite); USE studies")
        assert duck.execute("SELECT count(*) FROM toy_summary WHERE label = ?", [ODD]).fetchone()[0] > 0
        for sql in VIEWS:
            found = [
                [int(cell) if isinstance(cell, bool) else cell for cell in row] for row in duck.sql(sql).fetchall()
            ]
            assert_same(found, rows(sql, None))


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 shell")
def test_the_shell_reads_the_views():
    run_odd_study()
    for sql in VIEWS:
        printed = subprocess.run(["sqlite3", "-json", "studyrunner.db", sql], capture_output=True, check=True).stdout
        assert_same([list(row.values()) for row in json.loads(printed)], rows(sql, None))


@pytest.mark.skipif("OLD_SQLITE" not in os.environ, reason="needs OLD_SQLITE, the path of a libsqlite3 before 3.35")
def test_an_old_sqlite_is_refused_before_anything_is_written():
    """As from conda-forge's `sqlite=3.26`. The usual library follows it, for the newer symbols that Python links."""
    studyrunner.register(write("."), db="made.db")
    usual = next(mapped.path for mapped in psutil.Process().memory_maps() if "libsqlite3" in mapped.path)
    for arguments in (["run", "toy.toml"], ["summary", "toy", "--db", "made.db"]):
        refused = command(*arguments, env=os.environ | {"LD_PRELOAD": f"{os.environ['OLD_SQLITE']}:{usual}"})
        assert (refused.returncode, "needs SQLite 3.35" in refused.stderr) == (2, True), refused.stderr
    assert not Path("studyrunner.db").exists()


def test_a_sqlite_that_refuses_a_function_of_the_views_is_named(monkeypatch):
    class Lacking(sqlite3.Connection):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.set_authorizer(lambda _, __, name, *___: sqlite3.SQLITE_DENY if name == "sqrt" else sqlite3.SQLITE_OK)

    monkeypatch.setattr(sqlite3, "connect", Lacking)
    with pytest.raises(UserError, match=r"needs SQLite 3\.35.*conda create"):
        studyrunner.register(write("."))
    assert not Path("studyrunner.db").exists()


@pytest.mark.skipif(os.name == "nt", reason="takes the first folders of a POSIX path for a server and a share")
def test_sqlite_accepts_the_uri_of_a_windows_network_path():
    path = Path("50% of #1?.db").resolve()
    with closing(sqlite3.connect(f"{file_uri(PureWindowsPath(f'/{path}'))}?mode=rwc", uri=True)) as connection:
        connection.execute("CREATE TABLE made (x)")
    assert path.exists()
    assert file_uri(PureWindowsPath(r"\\server\share\a b.db")) == "file:////server/share/a%20b.db"
    assert file_uri(PureWindowsPath(r"C:\a.db")) == "file:///C:/a.db"


class Lab:
    """A schema that the role `lab` owns. `member` belongs to it, `guest` has every privilege, `reader` has none."""

    def __init__(self, postgres):
        self.db = postgres.new_database()
        self.schema = schema = self.db.rpartition("%3D")[2]
        self.roles = {name: f'"{name} 100%: {schema}"' for name in ("lab", "member", "guest", "reader")}
        for role in self.roles.values():
            self.execute(f"CREATE ROLE {role}")
        self.execute("GRANT {lab} TO {member}; ALTER SCHEMA {schema} OWNER TO {lab}")
        studyrunner.register(write("."), db=self.url("lab"))
        for objects in ("SCHEMA", "ALL TABLES IN SCHEMA", "ALL SEQUENCES IN SCHEMA"):
            self.execute(f"GRANT ALL ON {objects} {{schema}} TO {{guest}}")
        self.execute("GRANT USAGE ON SCHEMA {schema} TO {reader}")

    def url(self, role):
        name = self.roles[role].strip('"').replace("%", "%25").replace(" ", "%5C%20")
        return f"{self.db}%20-crole%3D{name}"

    def execute(self, sql, role=None):
        with psycopg.connect(self.url(role) if role else self.db, autocommit=True) as connection:
            cursor = connection.execute(sql.format(schema=self.schema, **self.roles))
            return cursor.fetchall() if cursor.description else None

    def privileges(self):
        grants = "SELECT table_name, grantee, privilege_type, is_grantable FROM information_schema.table_privileges"
        owners = "SELECT viewname, viewowner FROM pg_views WHERE schemaname = '{schema}'"
        return sorted(self.execute(grants + " WHERE table_schema = '{schema}'")), sorted(self.execute(owners))


@pytest.fixture
def lab(postgres):
    return Lab(postgres)


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    def add():
        folder = shutil.copytree(migrate.FOLDER, tmp_path / "migrations")
        script = f'revision, down_revision = "9998", "{migrate.revisions()[-1]}"\ndef upgrade():\n    pass\n'
        (folder / "versions/9998_next.py").write_text(script)
        monkeypatch.setattr(migrate, "FOLDER", folder)

    return add


@pytest.mark.slow
def test_a_rebuilt_view_keeps_its_owner_and_exactly_its_grants(lab, add_migration):
    lab.execute(
        "GRANT SELECT ON toy_summary TO {reader} WITH GRANT OPTION; GRANT SELECT (n) ON toy_results TO {reader}"
    )
    lab.execute("ALTER DEFAULT PRIVILEGES FOR ROLE {member} IN SCHEMA {schema} GRANT SELECT ON TABLES TO PUBLIC")
    before = lab.privileges()
    studyrunner.run("toy", db=lab.url("member"), workers=1)
    assert lab.execute("SELECT count(verdict) FROM toy_results") == [(72,)]
    assert lab.privileges() == before
    lab.execute("CREATE VIEW mine AS SELECT measure FROM toy_summary")
    before = lab.privileges()
    add_migration()
    assert studyrunner.status("toy", db=lab.url("member")).done == 48
    assert lab.privileges() == before
    assert lab.execute("SELECT max(n) FROM toy_results", "reader") == [(20,)]
    assert ("bias",) in lab.execute("SELECT * FROM mine")


@pytest.mark.slow
def test_a_members_new_study_has_views_that_the_group_owns(lab):
    studyrunner.register(write("two", DEFINITION.replace('"toy"', '"second"')), db=lab.url("member"))
    assert {owner for _, owner in lab.privileges()[1]} == {lab.roles["lab"].strip('"')}


@pytest.mark.slow
def test_a_colleague_who_does_not_own_the_views_runs_the_study_and_is_told_who_does(lab, capsys):
    assert studyrunner.run("toy", db=lab.url("guest"), workers=1).n_used.max() == 6
    assert f"only their owner, {lab.roles['lab']}" in capsys.readouterr().err
    studyrunner.register("toy", db=lab.url("lab"))
    assert lab.execute("SELECT count(verdict) FROM toy_results", "guest") == [(72,)]


@pytest.mark.slow
def test_a_missing_privilege_is_a_mistake_that_resuming_will_not_mend(lab):
    lab.execute("GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {reader}")
    refused = command("run", "toy", "--db", lab.url("reader"))
    assert (refused.returncode, "permission denied for table studies" in refused.stderr) == (2, True), refused.stderr
    assert "resume" not in refused.stderr
    assert PASSWORD not in refused.stderr


def test_a_first_release_database_gets_the_present_views_with_its_next_upgrade(add_migration):
    with closing(sqlite3.connect("saved.db")) as saved:
        saved.executescript((Path(__file__).parent / "saved/0001.sql").read_text(encoding="utf-8"))
        saved.executescript("UPDATE results SET estimate = estimate + 1e9")
    add_migration()
    where = {"n": 5, "size": "none", "method": "plain"}
    expected = studyrunner.results("toy", where=where, db="saved.db").estimate.sub(1e9).std()
    sql = "SELECT value FROM toy_summary WHERE (n, size, method, measure) = (5, 'none', 'plain', 'empirical_se')"
    assert rows(sql, "saved.db") == [(pytest.approx(expected, rel=1e-6),)]
