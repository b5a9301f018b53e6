"""What a fit's report says on the regression of mastery on covariates."""

import numpy as np

from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.results import Columns, holm
from studyrunner.phrases import listed
from studyrunner.report import parts
from studyrunner.report.page import Block, grid_of
from studyrunner.tables.columns import records


def section(fit: Fit) -> list[Block]:
    if not fit.data.covariates:
        return []
    return [
        "The logistic regression of each attribute on the covariates, allowing for misclassification. An odds ratio "
        "multiplies the odds of mastery for each unit of a number, or for a category against its reference, with the "
        "other covariates held equal. Lower and upper are the ends of its 95% interval. The adjusted p-value is "
        "Holm's, over all terms but the intercepts.",
        grid_of(_adjusted(fit)),
    ]


def verdict(fit: Fit) -> str:
    """The terms that go with more or with less mastery, after Holm's adjustment."""
    table = _adjusted(fit)
    if np.isnan(table["p_adjusted"]).all():
        return "The covariates cannot be tested."
    found: dict[tuple[str, str], list[str]] = {}
    for row in parts.significant(records(table)):
        found.setdefault((row["term"], "higher" if row["estimate"] > 0 else "lower"), []).append(row["attribute"])
    if len(found) > parts.MOST_CLAUSES:
        return f"Mastery is related to {listed(dict.fromkeys(term for term, _ in found))}."
    sentences = [
        f"Mastery of {listed(attributes)} is {side} with {term if '=' in term else f'a higher value of {term}'}."
        for (term, side), attributes in found.items()
    ]
    return " ".join(sentences) or (
        f"No link between mastery and the covariates ({listed(fit.data.covariates)}) is significant, "
        "allowing for the number of tests."
    )


def _adjusted(fit: Fit) -> Columns:
    table = fit.table("regression")
    return table | {"p_adjusted": holm(np.where(np.array(table["term"]) == "intercept", np.nan, table["p_value"]))}
