"""Workers as SLURM jobs, through dask-jobqueue, from a small TOML file."""

import shlex
import shutil
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from studyrunner.errors import Tell, UserError, at
from studyrunner.study.load import read_toml

REFILL_SECONDS = 5.0


def _options(path: Path) -> tuple[int, dict[str, Any]]:
    """The number of jobs, and the options of `dask_jobqueue.SLURMCluster`."""
    _, given = read_toml(path)
    with at(str(path)):
        for key, example in {"jobs": "4", "cores": "16", "memory": '"32GB"'}.items():
            if key not in given:
                raise UserError(f"{key} is missing. Add it, as in {key} = {example}.")
        jobs = given.pop("jobs")
        if not isinstance(jobs, int) or jobs < 1:
            raise UserError(f"jobs is {jobs!r}, but it must be a whole number, 1 or more.")
    defaults = {
        "processes": 1,  # each of a worker's threads gets its own process anyway
        "job_name": "studyrunner",
        "python": shlex.quote(sys.executable),
        "security": True,  # the scheduler must listen on the cluster's network, so only holders of its key may connect
        "shared_temp_directory": str(Path.home()),  # where jobs find that key
    }
    scheduler = {"dashboard_address": "127.0.0.1:0"} | given.get("scheduler_options", {})
    return jobs, defaults | given | {"scheduler_options": scheduler}


@contextmanager
def slurm_cluster(path: Path, tell: Tell) -> Iterator[Any]:
    """Keep `jobs` jobs submitted, replacing those that reach their wall time, and cancel them at the end."""
    try:
        from dask_jobqueue.slurm import SLURMCluster, SLURMJob
    except ImportError:
        raise UserError("SLURM needs dask-jobqueue. Install it with: pip install dask-jobqueue cryptography") from None
    from distributed.deploy.spec import ProcessInterface

    jobs, options = _options(path)
    if not shutil.which("sbatch"):
        raise UserError("There is no sbatch command on this machine. Run --slurm from the cluster's login node.")
    refusals = []

    class Job(SLURMJob):
        async def start(self) -> None:
            try:
                await super().start()
            except RuntimeError as error:  # jobs are submitted in the background, where this would be lost
                refusals.append(error)
                tell(f"SLURM refused a job: {str(error).rpartition('stderr:')[2].strip()}")
                await ProcessInterface.start(self)

        async def close(self) -> None:
            await super().close()
            await ProcessInterface.close(self)  # Dask checks that each job says it is closed

    options["job_cls"] = Job
    try:
        with warnings.catch_warnings(action="ignore"):
            cluster = SLURMCluster(**options)
    except (TypeError, ValueError) as error:
        cause = str(error).partition(". Very likely")[0]
        raise UserError(
            f"{path}: {cause}. Check the keys against the options of dask-jobqueue's SLURMCluster."
        ) from None
    ended = threading.Event()

    def refill() -> None:
        while not ended.wait(REFILL_SECONDS):
            cluster.scale(jobs=jobs)

    with cluster:
        cluster.scale(jobs=jobs)
        while len(cluster.workers) < jobs:
            time.sleep(0.05)
        if len(refusals) == jobs:
            raise UserError(f"SLURM took no job. Correct {path}.")
        threading.Thread(target=refill, daemon=True).start()
        try:
            yield cluster
        finally:
            ended.set()
