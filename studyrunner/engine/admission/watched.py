"""Workers whose every packet passes the ledger."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import TypeVar

from studyrunner.engine.admission.ledger import Ledger, OutdatedError
from studyrunner.engine.pool import LOST, Pool
from studyrunner.engine.schedule import Plan
from studyrunner.errors import OutageError
from studyrunner.study.provenance import sources
from studyrunner.study.replication.packet import Packet

T = TypeVar("T")


class WatchedPool(Pool):
    ledger: Ledger

    def follow(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.renew(ledger.job)

    def look(self, names: list[str], folder: str) -> sources.Digests:
        """The digests of sources that are not stored. On a cluster a worker is asked, as only it may have them."""
        if self.spec.local_workers():
            return sources.look(names, folder)
        self.tell("Asking a worker for the state of the files and variables that the study reads.")
        try:
            return self.client.submit(sources.look, names, folder, pure=False).result()
        except CancelledError:
            raise OutageError(LOST) from None

    def compute(self, plan: Plan, waiting: Callable[[], None] = lambda: None) -> Iterator[Packet]:
        for packet in super().compute(plan, waiting):
            self.ledger.absorb(packet)
            yield packet

    def persist(self, work: Callable[[], T]) -> T:
        """Do the work, and begin it again in new processes whenever theirs are not the ledger's files."""
        while True:
            try:
                return work()
            except OutdatedError:
                self.renew(self.ledger.job)
