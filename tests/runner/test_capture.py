"""A study that is defined in cells is written as a module that computes the same, in a form that only edits change."""

import itertools
import linecache
import os
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import studyrunner
from studyrunner.errors import UserError

NUMBERS = itertools.count()
DEFINE = """
import studyrunner
study = studyrunner.Study(name="s", seed=1, replications=2, generate="s.py:generate", analyses={"only": f})
"""


@pytest.fixture
def cells(monkeypatch):
    """Runs cells as IPython does: as `__main__`, with their text in `linecache` and in `_ih`."""
    main = type(sys)("__main__")
    main._ih = []
    monkeypatch.setitem(sys.modules, "__main__", main)

    def run(*texts):
        for text in texts:
            name = f"<cell {next(NUMBERS)}>"
            linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
            main._ih.append(text)
            exec(compile(text, name, "exec"), vars(main))
        return main

    return run


def written(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def captured(study):
    entry = tomllib.loads(study.write().read_text())["analyses"]["only"]
    return runpy.run_path("s_code.py")[entry.partition(":")[2]]


CASES = {
    "helpers": "import math\nK = 3\ndef g(x): return math.sqrt(x) * K\ndef f(x): return [g(v) for v in (x, 9)]",
    "recursion": "def even(n): return n == 0 or odd(n - 1)\ndef odd(n): return n > 0 and even(n - 1)\nf = even",
    "submodule": "import xml.dom.minidom\ndef f(x): return xml.dom.minidom.parseString(f'<a>{x}</a>').toxml()",
    "imported objects": "from scipy.special import ndtr\nfrom scipy.stats import norm\nfrom numpy import pi\n"
    "T = norm(1, 2)\ndef f(x): return ndtr(x) + norm.cdf(x) + T.cdf(x) + pi",
    "changed default": "N = 5\ndef f(x, n=N, *, m=[N]): return x + n + m[0]\nN = 6",
    "lambdas of one line": "a, f, c = (lambda x: x + 1), (lambda x: (lambda y: x * y)(7)), (lambda x: x - 1)",
    "inner lambda": "make = lambda k: lambda x: x * k\nf = make(3)",
    "loop": "FS = [lambda x, k=k: x + k for k in range(3)]\ndef f(x): return [g(x) for g in FS]",
    "closure": "import numpy as np\ndef make(w):\n    def f(x): return (w * x).tolist()\n    return f\n"
    "f = make(np.arange(3))",
    "recursive closure": "def make(k):\n    def g(n): return k if n == 0 else n * g(n - 1)\n    return g\nf = make(2)",
    "older definition": "def g(x): return 1\nold = g\ndef g(x): return 2\ndef f(x): return old(x), g(x)",
    "own decorator": "import functools\ndef twice(g):\n    @functools.wraps(g)\n    def h(x): return 2 * g(x)\n"
    "    return h\n@twice\ndef a(x): return x\ndef b(x): return x + 1\nb = twice(b)\ndef f(x): return a(x), b(x)",
    "library's decorator": "from functools import cache\n@cache\ndef g(x): return x + 1\ndef f(x): return g(x)\nf(1)",
    "registry": "R = {}\ndef add(g):\n    R[g.__name__] = g\n    return g\n@add\ndef a(x): return x\n"
    "def f(x): return [(k, g(x)) for k, g in R.items()]",
    "classes": "class A:\n    k = 1\n    def g(self): return self.k\nclass B(A):\n"
    "    def g(self): return super().g() + 1\nA.k = 10\nB0 = B()\ndef f(x): return B0.g(), isinstance(B0, A)",
    "records": "import dataclasses, enum, collections, typing\n@dataclasses.dataclass(frozen=True)\nclass D:\n"
    "    a: int = 2\nclass E(enum.Enum):\n    X = 1\nP = collections.namedtuple('P', 'u v', defaults=[3])\n"
    "class N(typing.NamedTuple):\n    w: float\nALL = D(5), E.X, P(1), N(0.5)\n"
    "def f(x): return ALL[0].a, D().a, ALL[1] is E.X, tuple(ALL[2]), P(0).v, ALL[3].w",
    "changed field": "import dataclasses, typing\nK = 1\n@dataclasses.dataclass\nclass D:\n    a: int = K\n"
    "    b: list = dataclasses.field(default_factory=list)\nclass N(typing.NamedTuple):\n    w: int = K\n"
    "K = 2\ndef f(x): return D().a, D().b, N().w",
    "numba": "import numba\nK = 2\n@numba.njit\ndef g(x): return K * x\ndef f(x): return g(x)",
    "marker": "MISSING = object()\ndef f(x, y=MISSING): return y is MISSING",
    "values": "import numpy as np\nV = [float('inf'), -0.0, 1j, b'a', {'b', 'a'}, range(3), np.float32(0.1), (1,), "
    "list(range(500)), 'é\"' * 900, np.array(['a', None]), np.eye(2, dtype='int8')]\n"
    "def f(x): return [sorted(v) if isinstance(v, set) else repr(v) for v in V]",
    "Q and q": "import numpy as np\nQ, q = np.ones(2), np.zeros(2)\ndef f(x): return Q.tolist(), q.tolist()",
    "partial": "from functools import partial\ndef g(a, x, *, k): return a, x, k\nf = partial(g, 1, k=(2, 3))",
    "annotations": "from __future__ import annotations\ndef f(x: Unknown) -> Other: return x",
}


@pytest.mark.parametrize("case", CASES)
def test_the_module_computes_what_the_cells_do_and_running_them_again_changes_nothing(cells, case):
    main = cells(CASES[case], DEFINE)
    assert captured(main.study)(4) == main.f(4)
    before = written()
    assert len({name.casefold() for name in before}) == len(before)
    cells(CASES[case], DEFINE).study.write()
    assert written() == before


def test_a_data_frame_keeps_its_types_and_only_its_own_rows(cells):
    main = cells(
        "import pandas as pd\n"
        "whole = pd.DataFrame({'name': ['Ann', 'Secret'], 'n': pd.array([None, 2]), 'x': [0.5, 1.0],\n"
        "    'kind': pd.Categorical(['b', 'a']), 'day': pd.to_datetime(['2020-01-01'] * 2)}, index=['p', 'q'])\n"
        "part = whole.head(1)\ndef f(x): return part",
        DEFINE,
    )
    pd.testing.assert_frame_equal(captured(main.study)(0), main.part)
    assert b"Ann" in written()["part.pickle"]
    assert b"Secret" not in b"".join(written().values())


def test_looking_at_a_fit_does_not_change_it(cells):
    main = cells(
        "import numpy as np\nfrom studyrunner import cdm\nq = np.tile(np.eye(2, dtype=int), (3, 1))\n"
        "y = cdm.simulate(cdm.draw_profiles(200, 2, rng=1), q, 0.2, 0.1, rng=2)",
        fitting := "pilot = cdm.fit(y, q)\ndef f(x): return pilot.loglik",
        DEFINE,
    )
    assert captured(main.study)(0) == main.pilot.loglik
    before = written()
    cells(fitting, "pilot.items, pilot.persons(), repr(pilot)").study.write()
    assert written() == before


def test_neither_the_process_nor_the_order_of_the_cells_shows(tmp_path):
    parts = [
        "import numpy as np\nNAMES = {'alpha', 'beta', 'gamma', 'delta'}\nW = np.arange(4.0)\n",
        "import pandas as pd\nTABLE = pd.DataFrame({'a': ['x', 'y'], 'b': [1, 2]})\n",
        "class Box:\n    size = 2\n",
        "def g(x): return W, NAMES, Box\n",
        "def f(x): return g(x), TABLE\n",
    ]
    found = []
    for seed, order in enumerate((parts, parts[::-1])):
        (folder := tmp_path / str(seed)).mkdir()
        (folder / "script.py").write_text("".join(order) + DEFINE + "study.write()")
        subprocess.run(
            [sys.executable, folder / "script.py"], env=os.environ | {"PYTHONHASHSEED": str(seed)}, check=True
        )
        found.append({name: content for name, content in written(folder).items() if name != "script.py"})
    assert found[0] == found[1]
    assert found[0].keys() == {"s.toml", "s_code.py", "NAMES.pickle", "TABLE.pickle", "W.npy"}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (
            "import sqlite3\nDB = sqlite3.connect(':memory:')\ndef f(x): return DB",
            "f: DB: A Connection cannot be saved",
        ),
        ("import numpy as np\nRNG = np.random.default_rng(1)\ndef f(x): return RNG", "RNG: It is or holds a random"),
        ("import random\nS = {'r': random.Random(1)}\ndef f(x): return S", "S: It is or holds a random"),
        ("import numpy as np\ndraw = np.random.default_rng().normal\ndef f(x): return draw()", "holds a random"),
        ("exec('def f(x): return x')", "no source for f"),
        ("def f(x): return later(x)", "uses later, which is not defined"),
        ("def f(x): return globals()['a']", r"calls globals\(\)"),
        ("def f(x): display(x)", "only IPython has"),
        ("L = []\nL.append(L)\ndef f(x): return L", "L: It contains itself"),
        ("import functools\ndef g(x): return x\nh = functools.cache(g)\ndef f(x): return h(x)", "Apply that with @"),
        ("def make():\n    class C: pass\n    return C\nK = make()\ndef f(x): return K", "has no global name"),
    ],
)
def test_what_cannot_be_captured_is_named(cells, cell, message):
    with pytest.raises(UserError, match=message):
        cells(cell, DEFINE).study.write()
    assert not written()


