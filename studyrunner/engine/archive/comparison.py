"""Recomputing chosen units of a stored study, and comparing each result with the stored one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import text

from studyrunner.engine.admission.recheck import GIVEN, MACHINE_FAILURES
from studyrunner.engine.archive.contents import Contents
from studyrunner.engine.pool import Pool
from studyrunner.engine.reporter import Reporter
from studyrunner.engine.schedule import Schedule
from studyrunner.errors import UserError
from studyrunner.store.writing.provenance import Cell
from studyrunner.store.writing.samples import sample
from studyrunner.study.definition.columns import OUTCOMES
from studyrunner.study.definition.measures import measured_columns
from studyrunner.study.replication.agreement import Tolerance, differences, loose, strict
from studyrunner.study.replication.job import Piece
from studyrunner.study.replication.packet import Packet, Rows

UNITS = """
    SELECT replication, category FROM units LEFT JOIN failures USING (condition_id, analysis_id, replication)
    WHERE condition_id = :condition AND analysis_id = :analysis ORDER BY replication LIMIT :most"""
SCALE_UNITS = 10  # from which the size of a column's numbers is taken, as when a run checks its stored units


@dataclass
class CellCheck:
    """One cell's units, and what their recomputation has shown so far."""

    cell: Cell
    failures: dict[int, str | None]  # for each replication to be checked, the category of its stored failure, if any
    compared: int = 0
    problems: dict[int, str] = field(default_factory=dict)  # by replication, how it disagrees
    largest: tuple[float, str | None] = (0.0, None)  # the largest absolute difference, and its column
    columns: set[str] = field(default_factory=set)
    excused: set[str] = field(default_factory=set)  # counts that differ, and that no measure uses
    is_strict: bool = True
    scaled: Tolerance | None = None


class Comparison:
    """`checks` has the chosen cells, by their condition's index and their analysis."""

    def __init__(self, contents: Contents, chosen: Sequence[tuple[int, str]], replications: int | None) -> None:
        self.contents, self.connection = contents, contents.stored.database.connection
        self.checks: dict[tuple[int, str], CellCheck] = {}
        self.measured = measured_columns(contents.definition.measures, contents.definition.methods)
        self.skipped = 0
        for key in chosen:
            if cell := contents.cells[key]:
                ids = {"condition": cell.condition_id, "analysis": cell.analysis_id, "most": replications or cell.units}
                units = self.connection.execute(text(UNITS), ids).all()
                # A unit that ran out of time or memory tells of the author's machine, and has no result to check.
                if failures := {number: category for number, category in units if category not in MACHINE_FAILURES}:
                    self.checks[key] = CellCheck(cell, failures)
                self.skipped += len(units) - len(failures)

    def recompute(self, pool: Pool, reporter: Reporter) -> None:
        analyses: dict[tuple[int, int], list[str]] = defaultdict(list)
        for (index, analysis), check in self.checks.items():
            for replication in check.failures:
                analyses[index, replication].append(analysis)
        work = defaultdict(list)
        for (index, replication), names in sorted(analyses.items()):
            work[index].append(Piece(index, replication, replication + 1, tuple(names)))
        with reporter.counting(self.contents.stored.name, sum(map(len, analyses.values()))):
            for packet in pool.compute(Schedule(work)):
                if packet.refusal:
                    raise UserError(packet.refusal)
                self._judge(packet, pool.job.versions)
                reporter.advance(packet)

    def uncheckable(self, check: CellCheck) -> set[str]:
        """The columns that are left out of the comparison although the cell's measures may rest on them."""
        left_out = check.columns & self.contents.left_out(check.cell)
        return left_out & OUTCOMES if check.columns - GIVEN - left_out else left_out

    def _judge(self, packet: Packet, versions: Mapping[str, str]) -> None:
        for failure in packet.failures:
            check = self.checks[failure.condition, failure.analysis]
            check.compared += 1
            if check.failures[failure.replication] != failure.category:
                check.problems[failure.replication] = f"it now fails with {failure.category}: {failure.message}"
        for (index, replication, analysis), new in packet.rows().items():
            check = self.checks[index, analysis]
            check.compared += 1
            if category := check.failures[replication]:
                check.problems[replication] = f"it is stored as failed, with {category}, and now succeeds"
                continue
            recipe = self.contents.recipe(check.cell)
            check.is_strict &= recipe.processors == [packet.observed.processor] and recipe.versions == versions
            if found := self._differences(check, sample(self.connection, check.cell, replication)[1], new):
                check.problems[replication] = next(iter(found.values()))

    def _differences(self, check: CellCheck, old: Rows, new: Rows) -> dict[str, str]:
        """Six digits are asked for where the processor and the libraries are those of the stored units."""
        left_out = self.contents.left_out(check.cell)
        check.columns.update(*old.values(), *new.values())
        for key in old.keys() & new.keys():
            for column in old[key].keys() & new[key].keys() - left_out:
                before, after = old[key][column], new[key][column]
                if isinstance(before, int | float) and isinstance(after, int | float) and before != after:
                    check.largest = max(check.largest, (abs(before - after), column), key=lambda pair: pair[0])
        if not check.is_strict and not check.scaled:
            starts = list(check.failures)[:SCALE_UNITS]
            check.scaled = loose([sample(self.connection, check.cell, start)[1] for start in starts])
        found = differences(old, new, check.scaled or strict)
        if not check.is_strict and check.columns & OUTCOMES:
            # Another processor may take one iteration more to the same estimates.
            counts = {column for row in new.values() for column, value in row.items() if type(value) is int}
            left_out |= (excused := (counts & found.keys()) - self.measured)
            check.excused |= excused
        return {column: phrase for column, phrase in found.items() if column not in left_out}
