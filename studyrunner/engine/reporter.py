"""Messages and progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from studyrunner.study.replication.packet import Packet

FIRST_LINE_SECONDS, MAX_LINE_SECONDS = 5.0, 300.0


class Reporter:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.bar: Any = None
        self.total = self.done = self.failed = 0
        self.first: tuple[float, int] | None = None  # when the first packet came, and what was done by then
        self.line_due = 0.0

    def tell(self, sentence: str) -> None:
        if not self.quiet:
            print(sentence, file=sys.stderr, flush=True)

    @contextmanager
    def counting(self, name: str, total: int) -> Iterator[None]:
        self.name, self.total, self.done, self.failed, self.first = name, total, 0, 0, None
        self.line_due = time.monotonic() + FIRST_LINE_SECONDS
        if self.quiet or not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(None), TextColumn("{task.description}")
        options: dict[str, Any] = {"transient": True, "expand": True, "refresh_per_second": 2, "redirect_stdout": False}
        with Progress(*columns, console=Console(stderr=True), **options) as self.bar:
            self.bar.add_task(self._status(), total=total)
            yield
        self.bar = None

    def advance(self, packet: Packet) -> None:
        now = time.monotonic()
        self.done += packet.units
        self.failed += len(packet.failures)
        self.first = self.first or (now, self.done)
        if self.bar:
            self.bar.update(self.bar.task_ids[0], completed=self.done, description=self._status())
        elif now > self.line_due and self.done < self.total:
            self.tell(f"{self.name}: {self._status()}")
            # Ever rarer, so that the log of a week's run stays readable.
            self.line_due = now + min(max(FIRST_LINE_SECONDS, (now - self.first[0]) / 4), MAX_LINE_SECONDS)

    def _status(self) -> str:
        parts = [f"{self.done:,} of {self.total:,} units"]
        if self.first and self.done > self.first[1]:
            rate = (self.done - self.first[1]) / max(time.monotonic() - self.first[0], 1e-3)
            parts.append(f"{rate:,.0f} a second" if rate >= 10 else f"{rate:.2g} a second")
            parts.append(f"{timedelta(seconds=round((self.total - self.done) / rate))} left")
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        return ", ".join(parts)
