"""Designs that are not fully crossed, levels that share their data, and a setting that becomes a factor."""

import hashlib
import json
import pickle
import random
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest

import studyrunner
from studyrunner.engine.admission.recheck import Recheck
from studyrunner.errors import RunError, UserError
from studyrunner.study.definition.columns import as_toml
from tests.runner import test_upgrade
from tests.runner.support import CODE, DEFINITION, done, edit, everything, rows, run, start, write

EXCLUDE = 'exclude = [{ n = 5, size = "large" }]\n'
EVERYWHERE = 'methods = ["half", "noisy"] }'
NARROW = 'methods = ["half", "noisy"], where = { n = 20 } }'

# The analysis gives back the data's first draw, a draw of its own, and its arguments.
DRAWS = """\
name = "toy"
seed = 5
replications = 3
generate = "toy.py:generate"
[settings]
[factors]
n = [1, 2]
[analyses]
only = { call = "toy.py:only" }
"""
DRAWS_CODE = """\
def generate(rng, *, n, scale=1):
    return scale * rng.random(), {"target": "t"}

def only(u, rng, *, cut=0.5):
    return {"target": "t", "estimate": u, "statistic": rng.random(), "p_value": cut}
"""


def add(section, line):
    """Add a line to a section of the study file, or above all sections."""
    anchor = f"[{section}]\n" if section else "seed = 5\n"
    edit("toy.toml", anchor, f"{anchor}{line}\n")


def computed(db):
    """The units that the last run stored."""
    return studyrunner.status("toy", db=db).runs[-1].units


def assert_equals_a_fresh_run(db, fresh, **options):
    run(fresh, **options)
    assert everything(db) == everything(fresh)


def first_draw(values, name, replication):
    """The stream as docs/storage.md gives it."""
    key = hashlib.sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    number = int.from_bytes(hashlib.sha256(f"5/{key}/{name}/{replication}".encode()).digest())
    bits = np.random.PCG64DXSM()
    bits.state = bits.state | {"state": {"state": number >> 128, "inc": number % 2**128 | 1}}
    return np.random.Generator(bits).random()


def test_only_the_cells_that_exist_are_computed_and_counted(new_db):
    db, whole = new_db(), new_db()
    write(".")
    run(whole)
    write(".", EXCLUDE + DEFINITION.replace(EVERYWHERE, NARROW))
    assert studyrunner.register("toy.toml", db=db).total == 5 * 6
    run(db)
    status = studyrunner.status("toy", db=db)
    assert (status.state, status.conditions, status.done, status.total) == ("finished", 3, 30, 30)
    query = "SELECT n, size, method, replication, target, estimate FROM toy_results WHERE {} ORDER BY 1, 2, 3, 4, 5"
    kept = "n = 20 OR (size = 'none' AND method = 'plain')"
    assert rows(query.format("1 = 1"), db) == rows(query.format(kept), whole)


def test_narrowing_hides_results_and_widening_brings_them_back(new_db, capsys):
    db, fresh = new_db(), new_db()
    write(".")
    run(db, replications=20)
    before, failed = everything(db), studyrunner.status("toy", db=db).failed
    write(".", EXCLUDE + DEFINITION.replace(EVERYWHERE, NARROW))
    narrowed, expected = run(db, replications=20), run(fresh, replications=20)
    assert "no longer has 1 of its conditions, both in 1 of its conditions" in capsys.readouterr().err
    for name in ("summary", "results", "failures"):
        ours, theirs = (getattr(studyrunner, name)("toy", db=each) for each in (db, fresh))
        assert ours.shape == theirs.shape, name
    assert narrowed[["n_used", "n_failed"]].equals(expected[["n_used", "n_failed"]])
    with pytest.warns(UserWarning, match="only some of the pooled levels of n"):
        pooled = [studyrunner.summary("toy", by=[], db=each) for each in (db, fresh)]
    for column in ("value", "mcse", "n_failed"):
        assert pooled[0][column].tolist() == pytest.approx(pooled[1][column].tolist(), nan_ok=True)
    assert everything(db)["results"] == everything(fresh)["results"]
    ours, theirs = (studyrunner.status("toy", db=each) for each in (db, fresh))
    assert (ours.state, ours.done, ours.total, ours.warned) == ("finished", 100, 100, theirs.warned)
    assert ours.failed == theirs.failed < failed
    write(".")
    run(db, replications=20)
    assert computed(db) == 0
    assert everything(db) == before


