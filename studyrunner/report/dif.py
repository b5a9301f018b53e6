"""The report on differential item functioning."""

from collections.abc import Sequence

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.differential import Dif
from studyrunner.cdm.differential.findings.sentences import Row, clear_differences, sorted_flags
from studyrunner.cdm.differential.methods import DEFAULT
from studyrunner.cdm.differential.propensity.effects import DIF_CLASSES
from studyrunner.cdm.intervals import Z_95
from studyrunner.cdm.results import Columns, records
from studyrunner.report import canvas, parts
from studyrunner.report.page import Bar, Block, Findings, Folded, Grid, Page, Panels, grid_of

ETS = {"A": "negligible", "B": "moderate", "C": "large"}
MEANING = (
    "On these items, persons of the same proficiency have different chances, depending on their group. "
    "That is a reason to review an item's content; whether the difference is unfair depends on that content."
)
STEPS = (
    "Step s leads from a score of s − 1 to s, and its effect is among the persons who reach it. "
    "An item's own effect is that of its main step: the one with the largest clear difference."
)
UNRELIABLE = (
    "Where groups differ in proficiency, methods that are asked for by name can flag fair items. "
    f"The default, {DEFAULT}, guards against that."
)


def page(result: Dif, source: str = "", command: str = "") -> Page:
    data, table = result.data, result.columns()
    rows, differences, mastery = records(table), result.table("differences"), result.table("mastery")
    own = [row for row in rows if row["method"] == DEFAULT]
    leading, negligible, by_others = sorted_flags(rows)
    names = leading + negligible
    findings = _findings(result, [*names, *by_others])

    flagged: list[Block] = []
    if leading:
        flagged += [MEANING if own else f"{MEANING} {UNRELIABLE}", Findings([(i, findings[i]) for i in leading])]
    for title, lead, items in (
        ("Items with negligible DIF", "These differences are more than chance explains, but small.", negligible),
        ("Items that only other methods flag", UNRELIABLE, by_others),
    ):
        if items:
            flagged.append(Folded(title, [lead, Findings([(item, findings[item]) for item in items])]))
    tests: list[Block] = [parts.FLAGGING]
    for method in result.methods:
        part = {name: column[table["method"] == method] for name, column in table.items() if name != "method"}
        tests.append(
            Folded(f"{method}: {part['flagged'].sum()} flagged", [grid_of(parts.flagged_first(part), "flagged")])
        )
    if differences is None:
        compared = _pass_rates(data, names)
    else:
        compared = _effects(data, own, names) if own else _differences(data, differences, names)
        if steps := result.table("steps"):
            compared.append(Folded("Each step of the items with partial credit", [STEPS, grid_of(steps)]))
        compared.append(Folded("Guess and slip in each group", [parts.GUESS_AND_SLIP, grid_of(differences)]))
    sections: dict[str, list[Block]] = {
        "Flagged items": flagged,
        "Differences between groups": compared,
        "Mastery by group": [] if mastery is None else _mastery(data, records(mastery)),
        "All tests": tests,
        "About this analysis": parts.about(data, result.notes, command),
    }
    return Page("Differential item functioning", source, result.summary, sections)


def _findings(result: Dif, items: Sequence[str]) -> dict[str, str]:
    """What is to be said of each of these flagged items."""
    flags, verdicts = parts.flags(result.columns()), result.table("verdicts")
    explained = {row["item"]: row for row in records(verdicts)} if verdicts else {}
    differences = [] if explained else records(result.table("differences") or {})
    found = {}
    for item in items:
        if row := explained.get(item):
            said = [f"Verdict: {row['verdict']}.", row["explanation"]]
        else:
            said = clear_differences([row for row in differences if row["item"] == item], result.data.groups[0])
        said.append(parts.flagged_by(flags[item]))
        if size := next((ETS[row["ets_class"]] for row in flags[item] if row.get("ets_class") in ETS), None):
            said.append(f"On the ETS scale the difference is {size}.")
        found[item] = " ".join(said)
    return found


