"""The report on differential item functioning."""

from typing import Any

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.differential import Dif
from studyrunner.cdm.differential.q_aware import ATTRIBUTES, NO_DIFFERENCE, PARAMETERS
from studyrunner.report import canvas, parts
from studyrunner.report.page import Bar, Block, Findings, Folded, Grid, Page, Panels, Z, grid, grid_of, joined

ETS = {"A": "negligible", "B": "moderate", "C": "large"}
DIFFERENT = (PARAMETERS, ATTRIBUTES)
Row = dict[str, Any]


def page(result: Dif, source: str = "", command: str = "") -> Page:
    data, table = result.data, result.columns()
    flags = parts.flags(table)
    verdicts = {} if result.verdicts is None else {row["item"]: row for row in parts.rows_of(result.verdicts)}
    judged = [item for item, row in verdicts.items() if row["verdict"] in DIFFERENT]
    names = sorted(dict.fromkeys([*flags, *judged]), key=lambda item: (item not in judged, -len(flags.get(item, ()))))
    differences = [] if result.differences is None else parts.rows_of(result.differences)
    findings = [
        (item, _finding(result, flags.get(item, []), verdicts.get(item), [r for r in differences if r["item"] == item]))
        for item in names
    ]
    verdict = _headline(len(result.items), judged if verdicts else names, len(names))
    flagged: list[Block] = [
        "On these items, persons of the same mastery seem to have different chances, depending on their group. "
        "That is a reason to review an item's content; whether the difference is unfair depends on that content.",
        Findings(findings),
    ]
    tests: list[Block] = [parts.FLAGGING]
    for method in result.methods:
        own = {
            name: np.asarray(column)[table["method"] == method] for name, column in table.items() if name != "method"
        }
        title = f"{method}: {own['flagged'].sum()} flagged"
        tests.append(Folded(title, [grid_of(parts.flagged_first(own), "flagged")]))
    sections: dict[str, list[Block]] = {
        "Flagged items": flagged if names else [],
        "Differences between groups": _differences(data, differences, names)
        if differences
        else _pass_rates(data, names),
        "Mastery by group": [] if result.mastery is None else _mastery(data, parts.rows_of(result.mastery)),
        "All tests": tests,
        "About this analysis": parts.about(data, result.notes, command),
    }
    return Page("Differential item functioning", source, verdict, sections)


def _headline(total: int, found: list[str], flagged: int) -> str:
    """`found` are the items with a verdict against them or, where there are no verdicts, all that are flagged."""
    text = f"None of the {total} items was found to work differently between the groups."
    if found:
        text = parts.count_of(found, total, "works", "work", "differently between the groups")
    if doubtful := flagged - len(found):
        text += f" Other tests flag {doubtful:,}{' more' if found else ''}, which the verdict does not confirm."
    return text


def _finding(result: Dif, flags: list[Row], verdict: Row | None, differences: list[Row]) -> str:
    sentences, reference = [], result.data.groups[0]
    if verdict and verdict["verdict"] in DIFFERENT:
        sentences.append(f"Verdict: {verdict['verdict']}. {verdict['explanation']}")
        differences = []  # the explanation gives the clearest
    elif verdict and verdict["verdict"] == NO_DIFFERENCE:
        sentences.append("Verdict: no difference, once each group's Q-matrix has been checked.")
    for row in differences:
        if row["lower"] > 0 or row["upper"] < 0:
            guess = row["parameter"] == "guess"
            focal, base = (row[name] if guess else 1 - row[name] for name in ("focal", "reference"))
            who = "non-masters" if guess else "masters"
            sentences.append(f"Of {who}, {focal:.0%} succeed in {row['group']} and {base:.0%} in {reference}.")
    if flags:
        tests = joined(f"{row['method']} ({parts.p_text(row['p_adjusted'])})" for row in flags)
        sentences.append(f"Flagged by {len(flags)} of {len(result.methods)} methods, after adjustment: {tests}.")
    if size := next((ETS[row["ets_class"]] for row in flags if row.get("ets_class") in ETS), None):
        sentences.append(f"On the ETS scale the difference is {size}.")
    return " ".join(sentences)


def _panels(data: Data, items: list[str], flagged: list[str], series: dict[str, list[np.ndarray]]) -> Panels:
    """Each of `series` has an array (3, items) for each focal group. Flagged items come first."""
    order = sorted(range(len(items)), key=lambda j: flagged.index(items[j]) if items[j] in flagged else len(flagged))
    names = [f"{items[place]} *" if items[place] in flagged else items[place] for place in order]
    label = f"Difference from {canvas.clipped(data.groups[0])}"
    images = [
        parts.intervals(names, [s[:, order] for s in own], label, title, zero=True) for title, own in series.items()
    ]
    legend = [canvas.key(group, **canvas.series(number)) for number, group in enumerate(data.groups[1:])]
    caption = "Lines are 95% intervals, not adjusted for the number of items. * marks a flagged item."
    return Panels(images, 2, legend, caption)


def _differences(data: Data, rows: list[Row], flagged: list[str]) -> list[Block]:
    items = list(dict.fromkeys(row["item"] for row in rows))
    found = {
        (row["item"], row["group"], row["parameter"]): [row["difference"], row["lower"], row["upper"]] for row in rows
    }
    series = {
        title: [
            np.array([found[item, group, parameter] for item in items], dtype=float).T.clip(-1, 1)
            for group in data.groups[1:]
        ]
        for parameter, title in (("guess", "Guess (higher helps non-masters)"), ("slip", "Slip (higher hurts masters)"))
    }
    return [
        f"{parts.GUESS_AND_SLIP} If an item works alike in all groups, both differences are near zero.",
        _panels(data, items, flagged, series),
        Folded("The differences as a table", [grid(list(rows[0]), (list(row.values()) for row in rows))]),
    ]


def _pass_rates(data: Data, flagged: list[str]) -> list[Block]:
    """With no model fitted: differences of proportions, with the intervals of Agresti and Caffo (2000)."""
    answers = [data.responses[data.group == number] for number in range(len(data.groups))]
    right, asked = (np.array([(own >= least).sum(axis=0) for own in answers]) for least in (1, 0))
    rate, shrunk = right / np.where(asked > 0, asked, np.nan), (right + 1) / (asked + 2)
    variance = shrunk * (1 - shrunk) / (asked + 2)
    centre = np.where(np.isnan(rate + rate[0]), np.nan, shrunk - shrunk[0])
    reach = Z * np.sqrt(variance + variance[0])
    series = list(np.stack([rate - rate[0], centre - reach, centre + reach], axis=1)[1:])
    return [
        "No model was fitted, so these are plain shares of success. They also differ if the groups differ in mastery, "
        "which the tests allow for.",
        _panels(data, list(data.items), flagged, {"Share who succeed": series}),
    ]


def _mastery(data: Data, rows: list[Row]) -> list[Block]:
    ordered = sorted(rows, key=lambda row: data.attributes.index(row["attribute"]))
    cells = [
        (
            row["attribute"] if row["group"] == data.groups[0] else "",
            row["group"],
            Bar(row["mastery"], f"{row['mastery']:.0%}"),
        )
        for row in ordered
    ]
    return [
        "The share of each group that masters each attribute. Groups may differ here though every item is fair.",
        Grid(["Attribute", "Group", "Mastery"], cells, [False] * 3),
    ]
