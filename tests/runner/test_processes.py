"""Studies that start processes of their own or run out of memory, and a task that fails on a worker."""

import sys

import pytest

import studyrunner
from studyrunner.engine.worker import process
from studyrunner.errors import RunError
from tests.runner.support import after_first_results, edit, run, write_simple

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="forks, and limits memory")]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_process_that_the_study_spawns_imports_the_stored_code(method, monkeypatch):
    body = f"""\
import multiprocessing
with multiprocessing.get_context({method!r}).Pool(1) as pool:
    return pool.apply(fine, [u]) | {{"u": u}}"""
    path = write_simple("study", body, replications=1)
    after_first_results(monkeypatch, lambda: edit("study/toy.py", '"p_value": u', '"p_value": u / 2'))
    studyrunner.run(path, workers=1)
    results = studyrunner.results("toy")
    assert (len(results), list(results.p_value)) == (2, list(results.u))


def test_a_forked_child_ends_as_it_would_in_a_script():
    body = """\
statuses = []
for deed in ("raise SystemExit(3)", "1 / 0", "pass"):
    if not (child := os.fork()):
        exec(deed)
        return fine(0.0)
    statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
return fine(u) | {"statuses": str(statuses)}"""
    write_simple(".", body)
    run()
    results = studyrunner.results("toy")
    assert (results.p_value.nunique(), set(results.statuses), studyrunner.status("toy").failed) == (
        12,
        {"[3, 1, 0]"},
        0,
    )


def test_memory_that_one_unit_leaves_full_fails_no_other():
    body = """\
import psutil, resource
if not HOARD:
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, resource.RLIM_INFINITY))
    HOARD.append(None)
while u < 0.02:
    HOARD.append(np.empty(2**21))
return fine(u + 0 * np.empty(2**22).size)"""
    write_simple(".", body, replications=50, extra='other = "toy.py:fine"')
    edit("toy.py", "def fine", "HOARD = []\ndef fine")
    run()
    draws = studyrunner.results("toy", where={"method": "other"}).p_value
    (cause,) = studyrunner.failures("toy").itertuples()
    assert cause.units == (draws < 0.02).sum() > 0
    assert "MemoryError" in cause.message
    assert "HOARD.append" in cause.traceback


def test_a_type_error_in_the_task_is_reported_as_itself(monkeypatch):
    write_simple(".", "return fine(u)")
    monkeypatch.setattr(process, "MAX_PREPARATION", None)
    edit("toy.py", "return fine(u)", "time.sleep(1)\n    return fine(u)")
    with pytest.raises(RunError, match=r"(?s)TypeError: '<' not supported.*The task failed on the worker"):
        run()