def test_a_study_does_not_quietly_keep_a_function_that_has_been_edited(cells):
    main = cells("def f(x, k=1): return x", DEFINE, "def f(x, k=1):\n    return x  # the same")
    main.study.write()
    for edited in ("def f(x, k=1): return -x", "def f(x, k=2): return x"):
        with pytest.raises(UserError, match="f has been edited since this Study was made"):
            cells(edited).study.write()


def test_a_script_that_is_edited_while_it_runs_is_refused():
    edit = "import pathlib\np = pathlib.Path(__file__)\np.write_text(p.read_text().replace('x + 1', 'x - 1', 1))\n"
    Path("script.py").write_text(f"def f(x): return x + 1\n{DEFINE}{edit}study.write()")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert "has been edited since it defined f" in done.stderr


def test_every_stored_variable_is_named_and_an_unused_one_is_removed(cells):
    main = cells(
        "import numpy as np\nscores, KEY, unused = np.ones(3), 'pw', 1\nPUPILS = ['Ann']\n"
        "def f(x, names=PUPILS): return scores, KEY",
        DEFINE,
    )
    told = []
    main.study.write(told.append)
    assert told == ["The study's code includes the values of KEY, PUPILS and scores, so the database stores them."]
    cells("def f(x): return KEY", DEFINE).study.write()
    assert written().keys() == {"s.toml", "s_code.py"}


