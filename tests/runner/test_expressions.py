"""The expressions of own measures: their values in every database, what is refused, and what users are told."""

import itertools
import json
import math
import random
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import studyrunner
from studyrunner.errors import UserError
from studyrunner.store.queries.reading import open_study
from studyrunner.store.sql.expressions import Compiler
from studyrunner.store.sql.student import critical_value
from studyrunner.study.definition.expressions import MAX_DEPTH, parse
from tests.runner.support import command, edit, rows, run, write, write_simple

HEAD = 'name = "toy"\nseed = 1\nreplications = 3\ngenerate = "toy.py:generate"\nanalyses.only = "toy.py:analyse"\n'
TEXTS = ["plain", "'); DROP TABLE results; --", 'a:b %s %(x)s 5% \\: "\\', "__[POSTCOMPILE_x] ? $1 {0}\té漢😀", ""]
NUMBERS = [0.0, 1.0, -2.5, 7.0, 1e-200, 1e50, 1e200, math.inf, -math.inf, None]
AWKWARD = f"""\
from itertools import product
inf = float("inf")
A, B = zip(*product({NUMBERS}, repeat=2))
TEXTS, TARGETS = {TEXTS!r} * 20, range(100)

def generate(rng, **levels):
    return 0, {{"target": TARGETS, "label": TEXTS, "is_null": [True, False] * 50}}

def analyse(_):
    flags = [True, False, None, True] * 25
    return {{"target": TARGETS, "a": A, "b": B, "whole": [1, 2, 0, 7, None] * 20, "flag": flags, "word": TEXTS}}
"""


def write_awkward(measures):
    lines = "".join(f"'{name}' = {{ {entry} }}\n" for name, entry in measures.items())
    return write(".", f"{HEAD}factors.lambda = [2]\n[measures]\n{lines}", AWKWARD)


def quoted(expression):
    return json.dumps(expression, ensure_ascii=False)


def finite(function):
    """A function of numbers, with the manual's rules for those that are missing, huge or tiny."""

    def guarded(*numbers):
        try:
            return None if any(x is None or abs(x) >= 1e60 for x in numbers) else function(*numbers)
        except (ZeroDivisionError, ValueError, OverflowError):
            return None

    return guarded


def known(function):
    return lambda *values: None if None in values else function(*values)


def tiny(x):
    return x if abs(x) > 1e-50 else 0


OPERATIONS = {
    "{} + {}": finite(lambda x, y: x + y),
    "{} - {}": finite(lambda x, y: x - y),
    "{} * {}": finite(lambda x, y: tiny(x) * tiny(y)),
    "{} / {}": finite(lambda x, y: tiny(x) / tiny(y)),
    "{} ** 2": finite(lambda x: tiny(x) ** 2),
    "{} ** 0.5": finite(lambda x: 0 * math.sqrt(x) + math.sqrt(tiny(x))),
    "sqrt({})": finite(math.sqrt),
    "log({})": finite(math.log),
    "exp({})": finite(math.exp),
    "floor({})": finite(math.floor),
    "-{}": known(lambda x: -x),
    "abs({})": known(abs),
    "min({}, {})": known(min),
    "max({}, {})": known(max),
    "{} < {}": known(lambda x, y: x < y),
    "{} != {}": known(lambda x, y: x != y),
    "{} in [0, 1, -2.5]": known(lambda x: x in (0, 1, -2.5)),
    "not {}": known(lambda x: not x),
    "{} is None": lambda x: x is None,
    "{} and {}": lambda x, y: False if 0 in (x, y) else None if None in (x, y) else True,
    "{} or {}": lambda x, y: True if x or y else None if None in (x, y) else False,
    "{} if {} else {}": lambda x, test, y: None if test is None else x if test else y,
}
LEAVES = {name: lambda row, name=name: row[name] for name in ("a", "b", "whole", "flag", "is_null")}
LEAVES |= {"0": lambda _: 0, "2": lambda _: 2, "True": lambda _: True, "column('lambda')": lambda _: 2}


def random_expression(chooser, depth):
    """Its text, and a function that gives its value in a row."""
    if not depth:
        return chooser.choice(list(LEAVES.items()))
    form, function = chooser.choice(list(OPERATIONS.items()))
    texts, parts = zip(*(random_expression(chooser, depth - 1) for _ in range(form.count("{}"))), strict=True)
    return f"({form.format(*texts)})", lambda row: function(*(part(row) for part in parts))


