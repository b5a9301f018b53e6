"""The manual's commands and examples run as they are written, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import studyrunner
from studyrunner import cdm

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    return FENCE.findall(text(page))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if {"sh", "python"} & dict(blocks(page)).keys()], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    """Commands run in the page's order, and then its Python as one script."""
    if "r" in dict(blocks(page)) and not shutil.which(os.environ.get("RSCRIPT", "Rscript")):
        pytest.skip("needs R")
    folder = tmp_path / "a new földer"
    folder.mkdir()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment.pop("STUDYRUNNER_DB", None)

    def run(*command):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=600)
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr.decode(errors='replace')}"

    script = []
    for language, code in blocks(page):
        if named := re.match(r"# file: (\S+)\n", code):
            (folder / named[1]).write_text(code, encoding="utf-8")
        elif language == "sh":
            run("bash", "-euc", code)
        elif language == "python":
            script.append(code)
    if script:
        (folder / "examples_of_the_page.py").write_text("\n".join(script), encoding="utf-8")
        run(sys.executable, "examples_of_the_page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", text(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_python_reference_names_every_public_function():
    page = text(ROOT / "docs" / "python.md")
    names = [f"cdm.{name}" for name in cdm.__all__] + [f"studyrunner.{name}" for name in studyrunner.__all__]
    assert [name for name in names if f"`{name}" not in page] == []
