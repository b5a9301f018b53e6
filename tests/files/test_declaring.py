"""Weights, counts, clusters, replicates, steps and levels reach `Data` alike from files, frames and arrays."""

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.cdm.data import check
from studyrunner.errors import UserError
from studyrunner.files.read import read
from tests.cdm.twins import simulated
from tests.files.samples import reader
from tests.shared import reference, shared

Q = "item,A,B\na,1,0\nb,0,1\nc,1,1\n"
SURVEY = "id,w,school,zone,half,r1,r2,a,b,c\n1,1,x,7,0,0,2,1,0,1\n"
SURVEY += "2,3,x,7,1,6,0,0,1,0\n3,0,y,9,0,0,0,1,1,1\n4,2,9,9,1,4,4,0,0,1\n"


@pytest.fixture
def files(tmp_path):
    return reader(tmp_path, Q)


def public(name, **options):
    return read(shared("data", name, "responses.csv"), shared("data", name, "q.csv"), **options)


def test_a_jackknife_doubles_one_half_of_each_zone(files):
    data = files(SURVEY, weight="w", cluster="school", jackknife="zone,half", missing=[9])
    assert data.ids.tolist() == ["1", "2", "4"]
    assert "Left out 1 person with a weight of 0." in data.notes
    assert data.survey.cluster.tolist() == [0, 0, 1]
    assert [weights.tolist() for weights in data.survey.replicate_weights()] == [[0, 3, 1], [0.5, 1.5, 2]]


def test_replicate_weights_are_found_by_a_pattern(files):
    survey = files(SURVEY, weight="w", replicate_weights="r*").survey
    assert [weights.tolist() for weights in survey.replicate_weights()] == [[0, 3, 2], [1, 0, 2]]
    assert survey.variance_factor == 0.5
    assert files(SURVEY, weight="w", replicate_weights="r", fay=0.5).survey.variance_factor == 2


def test_counts_and_whole_weights_equal_repeated_rows():
    responses, q, *_ = simulated(1, 300)
    counts = np.random.default_rng(1).integers(0, 4, 300)
    repeated = cdm.fit(responses.repeat(counts, axis=0), q)
    assert cdm.fit(responses, q, count=counts).loglik == repeated.loglik
    weighted = cdm.fit(responses, q, weight=counts).solution
    np.testing.assert_allclose(weighted.probabilities, repeated.solution.probabilities, atol=1e-4)


def test_an_unused_column_of_counts_is_refused_and_one_of_weights_is_named(files):
    text = "freq,weight,a,b,c\n5,1.5,1,0,1\n2,0.5,0,1,0\n"
    with pytest.raises(UserError, match=r"column freq looks like .* \(--count freq\).* \(--ignore freq\)"):
        files(text)
    assert len(files(text, count="freq").responses) == 7
    assert any("(--weight weight)" in note for note in files(text, ignore=["freq"]).notes)


def test_the_case_of_counted_patterns():
    data = read(shared("cases", "counts.csv"), shared("cases", "counts_q.csv"), count="freq")
    assert cdm.fit(data).items.loc[0, ["guess", "slip"]].tolist() == pytest.approx([0.1373, 0.1827], abs=0.0005)


WIDE, LONG = "id,a,b,c\n1,0,1,2\n2,2,0,\n3,1,1,0\n4,2,0,1\n", "id,item,score\n1,a,0\n1,b,1\n1,c,2\n2,a,2\n2,b,0\n"
LONG += "3,a,1\n3,b,1\n3,c,0\n4,a,2\n4,b,0\n4,c,1\n"
STEPS = "item,step,A,B\na,2,0,1\na,1,1,0\nb,1,0,1\nc,1,1,1\nc,2,1,1\n"


@pytest.mark.parametrize("responses", [WIDE, LONG])
@pytest.mark.parametrize("options", [{"q": STEPS}, {"partial_credit": True}])
def test_a_step_is_missing_until_it_is_reached(files, responses, options):
    data = files(responses, **options)
    assert data.items == ("a:1", "a:2", "b", "c:1", "c:2")
    assert data.responses.tolist() == [[0, -1, 1, 1, 1], [1, 1, 0, -1, -1], [1, 0, 1, 0, -1], [1, 1, 0, 1, 0]]
    assert data.q[:2].tolist() == ([[1, 0], [0, 1]] if "q" in options else [[1, 0], [1, 0]])
    assert data.steps.scores(data.responses).tolist() == [[0, 1, 2], [2, 0, -1], [1, 1, 0], [2, 0, 1]]


def test_a_long_file_gets_a_row_for_each_pupil_and_occasion(files):
    rows = [("7", "pre", "100"), ("7", "post", "111"), ("8", "post", "010"), ("8", "pre", "001")]
    lines = [f"{id},{time},{item},{x}\n" for id, time, answers in rows for item, x in zip("abc", answers, strict=True)]
    data = files("id,time,item,score\n" + "".join(lines), occasion="time")
    assert (data.ids.tolist(), data.occasions, data.notes) == (["7", "7", "8", "8"], ("pre", "post"), ())
    assert data.occasion.tolist() == [0, 1, 0, 1]
    assert data.responses.tolist() == [[1, 0, 0], [1, 1, 1], [0, 0, 1], [0, 1, 0]]


def test_levels_become_binary_attributes_in_a_chain():
    q = pd.DataFrame({"A": [1, 2, 0], "B": [0, 1, 1]}, index=list("abc"))
    data = check(pd.DataFrame(np.eye(3), columns=list("abc")), q, levels=True)
    assert data.attributes == ("A>=1", "A>=2", "B")
    assert data.levels.hierarchy == ((0, 1),)
    assert data.levels.highest(data.q).tolist() == q.to_numpy().tolist()


@pytest.mark.parametrize(
    ("responses", "options", "message"),
    [
        (WIDE, {}, "--partial-credit"),
        ("a,b,c\n1,0,1\n0,1,0\n", {"q": "item,A,B\na,2,0\nb,0,1\nc,1,1\n"}, "--levels"),
        (WIDE.replace("4,2", "4,3"), {"q": STEPS}, "line 5, column a: '3' is not a score from 0 to 2"),
        (WIDE.replace("4,2", "4,9"), {"partial_credit": True}, "nobody scored 3. If 9 stands for no answer"),
        (WIDE, {"q": STEPS.replace("a,2", "a,3")}, "the steps of a must be numbered"),
        (SURVEY.replace("2,3,x", "2,-3,x"), {"weight": "w"}, "line 3, column w: '-3' is no weight"),
        (SURVEY.replace("2,3,x", "2,3,"), {"cluster": "school"}, "line 3, column school: an empty cell is no cluster"),
        (SURVEY, {"jackknife": "zone,w"}, "must hold two values"),
        (SURVEY, {"weight": "w", "replicate_weights": "rep*"}, "no replicate weights whose names match"),
        (SURVEY, {"fay": 0.5}, "goes with replicate weights"),
    ],
)
def test_a_mistake_is_named(files, responses, options, message):
    with pytest.raises(UserError, match=message):
        files(responses, **options)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *(("sim_steps20", model) for model in ("dina", "gdina", "acdm")),
        ("sim_levels30", "dina"),
        ("sim_levels30", "gdina"),
    ],
)
def test_steps_and_levels_reach_gdinas_likelihood(name, model):
    fit = cdm.fit(public(name, levels=name == "sim_levels30"), model=model)
    theirs = reference(name, "models.csv", index_col="model").loc[model]
    assert fit.loglik > theirs.loglik - 0.001
    assert fit.n_parameters == theirs.n_parameters
