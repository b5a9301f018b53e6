"""The runner's own costs: beside SimDesign and bare loops on two cores, storing results, and merging shards."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

import studyrunner
from benchmarks import r
from benchmarks.rows import Benchmark, Result, Settings
from benchmarks.tables.studies import run_study
from benchmarks.timing import STUDIES, Finished, new_folder, run
from studyrunner.engine.backends.cluster import ClusterSpec
from studyrunner.engine.pool import Pool
from studyrunner.engine.schedule import Schedule
from studyrunner.folders import bundled_studies
from studyrunner.store.connection.database import connect
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.writing.writer import Writer
from studyrunner.study.bind import bind, imported
from studyrunner.study.definition.load import load
from studyrunner.study.replication.job import Call, Piece
from studyrunner.study.replication.packet import Packet
from tests.runner.servers import Postgres, postgres_programs

TRIVIAL_CONDITIONS = 4
DIF_STUDY = "dif_misspecified_q"
SAMPLE_SECONDS = 1.0  # of a worker's time, whose results are then stored `REPEATS` times
REPEATS = 10
SHARDS = 20


@cache
def trivial(name: str, count: int) -> Finished:
    options = "--workers", 2, "--replications", count // TRIVIAL_CONDITIONS
    return run_study(STUDIES / f"{name}.toml", *options, results=count)


@cache
def simdesign_seconds(count: int) -> float:
    return float(run(r.script("SimDesign", f'cat("\\n", trivial({count // TRIVIAL_CONDITIONS}))')).output.split()[-1])


def beside_simdesign(name: str, count: int) -> Result:
    return Result(trivial(name, count).seconds, "SimDesign", simdesign_seconds(count))


def memory_beside_a_tenth(count: int) -> Result:
    ours, tenth = (trivial("trivial", size).peak_mib for size in (count, count // 10))
    return Result(ours, "a tenth of them", tenth, "MiB")


def bare_loop(half: int, replications: int) -> None:
    """Print the seconds of every second replication of the DIF study, with no checks and nothing kept."""
    study, rng = load(bundled_studies()[DIF_STUDY]), np.random.default_rng(half)
    job = bind(study, print)

    def arguments(call: Call, condition: dict) -> dict:
        return call.fixed | {name: condition[name] for name in call.factors} | ({call.rng: rng} if call.rng else {})

    with imported(study):
        (analysis,) = job.analyses.values()
        generate, analyse = job.generate.function(), analysis.function()
        analyse(generate(**arguments(job.generate, job.conditions[0]))[0], **arguments(analysis, job.conditions[0]))
        start = time.perf_counter()
        for condition in job.conditions:
            first, second = arguments(job.generate, condition), arguments(analysis, condition)
            for _ in range(half, replications, 2):
                analyse(generate(**first)[0], **second)
    print(time.perf_counter() - start)


def beside_bare_loops(replications: int) -> Result:
    def loop(half: int) -> float:
        code = f"from benchmarks.tables.runner import bare_loop; bare_loop({half}, {replications})"
        return float(run([sys.executable, "-c", code]).output.split()[-1])

    with ThreadPoolExecutor(2) as pool:
        bare = max(pool.map(loop, (0, 1)))
    ours = run_study(DIF_STUDY, "--workers", 2, "--replications", replications)
    note = f"All its processes together peaked at {ours.peak_mib:,.0f} MiB."
    return Result(ours.seconds, "two bare loops", bare, note=note)


def runs(settings: Settings) -> Iterator[Benchmark]:
    count, replications = (10_000, 2) if settings.short else (400_000, 30)
    data = f"{count:,} replications"
    yield Benchmark("A trivial study", data, partial(beside_simdesign, "trivial", count), 2)
    yield Benchmark("A trivial study written in R", data, partial(beside_simdesign, "in_r", count), 1)
    yield Benchmark("The trivial study's peak memory", data, partial(memory_beside_a_tenth, count))
    data = f"{replications} replications a condition"
    yield Benchmark(f"`{DIF_STUDY}`", data, partial(beside_bare_loops, replications), 0.85)


@cache
def sample(study: Path) -> list[Packet]:
    """A study's packets as one worker sends them, from conditions taken at random."""
    job = bind(load(study), print)
    order = np.random.default_rng(1).permutation(len(job.conditions)).tolist()
    packets: list[Packet] = []
    with Pool(study.stem, job, ClusterSpec(workers=1), None, print) as pool:
        for packet in pool.compute(Schedule({place: [Piece(place, 1, 10**6, tuple(job.analyses))] for place in order})):
            packets.append(packet)
            if len(packets) > 5 and sum(later.seconds for later in packets[1:]) > SAMPLE_SECONDS:
                break
    return packets[1:]  # the first has loaded the kernels


def shifted(packet: Packet, by: int) -> Packet:
    """The same results as those of later replications."""
    blocks = [replace(b, units=np.add(b.units, [0, by]), keys=np.add(b.keys, [0, by, 0, 0])) for b in packet.blocks]
    return replace(packet, blocks=blocks, failures=[], warnings=[])


def beside_one_worker(study: Path, database_url: Callable[[], str]) -> Result:
    """The ratio is the number of workers at which the coordinator would be busy all the time."""
    db = database_url()
    packets, name = sample(study), studyrunner.register(study, db=db).name
    with connect(db, write=True) as database:
        writer = Writer(database.read(lambda _: StoredStudy(database, name)), {}, {}, replacing=False)
        writer.store(shifted(packets[0], 0))  # builds the views
        later = [shifted(packet, repeat * 10**6) for repeat in range(1, REPEATS + 1) for packet in packets]
        start = time.perf_counter()
        for packet in later:
            writer.store(packet)
        taken = (time.perf_counter() - start) / REPEATS
    return Result(taken, "one worker computing them", sum(packet.seconds for packet in packets))


@cache
def shards(replications: int) -> list[Path]:
    parts = [new_folder() / "part.db" for _ in range(SHARDS)]
    for number, part in enumerate(parts, 1):
        options = {"replications": replications, "shard": f"{number}/{SHARDS}", "workers": 1, "quiet": True}
        studyrunner.run(STUDIES / "means.toml", db=part, **options)
    return parts


def merging(replications: int, database_url: Callable[[], str]) -> Result:
    db, parts, start = database_url(), shards(replications), time.perf_counter()
    studyrunner.merge(parts, db=db, quiet=True)
    return Result(time.perf_counter() - start)


def storing(settings: Settings) -> Iterator[Benchmark]:
    studies = {name: bundled_studies()[name] for name in ("quickstart", DIF_STUDY, "item_fit")}
    with ExitStack() as stack:
        databases = {"SQLite": lambda: str(new_folder() / "study.db")}
        if postgres_programs():
            databases["Postgres"] = cache(lambda: stack.enter_context(Postgres()).url())
        for kind, database_url in databases.items():
            for name in ["quickstart"] if settings.short else studies:
                yield Benchmark(f"Storing `{name}`", kind, partial(beside_one_worker, studies[name], database_url))
            replications = SHARDS if settings.short else 500
            work = f"`merge` of {2000 * replications:,} results in {SHARDS} shards"
            yield Benchmark(work, kind, partial(merging, replications, database_url))
