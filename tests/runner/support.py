"""A small study with a bit of everything, and ways to run the command and to read all that a study has stored."""

import subprocess
import sys
from pathlib import Path

import studyrunner
from studyrunner.engine.reporter import Reporter
from studyrunner.errors import RunError, UserError
from studyrunner.store.queries import adhoc
from studyrunner.store.queries.reading import open_study

COMMAND = [sys.executable, "-m", "studyrunner"]

DEFINITION = """\
name = "toy"
seed = 5
replications = 6
generate = "toy.py:generate"

[settings]
sd = 1.0
pause = 0

[factors]
n = [5, 20]
effect = [{ size = "none", shift = 0.0 }, { size = "large", shift = 0.8 }]

[analyses]
plain = "toy.py:z_test"
both = { call = "toy.py:shrunk", methods = ["half", "noisy"] }
"""

CODE = """\
import math
import time
import warnings

import numpy as np

TARGETS = ["a", "b", "c"]


def generate(rng, *, n, shift, sd, pause):
    time.sleep(pause)
    truth = np.array([0, shift, shift])
    columns = {"target": TARGETS, "truth": truth, "is_null": truth == 0, "kind": ["odd", "even", "odd"]}
    return rng.normal(truth, sd, (n, 3)), columns


def z_test(data, rng):
    estimate, se = data.mean(axis=0), data.std(axis=0, ddof=1) / math.sqrt(len(data))
    p = [math.erfc(abs(z) / math.sqrt(2)) for z in estimate / se]
    verdict = ["up" if value > 0 else "down" for value in estimate]
    return {"target": TARGETS, "estimate": estimate, "se": se, "p_value": p, "verdict": verdict}


def shrunk(data, rng, *, methods):
    luck = rng.random()
    if luck < 0.1:
        raise ArithmeticError(f"bad luck of {luck}")
    if luck > 0.8:
        warnings.warn(f"no convergence after {int(100 * luck)} steps", stacklevel=1)
    mean = data.mean(axis=0)
    estimate = np.concatenate([mean / 2, mean + rng.normal(size=3)])
    return {"method": np.repeat(methods, 3), "target": TARGETS * 2, "estimate": estimate, "steps": int(100 * luck)}
"""


def write(folder, definition=DEFINITION, code=CODE):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "toy.py").write_text(code, encoding="utf-8")
    Path(folder, "toy.toml").write_text(definition, encoding="utf-8")
    return Path(folder, "toy.toml")


def write_simple(folder, body, *, replications=6, extra=""):
    """A study of one target whose analysis `only` has this body. Its data are a uniform number, `u`."""
    definition = f'name = "toy"\nseed = 5\nreplications = {replications}\ngenerate = "toy.py:generate"\n'
    definition += f'[factors]\nn = [1, 2]\n[analyses]\nonly = "toy.py:only"\n{extra}'
    code = "import os, signal, time\nimport numpy as np\n\n"
    code += 'def generate(rng, *, n):\n    return rng.random(), {"target": "t", "is_null": True}\n\n'
    code += 'def fine(u):\n    return {"target": "t", "p_value": u}\n\n'
    code += "def only(u, rng, *, n):\n" + "".join(f"    {line}\n" for line in body.splitlines())
    return write(folder, definition, code)


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


def run(db=None, **options):
    return studyrunner.run("toy.toml", db=db, **{"workers": 1} | options)


def after_first_results(monkeypatch, action):
    """Have a run in this process do something once it has stored its first packet."""
    actions, advance = [action], Reporter.advance
    monkeypatch.setattr(Reporter, "advance", lambda *args: (advance(*args), actions and actions.pop()()))


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


def start(*arguments):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, process_group=0, **pipes)


def rows(sql, db):
    with adhoc.query(sql, db) as (_, found):
        return list(found)


def done(db, name="toy"):
    """How many units are stored; None before the study is."""
    try:
        with open_study(name, db) as study:
            return study.progress().done
    except (UserError, RunError):
        return None


def everything(db, name="toy"):
    """The results, marks, failures and warnings, free of ids, so that they compare across databases."""
    with open_study(name, db) as study:
        names = ", ".join(sorted(set(study.result_columns) - {"condition_id"}))
        stored = {"results": rows(f"SELECT {names} FROM {name}_results", db)}
        for table, columns in {"units": "", "failures": ", category, message", "warnings": ", message"}.items():
            stored[table] = rows(
                f"SELECT c.key, a.name, replication{columns} FROM {table} JOIN conditions c ON c.id = condition_id "
                f"JOIN analyses a ON a.id = analysis_id WHERE c.study_id = {study.id}",
                db,
            )
    return {
        table: sorted(found, key=lambda row: [(v is None, 0 if v is None else v) for v in row])
        for table, found in stored.items()
    }
