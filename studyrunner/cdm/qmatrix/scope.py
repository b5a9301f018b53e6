"""The fits that checks of items and persons can take, and what their results call the steps of items."""

from studyrunner.cdm.data import Data
from studyrunner.cdm.fitting.result import Fit
from studyrunner.errors import UserError


def require_plain_fit(fit: object, check: str) -> None:
    """Refuse what is not a fit, or is one whose rows are not separate persons or whose items are not all estimated."""
    if not isinstance(fit, Fit):
        raise UserError(f"{check} takes the result of `cdm.fit`.")
    if fit.data.occasions:
        raise UserError(f"{check} is not available for a fit with occasions. Check one occasion's rows at a time.")
    if fit.design.fixed_blocks:
        raise UserError(f"{check} is not available for a fit with fixed items. Check the model without fixing any.")


def noun_of(data: Data) -> str:
    """What the columns of the responses are called."""
    return "steps" if data.steps else "items"


def steps_notes(data: Data) -> list[str]:
    """A note on how steps are named, if there are any."""
    if not data.steps:
        return []
    place = int(data.steps.number.argmax())
    return [
        f"Each step is judged among the persons who reached it. {data.items[place]} is step "
        f"{data.steps.number[place]} of {data.steps.items[data.steps.item[place]]}."
    ]
