"""A study defined in the cells of a real Jupyter kernel is run, interrupted, resumed, grown and guarded."""

import json
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import psutil
import pytest
from nbclient import NotebookClient

import studyrunner
from tests.runner.support import command, done, everything, rows

pytestmark = pytest.mark.slow

IMPORTS = "import time\nfrom functools import partial\nimport numpy as np\nimport pandas as pd\nimport studyrunner"
VALUES = 'SHIFTS = np.array([0.0, 0.5])\nITEMS = pd.DataFrame({"target": ["a", "b"], "sd": [1.0, 2.0]})'
HELPERS = """\
class Shrinkage:
    least = 0.5

def shrink(mean, by):
    return mean * max(by, Shrinkage.least)"""
FUNCTIONS = """\
def generate(rng, *, n):
    time.sleep(0.002)
    return rng.normal(SHIFTS, ITEMS["sd"], (n, 2)), {"target": ITEMS["target"], "truth": SHIFTS}

def average(data, *, by=1.0):
    return {"target": ITEMS["target"], "estimate": shrink(data.mean(axis=0), by)}"""
STUDY = """\
study = studyrunner.Study(
    name="means", seed=3, replications=10, factors={"n": [5, 20]}, generate=generate,
    analyses={"plain": average, "shrunk": partial(average, by=0.8)},
)"""
GROWN = STUDY.replace("[5, 20]", "[5, 20, 40]").replace(
    '"plain"', '"median": lambda data: {"target": ITEMS["target"], "estimate": np.median(data, axis=0)}, "plain"'
)
RUN = "studyrunner.run(study, workers=1)"


@contextmanager
def kernel():
    """A new kernel. Gives its client, and a function that runs a cell and returns the cell's outputs."""
    client = NotebookClient(nbformat.v4.new_notebook(), kernel_name="here", timeout=120, allow_errors=True)

    def execute(source, may_fail=False):
        client.nb.cells.append(cell := nbformat.v4.new_code_cell(source))
        outputs = client.execute_cell(cell, len(client.nb.cells) - 1).outputs
        assert may_fail or all(output.output_type != "error" for output in outputs), text(outputs)
        return outputs

    with client.setup_kernel():
        yield client, execute


def text(outputs):
    return "".join(output.get("text", "") + output.get("ename", "") + output.get("evalue", "") for output in outputs)


@pytest.fixture(autouse=True)
def _kernel_of_this_python(tmp_path, monkeypatch):
    (folder := tmp_path / "jupyter" / "kernels" / "here").mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (folder / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "here", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)


def test_a_notebook_runs_restarts_grows_and_is_refused_after_an_edit():
    with kernel() as (_, execute):
        for source in (IMPORTS, VALUES, HELPERS, FUNCTIONS, STUDY):
            execute(source)
        told = text(execute(RUN))
        assert "the values of ITEMS, SHIFTS and Shrinkage_least" in told
        assert "40 units computed" in told
        assert "<table" in execute("studyrunner.summary(study.name)")[-1].data["text/html"]
        shown = execute("studyrunner.plot(study.name, measure='rmse', x='n')")
        assert sum("image/png" in output.get("data", {}) for output in shown) == 1
    first = everything(None, "means")["results"]

    with kernel() as (_, execute):
        for source in (IMPORTS, FUNCTIONS, HELPERS, VALUES, STUDY, FUNCTIONS, HELPERS, VALUES):
            execute(source)
        told = text(execute(RUN))
        assert "nothing to compute" in told
        assert "edited" not in told
        execute(GROWN)
        assert "50 units computed" in text(execute(RUN))
        assert set(first) < set(everything(None, "means")["results"])

        for edit, cause, undo in [
            ("SHIFTS[1] = 0.6", "means_values/SHIFTS.npy has changed", VALUES),
            ("ITEMS.loc[0, 'sd'] = 3", "means_values/ITEMS.pickle has changed", VALUES),
            (HELPERS.replace("mean * max", "mean / max"), "shrink in means_code.py has changed", HELPERS),
            ("Shrinkage.least = 0.9", "Shrinkage in means_code.py has changed", HELPERS),
            (f"{FUNCTIONS.replace('.mean(', '.max(')}\n{GROWN}", "average in means_code.py has changed", FUNCTIONS),
        ]:
            execute(edit)
            told = text(execute(RUN, may_fail=True))
            assert "would not match the stored ones" in told
            assert cause in told
            execute(undo)
        assert done(None, "means") == 90


def test_interrupt_stops_a_run_and_a_terminal_resumes_it():
    with kernel() as (client, execute):
        for source in (IMPORTS, VALUES, HELPERS, FUNCTIONS, STUDY.replace("=10,", "=400,")):
            execute(source)
        process = psutil.Process(client.km.provisioner.pid)

        def interrupt():
            deadline = time.monotonic() + 60
            while not done(None, "means") and time.monotonic() < deadline:
                time.sleep(0.02)
            process.send_signal(2)

        (thread := threading.Thread(target=interrupt)).start()
        told = text(execute(RUN, may_fail=True))
        thread.join()
        assert "KeyboardInterrupt" in told
        assert "What was stored is safe" in told
        assert not psutil.wait_procs(process.children(recursive=True), timeout=5)[1]
        assert execute("studyrunner.status('means')")
        assert studyrunner.list_studies()["state"].tolist() == ["interrupted"]
        assert "nothing to compute" in text(execute("studyrunner.run(study, replications=1, where={'n': 5})"))
        execute("studyrunner.register(study)")
    for path in (*Path().glob("means.toml"), *Path().glob("means_code.py"), *Path("means_values").iterdir()):
        path.unlink()
    assert (resumed := command("run", "means", "--workers", 1)).returncode == 0, resumed.stderr
    assert done(None, "means") == 1600
    replayed = studyrunner.replay("means", condition=2, replication=400, analyses="shrunk")["estimate"].tolist()
    query = (
        "SELECT estimate FROM means_results WHERE n = 20 AND replication = 400 AND method = 'shrunk' ORDER BY target"
    )
    assert replayed == [estimate for (estimate,) in rows(query, None)]