def _effects(data: Data, rows: list[Row], flagged: list[str]) -> list[Block]:
    values = np.array([[row[name] for row in rows] for name in ("effect", "lower", "upper")], dtype=float)
    whose = "" if len(data.groups) == 2 else " Each item's is that of the group which differs most clearly."
    return [
        "An effect is the difference in the chance of success between persons of the same proficiency, on average. "
        f"Below zero, the item favours the reference group.{whose} The DIF of a flagged item is negligible if the gap "
        f"is typically under {DIF_CLASSES['moderate']:.2f}, large from {DIF_CLASSES['large']:.2f}, and else moderate.",
        _panels(data, [row["item"] for row in rows], flagged, {"Effect": [values]}),
    ]


def _panels(data: Data, items: list[str], flagged: list[str], series: dict[str, list[np.ndarray]]) -> Panels:
    """Each of `series` has an array (3, items) for each focal group. Flagged items come first."""
    others = [item for item in items if item not in flagged]
    order, names = list(map(items.index, flagged + others)), [f"{item} *" for item in flagged] + others
    label = f"Difference from {canvas.clipped(data.groups[0])}"
    images = [
        parts.intervals(names, [s[:, order] for s in own], label, title, zero=True) for title, own in series.items()
    ]
    groups = data.groups[1:] if all(len(own) == len(data.groups) - 1 for own in series.values()) else ()
    legend = [canvas.key(group, **canvas.series(number)) for number, group in enumerate(groups)]
    caption = "Lines are 95% intervals, not adjusted for the number of items. * marks a flagged item."
    return Panels(images, 2, legend, caption)


def _differences(data: Data, table: Columns, flagged: list[str]) -> list[Block]:
    items = list(dict.fromkeys(table["item"].tolist()))
    values = np.column_stack([table[name] for name in ("difference", "lower", "upper")]).clip(-1, 1)
    guess, slip = values.reshape(len(items), -1, 2, 3).transpose(2, 1, 3, 0)  # each (focal groups, 3, items)
    series = {"Guess (higher helps non-masters)": list(guess), "Slip (higher hurts masters)": list(slip)}
    return [
        f"{parts.GUESS_AND_SLIP} If an item works alike in all groups, both differences are near zero.",
        _panels(data, items, flagged, series),
    ]


def _pass_rates(data: Data, flagged: list[str]) -> list[Block]:
    """With no model fitted: differences of proportions, with the intervals of Agresti and Caffo (2000)."""
    answers = [data.responses[data.group == number] for number in range(len(data.groups))]
    right, asked = (np.array([(own >= least).sum(axis=0) for own in answers]) for least in (1, 0))
    rate, shrunk = right / np.where(asked > 0, asked, np.nan), (right + 1) / (asked + 2)
    variance = shrunk * (1 - shrunk) / (asked + 2)
    centre = np.where(np.isnan(rate + rate[0]), np.nan, shrunk - shrunk[0])
    reach = Z_95 * np.sqrt(variance + variance[0])
    series = list(np.stack([rate - rate[0], centre - reach, centre + reach], axis=1)[1:])
    return [
        "No model was fitted, so these are plain shares of success. They also differ if the groups differ in mastery, "
        "which the tests allow for.",
        _panels(data, list(data.items), flagged, {"Share who succeed": series}),
    ]


def _mastery(data: Data, rows: list[Row]) -> list[Block]:
    cells = []
    for row in sorted(rows, key=lambda row: data.attributes.index(row["attribute"])):
        name = row["attribute"] + ("" if row["identified"] else " (not identified)")
        shown: tuple[Bar | str, str] = "no shared item", ""
        if row["mastery"] is not None:
            shown = Bar(row["mastery"], f"{row['mastery']:.0%}"), f"{row['lower']:.0%} to {row['upper']:.0%}"
        cells.append((name if row["group"] == data.groups[0] else "", row["group"], *shown))
    return [
        "The share of each group that masters each attribute, from one fit in which the groups share every item "
        "without moderate or large DIF. Groups may differ here though every item is fair. Where the Q-matrix cannot "
        "identify an attribute, its rates are partly arbitrary.",
        Grid(["Attribute", "Group", "Mastery", "95% interval"], cells, [False] * 4),
    ]
