"""A database that version 0.2.0 wrote.

`saved/half_run.sql` is a dump of that version's. The toy study, with its targets in a module that reads a CSV file, ran
for two replications. Then n = 20 and the analysis `both` left its file, and it was asked for five more, of which the
last three were taken out again. Its path is `/gone/project/code/toy.toml`.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

import studyrunner
from studyrunner.errors import UserError
from studyrunner.store.connection import migrate
from studyrunner.store.connection.address import locate, postgres_engine
from studyrunner.store.schema import VERSION_TABLE
from tests.runner.support import DEFINITION, edit, everything, rows, run

DUMP = (Path(__file__).parent / "saved/half_run.sql").read_text(encoding="utf-8")


def restore(db):
    """Returns the tables' rows as they were."""
    with closing(sqlite3.connect(":memory:" if "://" in db else db)) as saved:
        saved.executescript(DUMP)
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('sqlite_sequence', ?)"
        saved.row_factory = sqlite3.Row
        names = [name for (name,) in saved.execute(query, [VERSION_TABLE])]
        tables = {name: list(map(dict, saved.execute(f"SELECT * FROM {name}"))) for name in names}
    if "://" in db:
        with postgres_engine(locate(db)).begin() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(migrate.FOLDER))
            command.upgrade(config, "0001")
            schema = sa.MetaData()
            schema.reflect(connection)
            for table in (table for table in schema.sorted_tables if tables.get(table.name)):
                connection.execute(table.insert(), tables[table.name])
                if "id" in table.c:
                    connection.execute(sa.text(f"SELECT setval('{table.name}_id_seq', max(id)) FROM {table.name}"))
    return tables


def unpack(tables, folder):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "toy.toml").write_text(tables["studies"][0]["source"])
    for file in tables["files"]:
        Path(folder, file["path"]).write_bytes(file["content"])


def test_it_opens_whole_and_its_half_run_study_resumes(new_db):
    db, fresh = new_db(), new_db()
    tables = restore(db)
    assert studyrunner.status("toy", db=db).state == "partial"
    for name, before in tables.items():
        columns = [column for column in before[0] if column not in ("recipe", "views")]
        after = rows(f"SELECT {', '.join(columns)} FROM {name}", db)
        assert set(after) == {tuple(row[column] for column in columns) for row in before}, name
    assert rows("SELECT recipe FROM recipes ORDER BY id", db) == [(row["recipe"],) for row in tables["analyses"]]
    studyrunner.resume(db=db, workers=1)
    assert studyrunner.status("toy", db=db).state == "finished"
    unpack(tables, ".")
    Path("toy.toml").write_text(DEFINITION)  # what was hidden returns
    run(db, replications=7)
    run(fresh, replications=7)
    assert everything(db) == everything(fresh)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [("names.csv", "a", "x", "names.csv has changed"), ("toy.py", "ddof=1", "ddof=0", "z_test in toy.py has changed")],
)
def test_an_edit_made_before_the_upgrade_is_refused_in_the_project_beside_it(file, old, new, message):
    unpack(restore("studyrunner.db"), "code")
    edit(f"code/{file}", old, new)
    with pytest.raises(UserError, match=message):
        studyrunner.resume(workers=1)


@pytest.mark.slow
def test_the_new_tables_are_granted_as_the_old_ones_were(postgres):
    db = postgres.new_database()
    restore(db)
    schema = db.rpartition("%3D")[2]
    postgres.execute(f'CREATE ROLE "a: colleague"; GRANT SELECT, INSERT ON {schema}.analyses TO "a: colleague"')
    tests = [f"has_table_privilege('a: colleague', 'cells', '{kind}')" for kind in ("SELECT", "INSERT", "DELETE")]
    assert rows(f"SELECT {', '.join(tests)}", db) == [(True, True, False)]
