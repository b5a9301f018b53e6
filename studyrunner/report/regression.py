"""The section of a fit's report on the regression of mastery on covariates."""

from studyrunner.cdm.fitting.result import Fit
from studyrunner.report.page import Block, grid_of


def section(fit: Fit) -> list[Block]:
    if not fit.data.covariates:
        return []
    return [
        "The logistic regression of each attribute on the covariates, allowing for misclassification. An odds ratio "
        "multiplies the odds of mastery for each unit of a number, or for a category against its reference, with the "
        "other covariates held equal. Lower and upper are the ends of its 95% interval.",
        grid_of(fit.table("regression")),
    ]
