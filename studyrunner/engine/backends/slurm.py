"""Workers as SLURM jobs, through dask-jobqueue, from a small TOML file."""

import asyncio
import shlex
import shutil
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from studyrunner.engine.backends import open_files
from studyrunner.errors import Tell, UserError, at
from studyrunner.study.definition.load import read_toml

REFILL_SECONDS = 5.0
FIRST_ATTEMPTS = 3  # rounds in which SLURM takes no job at all, before the file is blamed
LONGEST_PAUSE = 120.0  # seconds between submissions while SLURM refuses them
LEAST_MEMORY = 100e6  # bytes; Python with Dask needs more


def _options(path: Path, serving: dict[str, Any], tell: Tell) -> tuple[int, dict[str, Any]]:
    """The number of jobs, and the options of `dask_jobqueue.SLURMCluster`."""
    _, given = read_toml(path)
    with at(str(path)):
        for key, example in {"jobs": "4", "cores": "16", "memory": '"32GB"'}.items():
            if key not in given:
                raise UserError(f"{key} is missing. Add it, as in {key} = {example}.")
        for key in ("jobs", "cores"):
            if type(given[key]) is not int or given[key] < 1:
                raise UserError(f"{key} is {given[key]!r}, but it must be a whole number, 1 or more.")
        _check_memory(given["memory"])
        if not isinstance(given.get("security", True), bool):
            raise UserError(f"security is {given['security']!r}, but it must be true or false, without quotes.")
    jobs = given.pop("jobs")
    if given.get("processes", 1) != 1:
        tell(f"{path}: processes is not needed, and is ignored. Each core gets a process of its own.")
    defaults = {
        "job_name": "studyrunner",
        "python": shlex.quote(sys.executable),
        "shared_temp_directory": str(Path.home()),  # where jobs find the scheduler's key
    }
    fixed = {
        "processes": 1,  # Dask notices the end of a job only if the job has one worker
        # The scheduler must listen on the cluster's network, so by default only holders of its key may connect.
        "security": given.get("security", True) or None,
        "scheduler_options": serving | given.get("scheduler_options", {}),
    }
    return jobs, defaults | given | fixed


def _check_memory(memory: Any) -> None:
    """SLURM reads a bare number as megabytes, and Dask as bytes."""
    from dask.utils import parse_bytes

    with suppress(ValueError):
        if parse_bytes(str(memory)) >= LEAST_MEMORY:
            return
    raise UserError(f'memory is {memory!r}. Give a job\'s memory with its unit, 100MB or more, as in memory = "32GB".')


def _job_class(tell: Tell) -> Any:
    try:
        from dask_jobqueue.slurm import SLURMJob
    except ImportError:
        raise UserError("SLURM needs dask-jobqueue. Install it with: pip install dask-jobqueue cryptography") from None
    from distributed.deploy.spec import ProcessInterface

    tell_once = cache(tell)

    class Job(SLURMJob):
        """One that SLURM has refused has no `job_id`."""

        async def start(self) -> None:
            try:
                await super().start()
            except (RuntimeError, ValueError, OSError) as error:  # in the background, where this would be lost
                tell_once(f"SLURM refused a job, which is tried again: {str(error).rpartition('stderr:')[2].strip()}")
                await ProcessInterface.start(self)

        async def close(self) -> None:
            await super().close()
            await ProcessInterface.close(self)  # Dask checks that each job says it is closed

    return Job


async def _submit(cluster: Any, jobs: int) -> int:
    """Submit the jobs that are lacking, and return how many SLURM now has. It runs in the cluster's own loop."""
    cluster.scale(jobs=jobs)
    await cluster
    for name, job in list(cluster.workers.items()):
        if not job.job_id:
            await cluster.workers.pop(name).close()
    return len(cluster.workers)


@contextmanager
def slurm_cluster(path: Path, serving: dict[str, Any], dask_logs: bool, tell: Tell) -> Iterator[Any]:
    """Keep `jobs` jobs submitted, replacing those that end or are refused, and cancel them at the end.

    `serving` has the scheduler's options for its dashboard.
    """
    job_class = _job_class(tell)
    from dask_jobqueue import SLURMCluster

    jobs, options = _options(path, serving, tell)
    options |= {"job_cls": job_class} | ({"silence_logs": False} if dask_logs else {})
    if not shutil.which("sbatch"):
        raise UserError("There is no sbatch command on this machine. Run --slurm from the cluster's login node.")
    open_files.make_room(jobs)  # for the scheduler's connections
    try:
        with warnings.catch_warnings(action="ignore"):
            cluster: Any = SLURMCluster(**options)
    except (TypeError, ValueError) as error:
        cause = str(error).partition(". Very likely")[0]
        raise UserError(
            f"{path}: {cause}. Check the keys against the options of dask-jobqueue's SLURMCluster."
        ) from None

    async def refill() -> None:
        pause = REFILL_SECONDS
        while True:
            await asyncio.sleep(pause)
            # Cut off in the middle, a submission would leave a job that nothing cancels.
            pause = (
                REFILL_SECONDS
                if await asyncio.shield(_submit(cluster, jobs)) == jobs
                else min(2 * pause, LONGEST_PAUSE)
            )

    with cluster:
        for attempt in range(FIRST_ATTEMPTS):
            time.sleep(attempt)
            if cluster.sync(_submit, cluster, jobs):
                break
        else:
            raise UserError(f"SLURM took no job in {FIRST_ATTEMPTS} attempts. Correct {path}.")
        refilling = asyncio.run_coroutine_threadsafe(refill(), cluster.loop.asyncio_loop)
        try:
            yield cluster
        finally:
            refilling.cancel()
