"""An exception, a time-out or a death fails only its own unit."""

import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import studyrunner
from studyrunner.errors import RunError
from tests.runner.support import command, edit, everything, rows, write, write_simple

BYSTANDER = 'other = "toy.py:fine"'


def draws(db):
    return (
        studyrunner.results("toy", where={"method": "other"}, db=db).set_index(["condition_id", "replication"]).p_value
    )


def failed(db):
    return set(rows("SELECT condition_id, replication FROM failures", db))


def test_failures_and_warnings_are_stored_grouped_and_can_be_replayed_and_retried(db, monkeypatch):
    body = """\
import warnings
if u > 0.7:
    warnings.warn(f"no convergence after {int(100 * u)} steps")
    warnings.warn(f"no convergence after {int(200 * u)} steps")
if u < 0.3 and "MENDED" not in os.environ:
    raise ValueError(f"singular at {u}\\0")
return fine(u)"""
    summary = studyrunner.run(write_simple(".", body, replications=20, extra=BYSTANDER), db=db, workers=1)
    u = draws(db)
    assert failed(db) == set(u[u < 0.3].index)
    assert summary.groupby("method").n_failed.sum().to_dict() == {"only": (u < 0.3).sum(), "other": 0}
    causes = studyrunner.failures("toy", db=db)
    assert causes[["kind", "category", "units"]].to_numpy().tolist() == [
        ["failure", "ValueError", (u < 0.3).sum()],
        ["warning", "UserWarning", (u > 0.7).sum()],
    ]
    first = causes.iloc[0]
    assert first.traceback.splitlines()[1].startswith(f'  File "{Path("toy.py").resolve()}"')  # none of our frames
    unit = {"condition": first.condition_id, "replication": first.replication, "db": db}
    with pytest.raises(ValueError, match="singular") as raised:
        studyrunner.replay("toy", save="data.pickle", **unit)
    assert raised.traceback[-1].name == "only"
    assert pickle.loads(Path("data.pickle").read_bytes()) == u[first.condition_id, first.replication]

    monkeypatch.setenv("MENDED", "1")
    assert studyrunner.resume(db=db).n_failed.sum() == (u < 0.3).sum()  # never redrawn unasked
    summary = studyrunner.resume(db=db, retry_failed=True, workers=1)
    assert (set(summary.n_used), failed(db)) == ({20}, set())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("deed", "category", "message"),
    [
        ("import ctypes; ctypes.string_at(0)", "WorkerDied", "SIGSEGV"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "WorkerDied", "memory runs out"),
        ("os._exit(3)", "WorkerDied", "status 3"),
        ("sum(range(10**15))", "Timeout", "time-out of 2 s"),  # never lets go of the interpreter
        ("raise SystemExit(1)", "SystemExit", "1"),
    ],
)
def test_a_death_or_a_hang_fails_only_its_unit(deed, category, message):
    body = f"if u < 0.02:\n    open('tries', 'a').write('.')\n    {deed}\nreturn fine(u)"
    studyrunner.run(write_simple(".", body, replications=50, extra=BYSTANDER), workers=2, timeout=2)
    u = draws(None)
    assert len(u) == 100
    assert failed(None) == set(u[u < 0.02].index) != set()
    (cause,) = studyrunner.failures("toy").itertuples()
    assert (cause.analysis, cause.category) == ("only", category)
    assert message in cause.message
    assert ("toy.py" in cause.traceback) == (message in ("SIGSEGV", "1"))
    assert len(Path("tries").read_text()) >= cause.units * (3 if category == "WorkerDied" else 1)


@pytest.mark.slow
def test_a_death_in_the_generator_fails_every_analysis_and_one_by_chance_fails_none():
    path = write_simple(
        ".",
        "if not os.path.exists('once'):\n    open('once', 'w')\n    os._exit(1)\nreturn fine(u)",
        replications=50,
        extra=BYSTANDER,
    )
    edit("toy.py", "return rng.random(),", "return (u := rng.random()) + (u < 0.02 and os.abort()),")
    studyrunner.run(path, workers=1)
    causes = studyrunner.failures("toy")
    assert list(causes.analysis) == ["only", "other"]
    assert set(causes.units) == {100 - len(draws(None))}
    assert set(causes.message) == {"While generating the data, its process died of SIGABRT"}


