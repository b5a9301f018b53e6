"""What pandas knows of rows and levels is kept: an index, a categorical's order, and the order of occasions."""

import numpy as np
import pandas as pd
import pytest

from studyrunner.cdm.data import check
from studyrunner.errors import UserError
from studyrunner.files.read import read
from tests.files.samples import sample

TABLE, Q = sample()
SHUFFLED = TABLE.sample(frac=1, random_state=1)


def test_an_integer_index_gives_the_ids(tmp_path):
    expected = list(map(str, SHUFFLED.index))
    assert check(SHUFFLED[Q.index], Q).ids.tolist() == expected
    assert check(SHUFFLED.rename(columns={"id": "code"}), Q).ids.tolist() == SHUFFLED["id"].tolist()
    SHUFFLED[Q.index].to_parquet(tmp_path / "r.parquet")
    Q.to_csv(tmp_path / "q.csv")
    assert read(tmp_path / "r.parquet", tmp_path / "q.csv").ids.tolist() == expected


def test_the_heading_of_the_ids_is_kept():
    frames = (TABLE, TABLE.rename(columns={"id": "Name"}), TABLE.set_index("id"), TABLE[Q.index])
    assert [check(frame, Q).id_name for frame in frames] == ["id", "Name", "id", ""]


def test_a_categoricals_first_level_is_the_reference(tmp_path):
    table = TABLE.assign(group=pd.Categorical(TABLE["group"], ["unused", "garçon", "fille"]))
    table.to_parquet(tmp_path / "r.parquet")
    Q.to_csv(tmp_path / "q.csv")
    for data in (
        check(table, Q, "group"),
        check(TABLE, Q, table["group"]),
        check(check(TABLE, Q), group=table["group"].array),
        read(tmp_path / "r.parquet", tmp_path / "q.csv", group="group"),
    ):
        assert (data.groups, data.group[:2].tolist()) == (("garçon", "fille"), [0, 1])
    assert check(table, Q, "group", reference="fille").groups[0] == "fille"


@pytest.mark.parametrize(
    ("responses", "group"),
    [
        (SHUFFLED, TABLE["group"]),
        (TABLE, SHUFFLED["group"]),
        (SHUFFLED.iloc[:55], TABLE["group"]),
        (TABLE.set_index("id"), SHUFFLED.set_index("id")["group"]),
        (TABLE, SHUFFLED.set_index("id")["group"]),
    ],
)
def test_a_series_is_matched_by_its_labels(responses, group):
    data = check(responses, Q, group)
    assert np.array(data.groups)[data.group].tolist() == responses["group"].tolist()


def test_a_series_with_other_labels_is_refused_and_its_values_are_taken():
    weight = pd.Series(np.arange(1.0, 61), range(100, 160))
    with pytest.raises(UserError, match="index of weight does not match"):
        check(SHUFFLED, Q, weight=weight)
    assert check(SHUFFLED, Q, weight=weight.to_numpy()).survey.weight[0] == pytest.approx(1 / 30.5)


@pytest.mark.parametrize(
    ("values", "option", "expected"),
    [
        (["2025-01-10", "2024-09-01"] * 30, "term", ("2024-09-01", "2025-01-10")),
        ([2024.5, 2024.25] * 30, "term", ("2024.25", "2024.5")),
        (pd.Categorical(["post", "pre"] * 30, ["pre", "post"], ordered=True), "term", ("pre", "post")),
        (["spring", "autumn"] * 30, "term=Autumn,spring", ("autumn", "spring")),
    ],
)
def test_occasions_come_in_the_order_of_time(values, option, expected):
    data = check(TABLE.assign(term=values), Q, occasion=option)
    assert (data.occasions, data.occasion[:2].tolist()) == (expected, [1, 0])


def test_an_order_must_list_every_occasion():
    with pytest.raises(UserError, match="also holds spring"):
        check(TABLE.assign(term=["spring", "autumn"] * 30), Q, occasion="term=autumn")
    assert check(TABLE.assign(term="spring"), Q, occasion="term=autumn,spring").occasions == ("spring",)
