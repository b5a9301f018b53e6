"""A pool whose every packet is checked against the ledger, so that no result of other code or files is stored."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import TypeVar

from studyrunner.engine.admission.ledger import Ledger, OutdatedError
from studyrunner.engine.pool import LOST, Pool
from studyrunner.engine.schedule import Schedule
from studyrunner.errors import OutageError
from studyrunner.study.provenance import sources
from studyrunner.study.replication.packet import Packet

T = TypeVar("T")


class CheckedPool(Pool):
    ledger: Ledger

    def use_ledger(self, ledger: Ledger) -> None:
        """Compute the ledger's job from now on. The ledger is made second, since it asks the workers for digests."""
        self.ledger = ledger
        self.renew(ledger.job)

    def current_digests(self, names: list[str], folder: str) -> sources.Digests:
        """The digests of sources that are not stored. On a cluster a worker is asked, as only it may have them."""
        if self.spec.local_workers():
            return sources.current_digests(names, folder)
        self.tell("Asking a worker for the state of the files and variables that the study reads.")
        try:
            return self.client.submit(sources.current_digests, names, folder, pure=False).result()
        except CancelledError:
            raise OutageError(LOST) from None

    def compute(self, schedule: Schedule, waiting: Callable[[], None] = lambda: None) -> Iterator[Packet]:
        for packet in super().compute(schedule, waiting):
            self.ledger.record_packet(packet)
            yield packet

    def retry_if_outdated(self, work: Callable[[], T]) -> T:
        """Do the work, and begin it again in new processes whenever the old ones had other files than the ledger."""
        while True:
            try:
                return work()
            except OutdatedError:
                self.renew(self.ledger.job)
