"""Matching a study's factors, settings and options to what its functions ask for."""

import difflib
import importlib
import inspect
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from inspect import Parameter
from pathlib import Path
from typing import Any

from studyrunner.errors import Tell, UserError, at
from studyrunner.study.definition.code import DATA_SUFFIXES, Files, imports, root_of, split_call
from studyrunner.study.definition.columns import OUTCOMES, suggest
from studyrunner.study.definition.design import check_where_option
from studyrunner.study.definition.load import Study
from studyrunner.study.definition.measures import measured_columns
from studyrunner.study.definition.schema import Definition, Function
from studyrunner.study.provenance.events import listening
from studyrunner.study.provenance.importer import importing
from studyrunner.study.provenance.r_code import is_r_call, is_r_file, statements
from studyrunner.study.provenance.sources import with_files
from studyrunner.study.provenance.watch import Watcher
from studyrunner.study.provenance.workspace import prepare
from studyrunner.study.r.function import RFunction
from studyrunner.study.r.session import REndedError, RError, current, r_session
from studyrunner.study.replication.job import Call, Job, versions, writable_defaults
from studyrunner.study.replication.streams import Keying

NUMERICAL_LIBRARIES = ("numba", "numpy", "pandas", "scipy")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@contextmanager
def imported(study: Study) -> Iterator[Watcher]:
    """Let this process import the study's modules and load its R files. Gives the record of what they read."""
    with tempfile.TemporaryDirectory() as spare:
        watcher = Watcher(study.files, prepare(study.files, study.path.parent, Path(spare, "study")))
        with (
            importing(study.files, set(), watcher),
            listening(watcher),
            redirect_stdout(sys.stderr),
            r_session(watcher, Path(spare, "r")),
        ):
            yield watcher


def bind(study: Study, tell: Tell) -> Job:
    """Import the study's functions, without calling them, and settle the arguments of each.

    The job's files are those that the study names, and those in its folder that the import has read.
    """
    definition = study.definition
    if study.is_stored:
        tell(f"{study.path} no longer holds {definition.name}. The code stored in the database is about to run.")
    defaulted: set[str] = set()
    with at(str(study.path)), imported(study) as watcher:
        with at("generate"):
            generate = _call(definition.generate, definition, defaulted)
        analyses = {}
        for name, analysis in definition.analyses.items():
            with at(f"analyses.{name}"):
                analyses[name] = _call(analysis, definition, defaulted)
        _check_used(definition, [generate, *analyses.values()], defaulted, tell)
        r_versions = current().versions()
        watcher.end_import()
        watcher.account_for_changes(repeat=lambda: None)  # what is left in doubt is for the workers to settle
        seen = watcher.report()
    files = with_files(study.files, seen.digests, study.path.parent)
    files = with_files(files, _named_in_r(files, seen.modules), study.path.parent)
    references = [call.reference for call in (generate, *analyses.values())]
    modules = {split_call(reference)[0] for reference in references if not is_r_call(reference)}
    modules |= {name for path, source in files.items() if path.endswith(".py") for name in imports(source, path)}
    libraries = {module.split(".")[0] for module in modules} - set(map(root_of, (*files, *seen.modules)))
    return Job(
        definition.seed,
        definition.conditions,
        generate,
        analyses,
        definition.methods_of,
        files,
        str(study.path.parent),
        versions([*NUMERICAL_LIBRARIES, *libraries]) | r_versions,
        scratch=frozenset(watcher.scratch.entries),
        measured=OUTCOMES | measured_columns(definition.measures, definition.methods) - set(definition.unrepeatable),
    )


def _named_in_r(files: Files, modules: Iterable[str]) -> set[str]:
    """The R files and data files whose paths the R code writes out, so that a worker has them before it asks."""
    code = [files[path] for path in modules if is_r_file(path) and path in files]
    texts = {text for source in code for statement in statements(source) for text in statement.texts}
    return {text for text in texts if is_r_file(text) or text.endswith((*DATA_SUFFIXES, ".rds", ".rda", ".RData"))}