def test_a_hidden_cell_is_not_taken_for_the_work_of_edited_code():
    write(".", DRAWS, DRAWS_CODE)
    add("analyses", 'other = "toy.py:only"')
    edit("toy.py", "*, cut", "*, n, cut")
    run()
    edit("toy.toml", ':only" }', ':only", where = { n = 1 } }')
    edit(
        "toy.toml",
        'other = "toy.py:only"',
        'other = { call = "toy.py:only", where = { n = 1 } }\nthird = "toy.py:only"',
    )
    edit("toy.py", '"estimate": u', '"estimate": u * n')
    with pytest.raises(UserError, match="would not compute 6 of them again"):
        run(redo=True)
    run(accept_code_change=True)  # the edit alters nothing at n = 1
    edit("toy.toml", ':only", where = { n = 1 } }\nthird', ':only" }\nthird')
    with pytest.raises(UserError, match=r"other disagrees in replication . of n=2"):
        run(accept_code_change=True)


def test_the_trial_finds_a_typo_in_an_analysis_that_the_first_condition_lacks():
    write(".", DEFINITION.replace(EVERYWHERE, NARROW), CODE.replace("luck = rng", "luck = rgn"))
    with pytest.raises(RunError, match="The analysis both failed in each replication tried"):
        run(replications=100)
    assert done(None) == 20


def test_replay_and_a_target_error_keep_to_the_cells_that_exist():
    write(".", EXCLUDE + DEFINITION.replace(EVERYWHERE, NARROW))
    run(target_mcse=0.08)
    cells = rows("SELECT n, size, min(method), max(replication) FROM toy_results GROUP BY 1, 2 ORDER BY 1, 2", None)
    assert [cell[:3] for cell in cells] == [(5, "none", "plain"), (20, "large", "half"), (20, "none", "half")]
    assert all(cell[3] > 6 for cell in cells)
    assert studyrunner.status("toy").state == "finished"
    assert set(studyrunner.replay("toy", condition=1, replication=1).method) == {"plain"}
    with pytest.raises(UserError, match=r"The where of both leaves out condition 1 .* are: plain"):
        studyrunner.replay("toy", condition=1, replication=1, analyses="both")


def test_a_condition_that_no_analysis_is_for_is_left_out():
    write(".", DRAWS.replace(':only" }', ':only", where = { n = [2] } }'), DRAWS_CODE)
    assert studyrunner.register("toy.toml").conditions == 1


def test_a_list_that_is_a_level_and_text_that_reads_as_a_number_are_excluded_exactly():
    write(".", DRAWS.replace("[1, 2]", '[1, 2, "1", [1, 2]]'), DRAWS_CODE)
    add("", 'exclude = [{ n = [1, 2] }, { n = "1" }]')
    run()
    assert set(studyrunner.results("toy").n) == {"1", "2"}
    assert studyrunner.results("toy", where={"n": 1}).estimate[0] == first_draw({"n": 1}, "", 1)


@pytest.mark.parametrize("where", ['"left"', "{ side = 1 }"])
def test_a_where_that_names_no_factor_is_an_option_of_the_function(where):
    code = DRAWS_CODE.replace("cut=0.5", "where").replace('"p_value": cut', '"got": str(where)')
    write(".", DRAWS.replace(':only" }', f':only", where = {where} }}'), code)
    run()
    assert studyrunner.results("toy").got.tolist() == [str(tomllib.loads(f"x = {where}")["x"])] * 6


def test_a_where_that_could_be_either_is_refused():
    write(".", DRAWS.replace(':only" }', ':only", where = { n = 1 } }'), DRAWS_CODE.replace("cut=", "where="))
    with pytest.raises(UserError, match=r"also has a parameter of that name.*move where to \[settings\]"):
        studyrunner.register("toy.toml")


