"""Disturb a run at a random moment, resume it, and check that it holds exactly the rows of an undisturbed run.

    python -m tests.runner.faults --database postgres --rounds 100 --seed 1 [--small-disk FOLDER]

With --small-disk, a folder on a file system of about 200 MB, the disk is really filled. Without it, a limit on the size
of files makes the writes fail instead.
"""

import argparse
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.runner import support
from tests.runner.servers import PASSWORD, Dask, Postgres, is_alive, kill_tree, wait_for

FAULTS = ("kill_coordinator", "kill_worker", "kill_dask_worker", "kill_scheduler", "ctrl_c", "sigterm", "disk_full")
POSTGRES_FAULTS = (*FAULTS, "restart_postgres")
SURVIVED = ("kill_worker", "kill_dask_worker", "restart_postgres")  # the run itself must finish
REPLICATIONS = 250
UNITS = 4 * 2 * REPLICATIONS
DEFINITION = support.DEFINITION.replace("replications = 6", f"replications = {REPLICATIONS}")


class Rig:
    def __init__(self, folder, postgres=None, small_disk=None):
        self.folder, self.postgres, self.small_disk = Path(folder), postgres, small_disk
        self.study = support.write(folder, DEFINITION.replace("pause = 0", "pause = 0.004"))
        undisturbed = self.folder / "undisturbed.db"
        assert support.command("run", self.study, "--db", undisturbed, "--workers", 1).returncode == 0
        self.expected = support.everything(undisturbed)
        assert all(self.expected.values())

    def round(self, fault, rng):
        """One round. Returns the units stored when the disturbed run ended, and the seconds that it took to end."""
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=self.small_disk or self.folder))
            db = self.postgres.new_database() if self.postgres else str(Path(folder, "faults.db"))
            place = ["--workers", 2]
            if fault in ("kill_dask_worker", "kill_scheduler"):
                self.dask = stack.enter_context(Dask())
                self.workers = [self.dask.worker(), self.dask.worker()]
                place = ["--scheduler", self.dask.address]
            run = support.start("run", self.study, "--db", db, *place)
            stack.callback(lambda: run.poll() is None and kill_tree(run))
            if fault == "kill_coordinator" and rng.random() < 0.4:
                time.sleep(rng.uniform(0.2, 1.5))  # while it starts, makes the tables or registers
            else:
                enough = rng.randint(1, UNITS // 2)
                wait_for(lambda: (support.done(db) or 0) >= enough or run.poll() is not None)
                time.sleep(rng.uniform(0, 0.4))
            children = psutil.Process(run.pid).children(recursive=True) if run.poll() is None else []
            struck = time.monotonic()
            if run.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    getattr(self, fault)(run, rng)
            said = run.communicate(timeout=120)[1]
            seconds = time.monotonic() - struck
            wait_for(lambda: not any(map(is_alive, children)), 5)
            assert PASSWORD not in said, said
            assert "Traceback" not in said, said
            assert run.returncode == 0 or fault not in SURVIVED, said
            if fault != "kill_coordinator" and "units computed" not in said:
                assert "studyrunner resume toy" in said, said
            if self.postgres:
                wait_for(self.is_postgres_up)
            stored = support.done(db)
            # Killed before it had stored the study, a run leaves nothing to resume.
            again = support.command(*(["run", self.study] if stored is None else ["resume"]), "--db", db)
            assert again.returncode == 0, again.stderr
            assert support.everything(db) == self.expected
            if self.postgres:  # or the rounds themselves would fill the small disk
                self.postgres.execute(f"DROP SCHEMA {db.rpartition('%3D')[2]} CASCADE")
            return stored or 0, seconds

    def kill_coordinator(self, run, rng):
        run.kill()

    def kill_worker(self, run, rng):
        for child in rng.sample(children := psutil.Process(run.pid).children(), min(1, len(children))):
            child.kill()

    def kill_dask_worker(self, run, rng):
        rng.choice(self.workers).kill()

    def kill_scheduler(self, run, rng):
        self.dask.scheduler.kill()

    def ctrl_c(self, run, rng):
        os.killpg(run.pid, signal.SIGINT)  # a terminal signals the whole group

    def sigterm(self, run, rng):
        run.terminate()

    def restart_postgres(self, run, rng):
        self.postgres.stop(rng.choice(["immediate", "fast"]))
        self.postgres.start()

    def disk_full(self, run, rng):
        if not self.small_disk:
            others = "SELECT pid FROM pg_stat_activity WHERE usename = 'tester' AND datname = 'postgres'"
            for (pid,) in self.postgres.execute(others) if self.postgres else [(run.pid,)]:
                with suppress(psutil.NoSuchProcess):
                    self.limit_file_size(pid)
            return
        with tempfile.TemporaryFile(dir=self.small_disk, buffering=0) as ballast:
            deadline = time.monotonic() + 3
            while time.monotonic() < deadline and run.poll() is None:
                try:
                    ballast.write(bytes(2**20))
                except OSError:
                    time.sleep(0.005)
        if self.postgres:
            wait_for(self.is_postgres_up)  # it stops when it cannot write its log

    def limit_file_size(self, pid):
        user = self.postgres and self.postgres.user
        subprocess.run(["prlimit", f"--pid={pid}", "--fsize=8192"], user=user, capture_output=True)

    def is_postgres_up(self):
        with suppress(Exception):
            self.postgres.start()
            return self.postgres.execute("SELECT 1")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--small-disk", type=Path)
    options = parser.parse_args()
    rng, rounds, midway, slowest = random.Random(options.seed), Counter(), Counter(), Counter()
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(options.small_disk)) if options.database == "postgres" else None
        rig = Rig(stack.enter_context(tempfile.TemporaryDirectory()), postgres, options.small_disk)
        faults = POSTGRES_FAULTS if postgres else FAULTS
        for number in range(options.rounds):
            fault = faults[number % len(faults)]
            stored, seconds = rig.round(fault, rng)
            print(
                f"round {number + 1}: {fault}; ended {seconds:.2f} s later with {stored} of {UNITS} units", flush=True
            )
            rounds[fault] += 1
            midway[fault] += stored < UNITS
            slowest[fault] = max(slowest[fault], seconds)
    print("\nEvery round matched.\n\n| Fault | Rounds | Needed `resume` | Slowest end, s |\n|---|--:|--:|--:|")
    for fault in rounds:
        print(f"| {fault} | {rounds[fault]} | {midway[fault]} | {slowest[fault]:.2f} |")
    assert max(slowest["ctrl_c"], slowest["sigterm"]) < 3, "an interrupted run must end within three seconds"


if __name__ == "__main__":
    main()
