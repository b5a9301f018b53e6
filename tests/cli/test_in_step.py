"""A command offers what its function does, with the same defaults."""

import inspect
import re

import pytest
import typer

import studyrunner
from studyrunner import cdm
from studyrunner.cdm.differential import METHODS
from studyrunner.cdm.models.items import MODELS
from studyrunner.cli import app
from studyrunner.files.read import read
from tests.files.commands import command

COMMANDS = typer.main.get_command(app).commands
PAIRS = [
    ("fit", cdm.fit),
    ("fit", read),
    ("itemfit", cdm.item_fit),
    ("dif", cdm.dif),
    ("dif", read),
    ("qcheck", cdm.qcheck),
    ("reduce", cdm.reduce_items),
    ("modelfit", cdm.compare_models),
    *((name, getattr(studyrunner, name)) for name in COMMANDS if name in studyrunner.__all__),
]
OPTIONS = {
    "rng": "seed",
    "methods": "method",
    "anchors": "anchor",
    "priors": "prior",
    "models": "to",
    "analyses": "analysis",
}
NO_OPTION = {"progress", "quiet", "on_start", "chunksize", "purify"}
# A program cannot be asked before it deletes, and a data frame has room for tracebacks.
ON_IN_PYTHON = {("delete", "yes"), ("failures", "tracebacks")}


@pytest.mark.parametrize(("name", "function"), PAIRS, ids=lambda part: getattr(part, "__name__", part))
def test_each_keyword_is_an_option_with_the_same_default(name, function):
    options = {option.name: option for option in COMMANDS[name].params}
    for keyword, parameter in inspect.signature(function).parameters.items():
        if parameter.default is parameter.empty or keyword in NO_OPTION:
            continue
        if name == "fit" and keyword in ("group", "reference"):
            continue
        option = options[OPTIONS.get(keyword, keyword)]
        if keyword == "rng":
            assert option.default == 0  # the same command gives the same answer
        elif (name, keyword) in ON_IN_PYTHON:
            assert (option.default, parameter.default) == (False, True)
        elif isinstance(parameter.default, tuple):
            assert option.default is None, keyword
        elif not option.required:
            assert option.default == parameter.default, keyword


@pytest.mark.parametrize("name", ["report", "plot", "export"])
def test_each_option_is_a_keyword(name):
    keywords = {OPTIONS.get(keyword, keyword) for keyword in inspect.signature(getattr(studyrunner, name)).parameters}
    assert {option.name for option in COMMANDS[name].params} <= keywords


@pytest.mark.parametrize("name", ["itemfit", "qcheck", "reduce", "modelfit"])
def test_other_commands_fit_as_fit_does(name):
    own, fit = ({option.name: option.default for option in COMMANDS[each].params} for each in (name, "fit"))
    assert all(own[option] == fit[option] for option in ("structure", "hierarchy", "monotone", "starts", "seed"))


@pytest.mark.parametrize(
    ("name", "choices"), [("dif", METHODS), ("fit", [*MODELS, "complete", "itemwise", "bootstrap"])]
)
def test_help_names_every_choice(name, choices):
    assert set(choices) <= set(re.findall(r"\w+", command(name, "--help").stdout))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_can_be_printed_in_any_code_page(name):
    assert command(name, "--help").stdout.isascii()