def test_same_data_leaves_a_factor_out_of_the_key_of_the_data_alone(db):
    write(".", DRAWS, DRAWS_CODE)
    add("factors", 'rule = [{ cut = 0.1, tone = "low" }, { cut = 0.2, tone = "high" }]\nscale = [1, 3]')
    add("", 'same_data = ["rule", "scale"]')
    run(db)
    results = studyrunner.results("toy", db=db)
    assert len(results) == 24
    for row in results.itertuples():
        assert row.estimate == row.scale * first_draw({"n": row.n}, "", row.replication)
        condition = {"n": row.n, "cut": row.cut, "tone": row.tone, "scale": row.scale}
        assert row.statistic == first_draw(condition, "only", row.replication)
    last = results.iloc[-1]
    studyrunner.replay("toy", condition=last.condition_id, replication=3, save="data.pickle", db=db)
    assert pickle.loads(Path("data.pickle").read_bytes()) == last.estimate


def test_a_change_of_same_data_is_refused_or_redoes_the_cells_whose_data_it_redraws(new_db):
    db = new_db()
    write(".", DRAWS, DRAWS_CODE)
    add("settings", "cut = 0.5")
    add("factors", "cut = [0.5, 0.1, 0.2]")
    run(db)
    add("", 'same_data = ["cut"]\nexclude = [{ cut = 0.2 }]')
    for options in ({}, {"accept_code_change": True}):
        with pytest.raises(UserError, match="cut has been added to same_data"):
            run(db, **options)
    run(db, redo=True)
    assert computed(db) == 6  # those of 0.1
    edit("toy.toml", "exclude = [{ cut = 0.2 }]", "")
    with pytest.raises(UserError, match="cut has been added to same_data"):
        studyrunner.register("toy.toml", db=db)
    run(db, redo=True)
    assert computed(db) == 6
    assert_equals_a_fresh_run(db, new_db())


def test_settings_become_factors_one_after_another(new_db):
    db = new_db()
    write(".")
    run(db)
    before = rows("SELECT * FROM results", db)
    add("factors", "sd = [2, 1]")
    run(db)
    assert computed(db) == 48
    add("factors", "pause = [0, 0.001]")
    add("", 'same_data = ["pause"]')
    run(db)
    assert computed(db) == 96
    assert set(before) <= set(rows("SELECT * FROM results", db))
    assert_equals_a_fresh_run(db, new_db())
    plain = studyrunner.results("toy", where={"method": "plain"}, db=db)
    assert plain[plain.pause == 0].estimate.tolist() == plain[plain.pause > 0].estimate.tolist()
    write(".")  # without the factors, their other levels are hidden
    run(db)
    assert (computed(db), done(db)) == (0, 48)


@pytest.mark.parametrize(
    ("old", "new", "factor", "lines"),
    [
        ("[settings]", "[settings]\nscale = 2.0", "scale = [2, 3]", "scale = 2.0"),
        (':only" }', ':only", cut = 0.1 }', "cut = [0.2, 0.1]", "cut = 0.1"),
        ("", "", "cut = [0.5, 0.1]", "cut = 0.5"),
        ("", "", 'k = [{ scale = 4, size = "big" }, { scale = 1, size = "unit" }]', 'scale = 1\n  size = "unit"'),
    ],
    ids=["setting", "option", "default", "table"],
)
def test_the_refusal_of_a_new_factor_gives_the_lines_that_keep_the_results(old, new, factor, lines):
    write(".", DRAWS.replace(old, new), DRAWS_CODE)
    run()
    write(".", DRAWS, DRAWS_CODE)
    add("factors", factor)
    with pytest.raises(UserError) as refusal:
        run()
    assert f"under [settings]:\n  {lines}\nOr undo" in str(refusal.value)
    add("settings", lines)
    run()
    assert computed(None) == 6
    assert_equals_a_fresh_run(None, "fresh.db")


def test_an_original_level_that_the_results_do_not_have_is_refused():
    write(".", DRAWS, DRAWS_CODE)
    run()
    add("factors", "cut = [0.5, 0.1]")
    add("settings", "cut = 0.1")
    with pytest.raises(UserError, match=r"setting cut was not set and is now 0\.1"):
        run(accept_code_change=True)
    write(".", DRAWS, DRAWS_CODE)
    add("settings", "n = 1")
    with pytest.raises(UserError, match=r"remove n from \[settings\]"):
        run()


