"""The measures that a study's file defines, and the means that stand in where it defines none."""

import ast
from collections.abc import Iterator

from sqlalchemy import literal_column

from studyrunner.errors import UserError
from studyrunner.store.sql.columns import Expression, StudyColumns
from studyrunner.store.sql.expressions import Compiler, rounded
from studyrunner.store.sql.measures import Measure, Quantity, average, proportion, quantile, standard_deviation
from studyrunner.study.definition.columns import STANDARD, suggest
from studyrunner.study.definition.measures import OwnMeasure

# Text is looked up by a subquery. A summary writes each of a measure's up to 10 times, SQLite copies that step up to
# 48 times, and it allows 65,535 references to a table.
MAX_LOOKUPS = 120
MAX_LENGTH = 20_000  # characters of one measure's SQL, which min, max and exp multiply where they are nested


def own_measures(columns: StudyColumns) -> tuple[list[Measure], dict[str, str]]:
    """The measures that can be computed from the study's columns; and by name, why each other one cannot."""
    if not columns.own_measures:
        return list(_automatic_means(columns)), {}
    found, problems, lookups = [], {}, 0
    for name, own in columns.own_measures.items():
        try:
            measure = _measure(columns, name, own, _analyses(columns, own))
            sql = str(measure.quantity.usable)  # which holds both the expression and the filter
            if len(sql) > MAX_LENGTH or lookups + sql.count("(SELECT ") > MAX_LOOKUPS:
                raise UserError("it would make the summary's SQL too long. Compute a part of it in the analysis")
            found.append(measure)
            lookups += sql.count("(SELECT ")
        except UserError as error:
            problems[name] = f"The measure {name} cannot be computed: {str(error).removesuffix('.')}."
    return found, problems


def _automatic_means(columns: StudyColumns) -> Iterator[Measure]:
    """`mean_<column>` for each number and boolean of the analyses that give none of the standard columns."""
    plain = {id: returned for id, returned in columns.returned.items() if returned.isdisjoint(STANDARD)}
    for name, (kind, _) in columns.extra.items():
        if kind != "text" and (analyses := tuple(id for id, returned in plain.items() if name in returned)):
            yield _measure(columns, f"mean_{name}", OwnMeasure("mean", ast.Name(name)), analyses)


def _analyses(columns: StudyColumns, own: OwnMeasure) -> tuple[int, ...]:
    """The ids of the analyses that a measure is for. They give all the columns that it names."""
    returned = [name for name in columns.stored if any(name in found for found in columns.returned.values())]
    known = [*returned, *(name for name in columns.kinds if name not in columns.stored)]
    for name in own.columns:
        if name not in known:
            raise UserError(f"no result has the column {name!r}. {suggest(name, known)}")
    needed = [name for name in own.columns if name in returned]
    chosen = {analysis for method, (_, analysis) in columns.ids.items() if method in (own.methods or columns.ids)}
    if not (analyses := tuple(id for id, found in columns.returned.items() if id in chosen and found >= set(needed))):
        whose = f"of {', '.join(own.methods)}" if own.methods else "so far"
        raise UserError(f"no result {whose} has {' together with '.join(needed)}")
    return analyses


def _measure(columns: StudyColumns, name: str, own: OwnMeasure, analyses: tuple[int, ...]) -> Measure:
    compiler = Compiler(columns)
    is_event = own.statistic == "mean" and compiler.term(own.expression).kind == "boolean"
    x = compiler.test(own.expression) if is_event else compiler.finite(own.expression).value
    kept = [compiler.test(own.where)] if own.where else []
    usable = " AND ".join([*kept, f"{x} IS NOT NULL"])
    # A result that the filter leaves out is no failure. Nor is a target to which the generator gives no truth or tag.
    given = [f"{columns.source(c)} IS NOT NULL" for c in own.columns if c in ("truth", "is_null", *columns.tags)]
    expected = [f"COALESCE({test}, TRUE)" for test in kept]
    expected += [f"({' AND '.join(given)} OR {usable})"] if given else []
    quantity = Quantity(
        literal_column(" AND ".join([*kept, x]) if is_event else rounded(x)),
        literal_column(usable),
        tuple(column for column in own.columns if column in columns.stored and column != "truth"),
        literal_column(" AND ".join(expected)) if expected else None,
        is_event,
        reads_stratum=any(column in ("method", "is_null", *columns.tags) for column in own.columns),
        reads_condition=any(column in columns.factors for column in own.columns),
    )
    estimators = {"mean": proportion if is_event else average, "sd": standard_deviation, "quantile": quantile}
    methods = [str(id) for method, (id, _) in columns.ids.items() if method in (own.methods or ())]
    strata: Expression | None = literal_column(f"s.method_id IN ({', '.join(methods)})") if methods else None
    return Measure(name, analyses, quantity, estimators[own.statistic], strata, probability=own.probability)
