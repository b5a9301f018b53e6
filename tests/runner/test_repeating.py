"""Units are computed again: the first at once, and stored ones before more are added."""

import copy
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import studyrunner
from studyrunner.errors import UserError
from studyrunner.study.replication.agreement import differences, loose, strict
from studyrunner.study.replication.replicate import _own_copy as own_copy
from tests.runner.support import command, done, edit, everything, rows, run, write, write_simple

slow = pytest.mark.slow


def execute(sql):
    with closing(sqlite3.connect("studyrunner.db")) as plain, plain:
        plain.execute(sql)


@slow
def test_a_few_units_are_recomputed_when_nothing_differs_and_each_condition_when_a_byte_does():
    write_simple(".", "open('calls', 'a').write(f'{n} ')\ntime.sleep(0.11)\nreturn fine(u)", replications=1)
    edit("toy.toml", "[1, 2]", str(list(range(1, 7))))

    def calls(replications):
        Path("calls").write_text("")
        run(replications=replications, where={"n": 1} if replications > 1 else None)
        return list(map(int, Path("calls").read_text().split()))

    assert sorted(calls(1)) == [1, 1, 2, 3, 4, 5, 6]
    assert len(calls(2)) == 2
    assert calls(2) == []
    edit("toy.py", "def fine", "# A comment.\ndef fine")
    assert set(calls(3)) == {1, 2, 3, 4, 5, 6}


@slow
def test_an_edit_that_no_digest_shows_is_refused_even_with_nothing_to_add():
    write_simple(".", "return fine(u) | {'kind': type(n).__name__}")
    run()
    edit("toy.toml", "[1, 2]", "[1, 2.0]")
    with pytest.raises(UserError, match="was 'int' and is now 'float'"):
        run()


@slow
def test_a_stored_unit_that_now_runs_out_of_time_is_no_disagreement():
    write_simple(".", "time.sleep(99 * (n == 1 and os.path.exists('busy')))\nreturn fine(u)", replications=1)
    run()
    Path("busy").touch()
    edit("toy.py", "def fine", "# A comment.\ndef fine")
    run(replications=2, where={"n": 2}, timeout=1)
    assert (done(None), studyrunner.status("toy").failed) == (3, 0)


@slow
def test_a_check_that_can_recompute_nothing_has_not_passed():
    write_simple(".", "return fine(u)")
    run()
    edit("toy.toml", "[1, 2]", "[3]")
    edit("toy.py", "return fine(u)", "return fine(u / 2)")
    with pytest.raises(UserError, match=r"cannot be checked.*no longer has"):
        run(accept_code_change=True)
    assert done(None) == 12


@slow
def test_an_edit_accepted_while_a_condition_was_hidden_is_checked_when_it_returns():
    write_simple(".", "return fine(u)")
    run()
    edit("toy.toml", "[1, 2]", "[1]")
    edit("toy.py", "return fine(u)", "return fine(u / n)")
    run(accept_code_change=True)
    edit("toy.toml", "[1]", "[1, 2]")
    with pytest.raises(UserError, match="disagrees in replication 1 of n=2"):
        run(accept_code_change=True)


@slow
def test_columns_that_differ_by_themselves_are_left_out_and_hide_no_change(capsys):
    columns = "{'seconds': time.perf_counter(), 'process': os.getpid(), 'day': os.path.getsize('day')}"
    write_simple(".", f"return fine(u) | {columns}")
    edit("toy.toml", "seed = 5", 'seed = 5\nunrepeatable = ["day"]')
    Path("day").write_text("1")
    run()
    assert "seconds of only differs" in capsys.readouterr().err
    Path("day").write_text("12")
    run(replications=7)
    edit("toy.py", "fine(u) |", "fine(1 * u) |")
    run(replications=8, accept_code_change=True)
    edit("toy.py", "1 * u", "np.random.default_rng().random()")
    with pytest.raises(UserError, match="p_value of only for t was"):
        run(replications=9, accept_code_change=True)
    assert done(None) == 16


@slow
def test_a_study_that_is_never_the_same_twice_goes_on_but_no_edit_of_it_can_be_accepted(capsys):
    write_simple(".", "return fine(np.random.default_rng().random()) | {'size': n}")
    run()
    assert "p_value of only differs" in capsys.readouterr().err
    run(replications=7)
    edit("toy.py", ".random())", ".random() / 2)")
    with pytest.raises(UserError, match=r"cannot be checked.*differ each time.*in p_value"):
        run(accept_code_change=True)
    assert done(None) == 14


@slow
@pytest.mark.parametrize(
    ("top", "value", "cause", "stored"),
    [
        ("RNG = np.random.default_rng(1)", "RNG.random()", "RNG in toy.py keeps a random generator", 0),
        # The first unit draws nothing, so computing it twice shows nothing.
        (
            "import random\ndef draw(r=random.Random(1)): return r.random()",
            "draw() if n == 2 else u",
            "draw in toy.py keeps",
            1,
        ),
        ("import itertools\nCOUNT = itertools.count(2)", "1 / next(COUNT)", "another p_value.*carries something", 0),
    ],
)
def test_state_that_is_kept_between_calls_is_refused_with_the_cause(top, value, cause, stored):
    write_simple(".", f"return fine({value})")
    edit("toy.py", "def fine", f"{top}\ndef fine")
    with pytest.raises(UserError, match=cause):
        run()
    assert done(None) == stored