def test_random_expressions_of_awkward_values_agree_with_python(db):
    studyrunner.run(write_awkward({"m": 'mean = "a"'}), db=db, workers=1, replications=1)
    chooser = random.Random(1)
    with open_study("toy", db) as study:
        compiler, connection = Compiler(study.columns), study.database.connection
        names = ["a", "b", "whole", "flag", "is_null"]
        sources = ", ".join(map(study.columns.source, names))
        tables = "results r JOIN strata s ON s.id = r.stratum_id CROSS JOIN (SELECT 2 AS factor_0) c"
        for depth in [1] * 150 + [2] * 250:
            text, function = random_expression(chooser, depth)
            sql = compiler.number(parse(text)).value
            for value, *row in connection.exec_driver_sql(f"SELECT {sql}, {sources} FROM {tables}"):
                expected = function(dict(zip(names, row, strict=True)))
                if value != expected:
                    assert value == pytest.approx(expected, rel=1e-12, abs=1e-49), (text, row)


def hostile_measures():
    """Each text matches a fifth of the targets, as an extra column and as a tag."""
    measures = {f"text{k}": f"mean = {quoted(f'word == {text!r}')}" for k, text in enumerate(TEXTS)}
    measures["tags"] = f"mean = {quoted(f'label not in {TEXTS[1:3]!r}')}"
    measures["filtered"] = f"median = 'whole / 2', where = {quoted(f'word == {TEXTS[1]!r} or label == {TEXTS[2]!r}')}"
    return measures | {"größe": "sd = \"column('lambda') * whole\", where = 'flag'"}


def test_hostile_text_stays_text(db):
    found = studyrunner.run(write_awkward(hostile_measures()), db=db, workers=1)
    expected = dict.fromkeys([f"text{k}" for k in range(5)], 0.2) | {"tags": 0.6, "filtered": 0.5}
    expected["größe"] = np.std([2, 4, 0, 14] * 30, ddof=1)
    assert dict(zip(found.measure, found.value, strict=True)) == pytest.approx(expected)
    assert dict(rows("SELECT measure, value FROM toy_summary", db)) == pytest.approx(expected)
    assert not found.n_failed[found.measure == "größe"].any(), "a value that a target never has is no failure"
    for text in TEXTS:
        assert len(studyrunner.results("toy", where={"word": text, "label !=": []}, db=db)) == 60
        assert len(studyrunner.results("toy", where={"word !=": text, "a <": math.inf}, db=db)) == 192


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 shell")
def test_the_shell_and_duckdb_read_own_measures_and_times():
    write_awkward(hostile_measures() | {"sums": "mean = 'exp(-abs(a)) + log(b) + min(a, 1) ** 2 + (a is None)'"})
    edit("toy.py", '"a": A', '"estimate": A, "se": 1, "df": 3, "a": A')
    edit("toy.py", '"label"', '"truth": -2, "label"')
    run()
    (extension,) = Path(str(files("duckdb_extension_sqlite_scanner"))).rglob("*.duckdb_extension")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
        duck.load_extension(str(extension))
        duck.execute("ATTACH 'studyrunner.db' AS studies (TYPE sqlite); USE studies")
        for sql in ("SELECT * FROM toy_summary ORDER BY measure", "SELECT * FROM toy_seconds"):
            printed = subprocess.run(["sqlite3", "-json", "studyrunner.db", sql], capture_output=True, check=True)
            expected = pd.DataFrame(rows(sql, None))
            for found in ([list(row.values()) for row in json.loads(printed.stdout)], duck.sql(sql).fetchall()):
                # Every replication is alike, so that an error is zero but for the rounding of a sum.
                pd.testing.assert_frame_equal(pd.DataFrame(found).drop(columns=4), expected.drop(columns=4))


