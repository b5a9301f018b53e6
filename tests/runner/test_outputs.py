"""What a study's functions may return, and what happens to the rest."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studyrunner.engine.schedule import Schedule
from studyrunner.study.definition.columns import OutputError
from studyrunner.study.replication.collect import Codes, Results, Targets
from studyrunner.study.replication.job import Piece
from studyrunner.study.replication.packet import Packet

TWO = {"target": ["a", "b"]}


def records(*outputs, generated=TWO, methods=("m",)):
    targets, strata = Targets(["n"]), Codes()
    results = Results("m", list(methods), targets)
    for replication, output in enumerate(outputs):
        results.add(output, targets.add(generated), 0, replication)
    block = results.block(strata)
    return [record for _, record in Packet(1, 0, [block], strata.entries, targets.labels.entries).records()]


@pytest.mark.parametrize(
    "output",
    [
        {"target": ["a", "b"], "p_value": [0.5, None], "note": ["x", None], "df": 2},
        {"target": np.array(["a", "b"]), "p_value": np.array([0.5, np.nan]), "note": ("x", np.nan), "df": np.int8(2)},
        {"target": ("a", "b"), "p_value": np.ma.array([0.5, 0.1], mask=[0, 1]), "note": ["x", None], "df": np.array(2)},
        pd.DataFrame({"target": ["a", "b"], "p_value": [0.5, None], "note": ["x", None], "df": 2}, index=[7, 3]),
        pd.DataFrame({"target": ["a", "b"], "p_value": [0.5, None], "note": ["x", None], "df": 2}).convert_dtypes(),
    ],
)
def test_lists_arrays_and_frames_give_the_same_rows(output):
    assert records(output) == [
        {"method": "m", "target": "a", "p_value": 0.5, "note": "x", "df": 2},
        {"method": "m", "target": "b", "df": 2},
    ]


def test_targets_are_matched_by_name_not_by_place():
    generated = {"target": range(3), "truth": [10, 11, 12], "is_null": np.array([1, 0, 0]), "kind": "same"}
    assert records({"target": np.array([2, 0]), "estimate": [2, 0]}, generated=generated) == [
        {"method": "m", "target": "2", "is_null": False, "kind": "same", "estimate": 2, "truth": 12},
        {"method": "m", "target": "0", "is_null": True, "kind": "same", "estimate": 0, "truth": 10},
    ]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.permutations("abc"), st.permutations("abc"), st.permutations("xxy"), st.integers(1, 3))))
def test_targets_methods_and_tags_may_change_between_replications(replications):
    targets, strata, expected = Targets(["n"]), Codes(), []
    results = Results("m", ["x", "y"], targets)
    for number, (generated, analysed, methods, count) in enumerate([("abc", "abc", "xxy", 3), *replications] * 2):
        rows = targets.add({"target": list(generated), "truth": np.arange(3) + number, "kind": list(methods)})
        results.add({"target": list(analysed[:count]), "method": list(methods[:count])}, rows, 0, number)
        for target, method in zip(analysed[:count], methods, strict=False):
            place = generated.index(target)
            expected.append({"method": method, "target": target, "kind": methods[place], "truth": place + number})
    packet = Packet(1, 0, [results.block(strata)], strata.entries, targets.labels.entries)
    assert [record for _, record in packet.records()] == expected


def test_a_column_that_comes_and_goes_is_missing_where_it_is_absent():
    found = records(*[{"target": "a", f"x{number % 2}": number} for number in range(3000)])
    assert found == [{"method": "m", "target": "a", f"x{number % 2}": number} for number in range(3000)]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (0.5, "returned a float"),
        ({"p_value": 0.5}, 'no column "target"'),
        ({"target": "c"}, "gave no target 'c'"),
        ({"target": ["a", "a"]}, "target twice"),
        (TWO | {"p_value": [0.1]}, "equally long"),
        (TWO | {"p_value": np.zeros((2, 2))}, r"shape \(2, 2\)"),
        (TWO | {"p_value": [0.1, 1.5]}, "p_value is 1.5"),
        (TWO | {"estimate": ["1", "2"]}, "holds text"),
        (TWO | {"estimate": np.array([1j, 2j])}, "complex cannot be stored"),
        (TWO | {"method": "other"}, "List it in the study file"),
        (TWO | {"verdict": ["x", 1]}, "both text and numbers"),
        (TWO | {"verdict": "a\0b"}, "NUL"),
        (TWO | {"fit": {"a": 1}}, "cannot be stored.*dict"),
        (TWO | {"seed": 2**60}, "too long"),
        (TWO | {"seed": 2**70}, "too long"),
        (TWO | {'x" FROM y; --': 1}, "cannot name a column"),
        (TWO | {"N": 1}, "share its name"),
        (TWO | {"truth": 1}, "views' own columns"),
    ],
)
def test_an_analysiss_wrong_output_is_named(output, message):
    with pytest.raises(OutputError, match=message):
        records(output)


@pytest.mark.parametrize(
    ("generated", "message"),
    [
        ({"target": ["a", "a"]}, "target twice"),
        ({"target": ["a", 1, "1"]}, "target twice"),
        ({"target": ["a", None]}, "target is missing"),
        (TWO | {"is_null": "yes"}, "is_null is 'yes'"),
        (TWO | {"n": 1}, "share its name"),
        (TWO | {"se": 1}, "views' own columns"),
        (TWO | {"rows": [[1], [2]]}, "cannot be stored.*list"),
        (TWO | {"a'b": 1}, "cannot name a column"),
    ],
)
def test_a_generators_wrong_output_is_named(generated, message):
    with pytest.raises(OutputError, match=message):
        records({"target": "a"}, generated=generated)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 150), min_size=1, max_size=5), st.integers(1, 40))
def test_a_plan_hands_out_each_replication_once_with_conditions_abreast(starts, size):
    plan = Schedule({place: [Piece(place, start, 151, ("a",))] for place, start in enumerate(starts)})
    reached = list(starts)
    while plan.remaining:
        for piece in plan.take(size):
            assert piece.start == reached[piece.condition]
            assert piece.start <= min(reached) * 1.125 + 1
            reached[piece.condition] = piece.stop
    assert reached == [151] * len(starts)
