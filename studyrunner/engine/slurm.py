"""Workers as SLURM jobs, through dask-jobqueue, from a small TOML file."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from studyrunner.errors import UserError
from studyrunner.study.definition import at
from studyrunner.study.load import read_toml

DEFAULTS: dict[str, Any] = {
    "processes": 1,  # each of a worker's threads gets its own process anyway
    "job_name": "studyrunner",
    "security": True,  # the scheduler must listen on the cluster's network, so only holders of its key may connect
}
LOCAL_DASHBOARD = {"dashboard_address": "127.0.0.1:0"}


@contextmanager
def slurm_cluster(path: Path) -> Iterator[Any]:
    """Submit `jobs` jobs, and cancel them at the end. Every other key goes to `dask_jobqueue.SLURMCluster`."""
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError:
        raise UserError("SLURM needs dask-jobqueue. Install it with: pip install 'studyrunner[slurm]'") from None
    _, options = read_toml(path)
    with at(str(path)):
        for key, example in {"jobs": "4", "cores": "16", "memory": '"32GB"'}.items():
            if key not in options:
                raise UserError(f"{key} is missing. Add it, as in {key} = {example}.")
        jobs = options.pop("jobs")
        if not isinstance(jobs, int) or jobs < 1:
            raise UserError(f"jobs is {jobs!r}, but it must be a whole number, 1 or more.")
        if not shutil.which("sbatch"):
            raise UserError("there is no sbatch command on this machine. Run from the cluster's login node.")
        options = DEFAULTS | {"shared_temp_directory": str(Path.cwd())} | options
        options["scheduler_options"] = LOCAL_DASHBOARD | options.get("scheduler_options", {})
        try:
            with warnings.catch_warnings(action="ignore"):
                cluster = SLURMCluster(**options)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"dask-jobqueue refuses it: {error} Check the keys against SLURMCluster's options."
            ) from None
    with cluster:
        cluster.scale(jobs=jobs)
        try:
            cluster.sync(cluster._correct_state)  # `scale` submits in the background, where an error would be lost
        except RuntimeError as error:
            raise UserError(f"SLURM refused a job. Correct {path}. {error}") from None
        yield cluster
