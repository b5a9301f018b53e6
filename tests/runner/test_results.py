"""Results read in bulk, beside the view that plain SQL reads."""

import csv
import json
from inspect import signature
from pathlib import Path

import pandas as pd
import pyarrow.parquet
import pytest

import studyrunner
from studyrunner.cli import querying
from studyrunner.errors import UserError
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


def test_a_query_read_in_chunks_keeps_each_value_as_it_is(db):
    studyrunner.register(write("."), db=db)
    query = f"SELECT 1 AS k, {2**53 + 1} AS x UNION ALL SELECT 2, NULL UNION ALL SELECT 3, 7 ORDER BY k"
    chunks = studyrunner.sql(query, db=db, chunksize=2)
    assert [chunk.x.tolist() for chunk in chunks] == [[2**53 + 1, None], [7]]
    (empty,) = studyrunner.sql("SELECT method FROM toy_results", db=db, chunksize=2)
    assert (list(empty), len(empty)) == (["method"], 0)
    with pytest.raises(UserError, match="chunksize is 0"):
        studyrunner.sql(query, db=db, chunksize=0)


def test_a_pivoted_summary_has_the_values_of_the_long_one_and_is_what_the_command_prints():
    ranked = CODE.replace('"kind": ["odd", "even", "odd"]', '"rank": [1, None, 2]')
    studyrunner.run(write(".", code=ranked), workers=1)
    long = studyrunner.summary("toy", by="rank", where={"measure": "bias"})
    wide = studyrunner.summary("toy", by="rank", where={"measure": "bias"}, pivot="method")
    assert list(wide) == ["rank", "measure", "plain", "half", "noisy"]
    assert wide.half.tolist() == long.value[long.method == "half"].tolist()
    options = "--by", "rank", "--where", "measure=bias", "--pivot", "method", "--format", "csv"
    printed = list(csv.DictReader(command("summary", "toy", *options).stdout.splitlines()))
    assert [(row["rank"], float(row["half"])) for row in printed] == list(zip(["1", "2", ""], wide.half, strict=True))


@pytest.mark.parametrize("entry", querying.app.registered_commands, ids=lambda entry: entry.callback.__name__)
def test_every_option_of_a_reading_command_is_a_keyword_of_its_function(entry):
    function = getattr(studyrunner, entry.callback.__name__)
    assert signature(entry.callback).parameters.keys() - {"format"} <= signature(function).parameters.keys()
