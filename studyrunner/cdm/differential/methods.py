"""The table of DIF methods, and the choice among them.

A method is a function of plain arrays, as `array_tests` describes. One that needs the fits or the matching that the
methods share takes the `sample` instead, and returns an `Outcome`.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from inspect import signature
from typing import Any

from studyrunner.cdm.data import Data
from studyrunner.cdm.differential.array_tests import run_on_arrays
from studyrunner.cdm.differential.matched import logistic, mantel_haenszel, profile, sibtest
from studyrunner.cdm.differential.matched.purification import matched, on_score
from studyrunner.cdm.differential.model_based import likelihood_ratio, q_aware, wald
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.propensity.method import propensity_test
from studyrunner.cdm.differential.sample import Sample
from studyrunner.errors import UserError
from studyrunner.phrases import listed

Method = Callable[..., Any]
MethodChoice = str | Method | Iterable[str | Method] | Mapping[str, str | Method]

DEFAULT = "propensity"
# Of the methods that were run and estimate guess and slip, the first here gives the tables that explain the flags.
METHODS: dict[str, Method] = {
    DEFAULT: propensity_test,
    "wald_q_aware": q_aware.compare,
    "wald_complete": wald.compare,
    "lr": likelihood_ratio.compare,
    "wald_itemwise": lambda sample: wald.compare(sample, itemwise=True),
    "mh": lambda sample: on_score(mantel_haenszel, sample),
    "mh_purified": lambda sample: on_score(mantel_haenszel, sample, purified_as="mh_purified"),
    "mh_profile": profile.compare,
    "logistic": lambda sample: on_score(logistic, sample),
    "logistic_purified": lambda sample: on_score(logistic, sample, purified_as="logistic_purified"),
    "sibtest": lambda sample: matched(sample, sibtest.compare),
}


def check_methods(choice: Any) -> dict[str, Method]:
    """The functions of a `MethodChoice`, by the names that the result gives them."""
    choice = [choice] if isinstance(choice, str) or not isinstance(choice, Iterable) else choice
    methods: dict[str, Method] = {}
    for key, given in choice.items() if isinstance(choice, Mapping) else (("", given) for given in choice):
        known = str(given) if str(given) in METHODS else str(given).lower()
        method = given if callable(given) else METHODS.get(known)
        if method is None:
            raise UserError(f"There is no DIF method {given!r}. Choose from {', '.join(METHODS)}.")
        name = str(key) or (getattr(given, "__name__", "") if callable(given) else known)
        if not name or METHODS.get(name, method) is not method or methods.setdefault(name, method) is not method:
            raise UserError(f'The DIF method {name or given} needs a name of its own: pass methods={{"name": ...}}.')
    if not methods:
        raise UserError(f"No DIF method was named. Choose from {', '.join(METHODS)}.")
    return methods


def refuse_unsuited(methods: Mapping[str, Method], data: Data) -> None:
    """Refuse the methods whose p-values would be wrong for these data."""
    others = [name for name, method in methods.items() if method is not propensity_test]
    if others and (data.survey or data.steps):
        what = f"the survey design ({data.survey.describe()})" if data.survey else "partial credit"
        raise UserError(f"{listed(others)} cannot allow for {what}. Use the default DIF method, {DEFAULT}, which does.")


def run_methods(sample: Sample, methods: Mapping[str, Method]) -> dict[str, Outcome]:
    if likelihood_ratio.compare in methods.values():
        likelihood_ratio.compare(sample)  # it runs first, since it can improve the fits that the Wald tests share
    return {
        name: method(sample) if method in METHODS.values() and _shares(method) else run_on_arrays(sample, name, method)
        for name, method in methods.items()
    }


@cache
def _shares(method: Method) -> bool:
    """Whether a method of the table takes the sample, with the work that the methods share."""
    return "sample" in signature(method).parameters
