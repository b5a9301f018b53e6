"""Results read in bulk, beside the view that plain SQL reads."""

import csv
import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet
import pytest

import studyrunner
from studyrunner.store.queries import results
from tests.files.commands import command
from tests.runner.support import CODE, DEFINITION, write

ODD = CODE.replace('"up" if value > 0 else "down"', "'a, \"b\"\\n' if value > 0 else None").replace(
    '"verdict": verdict}', '"verdict": verdict, "big": estimate > 0.5, "statistic": [np.inf, np.nan, -1e-300]}'
)
ORDER = "ORDER BY n, shift, replication, method <> 'plain', method, target"


@pytest.fixture
def grown(db, monkeypatch):
    """A study whose conditions are not stored in their order, with chunks that end within replications."""
    monkeypatch.setattr(results, "CHUNK", 50)
    for levels in ("[20]", "[5, 20]"):
        studyrunner.run(write(".", DEFINITION.replace("[5, 20]", levels), ODD), db=db, workers=1)
    return db


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def test_results_and_their_exports_are_the_rows_of_the_view(grown):
    view = studyrunner.sql(f"SELECT * FROM toy_results {ORDER}", db=grown)
    found, expected = studyrunner.results("toy", db=grown), cells(view)
    assert (list(found), cells(found)) == (list(view), expected)
    kinds = {"n": "int64", "is_null": "bool", "lower": "float64", "steps": "Int64", "big": "boolean"}
    assert {name: str(found[name].dtype) for name in kinds} == kinds

    for suffix in ("parquet", "json", "csv"):
        command("export", "toy", "-o", f"all.{suffix}", "--db", grown)
    assert pyarrow.parquet.read_table("all.parquet").to_pylist() == expected
    finite = cells(view.replace(float("inf"), None))  # JSON has no word for infinity
    assert json.loads(Path("all.json").read_text(encoding="utf-8")) == finite
    pd.testing.assert_frame_equal(pd.read_csv("all.csv", dtype=found.dtypes.to_dict()), found, rtol=1e-12, atol=0)

    where = {"method": "plain", "kind": "odd", "target": ["b", "c"], "size": "large"}
    kept = view.query("method == 'plain' and target == 'c' and size == 'large'")
    assert cells(studyrunner.results("toy", where=where, db=grown)) == cells(kept)
    assert studyrunner.results("toy", where={"kind": []}, db=grown).empty
    assert studyrunner.summary("toy", where={"target": []}, db=grown).query("measure != 'failed'").empty


def test_a_study_with_no_results_exports_its_columns():
    studyrunner.register(write("."))
    columns = list(studyrunner.sql("SELECT * FROM toy_results"))
    for suffix in ("parquet", "json", "csv"):
        command("export", "toy", "-o", f"none.{suffix}")
    assert list(studyrunner.results("toy")) == pyarrow.parquet.read_table("none.parquet").column_names == columns
    assert list(csv.reader(Path("none.csv").read_text(encoding="utf-8").splitlines())) == [columns]
    assert json.loads(Path("none.json").read_text(encoding="utf-8")) == []
