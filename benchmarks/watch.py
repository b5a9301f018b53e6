"""Running the command as a user would, and watching its time and memory from outside."""

import os
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.harness import command

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


@dataclass
class Watched:
    seconds: float = 0.0
    stored_after: float = 0.0  # seconds until a run said that it had computed everything
    coordinator_bytes: int = 0  # the peak resident memory until then
    all_bytes: int = 0  # of all its processes together, to the end


def watch(*arguments: object) -> Watched:
    words = command(*arguments)
    watched, started = Watched(), time.perf_counter()
    process = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT)

    def sample() -> None:
        with suppress(psutil.Error):
            while True:
                time.sleep(0.25)
                own = process.memory_info().rss
                if not watched.stored_after:
                    watched.coordinator_bytes = max(watched.coordinator_bytes, own)
                with suppress(psutil.Error):
                    total = own + sum(child.memory_info().rss for child in process.children(recursive=True))
                    watched.all_bytes = max(watched.all_bytes, total)

    threading.Thread(target=sample, daemon=True).start()
    said = ""
    for line in process.stderr:
        said += line
        if "units computed" in line:
            watched.stored_after = time.perf_counter() - started
    if process.wait():
        raise RuntimeError(said)
    watched.seconds = time.perf_counter() - started
    return watched
