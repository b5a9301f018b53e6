"""The Dask plugins that hold a run's processes on each worker, and the task that hands them a batch."""

import asyncio
import socket
import traceback
from contextlib import suppress

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin, get_worker

from studyrunner import __version__
from studyrunner.engine.worker.process import Outcome, ProcessEnded, StudyProcesses
from studyrunner.errors import RunError
from studyrunner.study.replication.job import IDLE, Job


class StudyPlugin(WorkerPlugin):
    """Gives every worker, present or future, the job and the processes that compute it.

    Each run has a `name` of its own, so runs can share a scheduler. Registering the same name again, with the next
    `generation`, ends the old processes.
    """

    def __init__(self, name: str, generation: int, job: Job, timeout: float | None) -> None:
        self.name, self.generation, self.job, self.timeout = name, generation, job, timeout

    def setup(self, worker: Worker) -> None:
        self.processes = StudyProcesses(self.job, self.timeout)

    def teardown(self, worker: Worker) -> None:
        self.processes.close()


class CleanupPlugin(SchedulerPlugin):
    """Takes a run's plugins off a shared cluster when its client leaves. A killed coordinator cannot do so itself."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self.client = name, client

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client:
            self.removal = asyncio.create_task(self._remove(scheduler))

    async def _remove(self, scheduler: Scheduler) -> None:
        with suppress(ValueError, OSError):  # it was never registered, or a worker has just left
            await scheduler.unregister_worker_plugin(None, name=self.name)
        scheduler.remove_plugin(self.name)


def run_batch(version: str, name: str, generation: int, batch: bytes) -> Outcome:
    """The Dask task: compute a pickled batch in one of the processes of the plugin `name`."""
    refusal = f"The worker on {socket.gethostname()} is refused: {{}}."
    if version != __version__:
        return refusal.format(f"it has studyrunner {__version__}, not {version}. Install that version there")
    plugin = get_worker().plugins.get(name)
    if not isinstance(plugin, StudyPlugin) or plugin.generation != generation:
        return ProcessEnded(0, IDLE, "the worker does not have the run's plugin")
    try:
        outcome = plugin.processes.compute(batch)
    except (ImportError, AttributeError, TypeError) as error:
        # To the coordinator these mean that the task could not be called at all, as on a worker of another version.
        cause = "".join(traceback.format_exception(error))
        raise RunError(f"{cause}The task failed on the worker on {socket.gethostname()}.") from None
    return refusal.format(outcome) if isinstance(outcome, str) else outcome
