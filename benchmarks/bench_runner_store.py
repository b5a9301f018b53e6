"""How fast the coordinator stores results, and so how many workers it can feed.

Each row sets the time to store a study's results beside the time that one worker takes to compute them. Their ratio is
the number of workers at which the coordinator would be busy all the time.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

import studyrunner
from benchmarks.harness import DATA, Row
from studyrunner.engine.backends.cluster import ClusterSpec
from studyrunner.engine.pool import Pool
from studyrunner.engine.schedule import Schedule
from studyrunner.folders import bundled_studies
from studyrunner.store.connection.database import connect
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.writing.writer import Writer
from studyrunner.study.bind import bind
from studyrunner.study.definition.load import load
from studyrunner.study.replication.job import Piece
from studyrunner.study.replication.packet import Packet
from tests.runner.servers import Postgres, postgres_programs

TRIVIAL = Path(__file__).resolve().parent / "trivial" / "trivial.toml"
SAMPLE_SECONDS = 3.0
REPEATS = 10


def sample(path: Path) -> list[Packet]:
    """A few seconds of the study's packets as one worker sends them, from conditions taken at random."""
    job = bind(load(path), print)
    order = np.random.default_rng(1).permutation(len(job.conditions)).tolist()
    packets: list[Packet] = []
    with Pool(path.stem, job, ClusterSpec(workers=1), None, print) as pool:
        for packet in pool.compute(Schedule({place: [Piece(place, 1, 10**6, tuple(job.analyses))] for place in order})):
            packets.append(packet)
            if len(packets) > 5 and sum(later.seconds for later in packets[1:]) > SAMPLE_SECONDS:
                return packets[1:]  # the first has loaded the kernels
    raise AssertionError("the plan ran out")


def shifted(packet: Packet, by: int) -> Packet:
    """The same results as those of later replications."""
    blocks = [replace(b, units=np.add(b.units, [0, by]), keys=np.add(b.keys, [0, by, 0, 0])) for b in packet.blocks]
    return replace(packet, blocks=blocks, failures=[], warnings=[])


def storing_seconds(path: Path, packets: list[Packet], db: str) -> float:
    name = studyrunner.register(path, db=db).name
    with connect(db, write=True) as database:
        writer = Writer(database.read(lambda _: StoredStudy(database, name)), {}, {}, replacing=False)
        writer.store(shifted(packets[0], 0))  # builds the views
        later = [shifted(packet, repeat * 10**6) for repeat in range(1, REPEATS + 1) for packet in packets]
        started = time.perf_counter()
        for packet in later:
            writer.store(packet)
        return (time.perf_counter() - started) / REPEATS


def measure() -> Iterator[Row]:
    os.environ["STUDYRUNNER_DATA"] = str(DATA)  # for the study of real answers
    with ExitStack() as stack:
        databases = {"SQLite": str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "bench.db"))}
        if postgres_programs():
            databases["Postgres"] = stack.enter_context(Postgres()).url()
        for name, path in (bundled_studies() | {"trivial": TRIVIAL}).items():
            packets = sample(path)
            results = sum(len(block.keys) for packet in packets for block in packet.blocks)
            computing = sum(packet.seconds for packet in packets)
            for kind, db in databases.items():
                storing = storing_seconds(path, packets, db)
                work = f"{name}: {results:,} results into {kind}, {results / storing:,.0f} a second"
                yield Row(work, storing, "one worker computing them", computing)
