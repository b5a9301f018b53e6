import pytest

from tests.runner.servers import Postgres, postgres_programs


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "a folder").mkdir()
    monkeypatch.chdir(tmp_path / "a folder")
    monkeypatch.delenv("STUDYRUNNER_DB", raising=False)


@pytest.fixture(scope="session")
def postgres():
    if not postgres_programs():
        pytest.skip("needs Postgres's initdb, which is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def new_db(request, tmp_path):
    """Makes empty databases, of each kind in turn."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database
    paths = (str(tmp_path / f"odd name #{number}?.db") for number in range(100))
    return lambda: next(paths)


@pytest.fixture
def db(new_db):
    return new_db()
