"""What the examples in docstrings may use: the data of the first example in docs/python.md."""

import os

import numpy as np
import pytest

os.environ.pop("COLUMNS", None)  # it sets the width of printed tables, and parallel workers inherit one


@pytest.fixture(scope="session")
def example_names():
    from studyrunner import cdm

    q = np.tile([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1]], (4, 1))
    responses = cdm.simulate(cdm.draw_profiles(1000, 3, correlation=0.5, rng=1), q, guess=0.2, slip=0.1, rng=2)
    return {"cdm": cdm, "np": np, "q": q, "responses": responses, "fit": cdm.fit(responses, q)}


@pytest.fixture(autouse=True)
def names_for_doctests(request):
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        request.getfixturevalue("monkeypatch").chdir(folder)
        request.getfixturevalue("doctest_namespace").update(request.getfixturevalue("example_names"), folder=folder)
