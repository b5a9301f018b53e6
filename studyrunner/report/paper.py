"""From a study's summary to a paper's table: its stub, its headings, and the note that explains it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from studyrunner.errors import UserError
from studyrunner.phrases import counted, joined
from studyrunner.report.measures import Record, Summaries, replications
from studyrunner.study.definition.columns import COMPARISON, RATES
from studyrunner.study.definition.measures import SECONDS
from studyrunner.study.definition.where import split_key
from studyrunner.tables.columns import Column
from studyrunner.tables.paper.layout import EMPTY, MAX_DIGITS, MINUS, Cell, Layout, Style, cell, number, printable
from studyrunner.tables.readable import readable

Key = tuple[Any, ...]  # a level of each of some columns


def quantities(columns: Iterable[str]) -> dict[str, str | None]:
    """A table's columns of values, each with the column of its Monte Carlo error, if it has one."""
    names = list(columns)
    return {"value": "mcse"} | {name: None for name in names[names.index("value") :] if name in COMPARISON}


@dataclass(frozen=True)
class Arrangement:
    """The rows of a summary, with the levels of the columns `across` spread over the page."""

    summaries: Summaries
    records: list[Record]
    across: list[str]
    where: Mapping[str, Any]
    style: Style
    versus: str | None = None  # the method or the level that the values are differences from

    def layout(self) -> Layout:
        if not self.records:
            raise UserError("No stored result gives a measure for this table. Run the study, or change --where.")
        labels = self.summaries.labels
        rows, columns = (self.summaries.in_order(names, self.records) for names in (self._stub, self.across))
        found = {(_key(record, self._stub), _key(record, self.across)): record for record in self.records}
        cells = [
            [self._cell(found.get((row, column)), name) for column in columns for name in self._quantities]
            for row in rows
        ]
        stub = [self._stub_column(name, [row[place] for row in rows]) for place, name in enumerate(self._stub)]
        has_gaps = any(EMPTY in row for row in cells)
        return Layout(
            [printable(labels.column(name)) for name in self._stub],
            [is_numeric for _, is_numeric in stub],
            [tuple(printable(texts[row]) for texts, _ in stub) for row in range(len(rows))],
            [tuple(map(printable, self._heading(column, name))) for column in columns for name in self._quantities],
            cells,
            printable(self.style.caption or ""),
            printable(" ".join(filter(None, self._note(has_gaps)))),
        )

    @cached_property
    def decimals(self) -> dict[str, int]:
        """By measure. Times can be on any scale, so they get at least enough to show two digits of the shortest."""
        found = {record["measure"]: self.style.decimals for record in self.records}
        if times := [abs(own["value"]) for own in self.records if own["measure"] == SECONDS and own["value"]]:
            found[SECONDS] = min(max(found[SECONDS], 1 - math.floor(math.log10(min(times)))), MAX_DIGITS)
        return found

    @cached_property
    def _keys(self) -> list[str]:
        names = list(self.records[0])
        return names[: names.index("value")]

    @cached_property
    def _quantities(self) -> dict[str, str | None]:
        return quantities(self.records[0])

    @cached_property
    def _only(self) -> dict[str, str]:
        """The method and the measure, where the table has but one. It is then stated once, and not in the stub."""
        return {
            name: self.records[0][name]
            for name in ("method", "measure")
            if name not in self.across and len({record[name] for record in self.records}) == 1
        }

    @cached_property
    def _stub(self) -> list[str]:
        """Each measure's rows stand together, since readers compare within a measure."""
        names = [name for name in self._keys if name not in self.across and name not in self._only]
        return sorted(names, key=lambda name: name != "measure")

    def _stub_column(self, name: str, levels: list[Any]) -> tuple[list[str], bool]:
        """Its texts, and whether they are numbers, which then have equally many decimals."""
        labels = self.summaries.labels
        column = readable(Column(name, levels, is_level=True))
        if column.numeric and all(labels.given(name, level) is None for level in set(levels)):
            return [text.replace("-", MINUS) for text in column.cells], True
        return [labels.level(name, level) for level in levels], False

    def _heading(self, column: Key, quantity: str) -> list[str]:
        """From the top down. The innermost factor's name spans its levels, and an outer one's goes with each level."""
        labels = self.summaries.labels
        texts = [labels.measure(self._only["measure"])] if "measure" in self._only else []
        for name, level in zip(self.across, column, strict=True):
            if name in ("method", "measure"):
                texts.append(labels.level(name, level))
            elif name == self.across[-1]:
                texts += [labels.column(name), labels.level(name, level)]
            else:
                texts.append(labels.heading(name, level))
        if len(self._quantities) > 1 or not texts:
            texts.append(labels.measure(quantity))
        return texts

    def _has_leading_zero(self, measure: str) -> bool:
        if self.style.leading_zero is not None:
            return self.style.leading_zero
        return measure not in self.summaries.shares

    def _cell(self, record: Record | None, quantity: str) -> Cell:
        if record is None:
            return EMPTY
        column = self._quantities[quantity]
        error = record[column] if column and self.style.mcse else None
        return cell(
            record[quantity], error, self.decimals[record["measure"]], self._has_leading_zero(record["measure"])
        )

    def _note(self, has_gaps: bool) -> list[str]:
        summaries, labels = self.summaries, self.summaries.labels
        measures = {record["measure"] for record in self.records}
        stated = {name: value for name, value in self.where.items() if split_key(name)[0] not in self._keys}
        stated |= {name: value for name, value in self._only.items() if name == "method"}
        pooled = summaries.identifying(self._keys, self.where)
        pooling = f", pooled over {joined(map(labels.column, pooled))}" if pooled else ""
        failed = max(record["n_failed"] for record in self.records)
        used = [record for record in self.records if record["value"] is not None]
        return [
            self.style.note or "",
            summaries.about_differences(self.versus),
            "Relative precision is the gain over it, in percent." if "relative_precision" in measures else "",
            self._about_errors(),
            f"Each value is based on {replications(used)}{pooling}." if used else "",
            summaries.caveat(self._keys, self.where, self.records),
            f"Failed results, from up to {counted(failed, 'replication')} of a cell, are left out." if failed else "",
            f"{summaries.describe(stated)}." if stated else "",
            f"Tests reject at p < {summaries.alpha:g}.".replace(" 0.", " .") if measures & set(RATES) else "",
            "A dash marks a cell that has no result." if has_gaps else "",
        ]

    def _about_errors(self) -> str:
        errors = [
            (record["mcse"], self.decimals[record["measure"]] + 1, self._has_leading_zero(record["measure"]))
            for record in self.records
            if record["mcse"] is not None
        ]
        if not errors:
            return ""
        if self.style.mcse:
            return "Monte Carlo standard errors are in parentheses."
        return f"The largest Monte Carlo standard error is {number(*max(errors))}."


def _key(record: Record, names: Sequence[str]) -> Key:
    return tuple(record[name] for name in names)