def test_keys_pass_through_to_the_study_file(cells):
    main = cells(
        "import numpy as np, studyrunner\nfrom functools import partial\ndef fit(data, *, model): return 1\n"
        "study = studyrunner.Study(name='s', seed=np.int64(1), replications=2, generate='make.R:generate',\n"
        "    factors={'n': np.array([10, 20]), 'k': range(2)}, exclude=[{'n': 10, 'k': 0}], labels={'n': 'Persons'},\n"
        "    analyses={'a': partial(fit, model='dina'), 'b': {'call': fit, 'model': 'x', 'where': {'n': (10,)}}},\n"
        "    timeout=None)"
    )
    assert tomllib.loads(main.study.write().read_text()) == {
        "name": "s",
        "seed": 1,
        "replications": 2,
        "generate": "make.R:generate",
        "factors": {"n": [10, 20], "k": [0, 1]},
        "exclude": [{"n": 10, "k": 0}],
        "labels": {"n": "Persons"},
        "analyses": {
            "a": {"call": "s_code.py:fit", "model": "dina"},
            "b": {"call": "s_code.py:fit", "model": "x", "where": {"n": [10]}},
        },
    }
    with pytest.raises(UserError, match="factor is not a key"):
        studyrunner.Study(name="s", seed=1, replications=2, generate=np.mean, analyses={"a": np.mean}, factor={})


@pytest.mark.parametrize("name", ["s.toml", "s_code.py", "s_values/mine.npy"])
def test_a_users_own_file_is_never_overwritten(cells, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    with pytest.raises(UserError, match="is in the way"):
        cells("def f(x): return x", DEFINE).study.write()
    assert list(written().values()) == [b"mine"]
