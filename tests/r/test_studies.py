"""Studies with R functions, in a real R."""

import json
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

import studyrunner
from studyrunner.engine.worker.process import ProcessEnded, StudyProcesses
from studyrunner.errors import RunError, UserError
from studyrunner.study.bind import bind
from studyrunner.study.definition.load import load
from studyrunner.study.r.session import rscript
from studyrunner.study.replication.job import Piece
from studyrunner.study.replication.streams import Stream, condition_key
from tests.runner.support import edit, everything, rows, run

pytestmark = pytest.mark.usefixtures("r")

GENERATE = 'generate <- function(n) list(runif(1), list(target = "t", truth = n))\n'
FINE = 'list(target = "t", estimate = u)'


def write(body=FINE, *, top="", analyses='only = "toy.R:only"', replications=4):
    """A study whose analysis `only` has this body. Its data are a uniform number, `u`."""
    Path("toy.R").write_text(f"{top}\n{GENERATE}only <- function(u, n) {{\n{body}\n}}\n", encoding="utf-8")
    head = f'name = "toy"\nseed = 5\nreplications = {replications}\ngenerate = "toy.R:generate"\n'
    Path("toy.toml").write_text(f"{head}[factors]\nn = [1, 2]\n[analyses]\n{analyses}\n", encoding="utf-8")


def job():
    return bind(load(Path("toy.toml")), print)


def compute(*batches, timeout=None):
    """The outcome of each batch in a worker's process, which is started anew only if it has ended."""
    processes = StudyProcesses(job(), timeout)
    try:
        outcomes = [processes.compute(pickle.dumps((pieces, 600))) for pieces in batches]
    finally:
        processes.close()
    return [pickle.loads(outcome) if isinstance(outcome, bytes) else outcome for outcome in outcomes]


def piece(start, stop, analyses=("only",), mode="once"):
    return [Piece(0, start, stop, analyses, mode)]


def estimates(packet):
    return {unit[1]: row["only", "t"]["estimate"] for unit, row in packet.rows().items()}


@pytest.mark.slow
def test_gdina_of_cdm_agrees_with_ours_on_the_same_data_with_missing_responses():
    if subprocess.run([rscript(), "-e", "library(CDM)"], capture_output=True).returncode:
        pytest.skip("needs R's package CDM")
    Path("toy.py").write_text("""
import numpy as np
from studyrunner import cdm

Q = np.tile([[1, 0], [0, 1], [1, 1]], (4, 1))

def generate(rng):
    x = cdm.simulate(cdm.draw_profiles(500, 2, rng=rng), Q, 0.15, slip=0.15, rng=rng)
    return {"responses": np.where(rng.random(x.shape) < 0.1, np.nan, x), "q": Q}, {"target": "loglik"}

def ours(data):
    return {"target": "loglik", "estimate": cdm.fit(data["responses"], data["q"], model="gdina").loglik}
""")
    Path("toy.R").write_text("""theirs <- function(data) {
      fit <- CDM::gdina(data$responses, data$q, reduced.skillspace = FALSE, conv.crit = 1e-6, dev.crit = 1e-6)
      list(target = "loglik", estimate = logLik(fit))
    }""")
    Path("toy.toml").write_text(
        'name = "toy"\nseed = 1\nreplications = 2\ngenerate = "toy.py:generate"\n'
        '[analyses]\nours = "toy.py:ours"\ntheirs = "toy.R:theirs"\n'
    )
    run()
    found = studyrunner.results("toy").pivot(index="replication", columns="method", values="estimate")
    assert len(found) == 2
    np.testing.assert_allclose(found["theirs"], found["ours"], atol=0.01)
    versions = json.loads(rows("SELECT versions FROM runs", "studyrunner.db")[0][0])
    code = 'cat(format(getRversion()), packageDescription("CDM")$Version)'
    expected = subprocess.run([rscript(), "-e", code], capture_output=True, text=True).stdout.split()
    assert [versions["R"], versions["R package CDM"]] == expected
    assert "R package mvtnorm" in versions  # which CDM loads


