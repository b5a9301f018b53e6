"""The files and variables that a study reads: who is affected by each, what is stored, and what workers see."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import studyrunner
from studyrunner.errors import RunError, UserError
from tests.runner.servers import Dask
from tests.runner.support import after_first_results, edit, everything, rows, run, start, write, write_simple

pytestmark = pytest.mark.slow

HEAD = "import functools, os, subprocess\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
DEFINITION = """\
name = "toy"
seed = 5
replications = 4
generate = "toy.py:generate"
[factors]
n = [1, 2]
twin = ["a", "b"]
[analyses]
reads = "toy.py:reads"
blind = "toy.py:blind"
"""
CODE = f"""{HEAD}
def generate(rng, *, twin):
    return rng.random(), {{"target": "t"}}
def number(n):
    return float((HERE / f"q{{n}}.txt").read_text())
def reads(u, *, n):
    return {{"target": "t", "estimate": u, "number": number(n)}}
def blind(u):
    return {{"target": "t", "estimate": u}}
"""


def write_numbers(**numbers):
    for name, value in numbers.items():
        Path(f"{name}.txt").write_text(str(value))


def numbers(db=None):
    return set(rows("SELECT n, number FROM toy_results WHERE method = 'reads'", db))


def last_units(db=None):
    return rows("SELECT units FROM runs ORDER BY id DESC", db)[0][0]


def test_a_changed_file_affects_the_cells_that_used_it_even_through_a_cache(db):
    write(".", DEFINITION, CODE.replace("def number", "@functools.cache\ndef number"))
    write_numbers(q1=1, q2=2, q3=3)
    run(db)
    edit("toy.toml", "[1, 2]", "[1, 2, 3]")
    run(db)  # a new level with a file of its own is no change
    write_numbers(q2=20)
    with pytest.raises(UserError, match=r"(?s)q2.txt has changed.*results of reads and"):
        run(db)
    run(db, redo=True)
    assert (numbers(db), last_units(db)) == ({(1, 1), (2, 20), (3, 3)}, 8)


def test_a_hidden_condition_that_had_a_file_from_a_cache_is_refused_when_it_returns():
    write(".", DEFINITION, CODE.replace("def number", "@functools.cache\ndef number"))
    write_numbers(q1=1, q2=2)
    run()
    edit("toy.toml", '"a", "b"', '"a"')
    write_numbers(q2=20)
    run(redo=True)
    edit("toy.toml", '"a"', '"a", "b"')
    with pytest.raises(UserError, match=r"q2\.txt has changed"):
        run()


def test_a_cached_file_that_is_chosen_by_chance_affects_every_condition():
    code = CODE.replace("def number", "@functools.cache\ndef number").replace("number(n)}", "number(1 + (u < 0.3))}")
    write(".", DEFINITION.replace("= 4", "= 12"), code)
    write_numbers(q1=1, q2=2)
    run()
    write_numbers(q2=20)
    run(redo=True)
    assert ({number for _, number in numbers()}, last_units()) == ({1, 20}, 48)


def test_a_file_read_at_import_affects_only_the_analyses_that_use_its_value():
    write(".", DEFINITION, CODE.replace("number(n)}", "FIRST}") + "FIRST = number(1)\n")
    write_numbers(q1=1)
    run()
    write_numbers(q1=10)
    run(redo=True)
    assert (numbers(), last_units()) == ({(1, 10), (2, 10)}, 16)


@pytest.mark.parametrize(
    ("cap", "top", "computed"),
    [
        ("cap(n)", "@functools.cache\ndef cap(n):\n    return min([9, *read(f'cap{n}*')])", 18),
        ("CAP", "CAP = min([9, *read('cap*')])", 28),
    ],
    ids=["in a unit", "at import"],
)
def test_a_file_that_stored_units_did_not_read_is_a_change_though_a_sample_agrees(cap, top, computed):
    read = "def read(pattern):\n    return [float(path.read_text()) for path in HERE.glob(pattern)]\n"
    write(".", DEFINITION, CODE.replace("number(n)}", f"min(u, {cap})}}") + read + top)
    run()
    write_numbers(cap2=8)
    run()  # with nothing to add, which must not pass the file off as known
    with pytest.raises(UserError, match=r"(?s)cap2.txt was not read before.*results of reads and.*--accept"):
        run(replications=5)
    run(replications=5, accept_code_change=True)
    write_numbers(cap2b=7)
    run(replications=6, redo=True)
    assert last_units() == computed


def test_a_module_that_is_run_as_a_program_is_a_source():
    code = (
        CODE
        + """
