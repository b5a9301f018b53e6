"""Dividing a study among shards, and the array job of the manual."""

import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import studyrunner
from studyrunner.errors import UserError
from studyrunner.store.request import Shard
from tests.runner.servers import wait_for
from tests.runner.support import DEFINITION, command, done, everything, rows, run, start, write, write_simple


def test_shards_divide_any_study_evenly_and_keep_their_complete_rounds():
    rng = random.Random(1)
    for _ in range(200):
        count, conditions, replications = rng.randint(1, 25), rng.randint(1, 12), rng.randint(1, 60)
        shards = [Shard(number, count) for number in range(1, count + 1)]
        shares = {
            shard: [(rank, one) for rank in range(conditions) for own in shard.dealt(rank, replications) for one in own]
            for shard in shards
        }
        everyone = [(rank, one) for rank in range(conditions) for one in range(1, replications + 1)]
        assert sorted(pair for share in shares.values() for pair in share) == everyone
        assert max(map(len, shares.values())) - min(map(len, shares.values())) <= 1
        first, stop = sorted(rng.choices(range(1, replications + 2), k=2))
        for shard, share in shares.items():
            assert all(Shard.owner(one, rank, replications, count) == shard for rank, one in share)
            expected = [one for rank, one in share if rank == conditions - 1 and first <= one < stop]
            assert list(shard.within(first, stop, conditions - 1, replications)) == expected
            assert set(shard.dealt(0, replications)[0]) <= set(shard.dealt(5, replications + 7)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": "3"}, "as in 3/20"),
        ({"shard": "-1/20"}, "as in 3/20"),
        ({"shard": "0/20"}, "--array=1-20"),
        ({"shard": "21/20"}, "numbered from 1 to 20"),
        ({"shard": "1/0"}, "number of shards must be"),
        ({"shard": "3/20", "target_mcse": 0.01}, "a run on the merged database"),
        ({"shard": "3/20", "db": None}, "--db part3.db"),
        ({"shard": "3/20", "db": "postgresql://127.0.0.1:1/none"}, "a SQLite file of its own"),
    ],
)
def test_a_shard_that_cannot_work_is_refused_before_anything_is_made(options, message):
    write(".")
    with pytest.raises(UserError, match=message):
        run(**{"db": "part.db"} | options)
    assert sorted(os.listdir()) == ["toy.py", "toy.toml"]


def test_a_pattern_that_would_take_in_other_shards_is_refused():
    write(".", f'files = ["*"]\n{DEFINITION}')
    with pytest.raises(UserError, match=r"`files` matches part1\.db"):
        run("part1.db", shard="1/2")


@pytest.mark.slow
def test_a_shard_counts_its_own_share_which_may_be_nothing(capsys):
    write_simple(".", "return fine(u)", replications=1)
    for number, share in ((2, 1), (3, 0)):
        run(f"part{number}.db", shard=f"{number}/3")
        status = studyrunner.status("toy", db=f"part{number}.db")
        assert (status.state, status.done, status.total) == ("finished", share, share)
    assert "toy, shard 3/3: nothing to compute" in capsys.readouterr().err
    (merged,) = studyrunner.merge("part*.db", db="all.db")
    assert (merged.added, merged.lacking, merged.missing) == (1, 1, [1])
    run("part2.db", shard="2/3", replications=9)
    assert rows("SELECT DISTINCT replication FROM toy_results WHERE n = 1 ORDER BY 1", "part2.db") == [(2,), (5,), (8,)]


@pytest.mark.slow
def test_the_array_job_of_the_manual_with_a_killed_shard_gives_the_rows_of_one_run():
    """Four shards are processes that run side by side. The other sixteen run in this one, which is quicker."""
    page = (Path(__file__).parents[2] / "docs" / "clusters.md").read_text(encoding="utf-8")
    shard, merge = re.findall(r"^```bash\n(#!/bin/bash\n#SBATCH.*?)^```", page, re.MULTILINE | re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def submit(script, number=0):
        variables = {"PATH": path, "SLURM_ARRAY_TASK_ID": str(number), "SLURM_CPUS_PER_TASK": "1"}
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        return subprocess.Popen(["bash", "-c", script], env=os.environ | variables, text=True, **pipes)

    def finish(job):
        log = job.communicate(timeout=120)[1]
        assert job.returncode == 0, log
        return log

    write(".", DEFINITION.replace("replications = 6", "replications = 50")).rename("my_study.toml")
    with Path("toy.py").open("a") as code:  # a flag that is only tested for is no part of the recipe
        code.write(
            "\n\nimport os\nquick = generate\n\n\ndef generate(rng, *, n, shift, sd, pause):\n"
            "    return quick(rng, n=n, shift=shift, sd=sd, pause=60 * (n == 20 and os.path.exists('hang')))\n"
        )
    Path("hang").touch()
    with start("run", "my_study.toml", "--shard", "7/20", "--db", "part7.db", "--workers", 1) as killed:
        try:
            wait_for(lambda: done("part7.db"))
            (merged,) = studyrunner.merge("part7.db", db="early.db")
            assert merged.unfinished == [7]
            assert "Still running: shard 7 of 20." in command("merge", "part7.db", "--db", "early.db").stderr
        finally:
            os.killpg(killed.pid, signal.SIGKILL)
    Path("hang").unlink()
    jobs = [submit(shard, number) for number in (1, 2, 20)]
    for number in set(range(3, 20)) - {7}:
        studyrunner.run("my_study.toml", shard=f"{number}/20", db=f"part{number}.db", workers=1, quiet=True)
    for job in jobs:
        finish(job)

    log = finish(submit(merge))
    assert "Unfinished: shard 7 of 20. Run:\n  studyrunner resume toy --db part7.db\n" in log
    status = studyrunner.status("toy", db="part7.db")
    assert (status.state, status.total) == ("interrupted", 20)
    studyrunner.resume("toy", db="part7.db", workers=1)
    assert "The study is complete." in finish(submit(merge))
    studyrunner.run("my_study.toml", db="one.db", workers=1)
    expected = everything("one.db")
    assert all(expected.values())
    assert everything("all.db") == expected
    assert rows("SELECT path FROM files", "all.db") == [("toy.py",)]
