"""The report of a fit with occasions."""

import numpy as np

from studyrunner.cdm.fitting.growth.result import GrowthFit
from studyrunner.cdm.results import ALPHA
from studyrunner.report import parts
from studyrunner.report.page import Block, Facts, Folded, Page, Panels, grid_of


def page(fit: GrowthFit, source: str = "", command: str = "") -> Page:
    growth, tests = fit.table("growth"), fit.table("stability")
    names = [f"{_subject(row)}, {row['from']} to {row['to']}" for row in parts.rows_of(growth)]
    ends = np.array([growth[name] for name in ("growth", "lower", "upper")])
    facts = {
        "Model": fit.model.upper() if fit.model != "mixed" else "mixed",
        "Pupils": f"{fit.n_persons:,}",
        "Log-likelihood": f"{fit.loglik:,.2f}",
        "Parameters": f"{fit.n_parameters:,}",
    }
    facts |= {"Sampling": fit.survey.describe()} if fit.survey else {"AIC": f"{fit.aic:,.1f}", "BIC": f"{fit.bic:,.1f}"}
    sections: dict[str, list[Block]] = {
        "Growth": [
            "The change in the share of pupils who master each attribute, with a 95% interval.",
            Panels([parts.intervals(names, [ends], "Change in the share of masters", "Growth", zero=True)], 2),
            grid_of(growth),
        ],
        "Differences in growth": (
            [f"Each group's growth, less that of {fit.data.groups[0]}.", grid_of(fit.table("differences"))]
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
                "Each item is tested for a change in success among pupils of the same profile. " + parts.FLAGGING,
                grid_of(parts.flagged_first(tests), "flagged"),
            ]
            if len(tests["item"])
            else []
        ),
        "The model": [Facts(facts), parts.GUESS_AND_SLIP, Folded("The items", [grid_of(fit.table("items"))])],
        "About this analysis": parts.about(fit.data, fit.notes, command),
    }
    return Page("Growth in mastery", source, _verdict(fit), sections)


def _subject(row: dict) -> str:
    return f"{row['attribute']} in {row['group']}" if "group" in row else row["attribute"]


def _verdict(fit: GrowthFit) -> str:
    first, last = fit.data.occasions[0], fit.data.occasions[-1]
    rows = [row for row in parts.rows_of(fit.table("growth")) if (row["from"], row["to"]) == (first, last)]
    changes = [f"{_subject(row)} by {100 * row['growth']:+.0f} points" for row in rows if row["p_value"] < ALPHA]
    text = f"mastery changes for {', '.join(changes)}" if changes else "no change in mastery is shown"
    sentences = [] if fit.converged else [parts.UNCONVERGED.strip()]
    if fit.calibration.sample_notes:
        sentences.append("The sample is too small for this model.")
    sentences.append(f"From {first} to {last}, {text}.")
    tests = fit.table("stability")
    if drifting := tests["item"][tests["flagged"]].tolist():
        sentences += [
            parts.count_of(drifting, len(tests["item"]), "does", "do", "not hold still"),
            "That biases growth.",
        ]
    return " ".join(sentences)
