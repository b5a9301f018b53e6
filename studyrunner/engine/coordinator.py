"""One run of a study: hold it, store its definition, compute what is missing, and write each packet as it comes."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial

from sqlalchemy import Connection

from studyrunner.engine import precision, sharding
from studyrunner.engine.admission import admit as admission
from studyrunner.engine.admission import changes
from studyrunner.engine.admission.admit import Admission, Permissions, Verdict
from studyrunner.engine.admission.ledger import CheckedPool, Ledger
from studyrunner.engine.backends.cluster import ClusterSpec
from studyrunner.engine.reporter import Reporter
from studyrunner.engine.schedule import Schedule, analyses_in, count_units
from studyrunner.engine.trial import run_trial
from studyrunner.errors import RunError, UserError
from studyrunner.store.connection import lease
from studyrunner.store.connection.address import Address
from studyrunner.store.connection.database import Database, connect
from studyrunner.store.queries.progress import Progress
from studyrunner.store.queries.reading import StoredStudy, open_study, study_names
from studyrunner.store.queries.summary import summary
from studyrunner.store.queries.table import Table
from studyrunner.store.request import Request, Shard
from studyrunner.store.writing import catalogue, provenance
from studyrunner.store.writing.missing import missing, share_of
from studyrunner.store.writing.writer import Writer
from studyrunner.study.bind import bind
from studyrunner.study.definition.load import Study
from studyrunner.study.provenance.sources import current_digests
from studyrunner.study.replication.job import Piece
from studyrunner.study.replication.packet import Packet


def register(study: Study, db: Address, reporter: Reporter) -> Progress:
    name = study.definition.name
    if study.is_stored:  # there is nothing new to check, and checking would run the database's code
        reporter.tell(f"{study.path} no longer holds {name}, so it stays as it is in the database.")
        with open_study(name, db) as stored:
            return stored.progress()
    job = bind(study, reporter.tell)
    with connect(db, write=True, tell=reporter.tell) as database, lease.hold(database, name):
        ledger = Ledger(study.definition, job, _record(database, name), reporter.tell, current_digests)
        stored = _save(database, study, ledger, admission.without_computing(ledger), None)
        return database.read(lambda _: stored.progress())


def run(
    study: Study, request: Request, db: Address, spec: ClusterSpec, permissions: Permissions, reporter: Reporter
) -> Table:
    """Compute what is missing, and return the summary of the conditions that were asked for."""
    definition, wanted = study.definition, request.wanted(study.definition)
    shards = Shard.parse(request.shard).of if request.shard else 1
    if request.shard:
        sharding.check(study, request, db)
    job = bind(study, reporter.tell)
    with (
        connect(db, write=True, tell=reporter.tell) as database,
        lease.hold(database, definition.name, sharding.OWN_DATABASE if request.shard else ""),
        CheckedPool(definition.name, job, spec, request.timeout or definition.timeout, reporter.tell) as pool,
    ):
        started = time.monotonic()
        pool.open_ledger(definition, _record(database, definition.name))
        admitting = Admission(database, pool, wanted, permissions)
        verdict = admitting.decide(is_open_ended=bool(request.target_mcse), shards=shards)
        stored = _save(database, study, pool.ledger, verdict, request)
        _Run(stored, pool, permissions, reporter).complete(wanted, started)
    with open_study(definition.name, db) as stored:
        table = summary(stored, where=request.where)
    for note in table.notes:
        reporter.tell(note)
    return table


def _record(database: Database, name: str) -> provenance.Record:
    return database.read(lambda connection: provenance.read(connection, name))


def _save(database: Database, study: Study, ledger: Ledger, verdict: Verdict, request: Request | None) -> StoredStudy:
    """Store the definition, and delete what the verdict says, in one transaction."""
    definition = study.definition
    if definition.name in database.read(lambda _: study_names(database)):
        old = database.read(lambda _: StoredStudy(database, definition.name)).definition
        if hidden := changes.hidden_now(old, definition):
            database.tell(hidden)
    entries, cells = ledger.entries_at_start(verdict.carried), [ledger.record.cells[key] for key in verdict.cells]

    def work(connection: Connection) -> None:
        catalogue.remove_cells(connection, cells)
        study_id = catalogue.save(connection, study, database.path, verdict.analyses, request)
        provenance.start(connection, study_id, entries)

    database.write(work)
    return database.read(lambda _: StoredStudy(database, definition.name))


class _Run:
    """The computing and storing of one admitted run. `wanted` has the replications for each condition, by its index."""

    def __init__(self, stored: StoredStudy, pool: CheckedPool, permissions: Permissions, reporter: Reporter) -> None:
        self.stored, self.pool, self.permissions, self.reporter = stored, pool, permissions, reporter
        self.request, self.database, self.name = stored.request, stored.database, stored.name
        self.shard = Shard.parse(self.request.shard) if self.request.shard else None
        self.title = f"{self.name}, shard {self.shard}" if self.shard else self.name
        self.writer: Writer | None = None
        self.computed = 0

    def complete(self, wanted: dict[int, int], started: float) -> None:
        retry = self.permissions.retry_failed
        cap = self.request.max_replications or precision.DEFAULT_CAP
        capped = 0
        try:
            while wanted:
                self.pool.retry_if_outdated(partial(self._compute, wanted, retry))
                wanted, stuck = self._more_replications(wanted, cap)
                capped, retry = capped + stuck, False
        except (UserError, RunError):
            if self.writer:
                self.writer.finish("stopped")
            raise
        self._writer().finish("finished")
        self._conclude(time.monotonic() - started, capped, cap)

    def _more_replications(self, wanted: dict[int, int], cap: int) -> tuple[dict[int, int], int]:
        if not (target := self.request.target_mcse):
            return {}, 0
        return self.database.read(lambda _: precision.next_counts(self.stored, wanted, target, cap))

    def _writer(self) -> Writer:
        if not self.writer:
            recipes = {name: asdict(recipe) for name, recipe in self.pool.ledger.recipes().items()}
            self.writer = Writer(self.stored, recipes, self.pool.job.versions, self.permissions.retry_failed)
        return self.writer

    def _compute(self, wanted: dict[int, int], with_failed: bool) -> None:
        work = self.database.read(lambda _: missing(self.stored, wanted, with_failed))
        if self.shard:
            work = share_of(self.shard, work, wanted)
        if not work:
            return
        self._writer()
        with self.reporter.counting(self.title, count_units(work)):
            if not self.computed:
                self._run_trial(work)
            self._store(self.pool.compute(Schedule(work)))
        self.stored = self.database.read(lambda _: StoredStudy(self.database, self.name))  # with its new columns

    def _run_trial(self, work: dict[int, list[Piece]]) -> None:
        recipes = self.pool.ledger.recipes()
        trial = run_trial(self.pool, work, twice=any(recipes[name].unrepeatable is None for name in analyses_in(work)))
        cells = _record(self.database, self.name).cells if trial.failing else {}
        have_worked = {key.analysis for key, cell in cells.items() if cell.has_results}
        # The last few units of an analysis that has worked before may all be unlucky.
        is_serious = any(name not in have_worked or name in analyses_in(work) for name in trial.failing)
        if trial.should_stop and is_serious and not self.permissions.retry_failed:
            # Without the successes, nothing stands in the way of mending the code.
            self._store([trial.only_failures()])
            raise RunError(f"{trial.explain()} The run has stopped. Mend the study, and run it again.")
        if is_serious:
            self.reporter.tell(f"{trial.explain()} The run goes on.")
        self._store(trial.packets)

    def _store(self, packets: Iterable[Packet]) -> None:
        for packet in packets:
            self._writer().store(packet, self.pool.ledger.entries(packet))
            self.computed += packet.units
            self.reporter.advance(packet)

    def _conclude(self, seconds: float, capped: int, cap: int) -> None:
        name, tell, failures = self.name, self.reporter.tell, self.database.command("failures", self.name)
        progress = self.database.read(lambda _: self.stored.progress())
        outcome = f"{self.computed:,} units computed in {seconds:.1f} s" if self.computed else "nothing to compute"
        tell(f"{self.title}: {outcome}.")
        if self.shard:
            tell("The summary is of this shard alone. Join the shards' databases with `studyrunner merge`.")
        if progress.done and progress.failed == progress.done:
            raise RunError(f"Every unit of {name} has failed. See why with `{failures}`.")
        if capped:
            tell(f"{capped} conditions have not reached the target at {cap:,} replications. Raise --max-replications.")
        problems = {"failed": progress.failed, "warned": progress.warned}
        if counts := [f"{count:,} {verb}" for verb, count in problems.items() if count]:
            tell(f"Of {progress.done:,} units, {' and '.join(counts)}. See `{failures}`.")