def test_a_typo_stops_the_run_at_once_and_mending_it_needs_no_option(db):
    path = write_simple(".", "return fine(uu)", replications=10**9, extra=BYSTANDER)
    with pytest.raises(RunError, match=r"(?s)return fine\(uu\).*NameError.*only failed in each"):
        studyrunner.run(path, db=db, workers=1)
    assert studyrunner.status("toy", db=db).state == "stopped"
    edit("toy.py", "uu", "u")
    edit("toy.py", '"t"', '"better"')
    assert set(studyrunner.run(path, db=db, replications=3, workers=1).n_failed) == {0}


def test_a_last_unit_that_fails_does_not_stop_a_resumed_run():
    path = write_simple(".", "return fine(u) if u > 0.3 else [][0]", replications=12, extra=BYSTANDER)
    studyrunner.run(path, workers=1)
    before, (condition, replication) = everything(None), min(failed(None))
    with closing(sqlite3.connect("studyrunner.db")) as plain, plain:
        for table in ("units", "failures"):
            unit = f"condition_id = {condition} AND replication = {replication} AND analysis_id = 1"
            plain.execute(f"DELETE FROM {table} WHERE {unit}")
    studyrunner.resume(workers=1)
    assert everything(None) == before


def test_one_analysis_that_never_works_does_not_stop_the_others():
    summary = studyrunner.run(write_simple(".", "raise ValueError", replications=30, extra=BYSTANDER), workers=1)
    assert summary.query("n == 1")[["measure", "n_used", "n_failed"]].to_numpy().tolist() == [
        ["failed", 0, 30],
        ["type_i_error", 30, 0],
    ]


@pytest.mark.slow
def test_a_run_in_which_everything_fails_stops_early_with_a_status():
    done = command("run", write_simple(".", "raise ValueError('no')", replications=10**9))
    assert (done.returncode, done.stdout) == (1, "")
    assert "ValueError: no" in done.stderr
    assert "studyrunner replay toy --condition 1 --replication 1" in command("failures", "toy").stdout


@pytest.mark.slow
def test_a_studys_prints_stay_out_of_the_table_and_its_libraries_use_one_thread():
    path = write(".")
    checks = "print('noise'); assert {p['num_threads'] for p in __import__('threadpoolctl').threadpool_info()} == {1}"
    edit("toy.py", "time.sleep(pause)", checks)
    edit("toy.py", "import math", "import math\nprint('noise')")
    done = command("run", path, "--format", "csv")
    assert done.stdout.startswith("n,size,shift,method,measure,value,mcse,n_used,n_failed\n5,none,0.0,plain,type_i")
    assert "noise" in done.stderr
    assert "noise" not in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "preparation",
    [
        "import slow_to_import",
        # Numba works out a function's types as it compiles, and here that takes two seconds.
        "import slow_to_compile; slow_to_compile.kernel()",
    ],
)
def test_importing_and_compiling_do_not_count_towards_a_time_out(preparation):
    Path("slow_to_import.py").write_text("import time\ntime.sleep(1)\nsum(range(10**8))  # lets no other thread run\n")
    Path("slow_to_compile.py").write_text(
        "import time, numba.extending\n"
        "def one(): pass\n"
        "@numba.extending.overload(one)\n"
        "def _():\n    time.sleep(2)\n    return lambda: 1\n"
        "kernel = numba.njit(lambda: one())\n"
    )
    # The first unit prepares and then hangs, which must still end; the next prepares again in a new process.
    body = f"""\
{preparation}
if not os.path.exists('hung'):
    open('hung', 'w')
    time.sleep(0.1)
    sum(range(10**15))
return fine(u)"""
    studyrunner.run(write_simple(".", body, replications=2), workers=1, timeout=1)
    assert Path("hung").exists()
    assert failed(None) == {(1, 1)}
