"""The fits that a check of the whole model cannot take."""

from studyrunner.cdm.fitting.result import Fit
from studyrunner.errors import UserError


def require_one_population(fit: Fit, check: str) -> None:
    if fit.is_grouped or fit.data.covariates or fit.data.occasion is not None:
        raise UserError(
            f"{check} is not available for a fit with groups, covariates or occasions. Check the model without them, "
            "on one occasion at a time."
        )
    if fit.design.fixed_blocks:
        raise UserError(f"{check} is not available for a fit with fixed items. Check the model without fixing any.")


def require_simple_sample(fit: Fit, check: str, cure: str) -> None:
    if survey := fit.data.survey:
        raise UserError(f"{check} does not hold its size with {survey.describe()}. {cure}")
