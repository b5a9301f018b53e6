import itertools
import re

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

import studyrunner
from studyrunner.report.ranking import rank

NAMES = ["a", "b", "c", "method"]


def cells(seed):
    frame = pd.DataFrame(itertools.product("xyz", "uv", "pqrs", "mn"), columns=NAMES)
    noise = np.random.default_rng(seed).normal(size=len(frame))
    return frame.assign(y=noise + 2 * (frame["a"] == "x") + (frame["b"] == "u") * (frame["method"] == "m"))


def ranked(frame):
    return rank(frame["y"], np.ones(len(frame)), {name: list(frame[name]) for name in NAMES})


def total(values):
    return np.sum((values - values.mean()) ** 2)


@pytest.mark.parametrize("excluded", ["a == ''", "a == 'x' and b == 'u' and c == 'p'"])
def test_shares_are_statsmodels_type_ii_sums_of_squares(excluded):
    frame = cells(1).query(f"not ({excluded})")
    expected = anova_lm(ols("y ~ (a + b + c + method) ** 2", frame).fit(), typ=2)["sum_sq"] / total(frame["y"])
    found = ranked(frame)
    shares = {":".join(term): share for term, share in found.shares.items()}
    assert shares | {"Residual": found.remainder} == pytest.approx(expected.to_dict())
    assert list(shares) == list(expected.drop("Residual").sort_values(ascending=False).index)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_where_a_pair_of_levels_never_occurs_shares_are_those_of_nested_models():
    frame = cells(2).query("not (a == 'x' and c == 'p')")
    terms = [term for size in (1, 2) for term in itertools.combinations(NAMES, size)]

    def residual(model):
        return ols("y ~ " + " + ".join(map(":".join, model)), frame).fit().ssr

    for term, share in ranked(frame).shares.items():
        others = [other for other in terms if not set(term) <= set(other)]
        assert share == pytest.approx((residual(others) - residual([*others, term])) / total(frame["y"]))


def test_factors_that_always_go_together_are_named_and_not_ranked():
    found = ranked(cells(3).query("(a == 'x' and b == 'u') or (a == 'y' and b == 'v')"))
    assert {("a",), ("b",), ("a", "b")} <= set(found.confounded)
    assert set(found.shares) == {("c",), ("method",), ("c", "method")}


def test_values_that_are_only_noise_have_a_noise_share_of_one():
    rng = np.random.default_rng(4)
    errors = rng.uniform(0.5, 2, 20_000)
    assert rank(rng.normal(0, errors), errors, {"a": list(range(4)) * 5000}).noise == pytest.approx(1, abs=0.04)


def test_values_that_do_not_vary_have_no_ranking():
    assert rank([0.3, 0.1 + 0.2], [0, 0], {"a": "xy"}) is None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_the_report_ranks_by_labels_as_statsmodels_does(known, tmp_path):
    studyrunner.report("known", tmp_path / "r.html", db=known)
    section = (tmp_path / "r.html").read_text(encoding="utf-8").split("<h2>What matters most")[1].split("<h2>")[0]
    rows = {
        part.split("<")[0]: re.findall(r"<tr><td>([^<]*?)\s*</td>.*?</span></span>([\d.]+)%", part, re.S)
        for part in section.split("<h3>")[1:]
    }
    assert rows["Hit rate"][0][0] == "Persons"
    bias = studyrunner.summary("known", where={"measure": "bias"}, db=known)
    with_pair, without = (
        ols(f"value ~ (C(n) + C(shift) + kind + method) ** 2 {less}", bias).fit().ssr
        for less in ("", "- C(shift):method")
    )
    assert dict(rows["Bias"])["shift × Method"] == f"{100 * (without - with_pair) / total(bias['value']):.1f}"
