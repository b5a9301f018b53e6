"""Which edits to R code change a fingerprint."""

import os
import subprocess

import pytest

from studyrunner.study.provenance.fingerprint import fingerprint
from studyrunner.study.provenance.r_code import statements
from studyrunner.study.r import session

CODE = """\
library(stats)
SCALE <- 2
fit <- function(data, k = 1)
{
  x <- helper(data) +
    1
  if (k > 1)
    x <- x
  -1
  list(target = "a # b", raw = r"(")#)", estimate = x)
}
helper = function(x) x * SCALE
unused <- function() 3
"""


def parts(code):
    return fingerprint(["a.R:fit"], [], {"a.R": code.encode()}).parts


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE <- 2", '# It\'s "two".\nSCALE<-2 # here'),
        ("k = 1)\n{", "\n  k = 1) {\n\n"),
        ("+\n    1", "+ 1;"),
        ("1)\n    x <- x", "1) x <- x"),
        ("function() 3", "function() 4\nanother <- function() 5"),
        ("\n", "\r\n"),
    ],
)
def test_comments_layout_and_unused_functions_do_not_count(old, new):
    assert old in CODE
    assert parts(CODE.replace(old, new)) == parts(CODE)


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("SCALE <- 2", "SCALE <- 3", "SCALE"),
        ("x * SCALE", "x / SCALE", "helper"),
        ("a # b", "a # c", "fit"),
        ('")#)"', '")# )"', "fit"),
        ("x\n  -1", "x -1", "fit"),
        ("x <- x", "x < -x", "fit"),
        ("library(stats)", "library(MASS)", "the top level"),
    ],
)
def test_any_other_edit_is_found_in_its_part(old, new, part):
    before, after = parts(CODE), parts(CODE.replace(old, new))
    assert [name for name in before if before[name] != after.get(name)] == [f"{part} in a.R"]


def test_the_statements_of_real_code_are_those_that_r_finds(r):
    """The code is our own server, and every function of R's package stats as R writes it."""
    server = os.path.join(os.path.dirname(session.__file__), "serve.R")
    script = """dump(ls("package:stats"), "all.R", envir = asNamespace("stats"))
        invisible(file.append("all.R", commandArgs(TRUE)))
        for (x in parse("all.R")) writeLines(if (identical(x[[1]], quote(`<-`))) as.character(x[[2]]) else "")"""
    done = subprocess.run([session.rscript(), "-e", script, server], capture_output=True, text=True)
    with open("all.R", "rb") as file:
        names = [statement.name for statement in statements(file.read())]
    assert len(names) > 400
    assert names == done.stdout.splitlines()
