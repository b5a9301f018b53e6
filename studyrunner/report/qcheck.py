"""The report on a Q-matrix."""

from typing import Any

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.qmatrix.check import NEEDLESS, QCheck, entries
from studyrunner.report import parts
from studyrunner.report.classes import Classes
from studyrunner.report.page import Block, Findings, Grid, Page, grid_of
from studyrunner.tables.columns import records

MARKS = {(True, True): "●", (False, False): "·", (False, True): "add", (True, False): "drop"}


def page(result: QCheck, source: str = "", command: str = "") -> Page:
    data, rows = result.fit.data, records(result.tables["items"])
    changed = [j for j in np.argsort(-result.tables["items"]["gain"], kind="stable").tolist() if rows[j]["flagged"]]
    flagged: list[Block] = [
        "The data favour these changes. They are suggestions: adopt one only if the item's content supports it.",
        Findings([(data.items[j], _change(data, data.q[j], result.binary_q[j], rows[j])) for j in changed]),
    ]
    names, mark = (data.levels.attributes, _level) if data.levels else (data.attributes, _mark)
    both = entries(data, data.q).tolist(), entries(data, result.binary_q).tolist()
    matrix = [[item, *map(mark, given, found)] for item, given, found in zip(data.items, *both, strict=True)]
    sections: dict[str, list[Block]] = {
        "Flagged items": flagged if changed else [],
        "Attributes": [
            "An attribute is identified if the items can tell its masters from the others. Alone counts the items that "
            "need it and nothing else; undetermined is the share of persons for whom no item could show it.",
            grid_of(result.tables["attributes"]),
        ],
        "The Q-matrix": [
            "A number is the level that the item needs, and an arrow marks a suggested change."
            if data.levels
            else "● marks an attribute that the item needs, and the words mark suggested changes.",
            Grid(["Item", *names], matrix, [False] * (1 + len(names)), set(changed)),
        ],
        "Observed against expected": Classes(result.fit).section([data.items[j] for j in changed]),
        "All items": [
            f"The model is {result.fit.model.upper()}. PVAF is the share of the variance in success between profiles "
            "that a row explains. The suggested row comes from a search by likelihood, which alone flags an item, and "
            "gain is its change in log-likelihood. A row without a needless attribute has fewer parameters, and so "
            "loses a little.",
            grid_of(parts.flagged_first(result.tables["items"]), "flagged"),
        ],
        "Mastery": parts.mastery(result.fit),
        "About this analysis": parts.about(data, result.notes, command),
    }
    return Page("Q-matrix check", source, result.headline, sections)


def _mark(given: int, found: int) -> str:
    return MARKS[bool(given), bool(found)]


def _level(given: int, found: int) -> str:
    return f"{given} → {found}" if given != found else str(given or "·")


def _change(data: Data, given: np.ndarray, found: np.ndarray, row: dict[str, Any]) -> str:
    steps = [("to need {} as well" if (found & given).any() else "to need {}", found & ~given)]
    steps.append(("not to need {}", given & ~found))
    seems = ", and ".join(words.format(parts.needs(data, which)) for words, which in steps if which.any())
    agreements = {row["suggested"]: "agrees", row["q_vector"]: "keeps the given row"}
    agreement = agreements.get(row["pvaf_q_vector"], "picks a third row")
    fit = f"The log-likelihood rises by {row['gain']:,.1f}"
    if row["finding"] == NEEDLESS:
        fit = f"The shorter row has fewer parameters and fits about as well ({row['gain']:+,.1f} in log-likelihood)"
    return (
        f"The Q-matrix gives it {parts.needs(data, given)}, but it seems {seems}. {fit}, and the share of variance "
        f"explained {agreement}."
    )
