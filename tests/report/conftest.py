import shutil

import pytest

import studyrunner
from tests.report import journal

STUDY = r"""
name = "odd"
description = "<script>alert(1)</script> & <img src=x>"
seed = 1
replications = 20
generate = "odd.py:data"

[factors]
n = [10, 20, 40]
label = ["<script>alert(1)</script>", "=1+1", "a_b%", "$x$"]

[analyses]
"_$x^$" = "odd.py:test"
"=fragile" = { call = "odd.py:test", fails = true }

[published]
file = "published.csv"
source = "<b>Somebody</b>"

[[figures]]
title = "Power </h3> $x$"
measure = "power"
x = "n"
columns = "label"
baseline = { label = "a_b%" }
"""
# Of each four targets, n / 10 are rejected; under the label a_b%, none. So power is known exactly.
CODE = """
def data(rng, *, n, label):
    return (n, label), {"target": ["a", "b", "c", "d"], "is_null": [False] * 4}


def test(data, *, fails=False):
    n, label = data
    if fails and n == 40:
        raise ValueError("</td><script>alert(1)</script>")
    rejected = 0 if label == "a_b%" else n // 10
    return {"target": ["a", "b", "c", "d"], "p_value": [0.01] * rejected + [0.5] * (4 - rejected)}
"""


@pytest.fixture(scope="session")
def db(tmp_path_factory):
    """A finished study with hostile names and some failures. Its code is gone, as reading must not need it."""
    folder = tmp_path_factory.mktemp("study")
    published = "n,label,method,measure,value\n10,$x$,_$x^$,power,0.321\n"
    for name, text in (("odd.toml", STUDY), ("odd.py", CODE), ("published.csv", published)):
        (folder / name).write_text(text, encoding="utf-8")
    studyrunner.run(folder / "odd.toml", db=folder / "odd.db", workers=1, quiet=True)
    (folder / "odd.py").unlink()
    return folder / "odd.db"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def known(tmp_path_factory):
    """The database of the study in journal.py."""
    folder = tmp_path_factory.mktemp("known")
    (folder / "known.toml").write_text(journal.STUDY, encoding="utf-8")
    (folder / "known.py").write_text(journal.CODE, encoding="utf-8")
    studyrunner.run(folder / "known.toml", db=folder / "known.db", workers=1, quiet=True)
    return folder / "known.db"
