"""Sending batches to the workers and getting packets back, whatever happens to the workers meanwhile.

Dask, and so `worker.plugin`, is imported only once there is something to compute: it takes half a second.
"""

import asyncio
import math
import pickle
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, closing
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any

from studyrunner import __version__
from studyrunner.engine.backends import cluster
from studyrunner.engine.schedule import Schedule, isolate
from studyrunner.engine.worker.process import ProcessEnded, StudyProcesses
from studyrunner.errors import OutageError, RunError, Tell, UserError
from studyrunner.study.replication.job import GENERATING, IDLE, Job, Piece, count_replications, cut
from studyrunner.study.replication.packet import Packet, Problem

BATCH_SECONDS = 0.5  # long enough to hide Dask's cost for a task, and no more than a crash may waste
ATTEMPTS = 3  # at a unit whose process dies: the first death may have had another cause
MAX_IDLE_DEATHS = 10  # deaths in a row, for each worker, outside any unit
LOST = "The connection to the Dask scheduler was lost."
OTHER_VERSION = "A worker or the scheduler cannot run studyrunner {} ({}). Install that version there."


class Pool(ExitStack):
    """The workers of one run of the study `name`. Nothing is started until there is something to compute."""

    def __init__(self, name: str, job: Job, spec: cluster.ClusterSpec, timeout: float | None, tell: Tell) -> None:
        super().__init__()
        self.job, self.spec, self.timeout, self.tell = job, spec, timeout, tell
        # It names the run's plugins and begins its tasks' keys, which the dashboard groups by the study's name.
        self.run_id = f"{name}-{uuid.uuid4().hex}"
        self.generation = 0  # how many times the workers have been given a job
        self.pace = math.inf  # seconds a replication, lately
        self.deaths: Counter[Piece] = Counter()
        self.idle_deaths = 0
        self.has_workers, self.slots, self.next_count = True, 0, 0.0

    @cached_property
    def client(self) -> Any:
        early = self.enter_context(closing(StudyProcesses(self.job, self.timeout)))
        early.start(self.spec.local_workers())  # they import the study while this process imports Dask
        client = self.enter_context(cluster.connect(self.spec, self.tell))
        self._send_job(client)
        if early.idle:
            client.cluster.workers[0].plugins[self.run_id].processes = early
        return client

    def _send_job(self, client: Any) -> None:
        from studyrunner.engine.worker.plugin import CleanupPlugin, StudyPlugin

        self.generation += 1
        try:
            if self.spec.scheduler and self.generation == 1:  # a cluster of the run's own needs no cleaning
                client.register_plugin(CleanupPlugin(self.run_id, client.id))
            client.register_plugin(StudyPlugin(self.run_id, self.generation, self.job, self.timeout))
        except OSError:
            pass  # a worker has just left, or else the scheduler, which the next batch shows
        except Exception as error:  # Dask passes a worker's ImportError on as a bare Exception
            raise UserError(OTHER_VERSION.format(__version__, error)) from None

    def renew(self, job: Job) -> None:
        """Go on with another job, in new processes of the same workers."""
        self.job = job
        if "client" in vars(self):
            self._check_scheduler()
            self._send_job(self.client)

    def compute(self, schedule: Schedule, waiting: Callable[[], None] = lambda: None) -> Iterator[Packet]:
        """Packets that hold each unit of the schedule once, in any order. `waiting` is called while none comes."""
        pending: dict[Any, list[Piece]] = {}
        suspects: deque[list[Piece]] = deque()  # batches that may have killed a process, each to be run alone
        arrived: SimpleQueue[Any] = SimpleQueue()

        def submit_batches() -> None:
            # Two batches a worker: it has the next at hand, and the coordinator's memory is bounded.
            while (suspects or schedule.remaining) and len(pending) < 2 * self._count_slots():
                # Batches grow with the cluster, so that the coordinator gets no more of them a second. Towards the end
                # they shrink, so that no worker is left with the last long one, but not to where Dask's cost shows.
                seconds = BATCH_SECONDS * max(1, self.slots / 16)
                share = math.ceil(schedule.remaining / (2 * self.slots))
                size = min(seconds / self.pace, max(share, 0.05 / self.pace))
                pieces = suspects.popleft() if suspects else schedule.take(max(1, int(size)))
                future = self._submit(pickle.dumps((pieces, 2 * seconds)))
                pending[future] = pieces
                future.add_done_callback(arrived.put)

        while pending or suspects or schedule.remaining:
            try:
                submit_batches()
                future = arrived.get(timeout=0.25)
                pieces = pending.pop(future)
                packet = self._handle_outcome(self._outcome(future), pieces, schedule, suspects)
                submit_batches()
            except Empty:
                packet = None
                self._check_scheduler()
                self._count_slots()
                if self.has_workers:
                    waiting()
            except (UserError, RunError):
                raise
            except Exception as error:
                self._check_scheduler(patience=1)
                if isinstance(error, OSError):  # as when a worker's temporary folder is full
                    raise OutageError(f"The workers cannot be used: {error}.") from None
                raise
            if packet:
                yield packet

    def _submit(self, batch: bytes) -> Any:
        from studyrunner.engine.worker.plugin import run_batch

        key = f"{self.run_id}-{uuid.uuid4().hex}"
        return self.client.submit(run_batch, __version__, self.run_id, self.generation, batch, key=key)

    def _count_slots(self) -> int:
        client = self.client
        if time.monotonic() > self.next_count:
            self._check_scheduler()
            threads = sum(client.nthreads().values())
            if not threads and self.has_workers:
                self.tell("Waiting for a worker to join the scheduler.")
            self.has_workers, self.slots, self.next_count = threads > 0, max(1, threads), time.monotonic() + 2
        return self.slots

    def _check_scheduler(self, patience: float = 0) -> None:
        time.sleep(patience)
        if "client" in vars(self) and self.client.status != "running":
            raise OutageError(LOST) from None

    def _fetch(self, future: Any) -> Any:
        """A task's result, however long the link takes, or another worker if its own has left with it.

        A time-out given to Dask would cover the download too, and each new try would start that again.
        """
        gathering = self.client.gather(future, asynchronous=True)
        download = asyncio.run_coroutine_threadsafe(gathering, self.client.loop.asyncio_loop)
        try:
            while not wait([download], timeout=1).done:
                self._check_scheduler()
                self._count_slots()
            return download.result()
        finally:
            download.cancel()

    def _outcome(self, future: Any) -> Any:
        from distributed import CancelledError, KilledWorker

        try:
            return self._fetch(future)
        except KilledWorker as error:
            return error
        except CancelledError:
            raise OutageError(LOST) from None
        except (ImportError, AttributeError, TypeError) as error:
            raise UserError(OTHER_VERSION.format(__version__, error)) from None
        finally:
            future.release()

    def _handle_outcome(
        self, outcome: Any, pieces: list[Piece], schedule: Schedule, suspects: deque[list[Piece]]
    ) -> Packet | None:
        """The packet to store, if any. What the batch left undone goes back to be done."""
        if isinstance(outcome, str):
            raise UserError(outcome)
        if isinstance(outcome, bytes):
            packet: Packet = pickle.loads(outcome)
            schedule.put_back(cut(pieces, packet.replications)[1])
            pace = packet.seconds / packet.replications
            # A sharp drop is believed at once: the slow batch before it was importing or compiling.
            self.pace = pace if pace < self.pace / 2 else (pace + self.pace) / 2
            self.idle_deaths = 0
            return packet
        if not isinstance(outcome, ProcessEnded):
            # Whole Dask workers went down with this batch, several times, as when SLURM ends a job over its memory.
            if count_replications(pieces) > 1:
                suspects.extend(cut(pieces, count_replications(pieces) // 2))
                return None
            if len(pieces[0].analyses) > 1:
                suspects.extend([pieces[0]._replace(analyses=(name,))] for name in pieces[0].analyses)
                return None
            outcome = ProcessEnded(0, 0, "the Dask worker died")
        if outcome.step == IDLE or outcome.replication >= count_replications(pieces):
            self.idle_deaths += 1
            if self.idle_deaths > MAX_IDLE_DEATHS * self.slots:
                raise RunError(f"The workers cannot start the study: {outcome.cause}. {outcome.traceback}".strip())
            schedule.put_back(pieces)
            return None
        return self._blame(outcome, pieces, schedule, suspects)

    def _blame(
        self, outcome: ProcessEnded, pieces: list[Piece], schedule: Schedule, suspects: deque[list[Piece]]
    ) -> Packet | None:
        """Fail the unit in which a process ended, or set it aside to be tried again."""
        analyses = cut(pieces, outcome.replication)[1][0].analyses
        suspect, rest = isolate(
            pieces, outcome.replication, analyses if outcome.step == GENERATING else [analyses[outcome.step]]
        )
        schedule.put_back(rest)
        self.deaths[suspect] += 1
        if not outcome.timed_out and self.deaths[suspect] < ATTEMPTS:
            suspects.append([suspect])
            return None
        del self.deaths[suspect]
        category = "Timeout" if outcome.timed_out else "WorkerDied"
        message = ("While generating the data, " if outcome.step == GENERATING else "In the analysis, ") + outcome.cause
        traceback = f"{outcome.traceback.replace(chr(0), '')}{category}: {message}\n"
        return Packet(
            0, failures=[Problem(*suspect[:2], name, category, message, traceback) for name in suspect.analyses]
        )
