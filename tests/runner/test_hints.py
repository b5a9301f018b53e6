"""A command that is printed for the user to type works on the database in use."""

import shlex

from studyrunner.store.connection import address
from tests.runner.support import command, run, write_simple


def test_printed_commands_name_the_database(capsys):
    write_simple(".", "assert u < 0.5\nreturn fine(u)")
    assert "studyrunner run toy --db 'my results.db'" in command("register", "toy.toml", "--db", "my results.db").stderr
    run("my results.db")
    failures = shlex.split(capsys.readouterr().err.split("`")[-2])
    replay = shlex.split(command(*failures[1:]).stdout.splitlines()[-1])
    assert "AssertionError" in command(*replay[1:]).stderr


def test_a_printed_command_has_no_password_and_leaves_out_the_default(monkeypatch):
    url = "postgresql://me:secret@server/studies?sslpassword=secret"
    assert (
        address.command(address.locate(url), "run", "toy") == "studyrunner run toy --db postgresql://me@server/studies"
    )
    monkeypatch.setenv("STUDYRUNNER_DB", url)
    assert address.command(address.locate(url), "run", "toy") == "studyrunner run toy"
