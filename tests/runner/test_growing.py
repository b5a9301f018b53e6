"""Growing a study computes only what is missing, and changing one never mixes results."""

import shutil
from pathlib import Path

import pytest

import studyrunner
from studyrunner.errors import RunError, UserError
from studyrunner.store.connection.database import connect
from tests.runner.support import DEFINITION, edit, everything, rows, run, write, write_simple


def computed(db):
    return [units for (units,) in rows("SELECT units FROM runs ORDER BY id", db)]


def test_a_study_grown_in_steps_equals_one_run_at_once(new_db):
    whole, grown = new_db(), new_db()
    write(".")
    run(whole, workers=2)
    write(".", DEFINITION.replace("[5, 20]", "[20]").replace('plain = "toy.py:z_test"', ""))
    assert set(run(grown, replications=2, where={"size": "large"})["size"]) == {"large"}
    assert studyrunner.status("toy", db=grown).state == "partial"
    write(".", DEFINITION.replace("[5, 20]", "[20, 5]").replace("shift = 0.0", "shift = 0"))
    run(grown)
    run(grown)
    assert computed(grown) == [2, 46, 0]
    assert everything(grown) == everything(whole)
    assert studyrunner.status("toy", db=grown).state == "finished"


def test_what_leaves_the_study_file_is_hidden_but_kept(db):
    write(".")
    run(db)
    before = everything(db)
    write(".", DEFINITION.replace("[5, 20]", "[5]").replace('plain = "toy.py:z_test"', ""))
    run(db)
    assert set(rows("SELECT n, method FROM toy_results", db)) == {(5, "half"), (5, "noisy")}
    write(".")
    run(db)
    assert (everything(db), computed(db)) == (before, [48, 0, 0])


def test_resume_repeats_the_last_request_from_the_stored_copy_once_the_files_are_gone(db):
    studyrunner.run(write("study"), db=db, replications=3, where={"n": 5}, workers=1)
    before = everything(db)
    shutil.rmtree("study")
    with connect(db, write=True) as database:
        for table in ("results", "units", "failures", "warnings"):
            database.write(lambda c, table=table: c.exec_driver_sql(f"DELETE FROM {table} WHERE replication = 2"))
    studyrunner.resume(db=db, workers=1)
    assert (everything(db), computed(db)) == (before, [12, 4])


def test_a_change_is_refused_by_name_and_comments_are_none(db):
    write(".")
    run(db)
    before = everything(db)
    for file, old, new, message in [
        ("toy.toml", "seed = 5", "seed = 6", "seed was 5 and is now 6"),
        ("toy.toml", "sd = 1.0", "sd = 2.0", "setting sd was 1 and is now 2"),
        ("toy.toml", '"half", "noisy"', '"noisy", "half"', "(?s)methods of both was .* results of both and"),
        ("toy.toml", "[factors]", "[factors]\nblock = [1]", "the list of factor columns was"),
        ("toy.py", "ddof=1", "ddof=0", "(?s)z_test in toy.py has changed.*another name.*--redo.*--accept-code-change"),
    ]:
        edit(file, old, new)
        for action in (studyrunner.run, studyrunner.register):
            with pytest.raises(UserError, match=message):
                action("toy.toml", db=db)
        with pytest.raises(UserError, match=message):
            studyrunner.resume(db=db)
        write(".")
    edit("toy.py", "def z_test", "def spare():\n    pass\n\n\n# A comment.\ndef z_test")
    edit("toy.toml", "sd = 1.0", "sd = 1\nfor_later = 3")
    run(db)
    assert (everything(db), computed(db)) == (before, [48, 0])


@pytest.mark.parametrize("file", ["data/a.txt", "data/one/a.txt", "data/one/two/a.txt"])
def test_an_edit_to_a_listed_file_is_a_change_at_any_depth(file):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text("1")
    write(".", 'files = ["data/**/*.txt"]\n' + DEFINITION)
    run(None, replications=1)
    Path(file).write_text("2")
    with pytest.raises(UserError, match=f"{file} has changed"):
        run(None)


@pytest.mark.slow
def test_redo_recomputes_only_what_is_affected_and_deletes_nothing_for_a_typo(new_db):
    db, fresh = new_db(), new_db()
    write(".")
    run(db)
    before = everything(db)
    edit("toy.py", '"up" if value > 0 else "down"', "valeu")
    with pytest.raises(RunError, match=r"(?s)NameError.*Nothing was deleted"):
        run(db, redo=True)
    assert everything(db) == before
    edit("toy.py", "valeu", "value")  # the column of text becomes one of numbers
    run(db, redo=True)
    run(fresh)
    assert (everything(db), computed(db)) == (everything(fresh), [48, 24])