def test_the_deepest_expressions_that_are_allowed_can_be_summarised(db):
    measures = {}
    for k, form in enumerate(["2 / ({})", "b or ({})", "1 if b else ({})", "0.5 < ({})"]):
        text = f"word == {TEXTS[1]!r}" if k else "a > 0"
        for _ in range(MAX_DEPTH - 1):
            text = form.format(text)
        for statistic in ("sd", "median"):
            measures[f"{statistic}{k}"] = f"{statistic} = {quoted(text)}, where = {quoted(text)}"
    measures["long"] = f"mean = '{' + '.join(['whole'] * 60)}'"
    too_long = {"nested": 'mean = "min(1, min(1, min(1, min(1, min(1, word == label == word == word)))))"'}
    found = studyrunner.run(write_awkward(measures | too_long), db=db, workers=1, replications=1)
    assert found.measure.tolist() == list(measures)
    assert found.attrs["notes"][0].startswith("The measure nested cannot be computed: it would make")
    assert len(rows("SELECT * FROM toy_summary", db)) == len(measures)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("""m = { mean = "__import__('os').getcwd()" }""", "is not allowed in a measure"),
        ('m = { mean = "a); DROP TABLE results; --" }', "is not an expression"),
        ('m = { mean = "(SELECT 1)" }', "is not an expression"),
        ('m = { mean = "a.real" }', "is not allowed"),
        ('m = { mean = "[x for x in a]" }', "is not allowed"),
        ("""m = { mean = "f'{a}'" }""", "is not allowed"),
        ('m = { mean = "a // 2" }', "is not allowed"),
        ('m = { mean = "1e999" }', "is not allowed"),
        (r"""m = { mean = "a == '\\0'" }""", "is not allowed"),
        ('m = { mean = "9 ** 9 ** 9" }', "an exponent must be"),
        (f'm = {{ mean = "{"-" * 400}a" }}', "it nests more than"),
        (f'm = {{ mean = "{"(" * 9000}" }}', "the limit is 500"),
        ('m = { mean = "a", where = "a = 1" }', "measures.m: where: 'a = 1' is not an expression"),
        ('m = { mean = "a", where = { n = 1 } }', "must be an expression in quotes"),
        ('"x\'; --" = { mean = "a" }', "letters, digits and underscores"),
        ('bias = { mean = "a" }', "a built-in measure has this name"),
        ('m = "a"', "exactly one of"),
        ('m = { mean = "a", sd = "a" }', "exactly one of"),
        ('m = { meen = "a" }', "Did you mean 'mean'"),
        ('m = { quantile = "a", probability = 90 }', "between 0 and 1"),
        ('m = { mean = "a", methods = ["other"] }', "no method 'other'"),
    ],
    ids=range(21),
)
def test_a_hostile_or_mistaken_measure_is_refused(entry, message):
    with pytest.raises(UserError, match=message):
        studyrunner.register(write(".", f"{HEAD}[measures]\n{entry}", AWKWARD))


def test_a_summary_says_why_it_lacks_rows_and_measures_need_no_rerun():
    body = 'return {"target": "t", "seconds": 100.0 * n, "hit": u < 0.5, "word": "x"}'
    studyrunner.register(write_simple(".", body))
    with pytest.warns(UserWarning, match="toy has no results yet"):
        assert studyrunner.summary("toy").empty
    automatic, results = run(), studyrunner.results("toy")
    assert automatic.measure.tolist() == ["mean_seconds", "mean_hit"] * 2
    assert automatic.value.tolist() == results.groupby("n")[["seconds", "hit"]].mean().stack().tolist()
    with pytest.raises(UserError, match=r"no measure 'mean_hits'\. Did you mean 'mean_hit'"):
        studyrunner.summary("toy", where={"measure": "mean_hits"})
    with pytest.warns(UserWarning, match=r"empty, since no stored result .* has the columns for bias"):
        studyrunner.summary("toy", where={"measure": "bias"})

    measures = '[measures]\nslip = { mean = "hits" }\nmixed = { mean = "word + 1" }\n'
    studyrunner.register(write_simple(".", body, extra=measures))
    told = command("summary", "toy").stderr
    assert "The measure slip cannot be computed: no result has the column 'hits'. Did you mean 'hit'?" in told
    assert "'word' is text" in told
    assert "No measure applies to only, which gives hit, seconds and word" in told
    measures = '[measures]\nmissed = { mean = "not hit" }\nnever = { sd = "hit", where = "n > 5" }\n'
    studyrunner.register(write_simple(".", body, extra=measures))
    assert rows("SELECT value FROM toy_summary WHERE n = 2", None) == [((~results.hit[results.n == 2]).mean(),)]
    with pytest.warns(UserWarning, match="never has no rows, since no result that is summarised passes its `where`"):
        studyrunner.summary("toy")
    assert len(studyrunner.status("toy").runs) == 1


def test_times_are_summarised_only_when_asked_for(db):
    body = 'time.sleep(0.002 * n)\nassert u < 0.8\nreturn {"target": "t", "p_value": u, "seconds": 100}'
    write_simple(".", body, replications=10, extra='other = "toy.py:fine"')
    assert set(run(db).measure) == {"type_i_error"}
    stored = "SELECT condition_id AS n, replication, name, seconds FROM units JOIN analyses ON id = analysis_id"
    times = studyrunner.sql(stored, db=db).pivot(index=["n", "replication"], columns="name", values="seconds")
    assert times.only.dropna().between(0.002, 100, inclusive="left").all()
    assert times.only.isna().any()
    where = {"measure": "analysis_seconds", "method": "only"}
    view = studyrunner.sql("SELECT * FROM toy_seconds WHERE method = 'only' ORDER BY n", db=db)
    cases = [(view, times.only), (studyrunner.summary("toy", by="n", where=where, db=db), times.only)]
    cases.append((studyrunner.summary("toy", where=where, versus="other", db=db), times.only - times.other))
    for found, seconds in cases:
        expected = seconds.groupby("n").agg(["mean", "sem", "count"])
        assert found[["value", "mcse", "n_used"]].to_numpy() == pytest.approx(expected.to_numpy())
        assert (found.n_used + found.n_failed).tolist() == [10, 10]


