"""Run a study, copy its project, make one edit there, and ask for more. The edit is refused by name, or is harmless."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import studyrunner
from studyrunner.errors import UserError
from tests.runner.support import edit, everything

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="runs a shell script")]

DEFINITION = """\
name = "toy"
seed = 5
replications = 3
generate = "toy.py:generate"
files = ["listed.bin"]

[settings]
weights = { a = 1, b = 2 }
fill = 1
way = "median"

[factors]
n = [1, 2]

[analyses]
sums = "toy.py:sums"
"""

CODE = '''\
import functools
import importlib
import os
import runpy
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import on_path
import patches

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / "lib"))
import inserted

np.random.seed(3)
SPARE = np.random.rand(2)
OFFSET = np.random.rand()
BASE = 1
BASE = BASE + 1
DOUBLE = 2 * BASE
AT_IMPORT = float((HERE / "imported.txt").read_text())
UNUSED = 1
ENVIRONMENT = os.environ.copy()
TERMS = {"first": 71}


class Rule:
    pass


class Wide(Rule):
    def width(self):
        return 31


def by_median(u):
    return u + 41


def by_luck(u):
    return u + 51


def unused():
    return 61


def number(path):
    return float(Path(path).read_text())


@functools.cache
def outside(name):
    return number(Path(os.environ["TOY_DATA"], name))


def generate(rng, *, n):
    """Draw."""
    return rng.random() + number(HERE / f"q{n}.csv"), {"target": "t"}


def sums(u, *, weights, fill, way):
    this = sys.modules[__name__]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["sh", HERE / "script.sh", Path(folder, "out")], check=True)
        scripted = number(Path(folder, "out"))
    filled = np.full(1, fill)
    filled[0] = u
    terms = [
        *map(number, [HERE / "data" / "q.csv", HERE / "q.txt", HERE / "Q.CSV", HERE / "../q.csv", "relative.txt"]),
        *(number(path) for path in sorted(HERE.glob("parts/*"))),
        number(HERE / ".hidden"),
        number(HERE / "optional.txt") if (HERE / "optional.txt").exists() else 0,
        outside("real.csv"),
        scripted,
        float(subprocess.check_output("cat listed.*", shell=True)),
        float(subprocess.check_output("cat unseen.*", shell=True)),
        sqlite3.connect(HERE / "bank.sqlite").execute("PRAGMA user_version").fetchone()[0],
        runpy.run_path(str(HERE / "settings.py"))["LEVEL"],
        importlib.import_module("plug" + "in").value(),
        on_path.value(),
        inserted.value(),
        np.patched,
        OFFSET,
        DOUBLE,
        AT_IMPORT,
        getattr(this, "by_" + way)(u),
        getattr(this, "by_" + "luck")(u) if u % 1 < 0.3 else 0,
        sum(rule().width() for rule in Rule.__subclasses__()),
        next(iter(weights.values())),
        filled[0],
        float(os.environ.get("TOY_SCALE", 1)),
        float(os.getenv("TOY_UNSET", 1)),
        float(ENVIRONMENT.get("TOY_COPIED", 1)),
        float(subprocess.check_output(f"cd '{HERE}/shell' && sh inner.sh", shell=True)),
        TERMS["first"],
    ]
    return {"target": "t", "estimate": sum(terms)}


if __name__ == "__main__":
    print(number("summary.csv"))
'''

NUMBERS = ["data/q.csv", "q1.csv", "q2.csv", "q.txt", "Q.CSV", "../q.csv", "relative.txt", "parts/a", ".hidden"]
NUMBERS += ["imported.txt", "listed.bin", "unseen.bin", "../outside/real.csv"]
HELPER = "def value():\n    return 7\ndef spare():\n    return 8\n"
FILES = dict.fromkeys(NUMBERS, "7") | {
    "toy.toml": DEFINITION,
    "toy.py": CODE,
    "script.sh": 'echo 7 > "$1"',
    "shell/inner.sh": "echo 7",
    "summary.csv": "7",
    "settings.py": "LEVEL = 7",
    "patches.py": "import numpy\nnumpy.patched = 7",
    "plugin.py": HELPER,
    "lib/inserted.py": HELPER,
    "../path/on_path.py": HELPER,
    "notes.txt": "7",
}


def enter(root, patch):
    patch.chdir(root / "project")
    patch.syspath_prepend(root / "path")
    patch.setenv("TOY_DATA", str(root / "outside"))
    patch.setenv("TOY_SCALE", "1")
    patch.delenv("STUDYRUNNER_DB", raising=False)


def set_bank(version):
    import sqlite3

    bank = sqlite3.connect("bank.sqlite")
    bank.execute(f"PRAGMA user_version = {version}")
    bank.close()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The project after three replications, and all that an unedited one holds after four."""
    root = tmp_path_factory.mktemp("original")
    for name, text in FILES.items():
        (path := Path(os.path.normpath(root / "project" / name))).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        enter(root, patch)
        set_bank(7)
        studyrunner.run("toy.toml", workers=1)
        studyrunner.run("toy.toml", workers=1, replications=4, db=root / "longer.db")
        assert studyrunner.status("toy").failed == 0
    return root, everything(root / "longer.db")


