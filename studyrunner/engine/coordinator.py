"""One run of a study: hold it, store its definition, compute what is missing, and write each packet as it comes."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from studyrunner.engine import changes, precision
from studyrunner.engine.cluster import Place
from studyrunner.engine.plan import Plan, analyses_in, count_units
from studyrunner.engine.pool import Pool
from studyrunner.engine.reporter import Reporter
from studyrunner.engine.trial import try_first
from studyrunner.errors import RunError, UserError
from studyrunner.store import catalogue, lease
from studyrunner.store.address import Address
from studyrunner.store.database import Database, connect
from studyrunner.store.missing import missing
from studyrunner.store.progress import Progress
from studyrunner.store.reading import StoredStudy, study_names
from studyrunner.store.request import Request
from studyrunner.store.samples import stored_recipes
from studyrunner.store.writer import Writer
from studyrunner.study.bind import bind
from studyrunner.study.job import Piece
from studyrunner.study.load import Study
from studyrunner.study.packet import Packet
from studyrunner.study.recipe import Recipe, recipes
from studyrunner.study.streams import condition_key
from studyrunner.study.where import select


@dataclass(frozen=True)
class Permissions:
    """What this run alone may do. Unlike a request, these are not remembered."""

    retry_failed: bool = False
    redo: bool = False
    accept_code_change: bool = False


def register(study: Study, db: Address, reporter: Reporter) -> Progress:
    name, current = study.definition.name, recipes(study, bind(study, reporter.tell))
    with connect(db, write=True, tell=reporter.tell) as database, lease.hold(database, name):
        review = changes.review(database, name, current)
        if reasons := review.values | review.code:
            raise changes.refusal(name, reasons, may_accept=not review.values)
        stored = _save(database, study, review.recipes, review.fresh, None)
        return database.read(lambda _: stored.progress())


def run(study: Study, request: Request, db: Address, place: Place, may: Permissions, reporter: Reporter) -> None:
    definition = study.definition
    replications = request.replications or definition.replications
    wanted = dict.fromkeys(select(definition.conditions, request.where), replications)
    job = bind(study, reporter.tell)
    with (
        connect(db, write=True, tell=reporter.tell) as database,
        lease.hold(database, definition.name),
        Pool(job, place, request.timeout or definition.timeout, reporter.tell) as pool,
    ):
        _Run(study, request, database, pool, may, reporter).complete(wanted)


def _save(
    database: Database, study: Study, recipes: Mapping[str, Recipe], cleared: Collection[str], request: Request | None
) -> StoredStudy:
    definition = study.definition
    if definition.name in database.read(lambda _: study_names(database)):
        old = database.read(lambda _: StoredStudy(database, definition.name)).definition
        gone = set(map(condition_key, old.conditions)) - set(map(condition_key, definition.conditions))
        left = [f"{len(gone)} of its conditions"] if gone else []
        left += [name for name in old.analyses if name not in definition.analyses]
        if left and old.columns.keys() == definition.columns.keys():
            database.tell(f"The study file no longer has {', '.join(left)}. Any results are hidden, but kept.")
    database.write(lambda connection: catalogue.save(connection, study, recipes, cleared, request))
    return database.read(lambda _: StoredStudy(database, definition.name))


class _Run:
    def __init__(
        self, study: Study, request: Request, database: Database, pool: Pool, may: Permissions, reporter: Reporter
    ) -> None:
        self.study, self.request, self.database, self.pool = study, request, database, pool
        self.may, self.reporter, self.name = may, reporter, study.definition.name
        self.recipes = recipes(study, pool.job)
        self.writer: Writer | None = None
        self.computed = 0

    def complete(self, wanted: dict[int, int]) -> None:
        started = time.monotonic()
        self._admit(wanted)
        retry = self.may.retry_failed
        cap = self.request.max_replications or precision.DEFAULT_CAP
        capped = 0
        try:
            while wanted:
                self._compute(wanted, retry)
                wanted, stuck = self._raised(wanted, cap)
                capped, retry = capped + stuck, False
        except (UserError, RunError):
            if self.writer:
                self.writer.finish("stopped")
            raise
        self._writer().finish("finished")
        self._conclude(time.monotonic() - started, capped, cap)

    def _raised(self, wanted: dict[int, int], cap: int) -> tuple[dict[int, int], int]:
        target = self.request.target_mcse
        return self.database.read(lambda _: precision.raised(self.stored, wanted, target, cap)) if target else ({}, 0)

    def _admit(self, wanted: dict[int, int]) -> None:
        """Store the definition, unless its results would be mixed with others'. Nothing is deleted until then."""
        review = changes.review(self.database, self.name, self.recipes)
        unchecked = {} if self.may.accept_code_change else review.code
        if (review.values or unchecked) and not self.may.redo:
            raise changes.refusal(self.name, review.values | unchecked, may_accept=not review.values)
        disagreeing = self._verify(review.code if self.may.accept_code_change else {})
        redone = [name for name in self.recipes if name in review.values | unchecked | disagreeing]
        if redone:
            work = {place: [Piece(place, 1, count + 1, tuple(redone))] for place, count in wanted.items()}
            rehearsal = try_first(self.pool, work)
            if rehearsal.is_hopeless:
                raise RunError(f"{rehearsal.explain()} Nothing was deleted.")
            self.reporter.tell(f"Deleting the results of {', '.join(redone)}, to compute them again.")
        self.stored = _save(self.database, self.study, review.recipes, {*redone, *review.fresh}, self.request)
        self.other_versions = review.versions

    def _verify(self, reasons: changes.Reasons) -> changes.Reasons:
        disagreeing = changes.verify(self.database, self.name, reasons, self.pool)
        if disagreeing and not self.may.redo:
            raise changes.refusal(self.name, disagreeing)
        return disagreeing

    def _writer(self) -> Writer:
        if not self.writer:
            self.writer = Writer(self.stored, self.recipes, self.pool.job.versions, self.may.retry_failed)
        return self.writer

    def _compute(self, wanted: dict[int, int], with_failed: bool) -> None:
        work = self.database.read(lambda _: missing(self.stored, wanted, with_failed))
        if work and self.other_versions:
            disagreeing, self.other_versions = self._verify(self.other_versions), {}
            self.stored = _save(self.database, self.study, self.recipes, disagreeing, self.request)
            return self._compute(wanted, with_failed)
        if not work:
            return
        self._writer()
        with self.reporter.counting(self.name, count_units(work)):
            if not self.computed:
                self._try_first(work)
            self._store(self.pool.compute(Plan(work)))
        self.stored = self.database.read(lambda _: StoredStudy(self.database, self.name))  # with its new columns

    def _try_first(self, work: dict[int, list[Piece]]) -> None:
        trial = try_first(self.pool, work)
        stored = self.database.read(lambda connection: stored_recipes(connection, self.name))
        # The last few units of an analysis that has worked before may all be unlucky.
        is_serious = any(not stored[name][1] or name in analyses_in(work) for name in trial.failing)
        if trial.is_hopeless and is_serious and not self.may.retry_failed:
            # Without the successes, nothing stands in the way of mending the code.
            self._store([trial.only_failures()])
            raise RunError(f"{trial.explain()} The run has stopped. Mend the study, and run it again.")
        if is_serious:
            self.reporter.tell(f"{trial.explain()} The run goes on.")
        self._store(trial.packets)

    def _store(self, packets: Iterable[Packet]) -> None:
        for packet in packets:
            self._writer().store(packet)
            self.computed += packet.units
            self.reporter.advance(packet)

    def _conclude(self, seconds: float, capped: int, cap: int) -> None:
        name, tell = self.name, self.reporter.tell
        progress = self.database.read(lambda _: self.stored.progress())
        outcome = f"{self.computed:,} units computed in {seconds:.1f} s" if self.computed else "nothing to compute"
        tell(f"{name}: {outcome}.")
        if progress.failed == progress.done:
            raise RunError(f"Every unit of {name} has failed. See why with `studyrunner failures {name}`.")
        if capped:
            tell(f"{capped} conditions have not reached the target at {cap:,} replications. Raise --max-replications.")
        problems = {"failed": progress.failed, "warned": progress.warned}
        if counts := [f"{count:,} {verb}" for verb, count in problems.items() if count]:
            tell(f"Of {progress.done:,} units, {' and '.join(counts)}. See `studyrunner failures {name}`.")
