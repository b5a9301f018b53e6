"""What a process has seen a study read and run. It comes back with each packet."""

import functools
import os
import platform
import sys
from dataclasses import dataclass, field
from pathlib import Path

# The variables that keep a study's libraries to one thread.
ONE_THREAD = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
INSTRUCTION_CHOICES = ("NUMBA_CPU_NAME", "OPENBLAS_CORETYPE", "NPY_DISABLE_CPU_FEATURES")


@dataclass
class Observed:
    """Sources go by the names of `sources`, and parts of the code by the labels of `fingerprint`."""

    # Since the process began, as a cache may still hold any of it.
    digests: dict[str, str] = field(default_factory=dict)  # by source
    modules: dict[str, str] = field(default_factory=dict)  # each module's source, by its path, such as tools/fit.py
    read_by_parts: dict[str, set[str]] = field(default_factory=dict)  # the top-level statements that read each source
    ran_at_import: set[str] = field(default_factory=set)
    ran: dict[str, set[str]] = field(default_factory=dict)  # by analysis, the generator's parts included
    # In this batch. `reads` has, by condition and analysis, each source with the first replication that read it.
    reads: dict[tuple[int, str], dict[str, int]] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)  # by the study, for certain
    made: set[str] = field(default_factory=set)  # found new after it had started a program
    rewritten: set[str] = field(default_factory=set)  # changed, and changed again when the batch was repeated
    edited: set[str] = field(default_factory=set)  # while the process was using them
    recent: set[str] = field(default_factory=set)  # written by an unknown hand during the step that read them
    lacking: set[str] = field(default_factory=set)  # asked for in a copy of the study's folder, and not there
    processor: str = ""


@functools.cache
def processor() -> str:
    """The kind of machine. Libraries choose their instructions by it, and so round differently on another."""
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        models = [line.partition(":")[2] for line in lines if line.startswith(("model name", "CPU part"))]
    else:
        models = [platform.processor()]
    choices = (os.environ.get(name, "") for name in INSTRUCTION_CHOICES)
    return " ".join(" ".join([platform.system(), platform.machine(), *models[:1], *choices]).split())
