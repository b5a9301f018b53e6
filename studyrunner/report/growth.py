"""The report of a fit with occasions."""

import numpy as np

from studyrunner.cdm.fitting.growth.result import GrowthFit
from studyrunner.cdm.results import Columns, holm
from studyrunner.phrases import counted, joined, listed
from studyrunner.report import parts
from studyrunner.report.page import Block, Facts, Folded, Image, Page, Panels, grid_of
from studyrunner.tables.columns import records

ADJUSTED = "The adjusted p-value is Holm's, over the whole table."


def page(fit: GrowthFit, source: str = "", command: str = "") -> Page:
    growth, tests, unit = _adjusted(fit, "growth"), fit.table("stability"), parts.unit(fit.data)
    facts = {"Model": fit.model.upper() if fit.model != "mixed" else "mixed", "Pupils": f"{fit.n_persons:,}"}
    sections: dict[str, list[Block]] = {
        "Growth": [
            f"The change in the share of pupils who master each attribute. {ADJUSTED}",
            Panels(_panels(growth), 2, caption="Lines are 95% intervals."),
            grid_of(growth),
        ],
        "Differences in growth": (
            [
                f"Each group's growth, less that of {fit.data.groups[0]}. {ADJUSTED}",
                grid_of(_adjusted(fit, "differences")),
            ]
            if fit.data.groups
            else []
        ),
        "Mastery on each occasion": [grid_of(fit.table("attributes"))],
        "Transitions": [
            "Among the pupils in a state before, the share who are in each state after.",
            grid_of(fit.table("transitions")),
        ],
        "Whether the items hold still": (
            [
                f"Each {unit} is tested for a change in success among pupils of the same profile. " + parts.FLAGGING,
                grid_of(parts.flagged_first(tests), "flagged"),
            ]
            if len(tests["item"])
            else []
        ),
        "The model": [
            Facts(facts | parts.likelihood(fit)),
            Folded("The items", [parts.GUESS_AND_SLIP, grid_of(fit.table("items"))]),
        ],
        "About this analysis": parts.about(fit.data, fit.notes, command),
    }
    return Page("Growth in mastery", source, _verdict(fit), sections)


def _adjusted(fit: GrowthFit, name: str) -> Columns:
    table = fit.table(name)
    return table | {"p_adjusted": holm(np.asarray(table["p_value"]))}


def _panels(growth: Columns) -> list[Image]:
    """One for each group and pair of occasions, on one scale. Their captions wrap, where an axis would cut them."""
    panels: dict[str, list[dict]] = {}
    for row in records(growth):
        group = f"{row['group']}: " if "group" in row else ""
        panels.setdefault(f"{group}{row['from']} to {row['to']}", []).append(row)
    every = np.concatenate([[0], growth["growth"], growth["lower"], growth["upper"]])
    return [
        parts.intervals(
            [row["attribute"] for row in rows],
            [np.array([[row[end] for row in rows] for end in ("growth", "lower", "upper")], dtype=float)],
            "Change in the share of masters",
            caption,
            zero=True,
            span=(np.nanmin(every), np.nanmax(every)),
        )
        for caption, rows in panels.items()
    ]


def _verdict(fit: GrowthFit) -> str:
    sentences = [] if fit.converged else [parts.UNCONVERGED.strip()]
    if fit.calibration.sample_notes:
        sentences.append("The sample is too small for this model, so what follows is only a rough guide.")
    sentences.append(_changes(fit))
    if fit.data.groups:
        sentences.append(_differences(fit))
    tests = fit.table("stability")
    if drifting := tests["item"][tests["flagged"]].tolist():
        among = counted(len(tests["item"]), parts.unit(fit.data))
        sentences += [parts.count_of(drifting, among, "does", "do", "not hold still"), "That biases growth."]
    return " ".join(sentences)


def _overall(fit: GrowthFit, name: str) -> list[dict]:
    """The rows of a table that run from the first occasion to the last."""
    ends = fit.data.occasions[0], fit.data.occasions[-1]
    return [row for row in records(_adjusted(fit, name)) if (row["from"], row["to"]) == ends]


def _changes(fit: GrowthFit) -> str:
    rows, clauses = _overall(fit, "growth"), []
    for verb, sign in (("rises", 1), ("falls", -1)):
        own = [row for row in parts.significant(rows) if sign * row["growth"] > 0]
        points = [round(100 * abs(row["growth"])) for row in own]
        if len(own) > parts.MOST_CLAUSES:
            if len(own) == len(rows):
                where = "every attribute in every group" if fit.data.groups else "every attribute"
            else:
                where = (
                    f"{len(own)} of {len(rows)} {'pairs of attribute and group' if fit.data.groups else 'attributes'}"
                )
            size = f"{min(points)} to " * (min(points) < max(points)) + counted(max(points), "point")
            clauses.append(f"{verb} by {size} for {where}")
        elif own:
            names = (f"{row['attribute']} in {row['group']}" if "group" in row else row["attribute"] for row in own)
            each = (f"by {counted(size, 'point')} for {name}" for size, name in zip(points, names, strict=True))
            clauses.append(f"{verb} {joined(each)}")
    text = f"the share of masters {'. It '.join(clauses)}" if clauses else "no change in mastery is shown"
    return f"From {fit.data.occasions[0]} to {fit.data.occasions[-1]}, {text}."


def _differences(fit: GrowthFit) -> str:
    rows = _overall(fit, "differences")
    if all(row["p_value"] is None for row in rows):
        return "The groups' growth cannot be compared."
    differing = parts.significant(rows)
    if len(differing) == 1:
        row = differing[0]
        size = f"{counted(round(100 * abs(row['difference'])), 'point')} {'more' if row['difference'] > 0 else 'less'}"
        return f"Growth in {row['attribute']} is {size} in the group {row['group']} than in {fit.data.groups[0]}."
    if differing:
        return f"The groups differ in their growth in {listed(dict.fromkeys(row['attribute'] for row in differing))}."
    return "No difference in that growth between the groups is significant."
