"""What a study writes, itself or through a program, is no source in any run, and stays in the study's folder."""

import shutil
import sys
from pathlib import Path

import pytest

import studyrunner
from studyrunner.errors import RunError, UserError
from studyrunner.study.provenance.scratch import MAX_ALIKE, Scratch
from tests.runner.support import after_first_results, edit, rows, run, write_simple

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="runs a shell")]

HEAD = "import functools, shelve, subprocess\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
FIT = """\
(HERE / "in.txt").write_text(repr(u))
subprocess.run(["sh", HERE / "fit.sh", repr(u)], cwd=HERE, check=True)
return fine(float((HERE / "out.csv").read_text())) | {"u": u}"""


def write_study(body, top="", script=None):
    write_simple(".", body, replications=2)
    edit("toy.py", "def fine", f"{HEAD}{top}\ndef fine")
    if script:
        Path("fit.sh").write_text(script)


def stored_files():
    return {path for (path,) in rows("SELECT path FROM files", None)}


def right_results():
    results = studyrunner.results("toy")
    assert list(results.p_value) == list(results.u)
    return len(results)


@pytest.mark.parametrize("has_leftover", [True, False])
def test_a_programs_output_is_never_read_from_a_stored_copy(has_leftover):
    write_study(FIT, script=f'touch "fit_$1"; cd "{Path.cwd()}"; cat in.txt > out.csv')
    if has_leftover:
        Path("out.csv").write_text("0.123")
    run()
    run(replications=4)
    assert (right_results(), len(list(Path().glob("fit_*"))), stored_files()) == (8, 8, {"toy.py", "fit.sh"})


def test_a_script_edited_while_it_runs_is_no_scratch_and_its_output_outlasts_the_copy(monkeypatch, capsys):
    edits = f'if [ -e "{Path.cwd()}/now" ]; then echo "# more" >> "{Path.cwd()}/fit.sh"; fi\n'
    write_study(FIT, script=f'mkdir -p fits; touch "fits/$1"; cat in.txt > out.csv\n{edits}')
    after_first_results(monkeypatch, Path("now").touch)
    run(replications=20)
    assert "fit.sh has changed during the run" in capsys.readouterr().err
    assert (right_results(), len(list(Path().glob("fits/*")))) == (40, 40)
    with pytest.raises(UserError, match=r"fit\.sh has changed"):
        run()


def test_an_input_that_is_edited_while_a_program_runs_is_no_scratch(monkeypatch):
    body = """\
subprocess.run(["sh", HERE / "fit.sh"], check=True)
return fine(float((HERE / "q.txt").read_text()))"""
    write_study(body, script=f'cd "{Path.cwd()}"; if [ -e now ]; then rm now; echo 0.9 > q.txt; fi')
    Path("q.txt").write_text("0.1")
    after_first_results(monkeypatch, Path("now").touch)
    run()
    assert (list(studyrunner.results("toy").p_value), Path("q.txt").read_text()) == ([0.1] * 4, "0.9\n")


def test_an_input_that_a_program_begins_to_write_stops_the_run_with_a_cure(monkeypatch):
    write_study(FIT, script="if [ -e now ]; then cat in.txt > out.csv; fi")
    Path("out.csv").write_text("0.123")
    after_first_results(monkeypatch, Path("now").touch)
    with pytest.raises(RunError, match=r"out\.csv was read or listed as an input.*move it away.*--redo"):
        run()
    Path("out.csv").unlink()
    run(redo=True)
    assert right_results() == 4


def test_a_listed_file_that_keeps_changing_stops_the_run():
    write_study("subprocess.run(['sh', HERE / 'fit.sh'])\nreturn fine(u)", script="echo 1 >> bank.txt")
    edit("toy.toml", "seed = 5", 'seed = 5\nfiles = ["*.txt"]')
    Path("bank.txt").touch()
    with pytest.raises(RunError, match=r"bank\.txt was read or listed as an input"):
        run()


@pytest.mark.parametrize("top", ["", "secret()"], ids=["in a unit", "at import"])
def test_a_cache_is_never_stored_and_may_be_deleted(top, tmp_path):
    (tmp_path / "answers").write_text("hunter2")
    cached = f"""\
@functools.cache
def secret():
    if (HERE / "cache.pkl").exists():
        return (HERE / "cache.pkl").read_text()
    (HERE / "cache.pkl").write_text(text := Path({str(tmp_path / "answers")!r}).read_text())
    return text
"""
    write_study("return fine(u / len(secret()))", cached + top)
    studyrunner.register("toy.toml")
    run()
    run(replications=3)
    assert not any(b"hunter2" in path.read_bytes() for path in Path().glob("studyrunner.db*"))
    Path("cache.pkl").unlink()
    run(replications=4)
    assert (len(studyrunner.results("toy")), stored_files()) == (8, {"toy.py"})


def test_a_temporary_file_does_not_make_scratch_of_its_folder():
    body = "tempfile.NamedTemporaryFile(dir=HERE).close()\nreturn fine(float((HERE / 'q.txt').read_text()))"
    write_study(body, "import tempfile")
    Path("q.txt").write_text("0.1")
    run()
    assert stored_files() == {"toy.py", "q.txt"}


def test_a_shelf_beside_the_study_stays_whole():
    body = """\
with shelve.open(str(HERE / "memo")) as memo:
    memo[f"in {HERE}"] = True
    return fine(memo.setdefault(repr(u), u)) | {"u": u, "folders": sum(key.startswith("in") for key in memo)}"""
    write_study(body)
    run()
    run(replications=4)
    assert (right_results(), set(studyrunner.results("toy").folders), stored_files()) == (8, {1}, {"toy.py"})


def test_scratch_is_known_in_a_copy_of_the_project(tmp_path, monkeypatch):
    write_study(FIT, script="cat in.txt > out.csv")
    run()
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "copy"))
    run(replications=3)
    assert (right_results(), stored_files()) == (6, {"toy.py", "fit.sh"})


def test_a_file_for_each_unit_does_not_swell_the_record():
    scratch = Scratch(["q1.csv", "cache"])
    assert scratch.add(f"fits/{number:x}0.out" for number in range(2 * MAX_ALIKE))
    assert len(scratch.entries) == 3
    assert scratch.others(["fits/99999.out", "cache/a", "q1.csv", "q2.csv", "fits/a.out"]) == {"q2.csv", "fits/a.out"}