def test_a_result_is_the_same_alone_and_among_many_with_its_warnings_and_failure():
    body = """if (u < 0.05) stop("too small")
        if (u > 0.9) for (i in 1:3) warning("too large")
        list(target = "t", estimate = u, noise = rnorm(1))"""
    write(body, analyses='only = "toy.R:only"\nagain = "toy.R:only"')
    both = ("only", "again")
    together, *alone = compute(piece(1, 201, both), *(piece(k, k + 1, both[::-1]) for k in range(200, 0, -1)))
    found = together.rows()
    assert found == {unit: row for packet in alone for unit, row in packet.rows().items()}
    for kind, message in (("failures", "too small"), ("warnings", "too large")):
        own = getattr(together, kind)
        assert sorted(own) == sorted(problem for packet in alone for problem in getattr(packet, kind))
        assert {problem.message for problem in own} == {message}
    first, second = ([row[name, "t"] for unit, row in sorted(found.items()) if unit[2] == name] for name in both)
    assert [row["estimate"] for row in first] == [row["estimate"] for row in second]
    assert len({row["noise"] for row in first + second}) == len(found)
    assert abs(np.mean([row["estimate"] for row in first]) - 0.525) < 0.08  # four standard errors


@pytest.mark.parametrize(
    "value",
    [
        "if (u < 0.5) NA else TRUE",
        "if (u < 0.5) NA_integer_ else 2L",
        "if (u < 0.5) 'a'",
        "factor(u < 0.5)",
        "c(a = u)",
    ],
)
def test_a_column_is_the_same_alone_and_among_many_whatever_its_type(value):
    write(f'list(target = "t", extra = {value})')
    together, *alone = compute(piece(1, 61), *(piece(k, k + 1) for k in range(1, 61)))
    assert len(together.rows()) == 60
    assert repr(together.rows()) == repr({unit: row for packet in alone for unit, row in packet.rows().items()})