def _r_parameters(function: Function, is_generator: bool, offered: set[str]) -> tuple[list[Any], str]:
    """An R function's parameters other than the data. It draws from R's own generator, which is set from `rng`."""
    try:
        rest = RFunction(function.call).parameters
    except (RError, REndedError) as error:
        raise UserError(f"loading {function.call.rpartition(':')[0]} failed in R: {error}. Mend that first.") from None
    if any(parameter.name == "rng" for parameter in rest):
        raise UserError(f"{function.call} gets no rng, as R's own generator is seeded for it. Remove that parameter.")
    if not is_generator and (not rest or rest[0].name in {*offered, "..."}):
        raise UserError(f"{function.call} must take the data first, as in function(data, ...).")
    return rest if is_generator else rest[1:], "rng"


def _import(call: str) -> Callable[..., Any]:
    name, function = split_call(call)
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" at line {frames[0].lineno} of {Path(frames[0].filename).name}" if frames else ""
        raise UserError(
            f"importing {name} failed{place}, with {type(error).__name__}: {error}. Mend that first."
        ) from error
    if not callable(getattr(module, function, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        raise UserError(f"{call.rpartition(':')[0]} has no function {function!r}. {suggest(function, own)}")
    return getattr(module, function)


def _parameters(function: Function, is_generator: bool, offered: set[str]) -> tuple[list[Parameter], str | None]:
    """A function's parameters other than the data and the random generator, and the name of the latter."""
    rest = list(inspect.signature(_import(function.call)).parameters.values())
    if not is_generator:
        if not rest or rest[0].kind not in POSITIONAL or rest[0].name in {*offered, "rng"}:
            raise UserError(f"{function.call} must take the data first, as in def analyse(data, rng).")
        rest.pop(0)
    rng = next((parameter for parameter in rest if parameter.name == "rng"), None)
    # Under another name, it is the next positional parameter, if nothing else would give that a value.
    if not rng and rest and rest[0].kind in POSITIONAL and rest[0].name not in offered:
        rng = rest[0] if rest[0].default is Parameter.empty else None
    if (not rng and is_generator) or (rng and rng.kind is rng.POSITIONAL_ONLY):
        raise UserError(f"{function.call} must take the random generator, as a parameter named rng.")
    return [parameter for parameter in rest if parameter is not rng], rng.name if rng else None


def _call(function: Function, definition: Definition, defaulted: set[str]) -> Call:
    """How to call a function. The parameters that it leaves at their defaults are added to `defaulted`."""
    options = definition.options_of(function)
    offered = {*definition.columns, *definition.settings, *options}
    is_generator = function is definition.generate
    rest, rng = (_r_parameters if is_r_call(function.call) else _parameters)(function, is_generator, offered)
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in rest)
    named = {p.name: p for p in rest if p.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)}
    check_where_option(function, definition, is_named="where" in named, takes_any=takes_any)
    for option in options:
        if option not in named and not takes_any:
            cure = "Add it to the function." if option == "methods" or not named else suggest(option, named)
            raise UserError(f"{function.call} has no parameter {option!r}. {cure}")
    for name, parameter in named.items():
        if name not in offered and parameter.default is Parameter.empty:
            raise UserError(
                f"{function.call} needs {name!r}, which is no factor column, setting or option. "
                f"Add it to the study file, or rename it. {suggest(name, sorted(offered)) if offered else ''}".strip()
            )
    defaulted |= named.keys() - offered
    wanted = offered if takes_any and is_generator else named
    settings = {name: value for name, value in definition.settings.items() if name in wanted}
    factors = tuple(column for column in definition.columns if column in wanted and column not in options)
    keying = Keying.of(definition, for_data=is_generator)
    return Call(function.call, settings | options, factors, rng, keying, writable_defaults(named.values()))


def _check_used(definition: Definition, calls: list[Call], defaulted: set[str], tell: Tell) -> None:
    """A misspelt setting would leave a parameter at its default, and the results silently wrong."""
    used = {name for call in calls for name in (*call.fixed, *call.factors)}
    entries = {f"settings.{name}": [name] for name in definition.settings if name not in definition.columns}
    entries |= {f"factors.{name}": list(levels[0]) for name, levels in definition.levels.items()}
    for key, names in entries.items():
        for name in set(names) - used:
            if close := difflib.get_close_matches(name, defaulted, n=1, cutoff=0.8):
                raise UserError(
                    f"{key}: no function takes {name!r}, while {close[0]!r} is left at its default. "
                    f"Spell them alike, or set {close[0]} too."
                )
        if not used & set(names):
            tell(f"No function takes {key}, so it has no effect on what they compute.")
