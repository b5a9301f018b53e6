"""What a fit's report says on the items that tell little about mastery. Fixed items are not judged."""

import numpy as np

from studyrunner.cdm.fitting.item_checks import falls, is_reversed
from studyrunner.cdm.fitting.result import Fit
from studyrunner.phrases import counted
from studyrunner.report import parts
from studyrunner.report.page import Block, Findings, Folded, Grid

WEAK = 0.2  # the least gain in success from mastery that is not pointed out
# With less failure among non-masters, or less success among masters, the difficulty leaves a gain little room.
ROOM = 2 * WEAK
MOST_SHOWN = 8  # findings of one kind; the others are folded away


class WeakItems:
    """The items with a small gain from mastery, by its likely cause, and those on which success falls."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.unit = fit, parts.unit(fit.data)
        table, self.is_reversed = fit.table("items"), is_reversed(fit.solution)
        self.lacking, self.mastering = table["guess"], 1 - table["slip"]
        gain, is_judged = self.mastering - self.lacking, ~fit.design.fixed
        weak = [item for item in np.argsort(gain, kind="stable").tolist() if gain[item] < WEAK and is_judged[item]]
        self.hard = [item for item in weak if self.mastering[item] < ROOM and not self.is_reversed[item]]
        self.easy = [item for item in weak if 1 - self.lacking[item] < ROOM and not self.is_reversed[item]]
        self.doubtful = [item for item in weak if item not in self.hard + self.easy]
        self.names = [fit.data.items[item] for item in self.doubtful]
        self.falls = [
            fall
            for fall in falls(fit.solution, fit.errors.intervals)
            if fall.is_clear and is_judged[fall.item] and not self.is_reversed[fall.item]
        ]

    def verdict(self) -> str:
        fixed = self.fit.design.fixed
        if fixed.all():
            return "All items keep their parameters from an earlier fit."
        unit, extreme, sentences = f"new {self.unit}" if fixed.any() else self.unit, len(self.hard + self.easy), []
        among = counted(int((~fixed).sum()), unit)
        if self.names:
            sentences.append(parts.count_of(self.names, among, "tells", "tell", "masters from non-masters poorly"))
        if extreme:
            which = f"Another {extreme}" if self.names else f"Of {among}, {extreme}"
            kinds = ["too hard"] * bool(self.hard) + ["too easy"] * bool(self.easy)
            verb = f"{'is' if extreme == 1 else 'are'} {' or '.join(kinds)}"
            sentences.append(f"{which} {verb} to tell {'much' if self.names else 'masters from non-masters well'}.")
        sentences = sentences or [f"Every {unit} tells masters from non-masters."]
        if self.falls:
            sentences.append(f"On {counted(len(self.falls), unit)}, success falls with a further attribute.")
        return " ".join(sentences)

    def section(self) -> list[Block]:
        data, blocks = self.fit.data, list[Block]()
        if self.doubtful or self.hard or self.easy:
            blocks.append(
                f"On these {self.unit}s, mastering all that is needed raises the chance of success by less than "
                f"{WEAK * 100:.0f} points. That is a rule of thumb and no test of fit, which the command itemfit gives."
            )
        if self.doubtful:
            blocks.append(
                "For those listed first, difficulty does not explain it. Check their wording and the Q-matrix."
            )
            blocks += _first([(data.items[item], self._rates(item)) for item in self.doubtful])
        for items, kind, who in ((self.hard, "hard", "Even masters mostly fail"), (self.easy, "easy", "Most succeed")):
            if items:
                rows = [(data.items[j], f"{self.lacking[j]:.0%}", f"{self.mastering[j]:.0%}") for j in items]
                headings = [self.unit.capitalize(), "Success with none of its attributes", "With all"]
                lead = f"{who}, which leaves little room for a gain. That alone is no sign of a wrong Q-matrix."
                table = Grid(headings, rows, [False, True, True])
                blocks.append(Folded(counted(len(items), f"{kind} {self.unit}"), [lead, table]))
        if self.falls:
            blocks.append(
                f"On these {self.unit}s a further attribute lowers the chance of success; the clearest case comes "
                "first. That calls the row of the Q-matrix into question, unless the groups compared are small."
            )
            blocks += _first([(data.items[f.item], f"{f.describe(self.fit.solution, data)}.") for f in self.falls])
        return blocks

    def _rates(self, item: int) -> str:
        rates = (
            f"{self.lacking[item]:.0%} succeed with none of its attributes, and {self.mastering[item]:.0%} with all."
        )
        return f"{rates} Masters do worse: check the answer key." if self.is_reversed[item] else rates


def _first(findings: list[tuple[str, str]]) -> list[Block]:
    shown, rest = findings[:MOST_SHOWN], findings[MOST_SHOWN:]
    return [Findings(shown), *([Folded(f"{len(rest)} more", [Findings(rest)])] if rest else [])]
