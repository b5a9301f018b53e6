"""Deciding whether a study, as it now is, may add to what is stored under its name, and what must go first."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from studyrunner.engine.admission import changes
from studyrunner.engine.admission.changes import Reasons, Review
from studyrunner.engine.admission.ledger import CheckedPool, Ledger
from studyrunner.engine.admission.recheck import Recheck
from studyrunner.engine.trial import run_trial
from studyrunner.errors import RunError, UserError
from studyrunner.store.connection.database import Database
from studyrunner.store.writing.provenance import Key
from studyrunner.store.writing.samples import units_beyond
from studyrunner.study.replication.job import Piece

HIDDEN = "are all of conditions that the study file no longer has for it"


@dataclass(frozen=True)
class Permissions:
    """What this run alone may do. Unlike a request, these are not remembered."""

    retry_failed: bool = False
    redo: bool = False
    accept_code_change: bool = False
    yes: bool | Callable[[str], bool] = False  # whether results may be deleted for good, or whom to ask


@dataclass(frozen=True)
class Verdict:
    carried: set[Key]  # the stored cells that follow today's recipes from now on
    analyses: set[str] = field(default_factory=set)  # to be deleted whole
    cells: set[Key] = field(default_factory=set)  # to be deleted


def without_computing(ledger: Ledger) -> Verdict:
    """For a study that is only registered. What needs a check gets it when the study runs."""
    review = changes.review(ledger)
    _refuse_changes(ledger, review)
    return _verdict(ledger, review.same, review.fresh, review.fresh_cells)


def _refuse_changes(ledger: Ledger, review: Review) -> None:
    if review.values or review.altered or review.code or review.readers:
        altered = ({key.analysis: phrases} for key, phrases in review.altered.items())
        reasons = review.values, *altered, review.code, changes.reasons_of(ledger, review.readers)
        may_accept, cure = not (review.values or review.altered), changes.cure_for_new_factors(ledger)
        raise changes.refusal(ledger.definition.name, *reasons, may_accept=may_accept, cure=cure)


def _verdict(ledger: Ledger, carried: set[Key], analyses: set[str], cells: set[Key]) -> Verdict:
    for name in analyses:
        ledger.pasts[name] = []
    return Verdict({key for key in carried - cells if key.analysis not in analyses}, analyses, cells)


class Admission:
    """`wanted` has the replications that the run asks of each condition, by its index. Nothing is written here."""

    def __init__(self, database: Database, pool: CheckedPool, wanted: dict[int, int], permissions: Permissions) -> None:
        self.database, self.pool, self.wanted, self.permissions = database, pool, wanted, permissions
        self.ledger, self.name = pool.ledger, pool.ledger.definition.name
        self.cells = self.ledger.record.cells
        self.review = changes.review(self.ledger)

    def _work(self, is_open_ended: bool) -> Counter[str]:
        """About how many units each analysis has to compute. It is zero only if there are none."""
        work = Counter(dict.fromkeys(self.pool.job.analyses, int(is_open_ended)))
        for index, count in self.wanted.items():
            for name in self.ledger.definition.analyses_of[index]:
                key = Key(self.ledger.keys[index], name)
                if (cell := self.cells.get(key)) and key not in self.review.fresh_cells:
                    gaps = min(cell.highest - cell.units, count)
                    work[name] += max(count - cell.highest, 0) + gaps + cell.failed * self.permissions.retry_failed
                else:
                    work[name] += count
        return +work

    def decide(self, *, is_open_ended: bool, shards: int = 1) -> Verdict:
        """Refuse the run, or say what it keeps and deletes.

        An open-ended run may go beyond `wanted`, and one of several `shards` computes only its share of it.
        """
        self.work = Counter({name: -(-units // shards) for name, units in self._work(is_open_ended).items()})
        review, permissions = self.review, self.permissions
        if not permissions.redo and (review.values or review.altered or not permissions.accept_code_change):
            _refuse_changes(self.ledger, review)
        analyses, cells, checked = self.pool.retry_if_outdated(self._check)
        if analyses or cells:
            # An analysis that loses all its results starts anew, so that its columns may change.
            kept = {key.analysis for key, cell in self.cells.items() if cell.has_results and key not in cells}
            analyses |= {key.analysis for key in cells} - kept
            self._prepare_redo([key for key in self.cells if key in cells or key.analysis in analyses])
        passed = {key for key in self.cells if key.analysis in checked and self.ledger.is_shown(key)}
        return _verdict(self.ledger, review.same | passed, analyses | review.fresh, cells | review.fresh_cells)

    def _check(self) -> tuple[set[str], set[Key], set[str]]:
        """The analyses and the cells whose results must go, and the analyses whose other results may be added to."""
        review, ledger, is_accepted = self.review, self.ledger, self.permissions.accept_code_change
        recheck = Recheck(self.database, self.pool, review.changes)
        analyses = {*review.values, *(() if is_accepted else review.code)}
        cells = {*review.altered, *(() if is_accepted else self._stale_cells(recheck, analyses))}
        accepted = (review.code | changes.reasons_of(ledger, review.readers)) if is_accepted else {}
        # An edit is checked even with nothing to add, or the stored results would be shown as the new code's.
        edited = {key.analysis for key, change in review.changes.items() if change.is_edit}
        checked = {*self.work, *accepted, *edited} - analyses
        keys = [key for key in review.changes if key not in cells and key.analysis not in analyses]
        hints: Reasons = {}
        for key in keys:
            if key.analysis in checked and (own := review.changes[key].code + review.changes[key].hints):
                hints.setdefault(key.analysis, accepted.get(key.analysis, own))
        if hints:
            self.pool.tell(f"{next(iter(hints.values()))[0]}, so stored units of each condition are recomputed first.")
        if checked or analyses:
            recheck.compare(keys, self.work, hints)
        if unread := changes.newly_read(ledger, keys):
            reasons = changes.reasons_of(ledger, unread, "was not read before")
            if is_accepted:
                others = reasons.keys() - hints.keys()
                recheck.compare([key for key in keys if key.analysis in others], self.work, others)
                accepted = reasons | accepted
            elif self.permissions.redo:
                cells |= self._new_readers(recheck, keys, unread)
            elif not recheck.disagreeing:
                raise changes.refusal(self.name, reasons, may_accept=True)
            hints |= reasons
        unseen = ["no file or variable shows why: look for an input that another program or a library reads"]
        failed = {name: [*hints.get(name, []), how] for name, how in recheck.disagreeing.items()}
        failed = {name: own if name in hints else own + unseen for name, own in failed.items()}
        for name in accepted.keys() - failed.keys() - analyses:
            is_shown = any(key.analysis == name for key in keys)
            if cause := recheck.shortfall(name) if is_shown else HIDDEN:
                failed[name] = [*accepted[name], f"that cannot be checked, since the stored results of {name} {cause}"]
        if failed and not self.permissions.redo:
            raise changes.refusal(self.name, failed)
        return analyses | failed.keys(), cells, checked

    def _stale_cells(self, recheck: Recheck, gone: Collection[str]) -> set[Key]:
        """The cells whose results rest on a source that has changed."""
        review = self.review
        stale = {key: names for key, names in review.readers.items() if key.analysis not in gone}
        if suspects := {key: names for key, names in review.suspects.items() if key.analysis not in gone}:
            seen = {key: names for key, names in stale.items() if names & self.cells[key].reads.keys()}
            stale |= recheck.readers(suspects | seen, seen)
        if stale and not self.permissions.redo:
            raise changes.refusal(self.name, changes.reasons_of(self.ledger, stale), may_accept=True)
        return set(stale)

    def _new_readers(self, recheck: Recheck, keys: Collection[Key], seen: Mapping[Key, set[str]]) -> set[Key]:
        """The cells that were `seen` to read new sources, and those that have them from a cache or read them too."""
        names = set[str]().union(*seen.values())
        return {*seen, *recheck.readers(dict.fromkeys(keys, names), seen)}

    def _prepare_redo(self, to_delete: list[Key]) -> None:
        """Try the new version, say what will be deleted, and ask if some of it will not be computed again."""
        names = [name for name in self.pool.job.analyses if any(key.analysis == name for key in to_delete)]
        indices, analyses_of = self.ledger.indices, self.ledger.definition.analyses_of
        counts = {
            key: self.wanted.get(indices[key.condition], 0) if self.ledger.is_shown(key) else 0 for key in to_delete
        }
        theirs = {index: own for index, all_ in enumerate(analyses_of) if (own := tuple(n for n in all_ if n in names))}
        to_try = [indices[key.condition] for key in to_delete if counts[key]]
        to_try = to_try or [index for index in self.wanted if index in theirs] or list(theirs)

        def try_new_version() -> None:
            work = {index: [Piece(index, 1, self.wanted.get(index, 1) + 1, theirs[index])] for index in to_try}
            if (trial := run_trial(self.pool, work, twice=True)).should_stop:
                raise RunError(f"{trial.explain()} Nothing was deleted.")

        self.pool.retry_if_outdated(try_new_version)
        lost = self.database.read(lambda c: sum(units_beyond(c, self.cells[key], counts[key]) for key in to_delete))
        units = f"{sum(self.cells[key].units for key in to_delete):,} units of {', '.join(names)}"
        question = (
            f"--redo deletes {units}, and this run would not compute {lost:,} of them again: they are of conditions "
            "that are hidden or not asked for, or of later replications."
        )
        if cure := changes.cure_for_new_factors(self.ledger):
            question = f"{cure}\n{question}"
        yes = self.permissions.yes
        if lost and not (yes(f"{question} Delete them?") if callable(yes) else yes):
            raise UserError(f"{question} Nothing was deleted. Ask for them too, or add --yes (in Python, yes=True).")
        self.pool.tell(f"Deleting {units}, to compute {'some of ' if lost else ''}them again.")