import sys
@functools.cache
def number(n):
    return float(subprocess.check_output([sys.executable, "-S", "-m", "tool"], cwd=HERE))
"""
    )
    write(".", DEFINITION, code)
    Path("tool.py").write_text("print(1)")
    run()
    edit("tool.py", "1", "2")
    with pytest.raises(UserError, match=r"tool\.py has changed"):
        run()


def test_outside_data_are_read_through_a_cache_and_neither_they_nor_any_secret_is_stored(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/responses.csv").write_text("id,i1,i2\npupil-hunter2,1,0\nb,0,1\nc,1,1\n")
    (tmp_path / "data/q.csv").write_text("item,a\ni1,1\ni2,1\n")
    (tmp_path / "logins.py").write_text("PASSWORD = 'hunter2'")
    (tmp_path / "key").write_text("hunter2")
    Path(".env").write_text("hunter2")
    Path("linked.txt").symlink_to(tmp_path / "key")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TOY_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("TOY_TOKEN", "hunter2")
    monkeypatch.setenv("TOY_UNREAD", "1")
    code = """
import logins
from studyrunner.files.read import read
@functools.cache
def number(n):
    folder = Path(os.environ["TOY_DATA"])
    secrets = [os.environ["TOY_TOKEN"], logins.PASSWORD]
    secrets += [Path(name).read_text() for name in (".env", "linked.txt", "../key")]
    assert len(set(secrets)) == 1 and dict(os.environ) and {**os.environ} and os.environ.copy()
    return float(read(folder / "responses.csv", folder / "q.csv").responses.sum())
"""
    write(".", DEFINITION, CODE + code)
    run()
    assert numbers() == {(1, 4), (2, 4)}
    with closing(sqlite3.connect("studyrunner.db")) as plain:
        dump = "".join(plain.iterdump())
    assert [text for text in ("hunter2", b"hunter2".hex().upper(), "TOY_UNREAD") if text in dump] == []
    assert rows("SELECT path FROM files", None) == [("toy.py",)]
    edit(tmp_path / "data/responses.csv", "b,0", "b,1")
    with pytest.raises(UserError, match=r"\$TOY_DATA/responses.csv has changed"):
        run()


@pytest.mark.parametrize("path", ['HERE / f"q{n}.txt"', 'Path(f"q{n}.txt")'])
def test_an_edit_during_a_run_does_not_reach_it(path, monkeypatch, capsys):
    code = CODE.replace('HERE / f"q{n}.txt"', path).replace(
        "def blind(u):", "def blind(u):\n    open(HERE / 'log', 'a').write('.')"
    )
    write(".", DEFINITION, code)
    write_numbers(q1=1, q2=2)
    after_first_results(monkeypatch, lambda: (write_numbers(q1=10), edit("toy.py", ": u,", ": -u,")))
    run(workers=2)
    assert numbers() == {(1, 1), (2, 2)}  # q2.txt is first read after the edit
    assert studyrunner.results("toy").estimate.min() > 0
    assert len(Path("log").read_text()) >= 16
    said = capsys.readouterr().err
    assert "Storing q1.txt" in said
    assert "q1.txt has changed during the run" in said


def test_an_edit_during_a_run_to_a_file_that_is_not_stored_stops_it(monkeypatch):
    write("study", DEFINITION, CODE.replace('f"q{n}.txt"', '"../q1.txt"'))
    write_numbers(q1=1)
    after_first_results(monkeypatch, lambda: write_numbers(q1=10))
    with pytest.raises(RunError, match=r"q1\.txt has changed during the run"):
        studyrunner.run("study/toy.toml", workers=1)
    assert numbers() == {(1, 1)}


def test_what_was_observed_is_enough_to_resume_once_the_folder_is_gone(capsys):
    write("study", DEFINITION, CODE)
    write_numbers(**{"study/q1": 1, "study/q2": 2})
    studyrunner.run("study/toy.toml", workers=1)
    shutil.rmtree("study")
    studyrunner.run("toy", workers=1, replications=5)
    assert (numbers(), last_units(), studyrunner.status("toy").failed) == ({(1, 1), (2, 2)}, 8, 0)
    assert "The code stored in the database is about to run" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="runs a shell")
def test_a_studys_own_scratch_is_no_source():
    body = """\
