"""What `plan` returns."""

from dataclasses import dataclass, field

from studyrunner.cdm.results import Columns, Result


@dataclass(frozen=True, repr=False)
class Plan(Result):
    """The result of `plan`. `to_frame()` gives the curve, with the answers in its last rows.

    Attributes
    ----------
    name : str
        The study that holds the simulations.
    summary : str
        The answer in words, or why there is none and what would help.
    persons, items : int or None
        What is needed. Both are None if nothing within reach will do.
    persons_mcse : float or None
        The Monte Carlo error of `persons`. It is NaN if the fewest that were tried are enough.
    value, mcse : float or None
        The power or the accuracy that they give, and its Monte Carlo error.
    notes : tuple of str
        What the plan assumes, and what deserves care.
    """

    name: str
    summary: str
    notes: tuple[str, ...]
    curve: Columns = field(repr=False)
    items: int | None = None
    persons: int | None = None
    persons_mcse: float | None = None
    value: float | None = None
    mcse: float | None = None

    @property
    def headline(self) -> str:
        return self.summary

    def columns(self) -> Columns:
        return self.curve