def test_commands_take_comparisons():
    write_simple(".", 'return {"target": "t", "p_value": u, "steps": int(10 * u)}', extra='other = "toy.py:fine"')
    edit("toy.toml", "[1, 2]", "[1, 2, 3, 4]")
    assert command("run", "toy.toml", "--workers", 1, "--where", "n>1", "--where", "n != 3").returncode == 0
    results = studyrunner.results("toy")
    assert set(results.n) == {2, 4}
    assert "n>1, n!=3" in command("status", "toy").stdout
    options = ["--where", "n<=2", "--where", "steps>=3", "--where", "method!=other", "--by", "steps"]
    found = json.loads(command("summary", "toy", *options, "--format", "json").stdout)
    assert {row["steps"]: row["n_used"] for row in found} == dict(
        results.query("n == 2 & steps > 2").steps.value_counts()
    )
    for where, message in [
        ({"n >": 9}, "No condition has n > 9"),
        ({"steps <": "1; DROP TABLE results"}, "compares numbers"),
        ({"target <": 1}, "does not hold numbers"),
        ({"method >": "only"}, "method is text"),
        ({"method !=": "olny"}, "Did you mean 'only'"),
        ({"measure": "relative_precision"}, "Name the other with --versus"),
    ]:
        with pytest.raises(UserError, match=message):
            studyrunner.summary("toy", where=where)


def test_compare_takes_own_measures_and_comparisons():
    Path("paper.csv").write_text("n,method,measure,value\n1,only,middle,0.5\n2,only,middle,1\n", encoding="utf-8")
    extra = '[measures]\nmiddle = { median = "x" }\n[published]\nfile = "paper.csv"'
    write_simple(".", 'return {"target": "t", "x": n * u}', extra=extra)
    run()
    found = studyrunner.compare("toy", where={"n >": 1, "x <": 1.5})
    assert found.difference.tolist() == pytest.approx(
        [studyrunner.results("toy").query("n == 2 & x < 1.5").x.median() - 1]
    )


def test_the_target_error_is_reached_for_own_measures_that_do_not_opt_out():
    measures = '[measures]\nmiddle = { median = "x" }\nlarge = { mean = "1000 * x", target_mcse = false }'
    write_simple(".", 'return {"target": "t", "x": n * u}', replications=20, extra=measures)
    found = run(target_mcse=0.04).set_index(["measure", "n"])
    assert (found.mcse["middle"] <= 0.04).all()
    assert 20 < found.n_used["middle", 1] < found.n_used["middle", 2] < 2_000  # n / (2 √R) = 0.04 at R = 156 and 625


def test_the_polynomial_gives_students_quantile(db):
    studyrunner.register(write("."), db=db)
    for alpha, df in itertools.product([0.5, 0.05, 0.001], [1, 1.3, 2, 4.7, 30, 1e4, 1e300]):
        ((found,),) = rows(f"SELECT {critical_value(f'CAST({df} AS DOUBLE PRECISION)', alpha)}", db)
        assert found == pytest.approx(stats.t.isf(alpha / 2, min(df, 1e15)), rel=1e-9)


def test_the_errors_of_quantiles_and_differences_are_the_spread_of_repeated_studies():
    """Targets share much of their noise, and so do the two methods and the two pooled conditions."""
    code = """\
def generate(rng, *, repeat):
    return rng.normal() + rng.normal(size=3) / 2, {"target": list("abc"), "truth": 0.0}

def analyse(x, rng, *, shift, noise=0.2):
    return {"target": list("abc"), "estimate": x + shift + noise * rng.normal(size=3)}
"""
    definition = HEAD.replace("replications = 3", "replications = 60") + 'same_data = ["shift"]\n'
    definition += f'analyses.noisy = {{ call = "toy.py:analyse", noise = 0.8 }}\nfactors.repeat = {list(range(150))}\n'
    definition += 'factors.shift = [0, 1]\n[measures]\nmiddle = { median = "estimate" }\n'
    studyrunner.run(write(".", definition + 'high = { quantile = "estimate", probability = 0.8 }', code), workers=1)
    for options, count in (({"where": {"method": "only"}}, 6), ({"versus": "only"}, 7)):
        pooled = studyrunner.summary("toy", by="repeat", **options).groupby("measure")
        ratios = np.sqrt(pooled.mcse.apply(lambda errors: (errors**2).mean())) / pooled.value.std()
        assert len(ratios) == count
        assert ratios.to_dict() == pytest.approx(dict.fromkeys(ratios.index, 1), abs=3 / np.sqrt(2 * 150))
