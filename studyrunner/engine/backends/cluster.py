"""Getting a Dask client: for a cluster on this machine, a running scheduler, or SLURM."""

import importlib.util
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from studyrunner.engine.backends import open_files
from studyrunner.engine.backends.slurm import slurm_cluster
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
    "distributed.worker.http.routes": [],
    # The user's TLS settings are for other machines. Nothing here leaves this process, so no certificate is needed.
    "distributed.comm.require-encryption": False,
    "distributed.comm.tls.ca-file": None,
    "distributed.scheduler.dashboard.tls.cert": None,
}
DASHBOARD_ROUTES = ["distributed.http.scheduler.info", "distributed.http.scheduler.json", "distributed.http.statics"]


@dataclass(frozen=True)
class ClusterSpec:
    """Where to run. With nothing given, it is this machine, with a worker for each core."""

    workers: int | None = None
    scheduler: str | None = None
    slurm: str | Path | None = None
    dashboard: bool = False
    dask_logs: bool = False

    def __post_init__(self) -> None:
        if sum(option is not None for option in (self.workers, self.scheduler, self.slurm)) > 1:
            raise UserError("--workers, --scheduler and --slurm each say where to run. Give only one.")
        if self.workers is not None and not 1 <= self.workers <= 1024:
            raise UserError(f"workers is {self.workers}, but it must be from 1 to 1024.")
        if self.dashboard and not self.scheduler and not importlib.util.find_spec("bokeh"):
            raise UserError("--dashboard needs bokeh, which is not installed. Install it with: pip install bokeh")

    def local_workers(self) -> int:
        from dask.system import CPU_COUNT  # heeds a container's or a batch job's share

        if self.scheduler or self.slurm:
            return 0
        wanted = self.workers or CPU_COUNT
        possible = open_files.make_room(wanted)
        if possible < (self.workers or 1):
            raise UserError(
                f"This process may open enough files for {possible} workers, not {wanted}. Ask for fewer with "
                "--workers, or have the hard limit raised that `ulimit -Hn` shows."
            )
        return possible


@contextmanager
def connect(spec: ClusterSpec, tell: Tell) -> Iterator["Client"]:
    """A client of the cluster that `spec` describes. A cluster that is started here is also stopped here."""
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    with ExitStack() as stack:
        if not spec.dask_logs:  # what matters reaches the user as our own errors
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL + 1))
        if spec.scheduler:
            client = stack.enter_context(_remote(spec.scheduler))
        else:
            serving = {"dashboard": spec.dashboard, "dashboard_address": "127.0.0.1:0"}
            if spec.slurm:
                cluster = stack.enter_context(slurm_cluster(Path(spec.slurm), serving, spec.dask_logs, tell))
            else:
                cluster = stack.enter_context(_local(spec, serving))
            client = stack.enter_context(Client(cluster, set_as_default=False))
        if spec.dashboard:  # also in a quiet run, since nobody could guess the port
            port = client.scheduler_info()["services"]["dashboard"]
            link = client.dashboard_link if spec.scheduler else f"http://127.0.0.1:{port}/status"
            print(f"Dask's dashboard is at {link}", file=sys.stderr, flush=True)
        yield client


@contextmanager
def _local(spec: ClusterSpec, serving: dict[str, Any]) -> Iterator[Any]:
    """A scheduler and one Dask worker, each of whose threads runs the study in a process of its own.

    They talk within this process, so no other user of the machine can send them code.
    """
    import dask
    from distributed import Scheduler, SpecCluster, Worker
    from distributed.comm import inproc

    # Their addresses carry this machine's IP as a label. If this private attribute goes, Dask finds one by itself.
    with suppress(AttributeError):
        inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    shared = serving | {"protocol": "inproc://"}
    worker = shared | {"dashboard": False, "nthreads": spec.local_workers(), "memory_limit": None}
    routes = {"distributed.scheduler.http.routes": DASHBOARD_ROUTES if spec.dashboard else []}
    with dask.config.set(LOCAL_CONFIG | routes):
        with warnings.catch_warnings(action="ignore"):
            cluster = SpecCluster({0: {"cls": Worker, "options": worker}}, {"cls": Scheduler, "options": shared})
        with cluster:
            yield cluster


def _remote(address: str) -> "Client":
    from distributed import Client

    where = {"scheduler_file": address} if Path(address).is_file() else {"address": address}
    try:
        return Client(**where, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(
            f"The scheduler at {address} cannot be reached: {str(error).rstrip('.')}. Check the address, that "
            "`dask scheduler` is running there, and, for tls://, Dask's certificate settings."
        ) from None
