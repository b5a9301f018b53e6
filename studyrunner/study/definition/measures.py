"""A study's own measures, as the section [measures] of its file defines them."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from studyrunner.errors import UserError, at
from studyrunner.study.definition.columns import MAX_NAME, MEASURES, OUTCOMES, suggest
from studyrunner.study.definition.expressions import columns_in, parse

STATISTICS = ("mean", "median", "quantile", "sd")
KEYS = (*STATISTICS, "probability", "where", "methods", "proportion", "target_mcse")
SECONDS = "analysis_seconds"  # the mean time of a unit, which a summary gives only when asked for it
RELATIVE_PRECISION = "relative_precision"  # which only a summary versus a method has
BUILT_IN = (*MEASURES, SECONDS, RELATIVE_PRECISION, "failed")
MAX_MEASURES = 50  # each takes up to 16 columns of a query, and Postgres allows 1,664


@dataclass(frozen=True)
class OwnMeasure:
    """A statistic of an expression, over the results that `where` keeps. A median is the quantile at 0.5."""

    statistic: str  # mean, quantile or sd
    expression: ast.expr
    probability: float | None = None  # of a quantile
    where: ast.expr | None = None
    methods: list[str] | None = None  # None for all that give its columns
    proportion: bool = False  # whether tables and figures show it as lying between 0 and 1
    target_mcse: bool = True  # whether --target-mcse aims at it

    @property
    def columns(self) -> list[str]:
        trees = filter(None, (self.expression, self.where))
        return list(dict.fromkeys(name for tree in trees for name in columns_in(tree)))


def own_measures(section: Mapping[str, Any], methods: Collection[str]) -> dict[str, OwnMeasure]:
    """Check and parse the section [measures] of a study with these methods. Its columns are unknown until a run."""
    if len(section) > MAX_MEASURES:
        raise UserError(f"measures: there are {len(section):,}, and the limit is {MAX_MEASURES}. Remove some.")
    found = {}
    for name, table in section.items():
        with at(f"measures.{name}"):
            if not name.isidentifier() or len(name) > MAX_NAME:
                raise UserError(f"name it with up to {MAX_NAME} letters, digits and underscores, as in mean_width.")
            if name in BUILT_IN:
                raise UserError(f"a built-in measure has this name. Choose another, such as own_{name}.")
            found[name] = _own_measure(table, methods)
    return found


def measured_columns(section: Mapping[str, Any], methods: Collection[str]) -> frozenset[str]:
    """The columns that a study's measures are computed from: the standard ones, and those that its own name."""
    return OUTCOMES.union(*(measure.columns for measure in own_measures(section, methods).values()))


def _own_measure(table: Any, methods: Collection[str]) -> OwnMeasure:
    for key in table if isinstance(table, dict) else ():
        if key not in KEYS:
            raise UserError(f"{key} is not a key of a measure. {suggest(key, KEYS)}")
    given = [key for key in STATISTICS if isinstance(table, dict) and key in table]
    if len(given) != 1:
        raise UserError(f'give it exactly one of {", ".join(STATISTICS)}, as in {{ mean = "upper - lower" }}.')
    (statistic,), trees = given, {}
    for key in (statistic, "where") if "where" in table else given:
        with at(key):
            if not isinstance(table[key], str):
                raise UserError('it must be an expression in quotes, such as "upper - lower" or "target == \'a\'".')
            trees[key] = parse(table[key])
    probability = table.get("probability")
    if statistic == "quantile" and not (isinstance(probability, float) and 1e-9 < probability < 1):
        raise UserError('a quantile needs a probability between 0 and 1: { quantile = "se", probability = 0.9 }.')
    if statistic != "quantile" and probability is not None:
        raise UserError(f"only a quantile has a probability. Remove it, or write quantile for {statistic}.")
    chosen = table.get("methods")
    if chosen is not None and not (isinstance(chosen, list) and chosen):
        raise UserError(f"methods must be a list of methods, as in methods = [{next(iter(methods))!r}].")
    for method in chosen or ():
        if method not in list(methods):
            raise UserError(f"the study has no method {method!r}. {suggest(method, methods)}")
    flags = {key: table[key] for key in ("proportion", "target_mcse") if key in table}
    for key, flag in flags.items():
        if not isinstance(flag, bool):
            raise UserError(f"{key} is {flag!r}, but it must be true or false.")
    if flags.get("proportion") and statistic != "mean":
        raise UserError(f"only a mean can be a proportion. Remove the key, or write mean for {statistic}.")
    kind, probability = ("quantile", 0.5) if statistic == "median" else (statistic, probability)
    return OwnMeasure(kind, trees[statistic], probability, trees.get("where"), chosen, **flags)


def check_measure(measure: str, own: Collection[str]) -> None:
    """Refuse a name that no measure can have in a study with these own measures.

    A study with none may have `mean_<column>` for any column, and its columns are unknown until a run.
    """
    if measure not in (*MEASURES, *own, SECONDS) and (own or not measure.startswith("mean_")):
        raise UserError(f"There is no measure {measure!r}. {suggest(measure, (*own, *MEASURES, SECONDS))}")
