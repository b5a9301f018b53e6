import os
import shutil

import pytest


@pytest.fixture(scope="session")
def r():
    if not shutil.which(os.environ.get("RSCRIPT", "Rscript")):
        pytest.skip("needs R: put Rscript on the path, or name it in RSCRIPT")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "a földer").mkdir()
    monkeypatch.chdir(tmp_path / "a földer")
    monkeypatch.delenv("STUDYRUNNER_DB", raising=False)