@slow
def test_a_column_that_an_own_measure_uses_is_guarded_like_a_standard_one():
    write_simple(".", "return fine(u) | {'hits': next(COUNT)}")
    edit("toy.py", "def fine", "import itertools\nCOUNT = itertools.count()\ndef fine")
    edit("toy.toml", "[analyses]", '[measures]\nrate = { mean = "hits" }\n\n[analyses]')
    with pytest.raises(UserError, match=r"another hits.*carries something"):
        run()
    edit("toy.py", "next(COUNT)", "np.random.default_rng().random()")
    run()
    edit("toy.py", "fine(u) |", "fine(1 * u) |")
    with pytest.raises(UserError, match="differ each time they are computed, in hits"):
        run(replications=9, accept_code_change=True)


@slow
def test_a_kept_generator_that_each_unit_seeds_anew_is_allowed():
    write_simple(".", "RNG.seed(rng.integers(2**32))\nreturn fine(RNG.rand())")
    edit("toy.py", "def fine", "import weakref\nDEAD = weakref.proxy(set())\nRNG = np.random.RandomState(1)\ndef fine")
    run()
    assert studyrunner.results("toy").p_value.nunique() == 12


@slow
def test_another_processors_rounding_is_no_change_but_an_edit_as_small_is(monkeypatch):
    write_simple(".", "return fine(u)")
    run()
    edit("toy.py", "return fine(u)", "return fine(u + 2e-4 * (u < 0.9))")
    with pytest.raises(UserError, match="disagrees"):
        run(accept_code_change=True)
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    write_simple(".", "return fine(u)")
    edit("toy.py", "def fine", "def unused(): pass\ndef fine")
    execute("UPDATE results SET p_value = p_value + 2e-4")
    run(replications=7)
    execute("UPDATE results SET p_value = p_value + 5e-3")
    with pytest.raises(UserError, match=r"(?s)disagrees.*no file or variable shows why"):
        run(replications=8)
    assert done(None) == 14


@pytest.mark.parametrize(
    ("old", "new", "agree"), [(0.01, 0.0102, True), (1e-5, 2e-5, False), (900, 900.2, True), (np.inf, 1, False)]
)
def test_the_allowance_for_rounding_follows_the_size_of_a_column(old, new, agree):
    before, after = ({("m", "t"): {"x": value}} for value in (old, new))
    assert (differences(before, after, loose([before])) == {}) is agree
    assert differences(before, after, strict).keys() == {"x"}


def test_the_last_analysis_too_gets_a_copy_of_a_matrix_that_the_module_holds():
    code = """\
import numpy as np
X = np.arange(6.0).reshape(3, 2)
def generate(rng):
    return (X, rng.random()), {"target": "t"}
def mean(data):
    return {"target": "t", "estimate": data[0].mean()}
def centre(data):
    x, _ = data
    x -= x.mean()
    return mean(data)
"""
    definition = 'name = "toy"\nseed = 1\nreplications = 9\ngenerate = "toy.py:generate"\n'
    write(".", definition + 'analyses = { plain = "toy.py:mean", centred = "toy.py:centre" }', code)
    run()
    assert set(rows("SELECT method, estimate FROM toy_results", None)) == {("plain", 2.5), ("centred", 0)}


def test_a_copy_is_deepcopys_whichever_way_it_is_made():
    matrix, lists = np.asfortranarray(np.eye(2)), np.array([[1], [2, 3]], dtype=object)
    assert own_copy(matrix).strides == own_copy((matrix,))[0].strides == copy.deepcopy(matrix).strides
    assert not np.shares_memory(own_copy((1, matrix))[1], matrix)
    assert not np.shares_memory(own_copy((matrix, np.ones(1)))[0], matrix)
    assert own_copy(lists)[0] is not lists[0]
    assert own_copy((matrix, lists))[1][0] is not lists[0]
    first, second = own_copy((matrix, matrix))
    assert first is second is not matrix


@slow
def test_redo_asks_before_it_deletes_what_it_will_not_compute_again():
    write_simple(".", "return fine(u)")
    run()
    before = everything(None)
    edit("toy.py", "return fine(u)", "return fine(u / 2)")
    edit("toy.toml", "[1, 2]", "[1]")
    with pytest.raises(UserError, match=r"deletes 12 units of only.* not compute 8 .*yes=True"):
        run(redo=True, replications=4)
    arguments = "run", "toy.toml", "--redo", "--workers", 1
    declined = command(*arguments, input="n\n")
    assert (declined.returncode, "not compute 6 of them" in declined.stderr) == (2, True)
    assert everything(None) == before
    assert command(*arguments, input="y\n").returncode == 0
    assert rows("SELECT count(*) FROM units", None) == [(6,)]