@pytest.fixture
def after_four(original, tmp_path, monkeypatch):
    enter(shutil.copytree(original[0], tmp_path / "copy"), monkeypatch)
    return original[1]


def change(file, old="7", new="9"):
    return lambda patch: edit(file, old, new)


def add(file, text="9"):
    return lambda patch: Path(file).write_text(text)


def other_data(patch):
    patch.setenv("TOY_DATA", str(Path(shutil.copytree("../outside", "../other")).resolve()))


def other_helper(patch):
    Path("../first").mkdir()
    Path("../first/on_path.py").write_text(HELPER.replace("7", "9"))
    patch.syspath_prepend(Path("../first").resolve())


def both(*edits):
    return lambda patch: [each(patch) for each in edits]


DISAGREES = "sums disagrees in replication"
REFUSED = {
    "a path joined from parts": (change("data/q.csv"), "data/q.csv has changed"),
    "a formatted name": (change("q2.csv"), "q2.csv has changed"),
    "another suffix": (change("q.txt"), "q.txt has changed"),
    "upper case": (change("Q.CSV"), "Q.CSV has changed"),
    "the folder above": (change("../q.csv"), "copy/q.csv has changed"),
    "a script": (change("script.sh"), "script.sh has changed"),
    "a script after cd": (change("shell/inner.sh"), "shell/inner.sh has changed"),
    "a variable in a copy": (lambda patch: patch.setenv("TOY_COPIED", "2"), "TOY_COPIED has changed"),
    "a table that names more": (
        change("toy.py", ": 71}", ': 71, "other": lambda: unused()}'),
        "ones:\n  TERMS in toy.py has changed\nUndo",
    ),
    "a helper on sys.path": (change("lib/inserted.py"), "value in inserted.py has changed"),
    "a helper on PYTHONPATH": (change("../path/on_path.py"), "on_path.py has changed"),
    "an earlier draw": (change("toy.py", "rand(2)", "rand(3)"), DISAGREES),
    "getattr": (change("toy.py", "41", "42"), "by_median in toy.py has changed"),
    "a subclass": (change("toy.py", "31", "32"), "Wide in toy.py has changed"),
    "reordered assignments": (
        change("toy.py", "BASE = BASE + 1\nDOUBLE = 2 * BASE", "DOUBLE = 2 * BASE\nBASE = BASE + 1"),
        "the order of statements in toy.py has changed",
    ),
    "the order of keys": (change("toy.toml", "a = 1, b = 2", "b = 2, a = 1"), DISAGREES),
    "1 to 1.0": (change("toy.toml", "fill = 1", "fill = 1.0"), DISAGREES),
    "a variable": (lambda patch: patch.setenv("TOY_SCALE", "2"), "the variable TOY_SCALE has changed"),
    "a variable that was not set": (lambda patch: patch.setenv("TOY_UNSET", "2"), "TOY_UNSET has changed"),
    "a variable that is no longer set": (lambda patch: patch.delenv("TOY_SCALE"), "TOY_SCALE is not set"),
    "a cached outside file": (change("../outside/real.csv"), r"\$TOY_DATA/real.csv has changed"),
    "another outside folder": (both(other_data, change("../other/real.csv")), r"\$TOY_DATA/real.csv has changed"),
    "a helper that hides the first": (other_helper, "on_path.py has changed"),
    "a relative path": (change("relative.txt"), "relative.txt has changed"),
    "a hidden file": (change(".hidden"), r"\.hidden has changed"),
    "a file read at import": (change("imported.txt"), "imported.txt has changed"),
    "a listed file that another program reads": (change("listed.bin"), "listed.bin has changed"),
    "an unlisted one": (change("unseen.bin"), DISAGREES),
    "a deleted file": (lambda patch: Path("q.txt").unlink(), "q.txt is gone"),
    "a further match of a pattern": (add("parts/b"), DISAGREES),
    "a file that was optional": (add("optional.txt"), DISAGREES),
    "a SQLite file": (lambda patch: set_bank(9), "bank.sqlite has changed"),
    "a file run by runpy": (change("settings.py"), "settings.py has changed"),
    "a module imported by a computed name": (change("plugin.py"), "value in plugin.py has changed"),
    "a module imported for its effect": (change("patches.py"), "the top level in patches.py has changed"),
    "getattr in some replications only": (change("toy.py", "51", "52"), "by_luck in toy.py has changed"),
    "a new subclass": (
        change("toy.py", "def by_median", "class Odd(Rule):\n    width = lambda _: 1\ndef by_median"),
        DISAGREES,
    ),
    "a new function that hides a built-in": (change("toy.py", "def unused", "def sum"), "sum in toy.py has changed"),
}
HARMLESS = {
    "nothing": both(),
    "comments, docstrings and layout": both(
        change("toy.py", '"""Draw."""', "# Draw.\n"),
        change("toy.py", "(u, *, weights,", "(\n    u: float,\n    *,\n    weights,"),
        change("settings.py", "LEVEL = 7", "LEVEL=7  # seven"),
        change("../path/on_path.py", "return 7", "return (7)  # seven"),
        change("toy.toml", "[settings]", "# Settings.\n[settings]"),
    ),
    "unused functions and constants": both(
        change("toy.py", "61", "62"),
        change("toy.py", "UNUSED = 1", "import math\nUNUSED = math.sqrt(2)"),
        change("lib/inserted.py", "8"),
        change("../path/on_path.py", "8"),
        change("plugin.py", "8"),
    ),
    "files and variables that nothing reads, and data that have moved": both(
        change("notes.txt"), add("q3.csv"), lambda patch: patch.setenv("TOY_OTHER", "1"), other_data
    ),
    "a spelling that alters nothing": change("toy.toml", "b = 2", "b = 2.0"),
}


@pytest.mark.parametrize(("make", "message"), REFUSED.values(), ids=REFUSED)
def test_an_edit_that_alters_results_is_refused(make, message, after_four, monkeypatch):
    before = everything(None), studyrunner.sql("SELECT * FROM files").to_dict()
    make(monkeypatch)
    with pytest.raises(UserError, match=f"(?s)would not match.*{message}"):
        studyrunner.run("toy", workers=1, replications=4)
    assert (everything(None), studyrunner.sql("SELECT * FROM files").to_dict()) == before


@pytest.mark.parametrize("make", HARMLESS.values(), ids=HARMLESS)
def test_an_edit_that_cannot_alter_results_is_no_change(make, after_four, monkeypatch):
    make(monkeypatch)
    studyrunner.run("toy", workers=1, replications=4)
    assert everything(None) == after_four


def test_the_files_that_were_read_in_the_folder_are_stored_and_no_others(after_four):
    unread = {"toy.toml", "notes.txt", "unseen.bin", "summary.csv"}
    expected = {name for name in FILES if not name.startswith(".")} - unread | {"bank.sqlite"}
    assert set(studyrunner.sql("SELECT path FROM files").path) == expected