import subprocess, tempfile
with open("log.csv", "a") as log:
    log.write("x")
np.save("u.npy", u)
subprocess.run(f"echo {u!r} > out.csv", shell=True, check=True)
with tempfile.NamedTemporaryFile("w") as file:
    print(float(np.load("u.npy")) + np.loadtxt("out.csv") + 0 * len(open("log.csv").read()), file=file, flush=True)
    return fine(float(open(file.name).read()) / 2)"""
    write_simple(".", body, extra='other = "toy.py:fine"')
    for replications in (2, 3, 4):
        run(replications=replications)
    by_method = studyrunner.results("toy").groupby("method").p_value.apply(list)
    assert (by_method.only, len(by_method.only)) == (by_method.other, 8)
    assert rows("SELECT path FROM files", None) == [("toy.py",)]


def test_a_worker_that_cannot_see_the_folder_is_sent_the_files_that_it_asks_for(tmp_path):
    """The folder is out of the worker's sight as it starts a process, which therefore works in a bare copy."""
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(
        "import os, pathlib\n"
        "for owner, name in [(os, 'listdir'), (pathlib.Path, 'read_bytes')]:\n"
        "    def hiding(path='.', real=getattr(owner, name)):\n"
        f"        return real(pathlib.Path('/nowhere') if str(path).startswith({str(Path.cwd())!r}) else path)\n"
        "    setattr(owner, name, hiding)\n"
    )
    code = f"""{CODE}
import numpy as np
opened = number
def number(n):
    return opened(n) if n == 1 else np.loadtxt(HERE / f"q{{n}}.txt") * float(os.environ["ONLY_THERE"])
"""
    write(".", DEFINITION, code)
    write_numbers(q1=1, q2=2)
    with Dask() as dask:
        path = os.pathsep.join([str(site), str(Path(studyrunner.__file__).parents[1])])
        dask.worker(environment={"PYTHONPATH": path, "ONLY_THERE": "1"})
        for replications in (4, 5):
            process = start("run", "toy.toml", "--scheduler", dask.address, "--replications", replications)
            said = process.communicate(timeout=120)[1]
            assert process.returncode == 0, said
    assert (numbers(), studyrunner.status("toy").failed, len(everything(None)["units"])) == ({(1, 1), (2, 2)}, 0, 40)


def test_a_function_with_a_probe_still_compiles_and_keeps_its_docstring():
    write_simple(".", "assert half.__doc__ == 'Halve.'\nreturn fine(half(u)) | {'u': u}", replications=2)
    edit(
        "toy.py",
        "def fine",
        "import numba\n@numba.njit(cache=True)\ndef half(u):\n    'Halve.'\n    return u / 2\ndef fine",
    )
    run()
    results = studyrunner.results("toy")
    assert (len(results), list(results.p_value)) == (4, list(results.u / 2))
    edit("toy.py", "u / 2", "u / 3")
    with pytest.raises(UserError, match=r"half in toy\.py has changed"):
        run()


def test_an_installed_package_that_the_study_file_names_counts_as_its_code(tmp_path, monkeypatch):
    package = tmp_path / "site-packages/my_lab"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "shares.py").write_text("SHARE = 0.5\nSPARE = 1")
    (package / "methods.py").write_text(
        "from .shares import SHARE\ndef half(u):\n    return {'target': 't', 'p_value': SHARE * u}"
    )
    monkeypatch.syspath_prepend(package.parent)
    write_simple(".", "return fine(u)", extra='half = "my_lab.methods:half"')
    run()
    edit(package / "shares.py", "SPARE = 1", "SPARE = 2")
    studyrunner.register("toy.toml")
    edit(package / "shares.py", "0.5", "0.25")
    with pytest.raises(UserError, match=r"(?s)my_lab/shares.py has changed.*results of half and"):
        run()
