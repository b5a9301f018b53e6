"""The report of item fit."""

from studyrunner.cdm.itemfit import ItemFit
from studyrunner.report import parts
from studyrunner.report.classes import Classes
from studyrunner.report.page import Block, Findings, Page, grid_of, joined


def page(result: ItemFit, source: str = "", command: str = "") -> Page:
    fit, table = result.fit, result.columns()
    classes, flags = Classes(fit), parts.flags(table)
    findings = []
    for item, rows in flags.items():
        place = fit.data.items.index(item)
        tests = joined(f"{row['method']} (adjusted {parts.p_text(row['p_adjusted'])})" for row in rows)
        size = f"Its RMSEA is {rows[0]['rmsea']:.3f}."
        findings.append((item, f"{classes.largest_gap(place)} Flagged by {tests}. {size}"))
    total = len(result.items)
    verdict = f"None of the {total} items is flagged for misfit."
    if flags:
        verdict = parts.count_of(list(flags), total, "does", "do", "not fit the model")
    if not result.converged:
        verdict = parts.UNCONVERGED + verdict
    flagged: list[Block] = [
        "Answers to these items differ from what the model expects by more than chance explains. The usual causes are "
        "a wrong row in the Q-matrix, and an item that follows another model. A badly misfitting item can draw "
        "flags to sound ones, so mend the first and then test again.",
        Findings(findings),
    ]
    sections: dict[str, list[Block]] = {
        "Flagged items": flagged if flags else [],
        "Observed against expected": classes.section(list(flags)),
        "All tests": [
            f"The model is {fit.model.upper()}. {parts.FLAGGING} RMSEA and MAD measure the size of the gaps between "
            "observed and expected success, whatever the number of persons.",
            grid_of(parts.flagged_first(table), "flagged"),
        ],
        "Mastery": parts.mastery(fit),
        "About this analysis": parts.about(fit.data, result.notes, command),
    }
    return Page("Item fit", source, verdict, sections)
