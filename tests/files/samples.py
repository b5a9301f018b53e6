"""A small data set that the tests save in many ways."""

import numpy as np
import pandas as pd

from studyrunner.files.read import read

HOSTILE = ["<script>alert(1)</script>", "=1+1", "a_b%", "$x$"]


def sample(persons=60):
    """A frame of id, group and six items with some missing cells, and its Q-matrix."""
    rng = np.random.default_rng(5)
    items = [f"E{number}" for number in range(1, 7)]
    answers = pd.DataFrame(rng.integers(0, 2, (persons, 6)), columns=items, dtype="Int64")
    answers = answers.mask(rng.random((persons, 6)) < 0.1)
    people = {"id": [f"{number:04}" for number in range(1, persons + 1)], "group": ["garçon", "fille"] * (persons // 2)}
    rows = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]]
    q = pd.DataFrame(rows, pd.Index(items, name="item"), ["add", "carry", "borrow"])
    return pd.concat([pd.DataFrame(people), answers], axis=1), q


def coded(table, q):
    return table[q.index].fillna(-1).to_numpy(dtype=int)


def reader(folder, usual_q):
    """A function that saves the texts of responses and of a Q-matrix in the folder, and reads them."""

    def written(responses, q=usual_q, **options):
        (folder / "r.csv").write_text(responses)
        (folder / "q.csv").write_text(q)
        return read(folder / "r.csv", folder / "q.csv", **options)

    return written
