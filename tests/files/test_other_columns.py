import pickle

import pandas as pd
import pytest

from studyrunner.cdm.data import check
from studyrunner.files.read import read, read_new
from tests.files.samples import sample

TABLE, Q = sample()
TABLE = TABLE.assign(name=[f"Pupil {number}" for number in range(60)], age=11.0)


@pytest.mark.parametrize("long", [False, True])
def test_a_file_keeps_what_else_it_tells_of_each_person(tmp_path, long):
    table = TABLE.melt(["id", "group", "name", "age"], var_name="item").assign(seconds=range(360)) if long else TABLE
    table.to_csv(path := tmp_path / "responses.csv", index=False)
    Q.to_csv(tmp_path / "q.csv")
    for data in (
        read(path, tmp_path / "q.csv", group="group", ignore="age"),
        read_new(path, Q.to_numpy(), list(Q.index), list(Q.columns), ignore="age"),
    ):
        found = pickle.loads(pickle.dumps(data)).other_columns
        assert {name: cells.tolist() for name, cells in found.items()} == TABLE[["group", "name"]].to_dict("list")


def test_other_columns_follow_the_persons_who_are_kept():
    table = TABLE.copy()
    table.loc[1, Q.index] = pd.NA
    data = check(table, Q)
    table.loc[0, "name"] = "changed"
    assert data.other_columns["name"][:2].tolist() == ["Pupil 0", "Pupil 2"]
    assert set(data.other_columns["age"]) == {"11"}