def test_the_random_state_of_r_is_made_of_the_first_words_of_the_stream():
    """This is part of the stored format."""
    write('list(target = "t", state = toString(.Random.seed[-1]), kind = toString(RNGkind()))')
    ((_, row),) = compute(piece(3, 4))[0].records()
    words = Stream(5, "only").at(condition_key({"n": 1}), 3).bit_generator.random_raw(3).tolist()
    assert row["state"] == ", ".join(str(half // 2) for word in words for half in divmod(word, 2**32)[::-1])
    assert row["kind"] == "L'Ecuyer-CMRG, Inversion, Rejection"


def test_a_function_gets_what_it_names_and_python_gets_the_data_of_r():
    Path("toy.R").write_text("""
        generate <- function(...) {
          list(list(x = matrix(c(1L, NA), 1)), list(target = "t", all = toString(names(list(...)))))
        }
        my.fit <- function(data, size, max.iter, methods, unset = 7, ...) {
          data$x[] <- 0L
          data.frame(method = methods, target = "t", got = paste(size, max.iter, unset, names(list(...))))
        }""")
    Path("toy.py").write_text('def fit(data):\n    return {"target": "t", "got": str(data["x"].tolist())}\n')
    Path("toy.toml").write_text(
        'name = "toy"\nseed = 1\nreplications = 1\ngenerate = "toy.R:generate"\n[settings]\nsd = 2\n'
        '[factors]\nsize = ["größe"]\n[analyses]\n'
        'r = { call = "toy.R:my.fit", "max.iter" = 5, other = true, methods = ["a", "b"] }\npython = "toy.py:fit"\n',
        encoding="utf-8",
    )
    (packet,) = compute(piece(1, 2, ("r", "python")))
    assert [(row["method"], row["got"], row["all"]) for _, row in packet.records()] == [
        ("a", "größe 5 7 other", "sd, size"),
        ("b", "größe 5 7 other", "sd, size"),
        ("python", "[[1.0, nan]]", "sd, size"),
    ]


def test_each_analysis_has_its_own_copy_even_of_an_environment():
    write('u$count <- u$count + 1\nlist(target = "t", estimate = u$count)', top="BOX <- list2env(list(count = 0))")
    edit("toy.R", "runif(1)", "BOX")
    assert set(estimates(compute(piece(1, 50))[0]).values()) == {1}


def test_an_error_has_the_text_and_the_calls_of_r_and_prints_go_to_standard_error(capfd):
    write('cat("printed\\n"); message("said"); inner(n)', top='inner <- function(k) stop("échec 失败 ", k)')
    (failure,) = compute(piece(1, 2))[0].failures
    assert (failure.category, failure.message, failure.is_programming_error) == ("RError", "échec 失败 1", False)
    assert failure.traceback.splitlines()[1:3] == ["  only(u = .data, n = 1L)", "  inner(n)"]
    printed = capfd.readouterr()
    assert "printed\nsaid\n" in printed.err
    assert "printed" not in printed.out


def test_endless_recursion_and_closing_every_connection_leave_r_at_work():
    write(f"closeAllConnections()\nif (n == 1) only(u, n)\n{FINE}", top="rm(list = ls())")
    (packet,) = compute([Piece(index, 1, 2, ("only",)) for index in (0, 1)])
    assert [failure.condition for failure in packet.failures] == [0]
    assert list(packet.rows()) == [(1, 1, "only")]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("quit(status = 3)", "R ended with status 3"),
        ("tools::pskill(Sys.getpid(), tools::SIGKILL)", "R died of SIGKILL"),
        ("repeat {}", "time-out"),
    ],
)
def test_a_crash_or_a_hang_is_put_down_to_its_own_unit(fault, cause):
    write()
    values = estimates(compute(piece(1, 101))[0])
    guilty = max(range(20, 101), key=values.get)
    write(f"if (u == {values[guilty].hex()}) {{ writeLines(format(Sys.getpid()), 'pid'); {fault} }}\n{FINE}")
    (ended,) = compute(piece(1, 101), timeout=1.5)
    assert isinstance(ended, ProcessEnded)
    assert (ended.replication, ended.step) == (guilty - 1, 0)
    assert cause in ended.cause
    for process in filter(lambda found: found.pid == int(Path("pid").read_text()), psutil.process_iter()):
        psutil.wait_procs([process], 5)
        assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_the_seconds_are_those_of_the_analysis_alone():
    write(f"Sys.sleep(0.1)\n{FINE}")
    edit("toy.R", "runif(1)", "{ Sys.sleep(1); 0.5 }")
    assert 0.1 <= compute(piece(1, 2))[0].blocks[0].seconds[0] < 1


@pytest.mark.parametrize("top", ["count <- 0", ""])
def test_a_count_kept_between_calls_is_refused(top):
    write('count <<- get0("count", ifnotfound = 0) + 1\nlist(target = "t", estimate = count)', top=top)
    assert "carries something from call to call" in compute(piece(1, 2, mode="twice"))[0].refusal


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("only <-", "onyl <-", "has no function 'only'.*onyl"),
        ("(u, n)", "(u, m)", "needs 'm'"),
        ("(u, n)", "(n)", "must take the data first"),
        ("(u, n)", "(u, rng)", "Remove that parameter"),
        ("(u, n)", "(u, n", r"toy.R:3:\d+: unexpected"),
        ("only <-", "library(absent)\nonly <-", "no package called .absent."),
        ("only <-", "quit()\nonly <-", "R ended"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_anything_runs(old, new, message):
    write()
    edit("toy.R", old, new)
    with pytest.raises(UserError, match=message):
        job()


@pytest.mark.parametrize("named", [True, False])
def test_without_r_the_message_gives_the_cure(monkeypatch, named):
    write()
    monkeypatch.setenv("RSCRIPT", "nowhere/Rscript" if named else "")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match=("nowhere/Rscript" if named else "on the path") + ".*Install R.*RSCRIPT"):
        job()