def test_a_constant_in_the_code_becomes_a_factor_if_recomputing_agrees():
    write(".", DRAWS, DRAWS_CODE.replace("scale=1", "").replace("scale *", "2 *"))
    run()
    write(".", DRAWS, DRAWS_CODE.replace("scale=1", "scale"))
    add("factors", "scale = [2, 3]")
    add("settings", "scale = 3")
    with pytest.raises(UserError, match=r"(?s)nothing shows that the stored results have scale = 3.*--accept-code"):
        run()
    with pytest.raises(UserError, match="only disagrees"):
        run(accept_code_change=True)
    edit("toy.toml", "scale = 3", "scale = 2")
    run(accept_code_change=True)
    assert computed(None) == 6
    assert_equals_a_fresh_run(None, "fresh.db")


def test_dropping_an_option_that_overrode_a_new_factor_is_a_change_at_its_other_levels():
    write(".", DRAWS.replace(':only" }', ':only", cut = 0.5 }'), DRAWS_CODE)
    add("factors", "cut = [0.5, 0.1]")
    add("settings", "cut = 0.5")
    run()
    edit("toy.toml", ", cut = 0.5 }", " }")
    with pytest.raises(UserError, match=r"cut of only was 0\.5 and is now not set"):
        run()
    run(redo=True)
    assert computed(None) == 6
    assert_equals_a_fresh_run(None, "fresh.db")


def test_a_setting_of_a_database_from_version_0_2_becomes_a_factor(new_db):
    db = new_db()
    tables = test_upgrade.restore(db)
    test_upgrade.unpack(tables, ".")
    Path("toy.toml").write_text(DEFINITION)
    add("factors", "sd = [1.0, 2.0]")
    run(db, replications=7)
    assert computed(db) == 8 * 2 * 7 - len(tables["units"])
    assert_equals_a_fresh_run(db, new_db(), replications=7)


@pytest.mark.slow
def test_a_run_that_is_killed_while_it_adds_a_factor_resumes(new_db):
    db = new_db()
    write(".", EXCLUDE + DEFINITION.replace(EVERYWHERE, NARROW))
    run(db, replications=10)
    add("factors", "pause = [0, 0.05]")
    add("", 'same_data = ["pause"]')
    with start("run", "toy.toml", "--db", db, "--workers", 1, "--replications", 10) as process:
        while process.poll() is None and done(db) <= 50:
            time.sleep(0.02)
        process.kill()
    assert 50 < done(db) < 100
    studyrunner.resume(db=db, workers=1)
    assert studyrunner.status("toy", db=db).state == "finished"
    assert_equals_a_fresh_run(db, new_db(), replications=10)


def test_labels_and_measures_change_no_result_and_each_unit_has_its_seconds(db):
    write(".", DEFINITION, CODE.replace("    verdict = ", "    time.sleep(0.002)\n    verdict = "))
    run(db, replications=2)
    before = rows("SELECT recipe FROM recipes ORDER BY id", db)
    added = '[labels]\nn = "Persons"\n"n=5" = "Few"\n[measures]\nerror = { mean = "estimate - truth" }\n'
    Path("toy.toml").write_text(DEFINITION + added)
    run(db, replications=2)
    assert rows("SELECT recipe FROM recipes ORDER BY id", db) == before
    query = "SELECT name, count(seconds), min(seconds) FROM units JOIN analyses a ON a.id = analysis_id GROUP BY 1"
    both, plain = sorted(rows(query, db))
    assert (both[1], plain[1]) == (8 - studyrunner.status("toy", db=db).failed, 8)
    assert plain[2] >= 0.002


MISTAKES = [
    ("", "exclude = [{ m = 5 }]", r"exclude\[1\]: the study has no factor column 'm'"),
    ("", "exclude = [{ n = [5, 6] }]", "n has no level 6. The choices are: 5, 20"),
    ("", 'exclude = [{ n = "5" }]', 'n has no level "5"'),
    ("", "exclude = [{ n = [] }]", r"n has no level \[\]"),
    ("", 'exclude = [{ effect = "none" }]', "Name one of their keys: size, shift"),
    ("", 'exclude = [{ size = "none", shift = 0.8 }]', "no condition has these levels of size and shift together"),
    ("", "exclude = [{}]", "must be a table of factor columns and levels, as in { n = 5 }"),
    ("", "exclude = { n = 5 }", r"as in exclude = \[{ n = 5 }\]"),
    ("", "exclude = [{ n = 5 }, { n = 20 }]", "exclude leaves out every condition"),
    ("", 'same_data = ["sd"]', "same_data: the study has no factor 'sd'"),
    ("", 'same_data = ["size"]', "size goes together with shift.*Name the factor, effect"),
    ("factors", 'exclude = [{ size = "none" }]', r"exclude stands under \[factors\]"),
    ("settings", 'same_data = ["n"]', r"same_data stands under \[settings\]"),
    ("analyses", 'same_data = ["n"]', r"same_data stands under \[analyses\]"),
    ("analyses", 'x = { call = "toy.py:z_test", where = { n = 6 } }', "analyses.x.where: n has no level 6"),
    ("analyses", 'x = { call = "toy.py:z_test", where = { sise = "none" } }', "Did you mean 'size'"),
    ("analyses", 'x = { call = "toy.py:z_test", where = "n = 5" }', "where: it must be a table of factor columns"),
    ("", 'labels = { "size=big" = "Big" }', "labels: size has no level 'big'"),
    ("", "labels = { n = 1 }", "labels.n is 1, but it should be a valid string"),
]


