"""The report of item fit."""

from typing import Any

from studyrunner.cdm.itemfit.purified import MISFIT_CLASSES, PURIFIED
from studyrunner.cdm.itemfit.result import ItemFit
from studyrunner.report import parts
from studyrunner.report.classes import Classes
from studyrunner.report.page import Block, Findings, Folded, Page, grid_of

CAUSES = (
    "Answers to these items differ from what the model expects by more than chance explains. The usual causes are "
    "a wrong row in the Q-matrix, which the command qcheck looks for, and an item that follows another model."
)
UNPURIFIED = (
    "A badly misfitting item can draw flags to sound ones under a method without purification. "
    f"The default, {PURIFIED}, guards against that."
)
SIZES = (
    "The size of a misfit is the typical gap between an item's true chance of success and the model's. "
    f"It is negligible under {MISFIT_CLASSES['moderate']:.2f}, large from "
    f"{MISFIT_CLASSES['large']:.2f}, and moderate between."
)
UNDERSTATED = " The rates quoted below can show a smaller gap, because each person's class is uncertain."


def page(result: ItemFit, source: str = "", command: str = "") -> Page:
    fit, table, misfit = result.fit, result.columns(), result.misfit
    classes, flags = Classes(fit, result.purified.solutions if result.purified else None), parts.flags(table)

    def findings(items: list[str]) -> Findings:
        gaps = (classes.largest_gap(fit.data.items.index(item)) for item in items)
        return Findings([(item, _finding(flags[item], gap)) for item, gap in zip(items, gaps, strict=True)])

    negligible = [item for item, size in misfit.items() if size == "negligible"]
    leading = [item for item in (misfit if result.purified else flags) if item not in negligible]
    by_others = [item for item in flags if item not in leading + negligible]
    flagged: list[Block] = []
    if leading:
        flagged += [f"{CAUSES} {SIZES + UNDERSTATED if result.purified else UNPURIFIED}", findings(leading)]
    if negligible:
        lead = "These gaps are more than chance explains, but small: with enough persons no item fits exactly."
        flagged.append(Folded("Items with negligible misfit", [lead, findings(negligible)]))
    if by_others:
        flagged.append(Folded("Items that only other methods flag", [UNPURIFIED, findings(by_others)]))
    sections: dict[str, list[Block]] = {
        "Flagged items": flagged,
        "Observed against expected": classes.section(leading, negligible),
        "All tests": [
            f"The model is {fit.model.upper()}. {parts.FLAGGING} RMSEA and MAD measure the gaps between observed "
            "and expected success. Chance widens those gaps, and doubt about each person's class narrows them.",
            *([f"{SIZES} It allows for both, and is given for flagged items."] if result.purified else []),
            grid_of(parts.flagged_first(table), "flagged"),
        ],
        "Mastery": parts.mastery(fit),
        "About this analysis": parts.about(fit.data, result.notes, command),
    }
    return Page("Item fit", source, ("" if result.converged else parts.UNCONVERGED) + result.summary, sections)


def _finding(rows: list[dict[str, Any]], gap: str) -> str:
    """The sentences on one item, from its flagged rows of the table."""
    tests = parts.flagged_by(rows)
    for row in rows:
        if row.get("misfit_class"):
            size = f"{row['misfit_class'].capitalize()} misfit, of size {row['misfit_size']:.3f}."
            return f"{size} {gap} {tests}"
    return f"{gap} {tests} Its RMSEA is {rows[0]['rmsea']:.3f}."
