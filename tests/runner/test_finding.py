"""Which code a study's name stands for, and that the user is told."""

import shutil
from pathlib import Path

import pytest

import studyrunner
from studyrunner.engine.finding import find
from studyrunner.errors import UserError
from studyrunner.folders import bundled_studies
from tests.runner.support import CODE, DEFINITION, write


def found(name, db):
    said = []
    return find(name, db, said.append), said


@pytest.mark.parametrize("db", ["studyrunner.db", "out/results.db"])
def test_a_copied_project_reads_its_own_file(db):
    Path("old/out").mkdir(parents=True)
    studyrunner.register(write("old/code"), db=f"old/{db}")
    shutil.copytree("old", "new")
    study, said = found("toy", f"new/{db}")
    assert (study.path, said) == (Path("new/code/toy.toml").resolve(), [f"Reading {study.path}."])


def test_a_database_that_is_copied_alone_reads_the_file_where_it_was():
    studyrunner.register(write("old"), db="old/studyrunner.db")
    study, said = found("toy", shutil.copy("old/studyrunner.db", "."))
    assert (study.path, said) == (Path("old/toy.toml").resolve(), [f"Reading {study.path}."])


def test_register_runs_no_stored_code():
    studyrunner.register(write("study", code=CODE + "open('ran', 'w').close()"))
    shutil.rmtree("study")
    Path("ran").unlink()
    assert studyrunner.register("toy").total == 48
    assert not Path("ran").exists()


def test_a_stored_study_does_not_silently_stand_in_for_a_bundled_one():
    studyrunner.register(write("study", DEFINITION.replace('"toy"', '"quickstart"')))
    assert found("quickstart", None)[1][0].endswith("toy.toml, not the bundled study of that name.")
    shutil.rmtree("study")
    with pytest.raises(UserError, match=r"names a bundled study, and also one in.*resume quickstart"):
        studyrunner.run("quickstart")


def test_a_bundled_study_is_read_from_this_installation():
    old = shutil.copytree(bundled_studies()["quickstart"].parent, Path("old/studyrunner/studies"))
    studyrunner.register(old / "quickstart.toml")
    assert found("quickstart", None)[0].path == bundled_studies()["quickstart"]
