"""Study files: what they mean, and what each mistake in one is told."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

import studyrunner
from studyrunner.errors import UserError
from studyrunner.folders import bundled_studies
from studyrunner.study.bind import bind
from studyrunner.study.definition.load import load
from studyrunner.study.definition.where import select
from studyrunner.study.replication.streams import Stream, condition_key
from tests.runner.support import CODE, DEFINITION, write

FIGURE = '\n[[figures]]\ntitle = "t"\n'
MISTAKES = [
    ("seed = 5", "", "seed is missing"),
    ("seed = 5", 'seed = "5"', "seed is '5'.*integer"),
    ("replications = 6", "replications = 6\nreplicatons = 6", "replicatons .* Did you mean 'replications'"),
    ("replications = 6", "replications = 0", "replications is 0"),
    ('"toy"', '"x; DROP TABLE results"', "cannot begin the names"),
    ('"toy"', '"sqlite"', "cannot begin the names"),
    ('"toy"', "“toy”", "line 1.*curly quotes"),
    ("seed = 5", "seed\u00a0= 5", r"U\+00A0"),
    ("n = [5, 20]", "n = 5", r"factors.n must be a list.*\[5\]"),
    ("n = [5, 20]", "n = []", "factors.n is empty"),
    ("n = [5, 20]", "n = [5, 5.0]", "factors.n: a level is listed twice"),
    ("n = [5, 20]", "n = [5, nan]", "factors.n: nan"),
    ("n = [5, 20]", "n = [2027-01-01]", "factors.n: .* cannot be stored"),
    ("n = [5, 20]", "n = [5]\nMethod = [1]", "factors.Method: .* views' own columns"),
    ("n = [5, 20]", "n = [5]\nN = [1]", "factors.N: .* share its name"),
    ("n = [5, 20]", "n = [5]\n'a\" --' = [1]", "cannot name a column"),
    ("n = [5, 20]", "n = [5]\nsd = [2]", "sd is also a setting"),
    ("n = [5, 20]", "".join(f"{name} = {list(range(50))}\n" for name in "nuv"), "250,000 conditions"),
    ('{ size = "none", shift = 0.0 }', '{ size = "none" }', "factors.effect: .* same keys"),
    ("sd = 1.0", "sds = 1.0", "generate: .* needs 'sd'.* Did you mean 'sds'"),
    ("toy.py:z_test", "toy.py:ztest", "analyses.plain: .* Did you mean 'z_test'"),
    ("toy.py:z_test", "tooy.py:z_test", "analyses.plain: there is no file tooy.py.* 'toy.py'"),
    ("toy.py:z_test", "z_test", "analyses.plain: .* names no function"),
    ("toy.py:z_test", "no_such_package:f", "analyses.plain: importing no_such_package failed"),
    ('plain = "toy.py:z_test"', 'plain = { call = "toy.py:z_test", tails = 1 }', "no parameter 'tails'"),
    ('"half", "noisy"', '"half", "plain"', "analyses.both: the method 'plain'"),
    ("", '\n[summary]\nby = ["sizze"]', "summary.by: 'sizze' .* Did you mean 'size'"),
    ("", '\n[summary]\nby = ["effect"]', "summary.by: .* size, shift"),
    ("", FIGURE + 'measure = "powr"\nx = "n"', r"figures\[1\].measure: .* 'power'"),
    ("", FIGURE + 'measure = "power"', r"figures\[1\].x is missing"),
    ("", FIGURE + 'measure = "power"\nx = "n"\nmethods = ["halve"]', r"figures\[1\].methods: .* 'half'"),
    ("", FIGURE + 'measure = "power"\nx = "n"\nbaseline = { n = 6 }', r"figures\[1\].baseline: .* n = 6"),
    ("", '\n[published]\nfile = "none.csv"', "published.file: Cannot read"),
]


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES, ids=[mistake[2] for mistake in MISTAKES])
def test_a_mistake_is_named_before_anything_is_stored(old, new, message):
    assert old in DEFINITION
    path = write(".", DEFINITION.replace(old, new) if old else DEFINITION + new)
    with pytest.raises(UserError, match=message):
        studyrunner.register(path)
    assert not Path("studyrunner.db").exists()


def test_a_key_written_below_a_section_is_found():
    with pytest.raises(UserError, match=r"seed stands under \[settings\]"):
        load(write(".", DEFINITION.replace("seed = 5", "").replace("sd = 1.0", "sd = 1.0\nseed = 5")))


def test_a_misspelt_setting_does_not_leave_a_default_in_force():
    code = CODE.replace("sd, pause)", "sd, pause=1)")
    with pytest.raises(UserError, match=r"settings.pauses.*'pause' is left at its default"):
        studyrunner.register(write(".", DEFINITION.replace("pause =", "pauses ="), code))


def test_a_syntax_error_is_placed():
    with pytest.raises(UserError, match=r"toy.py is not valid Python.*line 1"):
        load(write(".", code="def f(:\n" + CODE))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_means_the_same(encoding):
    text = 'description = "Größe der Stichprobe für zwei Gruppen"\n' + DEFINITION
    path = write(".", text)
    clean = load(path).definition
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load(path).definition == clean


def test_factors_are_crossed_and_table_levels_go_together():
    definition = load(write(".")).definition
    assert definition.columns == {"n": "integer", "size": "text", "shift": "real"}
    crossed = [(5, "none", 0), (5, "large", 0.8), (20, "none", 0), (20, "large", 0.8)]
    assert [tuple(condition.values()) for condition in definition.conditions] == crossed


def test_a_number_and_its_text_are_two_levels_with_their_own_streams():
    conditions = load(write(".", DEFINITION.replace("[5, 20]", '[1, "1", "2"]'))).definition.conditions
    assert len(set(map(condition_key, conditions))) == 6
    chosen = [{conditions[place]["n"] for place in select(conditions, {"n": asked})} for asked in (1, "1", '"1"', "2")]
    assert chosen == [{1}, {1}, {"1"}, {"2"}]


@pytest.mark.parametrize("name", bundled_studies())
def test_each_bundled_study_is_sound(name):
    study, notes = load(bundled_studies()[name]), []
    bind(study, notes.append)
    assert (study.definition.name, notes) == (name, [])


def test_a_conditions_key_is_the_sha256_of_its_sorted_json():
    expected = hashlib.sha256(b'{"n":10,"shift":0.8,"size":"large"}').hexdigest()
    assert condition_key({"size": "large", "n": 10.0, "shift": 0.8}) == expected
    assert condition_key({"n": 1}) != condition_key({"n": True})


def test_a_stream_is_the_stored_formats():
    key = condition_key({"n": 10})
    digest = hashlib.sha256(f"2027/{key}/welch/3".encode()).digest()
    state = {"state": int.from_bytes(digest[:16]), "inc": int.from_bytes(digest[16:]) | 1}
    bits = np.random.PCG64DXSM()
    bits.state = bits.state | {"state": state}
    assert list(Stream(2027, "welch").at(key, 3).bit_generator.random_raw(4)) == list(bits.random_raw(4))


def test_a_stream_and_its_children_forget_what_was_drawn_before():
    def draws(rng):
        return [rng.integers(2**31, dtype=np.uint32), *(child.random() for _ in range(2) for child in rng.spawn(2))]

    used = Stream(1)
    other = draws(used.at("key", 1))
    assert draws(used.at("key", 2)) == draws(Stream(1).at("key", 2))
    assert len({*other, *draws(used.at("key", 2))}) == 10
