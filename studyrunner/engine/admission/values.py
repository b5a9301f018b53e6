"""The part of a recipe that comes from the study file: the seed, the factor columns, the settings and the options.

What counts is the value that each function gets, and not whether a default, a setting or an option gave it. That lets
any of the three become a factor, with the stored results kept at the original level.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from studyrunner.study.definition.columns import as_toml, canonical
from studyrunner.study.definition.schema import Definition
from studyrunner.study.provenance.recipe import SAME_DATA, changed_values
from studyrunner.study.replication.job import Call, Job

Values = dict[str, Any]  # by the names that messages show

COLUMNS = "the list of factor columns"
UNKNOWN = object()


@dataclass(frozen=True)
class Difference:
    """From a stored recipe's values to today's. Each entry is a phrase for the user."""

    everywhere: list[str] = field(default_factory=list)  # changes to all of the analysis's results
    by_column: dict[str, str] = field(default_factory=dict)  # changes to the conditions with that column in their key
    unproven: list[str] = field(default_factory=list)  # original levels that only recomputing can confirm


def keyed_columns(definition: Definition) -> list[str]:
    """The factor columns that are in the key of every condition."""
    return sorted(definition.columns.keys() - definition.original_levels.keys())


def values_of(definition: Definition, job: Job, analysis: str) -> Values:
    values: Values = {"seed": job.seed, COLUMNS: keyed_columns(definition)}
    if definition.same_data_columns:
        values[SAME_DATA] = definition.same_data_columns
    functions = definition.generate, definition.analyses[analysis]
    for (owner, call), function in zip(_calls(job, analysis), functions, strict=True):
        options = definition.options_of(function)
        values |= {_option(name, owner) if name in options else _setting(name): call.fixed[name] for name in call.fixed}
    return values


def compare(old: Values, definition: Definition, job: Job, analysis: str, *, is_code_edited: bool) -> Difference:
    """How the study file now differs from the values of one of the analysis's stored recipes."""
    old, new, found = dict(old), values_of(definition, job, analysis), Difference()
    before, after = old.pop(SAME_DATA, []), new.pop(SAME_DATA, [])
    for column in sorted(set(before) ^ set(after)):
        found.by_column[column] = f"{column} has been {'added to' if column in after else 'taken out of'} same_data"
    calls = _calls(job, analysis)
    # `methods` also names an analysis's results, so it is more than an argument.
    for name in sorted({name for _, call in calls for name in (*call.fixed, *call.defaults)} - {"methods"}):
        entries = [_setting(name), *(_option(name, owner) for owner, _ in calls)]
        phrases = changed_values(*({entry: side[entry] for entry in entries if entry in side} for side in (old, new)))
        if not phrases:
            continue
        pairs = list(_arguments(name, old, definition, calls, is_code_edited))
        unequal = [was for was, now in pairs if UNKNOWN in (was, now) or canonical(was) != canonical(now)]
        if unequal and not (name in definition.original_levels and all(was is UNKNOWN for was in unequal)):
            continue
        if unequal:
            level = as_toml(definition.original_levels[name])
            found.unproven.append(
                f"{name} is a new factor, and nothing shows that the stored results have {name} = {level}"
            )
        # Where the column is at another level than its original one, an option that comes or goes does matter.
        found.by_column.setdefault(name, phrases[0])
        old, new = ({entry: value for entry, value in side.items() if entry not in entries} for side in (old, new))
    found.everywhere.extend(changed_values(old, new))
    return found


def _arguments(
    name: str, old: Values, definition: Definition, calls: list[tuple[str, Call]], is_code_edited: bool
) -> Iterator[tuple[Any, Any]]:
    """What each function that may take the parameter got for it then, and gets now at the original levels."""
    for owner, call in calls:
        default = call.defaults.get(name, UNKNOWN)
        has_lost_it = _option(name, owner) in old or (_setting(name) in old and name not in definition.settings)
        if name in call.fixed or has_lost_it:
            now = call.fixed.get(name, UNKNOWN if name in call.factors else default)
            yield _stored(name, owner, old, UNKNOWN if is_code_edited else default), now


def how_to_keep(pasts: Mapping[str, Values], definition: Definition, job: Job) -> str | None:
    """The edit that keeps stored results where the list of factor columns has changed, if one does.

    `pasts` has the values of a stored recipe of each analysis.
    """
    before, after = {column for old in pasts.values() for column in old[COLUMNS]}, set(keyed_columns(definition))
    if gone := before - after:
        if gone <= definition.original_levels.keys():
            return f"To keep the stored results, remove {', '.join(sorted(gone))} from [settings]."
        return None
    known: dict[str, Any] = {}
    for analysis, old in pasts.items():
        for owner, call in _calls(job, analysis):
            for column in after.intersection(call.factors) - before:
                if (value := _stored(column, owner, old, call.defaults.get(column, UNKNOWN))) is not UNKNOWN:
                    known.setdefault(column, value)
    for levels in definition.levels.values():  # a table of values that go together is told by any one of them
        given = {column: canonical(known[column]) for column in levels[0] if column in known}
        fitting = [level for level in levels if all(canonical(level[column]) == given[column] for column in given)]
        known = (fitting[0] if given and len(fitting) == 1 else {}) | known
    lines = [
        f"\n  {column} = " + (as_toml(known[column]) if column in known else "...  # the level of the stored results")
        for column in definition.columns
        if column in after - before
    ]
    if not lines:
        return None
    return (
        "To keep the stored results and compute only the new conditions, leave the factor as it is, and give the level "
        f"that those results have under [settings]:{''.join(lines)}"
    )


def _calls(job: Job, analysis: str) -> list[tuple[str, Call]]:
    return [("generate", job.generate), (analysis, job.analyses[analysis])]


def _stored(name: str, owner: str, old: Values, default: Any) -> Any:
    return old.get(_option(name, owner), old.get(_setting(name), default))


def _setting(name: str) -> str:
    return f"setting {name}"


def _option(name: str, owner: str) -> str:
    return f"{name} of {owner}"