@pytest.mark.parametrize(("section", "line", "message"), MISTAKES, ids=[mistake[1] for mistake in MISTAKES])
def test_a_mistake_in_the_design_is_named(section, line, message):
    write(".")
    add(section, line)
    with pytest.raises(UserError, match=message):
        studyrunner.register("toy.toml")
    assert not Path("studyrunner.db").exists()


def test_an_analysis_whose_conditions_are_all_excluded_is_refused():
    write(".", "exclude = [{ n = 20 }]\n" + DEFINITION.replace(EVERYWHERE, NARROW))
    with pytest.raises(UserError, match=r"analyses\.both\.where: every condition that it chooses is excluded"):
        studyrunner.register("toy.toml")


@pytest.mark.parametrize("value", [1, 1e-07, float("inf"), True, 'a "é"\n\\', [1, [2.5]], {"a b": {"c": False}}, {}])
def test_a_line_that_a_message_gives_reads_back_as_its_value(value):
    assert repr(tomllib.loads(f"x = {as_toml(value)}")["x"]) == repr(value)


@pytest.mark.slow
def test_after_any_series_of_edits_the_results_are_those_of_the_file(monkeypatch):
    """With no check by recomputing, which would find most faults of the comparison of recipes and so conceal them."""
    monkeypatch.setattr(Recheck, "compare", lambda *arguments: None)
    rng = random.Random(55)
    edits = {
        "cut": [None, 0.5, 0.1],
        "scale": [None, 1, 3],
        "option": [None, 0.5, 0.1],
        "varied": [[], ["cut"], ["scale"], ["cut", "scale"]],
        "shared": [[], ["cut"], ["scale"]],
        "where": [1, 2, [1, 2]],
    }
    state = {"cut": 0.5, "scale": 1, "option": None, "varied": ["cut"], "shared": [], "where": [1, 2]}
    for _ in range(12):
        state |= {key: rng.choice(edits[key]) for key in rng.sample(sorted(edits), 2)}
        settings = {name: state[name] for name in ("cut", "scale") if state[name]}
        factors = {"n": [1, 2]} | {name: edits[name][1:] for name in state["varied"]}
        shared = [name for name in state["shared"] if name in factors]
        option = {"cut": state["option"]} if state["option"] else {}
        only = {"call": "toy.py:only", "where": {"n": state["where"]}, **option}
        table = {"same_data": shared, "settings": settings, "factors": factors}
        table["analyses"] = {"only": only, "other": "toy.py:only"}
        lines = "".join(f"{key} = {as_toml(value)}\n" for key, value in table.items())
        write(".", DRAWS.partition("[")[0] + lines, DRAWS_CODE)
        run(replications=1, redo=True, yes=True)
        results = studyrunner.results("toy").to_dict("records")
        assert len(results) == 2 ** len(state["varied"]) * (2 + np.size(state["where"]))
        for row in results:
            given = {"cut": 0.5, "scale": 1} | settings | row | (option if row["method"] == "only" else {})
            keyed = {name: row[name] for name in factors if row[name] != settings.get(name)}
            draw = first_draw({name: keyed[name] for name in keyed if name not in shared}, "", 1)
            assert (row["estimate"], row["p_value"]) == (given["scale"] * draw, given["cut"]), lines
            assert row["statistic"] == first_draw(keyed, row["method"], 1)