@pytest.mark.slow
def test_an_accepted_edit_must_reproduce_each_condition(db):
    write(".")
    run(db)
    edit("toy.py", "ddof=1", "ddof=int(len(data) < 20)")
    with pytest.raises(UserError, match=r"plain disagrees in replication 1 of n=20.*se of plain for a was"):
        run(db, accept_code_change=True, replications=7)
    edit("toy.py", "< 20", "< 99")
    run(db, accept_code_change=True, replications=7)
    run(db, replications=7)
    assert computed(db) == [48, 8, 0]


@pytest.mark.slow
def test_new_library_versions_are_checked_before_more_is_computed(db, tmp_path, monkeypatch):
    def install(version, value):
        (tmp_path / "site/tiny-0.dist-info").mkdir(parents=True, exist_ok=True)
        (tmp_path / "site/tiny-0.dist-info/METADATA").write_text(f"Name: tiny\nVersion: {version}\n")
        (tmp_path / "site/tiny.py").write_text(f"SHARE = {value}\n")
        monkeypatch.syspath_prepend(tmp_path / "site")

    write_simple(".", "import tiny\nreturn fine(u * tiny.SHARE)")
    install("1.0", "1")
    run(db)
    install("2.0", "0.5")
    run(db)  # a finished study computes nothing, and so has nothing to check
    with pytest.raises(UserError, match=r"(?s)tiny was 1.0 and is now 2.0.*only disagrees"):
        run(db, replications=7)
    install("2.1", "1.000")
    run(db, replications=7)
    assert computed(db) == [12, 0, 2]


def test_an_analysis_that_alters_its_data_or_options_affects_nothing_else():
    code = """\
def generate(rng):
    return [1.0], {"target": "t"}
def greedy(data, *, seen):
    data.append(1.0)
    seen.append(1)
    return {"target": "t", "statistic": len(data) + len(seen)}
"""
    definition = 'name = "toy"\nseed = 1\nreplications = 9\ngenerate = "toy.py:generate"\nsettings = { seen = [] }\n'
    write(".", definition + 'analyses = { a = "toy.py:greedy", b = "toy.py:greedy" }', code)
    assert run(None)[["measure", "value", "mcse"]].to_numpy().tolist() == [["mean_statistic", 3, 0]] * 2


def test_draws_from_the_global_generators_are_reproducible_too():
    write_simple(
        ".", "import random\nreturn fine(u) | {'a': np.random.rand() if u < 0.5 else 0.0, 'b': random.random()}"
    )
    run("at once.db")
    run("in steps.db", where={"n": 2})
    run("in steps.db")
    results = studyrunner.results("toy", db="at once.db")
    assert everything("at once.db") == everything("in steps.db")
    assert (results.b.nunique(), results.a.nunique() > 2) == (12, True)
    assert studyrunner.replay("toy", condition=1, replication=3, db="at once.db").b[0] == results.b[2]


def test_a_target_adds_replications_only_where_rates_are_imprecise(db):
    write_simple(".", "return fine(u / 10 if n == 1 else 1.0)", replications=20)
    capped = run(db, target_mcse=0.02, max_replications=100).set_index("n")
    assert capped.n_used[1] == 100
    summary = run(db, target_mcse=0.02).set_index("n")
    assert (summary.mcse <= 0.02).all()
    assert 600 <= summary.n_used[1] <= 700  # a rate of one half needs 625
    assert summary.n_used[2] == 500  # a rate of zero gets 10 / 0.02
    studyrunner.resume(db=db)
    assert computed(db)[-1] == 0


def test_the_new_study_runs_as_it_is_and_overwrites_nothing():
    path = studyrunner.new("my_study")
    summary = studyrunner.run(path, replications=400, where={"n": 40, "size": "none"}, workers=1)
    rates = summary.query("measure == 'type_i_error'").set_index("method").value
    assert rates.student > 0.08 > rates.welch
    Path("my_study.toml").unlink()
    with pytest.raises(UserError, match=r"my_study\.py exists"):
        studyrunner.new("my_study")
    assert not Path("my_study.toml").exists()
