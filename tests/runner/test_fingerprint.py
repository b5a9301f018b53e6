"""Which edits to a study's code count as a change."""

import pytest

from studyrunner.study.definition.code import collect
from studyrunner.study.provenance.fingerprint import fingerprint

FILES = {
    "main.py": '''\
import numpy as np
import helpers
from parts.deep import scale as rescale
from star import *

LIMIT = 3
TABLE = {}
TABLE["x"] = 1
UNUSED = 1


def generate(rng, n=2):
    """Draw."""
    from late import shift
    return helpers.centre(rescale(np.ones(LIMIT))) + shift() + starred() + TABLE["x"] + np.loadtxt("q.csv")


def other():
    return 7


if __name__ == "__main__":
    print(other())
''',
    "helpers.py": "def centre(x):\n    return x - mean(x)\ndef mean(x):\n    return 11\ndef spare():\n    return 12\n",
    "parts/deep.py": "from .base import BASE\ndef scale(x):\n    return BASE * x\n",
    "parts/base.py": "BASE = 13\n",
    "star.py": "def starred():\n    return 14\n",
    "late.py": "def shift():\n    return 15\n",
    "q.csv": "16\n",
}


def changed(tmp_path, old, new):
    assert sum(text.count(old) for text in FILES.values()) == 1
    prints = []
    for edit in (old, new):
        for path, text in (FILES | {"unrelated.py": ""}).items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).write_bytes(text.replace(old, edit).encode())
        files = collect(tmp_path, ["main"])
        assert files.keys() == FILES.keys()
        prints.append(fingerprint(["main.py:generate"], [], files).parts)
    return {name for name in prints[0] | prints[1] if prints[0].get(name) != prints[1].get(name)}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"""Draw."""', "# no docstring now"),
        ("np.ones(LIMIT)", "np.ones(\n        LIMIT,  # a comment\n    )"),
        ('TABLE["x"] = 1', "TABLE['x']=(1)\r"),
        ("(rng, n=2)", "(rng: object, n: int = 2) -> float"),
        ("def other():", "import math\nNEW = 2\ndef added():\n    return math.pi * NEW\ndef other():"),
        ("return 7", "return 8"),
        ("return 12", "return 0"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("LIMIT = 3\nTABLE = {}", "TABLE = {}\nLIMIT = 3"),
        ("print(other())", "pass"),
    ],
)
def test_what_cannot_alter_a_result_is_no_change(tmp_path, old, new):
    assert changed(tmp_path, old, new) == set()


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("n=2", "n=2.0", "generate in main.py"),
        ("LIMIT = 3", "LIMIT = 0", "LIMIT in main.py"),
        ('TABLE["x"] = 1', 'TABLE["x"] = 2', "the top level in main.py"),
        ("import numpy as np", "import cupy as np", "np in main.py"),
        ("return 11", "return 0", "mean in helpers.py"),
        ("BASE = 13", "BASE = 0", "BASE in parts/base.py"),
        ("return 14", "return 0", "starred in star.py"),
        ("return 15", "return 0", "shift in late.py"),
        ("UNUSED = 1", "ALIAS = TABLE\nUNUSED = TABLE.update(x=2)", "TABLE in main.py"),
        ("UNUSED = 1", "@helpers.centre\ndef registered():\n    pass", "the top level in main.py"),
    ],
)
def test_a_change_to_anything_reached_is_named(tmp_path, old, new, name):
    assert name in changed(tmp_path, old, new)


def test_a_function_that_ran_counts_with_what_it_names_though_nothing_names_it():
    files = {"main.py": b"A = 1\nB = 2\ndef entry(): pass\ndef hidden(): return A\ndef idle(): return B\n"}
    found = fingerprint(["main.py:entry"], ["hidden in main.py"], files)
    assert found.parts.keys() == {"entry in main.py", "hidden in main.py", "A in main.py"}