def test_a_worker_with_another_r_is_refused():
    write()
    other = job()
    other.versions["R"] = "3.0.0"
    processes = StudyProcesses(other, None)
    assert "not 3.0.0" in processes.compute(pickle.dumps((piece(1, 2), 1)))
    processes.close()


@pytest.mark.slow
def test_a_misspelt_function_stops_the_run():
    write("lits(u)", analyses='only = "toy.R:only"\nfine = "toy.R:fine"', top=f"fine <- function(u) {FINE}")
    with pytest.raises(RunError, match='could not find function "lits"'):
        run()


def write_with_files():
    Path("R").mkdir()
    Path("R/tools.R").write_text("double <- function(x) 2 * x\nby_name <- function(x) x + 0\nidle <- function() 1\n")
    Path("R/late.R").write_text("LATE <- 0\n")
    Path("shift1.txt").write_text("10\n")
    Path("shift2.txt").write_text("20\n")
    Path("base.csv").write_text("a\n100\n")
    body = """source("R/late.R", local = TRUE)
        writeLines("done", "log.txt")
        shift <- scan(sprintf("shift%d.txt", n), quiet = TRUE) + as.numeric(Sys.getenv("TOY_SHIFT", "0"))
        list(target = "t", estimate = do.call(paste0("by_", "name"), list(double(u))) + shift + BASE$a + LATE, u = u)"""
    write(body, top='source(file.path("R", "tools.R"))\nBASE <- read.csv("base.csv")')


@pytest.mark.slow
def test_an_edit_to_what_r_runs_or_reads_is_refused_and_a_comment_is_not(monkeypatch):
    write_with_files()
    run()
    for path, old, new, message in [
        ("toy.R", "+ shift", "- shift", "only in toy.R has changed"),
        ("toy.R", "runif", "rexp", "generate in toy.R has changed"),
        ("R/tools.R", "2 * x", "3 * x", "double in R/tools.R has changed"),
        ("R/tools.R", "x + 0", "x + 1", "by_name in R/tools.R has changed"),
        ("R/late.R", "0", "1", "LATE in R/late.R has changed"),
        ("shift2.txt", "20", "21", "shift2.txt has changed"),
        ("base.csv", "100", "101", "base.csv has changed"),
    ]:
        text = Path(path).read_text()
        edit(path, old, new)
        with pytest.raises(UserError, match=message):
            studyrunner.register("toy.toml")
        Path(path).write_text(text)
    monkeypatch.setenv("TOY_SHIFT", "1")
    with pytest.raises(UserError, match="TOY_SHIFT has changed"):
        run(replications=6)
    monkeypatch.delenv("TOY_SHIFT")
    edit("toy.R", "only <-", "# The analysis.\nonly   <-")
    edit("R/tools.R", "function() 1", "function() 2  # not used")
    Path("log.txt").write_text("scratch may change")
    run(replications=6)
    assert len(studyrunner.results("toy")) == 12


@pytest.mark.slow
def test_a_study_resumes_from_its_stored_files_and_replays_to_the_same_results(tmp_path, monkeypatch):
    write_with_files()
    whole, parts = str(tmp_path / "whole.db"), str(tmp_path / "parts.db")
    run(whole, replications=30, workers=2)
    run(parts)
    folder = Path.cwd()
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(folder)
    studyrunner.run("toy", db=parts, replications=30, workers=1)
    results = studyrunner.results("toy", db=parts)
    np.testing.assert_allclose(results["estimate"], 2 * results["u"] + 10 * results["n"] + 100)
    assert everything(parts) == everything(whole)
    replayed = studyrunner.replay("toy", condition=2, replication=17, save="data.pickle", db=parts)
    stored = results.query("n == 2 and replication == 17")
    assert replayed["estimate"].item() == stored["estimate"].item()
    assert pickle.loads(Path("data.pickle").read_bytes()) == stored["u"].item()
