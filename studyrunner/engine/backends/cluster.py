"""Getting a Dask client: for a cluster on this machine, a running scheduler, or SLURM."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from studyrunner import __version__
from studyrunner.engine.backends import descriptors
from studyrunner.engine.worker.task import other_version
from studyrunner.errors import Tell, UserError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10
# The local Dask worker only passes batches on, so what Dask does to watch it would cost more than it does.
LOCAL_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.low-level-log-length": 0,
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # The user's TLS settings are for other machines. Nothing here leaves this process, so no certificate is needed.
    "distributed.comm.require-encryption": False,
    "distributed.comm.tls.ca-file": None,
    "distributed.scheduler.dashboard.tls.cert": None,
}


@dataclass(frozen=True)
class Place:
    """Where to run. With nothing given, it is this machine, with a worker for each core."""

    workers: int | None = None
    scheduler: str | None = None
    slurm: str | Path | None = None

    def __post_init__(self) -> None:
        if sum(option is not None for option in (self.workers, self.scheduler, self.slurm)) > 1:
            raise UserError("--workers, --scheduler and --slurm each say where to run. Give only one.")
        if self.workers is not None and not 1 <= self.workers <= 1024:
            raise UserError(f"workers is {self.workers}, but it must be from 1 to 1024.")

    def local_workers(self) -> int:
        from dask.system import CPU_COUNT  # heeds a container's or a batch job's share

        if self.scheduler or self.slurm:
            return 0
        wanted = self.workers or CPU_COUNT
        possible = descriptors.make_room(wanted)
        if possible < (self.workers or 1):
            raise UserError(
                f"This process may open enough files for {possible} workers, not {wanted}. Ask for fewer with "
                "--workers, or have the hard limit raised that `ulimit -Hn` shows."
            )
        return possible


@contextmanager
def connect(place: Place, tell: Tell) -> Iterator["Client"]:
    import dask
    from distributed import Client, LocalCluster
    from distributed.comm import inproc
    from distributed.utils import silence_logging_cmgr

    with ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL + 1))  # what matters reaches the user as our errors
        if place.scheduler:
            yield stack.enter_context(_remote(place.scheduler))
            return
        if place.slurm:
            from studyrunner.engine.backends.slurm import slurm_cluster

            cluster = stack.enter_context(slurm_cluster(Path(place.slurm), tell))
        else:
            # The scheduler and the Dask worker talk within this process, so no other user of the machine can send them
            # code. Each of the worker's threads runs the study in a process of its own (see `task`).
            stack.enter_context(dask.config.set(LOCAL_CONFIG))
            # Only a label in their addresses, for which Dask would otherwise look up a route to the internet.
            inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
            with warnings.catch_warnings(action="ignore"):
                cluster = LocalCluster(
                    n_workers=1,
                    threads_per_worker=place.local_workers(),
                    processes=False,
                    memory_limit=None,
                    dashboard_address="127.0.0.1:0",
                    worker_dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    silence_logs=False,
                )
            stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _remote(address: str) -> Iterator["Client"]:
    from distributed import Client

    where = {"scheduler_file": address} if Path(address).is_file() else {"address": address}
    try:
        client = Client(**where, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(
            f"The scheduler at {address} cannot be reached: {str(error).rstrip('.')}. Check the address, that "
            "`dask scheduler` is running there, and, for tls://, Dask's certificate settings."
        ) from None
    with client:
        # A lambda travels as code, so it also runs on a worker that lacks the package.
        found = client.run(lambda: __import__("studyrunner").__version__, on_error="return")
        for worker, version in found.items():
            if version != __version__ and not isinstance(version, OSError):  # one that has just left is no matter
                reason = other_version(version if isinstance(version, str) else "(none)", __version__)
                raise UserError(f"The worker at {worker} is refused: {reason}.")
        yield client
