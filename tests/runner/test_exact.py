"""Summaries of awkward results beside exact arithmetic, and their errors beside the spread of repeated studies."""

import itertools
from collections import Counter

import numpy as np
import pytest

import studyrunner
from studyrunner.store.queries.reading import open_study
from studyrunner.store.queries.summary import summary
from tests.runner import exact
from tests.runner.support import rows, write

REPLICATIONS = 12
DEFINITION = f"""\
name = "toy"
seed = 11
replications = {REPLICATIONS}
generate = "toy.py:generate"
factors = {{ world = {list(range(24))}, shift = [0, 1, 5] }}

[analyses]
wald = {{ call = "toy.py:analyse", columns = ["estimate", "se", "p_value"] }}
interval = {{ call = "toy.py:analyse", columns = ["estimate", "lower", "upper"] }}
score = {{ call = "toy.py:analyse", columns = ["statistic"] }}
"""
# A world has its own scale, an offset of up to 10⁹ times that, targets, truths, and rates of missing values.
CODE = """\
import numpy as np

def generate(rng, *, world, shift):
    own = np.random.default_rng(world)
    count, scale = own.choice([1, 1, 3, 5]), 10.0 ** own.integers(-20, 20)
    centres = scale * (10.0 ** (world % 4 * 3) + own.choice([0, 1, 1e6]) * own.normal(size=count) + shift)
    truth = np.where(own.random(count) < own.choice([0, 0.5, 1]), centres * own.choice([0, 0.5, 1]), np.nan)
    targets = {"target": list("abcde")[:count], "truth": truth, "side": rng.choice(["left", "right"], count)}
    if own.random() < 0.8:
        targets["is_null"] = rng.random(count) < 0.5
    return (targets["target"], centres, scale, own.choice([0, 0.1, 0.7])), targets

def analyse(data, rng, *, columns):
    targets, centres, scale, missing = data
    if rng.random() < missing / 4:
        raise ValueError
    estimate, se = rng.normal(centres, scale), centres + scale * rng.random(len(targets))
    found = {"estimate": estimate, "statistic": estimate, "lower": estimate - scale, "upper": estimate + scale}
    found |= {"se": np.abs(se), "p_value": rng.random(len(targets)) ** 4}
    for name, values in found.items():
        found[name] = np.where(rng.random(len(targets)) < missing, np.nan, values)
    found["estimate"][rng.random(len(targets)) < missing / 4] = np.inf
    found["se"][1:2] = found["p_value"][2:3] = np.nan
    return {"target": targets} | {name: found[name] for name in columns}
"""
COLUMNS = {"wald": {"estimate", "se", "p_value"}, "interval": {"estimate", "lower", "upper"}, "score": {"statistic"}}
EPSILON = np.finfo(float).eps


def test_every_measure_and_error_agrees_with_exact_arithmetic(db):
    studyrunner.run(write(".", DEFINITION, CODE), db=db, workers=1)
    failed = "SELECT condition_id, name FROM failures JOIN analyses ON analyses.id = analysis_id"
    known = {"columns": COLUMNS, "failures": Counter(rows(failed, db)), "tried": REPLICATIONS}
    seen = set()
    with open_study("toy", db) as study:
        results = [dict(row) for row in study.execute("SELECT * FROM toy_results").mappings()]
        for row in results:
            row["is_null"] = None if row["is_null"] is None else bool(row["is_null"])
        view = study.execute("SELECT * FROM toy_summary").all()
        cases = [(view, exact.summary(results, ["world", "shift"], 0.05, **known))]
        for by in (["world"], ["world", "target"], ["world", "side", "is_null"], ["world", "shift", "side", "target"]):
            cases.append((summary(study, by, alpha=0.2).rows, exact.summary(results, by, 0.2, **known)))
        where = {"side": ["left"], "target": ["a", "b", "d"], "shift": [0, 5]}
        kept = exact.summary(results, ["world"], 0.05, keep=lambda r: all(r[n] in where[n] for n in where), **known)
        cases.append((summary(study, ["world"], where).rows, kept))
    for table, expected in cases:
        found = {tuple(row[:-4]): tuple(row[-4:]) for row in table}
        assert (len(table), found.keys()) == (len(expected), expected.keys())
        for key, (value, mcse, *counts) in expected.items():
            # Rounding a number once, as in estimate − truth, moves it by EPSILON of its size. That is all the slack.
            slack = 4 * EPSILON * size(key, value, expected)
            wanted = [None if x is None else pytest.approx(x, rel=1e-10, abs=slack) for x in (value, mcse)]
            assert list(found[key]) == [*wanted, *counts], key
            seen.add(key[-1])
    assert len(seen) == 12


def size(key, value, expected):
    """Of the numbers that a measure is made from."""
    if key[-1] in ("bias", "empirical_se"):
        return max(abs(expected.get((*key[:-1], name), [0])[0] or 0) for name in ("rmse", "mean_estimate", key[-1]))
    return abs(value or 0)


def test_the_error_of_a_pool_is_the_spread_of_repeated_studies():
    """The conditions differ widely, and in which targets are null, so that their weights in the pool are random."""
    code = """\
def generate(rng, *, shift):
    targets = {"target": ["a", "b"], "truth": 1.0, "is_null": rng.random(2) < 0.6}
    return rng.normal(1 + shift) + rng.normal(size=2) / 2, targets

def analyse(x):
    return {"target": ["a", "b"], "estimate": x, "se": (1 + abs(x)) / 3, "p_value": 1 / (1 + x**4 * 3)}
"""
    definition = 'name = "toy"\nseed = 3\nreplications = 25\ngenerate = "toy.py:generate"\n'
    definition += f'factors = {{ repeat = {list(range(400))}, shift = [-1, 4] }}\nanalyses.z = "toy.py:analyse"\n'
    studyrunner.run(write(".", definition, code), workers=1)
    pooled = studyrunner.summary("toy", by="repeat").groupby("measure")
    ratios = np.sqrt(pooled.mcse.apply(lambda errors: (errors**2).mean())) / pooled.value.std()
    assert len(ratios) == 9
    assert ratios.to_dict() == pytest.approx(dict.fromkeys(ratios.index, 1), abs=3 / np.sqrt(2 * 400))


def test_a_spread_survives_any_offset_and_equal_numbers_have_none(db):
    code = """\
def generate(rng, *, offset, count, sd):
    return offset + 0.1 + sd * rng.normal(size=count), {"target": range(count)}

def analyse(x):
    return {"target": range(len(x)), "estimate": x}
"""
    factors = {"offset": [1e5, 1e8, 1e9, 1e12], "count": [1, 3], "sd": [0, 1]}
    definition = 'name = "toy"\nseed = 3\nreplications = 100\ngenerate = "toy.py:generate"\n'
    definition += 'analyses.z = "toy.py:analyse"\n[factors]\n' + "".join(f"{n} = {v}\n" for n, v in factors.items())
    found = studyrunner.run(write(".", definition, code), db=db, workers=1).set_index([*factors, "measure"])
    results = studyrunner.results("toy", db=db).set_index(list(factors)).sort_index()
    for cell in itertools.product(*factors.values()):
        offset, count, sd = cell
        expected = (results.estimate[cell] - (offset + 0.1)).std()
        spread, slack = found.loc[*cell, "empirical_se"], EPSILON * offset
        assert spread.value == pytest.approx(expected, rel=slack, abs=0)
        assert spread.mcse == pytest.approx(sd / np.sqrt(200 * count), rel=0.3, abs=slack)
