"""A stored study's performance measures, with their Monte Carlo errors."""

from collections.abc import Iterator
from typing import Any

from studyrunner.errors import UserError
from studyrunner.phrases import joined
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.reference import Reference, reference_level
from studyrunner.store.queries.selecting import By, grouping, selection
from studyrunner.store.queries.table import Table
from studyrunner.store.queries.uneven import uneven
from studyrunner.store.sql.columns import Selection
from studyrunner.store.sql.own_measures import own_measures
from studyrunner.store.sql.statements import chosen_measures, seconds_query, summary_query
from studyrunner.study.definition.columns import SUMMARY, shown
from studyrunner.study.definition.measures import RELATIVE_PRECISION, SECONDS
from studyrunner.study.definition.where import Where


def summary(
    study: StoredStudy, by: By = None, where: Where | None = None, alpha: float = 0.05, versus: str | None = None
) -> Table:
    """A row for each level of the `by` columns, method and measure, with notes on those that have none.

    With `versus`, each value is the difference from that method's, or from that at a level such as `trim=0.1`.
    """
    chosen = selection(study, where)
    level = None if versus is None else reference_level(study, versus)
    if versus is None and chosen.measures == [RELATIVE_PRECISION]:
        raise UserError(f"{RELATIVE_PRECISION} compares two methods. Name the other with --versus.")
    names, notes = grouping(study, by), []
    if level and level.column not in names:
        names.append(level.column)
    if SECONDS in (chosen.measures or ()) and (within := [name for name in names if name not in study.columns.factors]):
        reason = f"{SECONDS} is the time of a whole analysis, so it cannot be grouped by {joined(within)}."
        if chosen.measures != [SECONDS]:
            notes.append(f"{reason} Its rows are blank there.")
        elif by is None:
            names = [name for name in names if name not in within]
        else:
            raise UserError(f"{reason} Group it by factors alone.")
    table = summarise(study, names, chosen, alpha, level or versus)._replace(versus=versus)
    if found := uneven(study, names, chosen.conditions, table.records()):
        cure = "" if versus else ", or use --versus, which keeps to the conditions that two methods share"
        notes.append(f"{found.sentence()} Add {joined(found.columns)} to --by{cure}.")
    return table._replace(notes=(*notes, *_notes(study, chosen, table)))


def summarise(
    study: StoredStudy, by: list[str], chosen: Selection, alpha: float, versus: str | Reference | None = None
) -> Table:
    """The same as `summary` without its notes, for columns and a selection that have been checked."""
    if not 0 < alpha < 1:
        raise UserError(f"alpha is {alpha}, but it must lie between 0 and 1, as 0.05 does.")
    study.database.expect_many_rows()
    columns, rows = study.columns, []
    if versus is not None:
        from studyrunner.store.queries import paired  # which imports NumPy
    if chosen.measures != [SECONDS]:
        if versus is None:
            rows += list(map(list, study.execute(summary_query(columns, by, chosen, float(alpha)))))
        else:
            rows += paired.of_results(study, by, chosen, float(alpha), versus)
    if SECONDS in (chosen.measures or ()):
        # A unit is timed as a whole, so its time has no level of a column that varies within it.
        factors = [name for name in by if name in columns.factors]
        times: Any
        if versus is None:
            times = study.execute(seconds_query(columns, factors, chosen))
        else:
            times = paired.of_seconds(study, factors, chosen, versus)
        rows += [[*map(dict(zip(factors, row, strict=False)).get, by), *row[len(factors) :]] for row in times]
    for place, name in enumerate(by):
        if study.groups[name] == "boolean":  # SQLite gives 0 and 1
            for row in rows:
                row[place] = shown(row[place], "boolean")
    keys = [study.sort_key(column) for column in (*by, "method", "measure")]
    rows.sort(key=lambda row: [key(value) for key, value in zip(keys, row, strict=False)])
    return Table([*by, *SUMMARY], list(map(tuple, rows)))


def _notes(study: StoredStudy, chosen: Selection, table: Table) -> Iterator[str]:
    """Why a measure or a method that might be expected has no rows."""
    columns, place = study.columns, table.columns.index("measure")
    if not any(columns.returned.values()):
        if not table.rows:
            yield f"{study.name} has no results yet. `{study.database.command('run', study.name)}` computes them."
        return
    present, (_, problems) = {row[place] for row in table.rows}, own_measures(columns)
    notes = []
    for name, own in columns.own_measures.items():
        if name in present or (chosen.measures is not None and name not in chosen.measures):
            continue
        if name in problems:
            notes.append(problems[name])
        elif table.versus is None:
            reason = "passes its `where`" if own.where else "gives it a value"
            notes.append(f"The measure {name} has no rows, since no result that is summarised {reason}.")
    if chosen.measures is None:
        measured = {id for measure in chosen_measures(columns, chosen, 0.05) for id in measure.analyses}
        for analysis, id in study.analysis_ids.items():
            is_chosen = chosen.methods is None or any(a == id and m in chosen.methods for m, a in columns.ids.values())
            if is_chosen and id not in measured and (given := sorted(columns.returned[id] - {"truth"})):
                notes.append(
                    f"No measure applies to {analysis}, which gives {joined(given)}. Define one under [measures]."
                )
    elif SECONDS in chosen.measures and SECONDS not in present and table.versus is None:
        notes.append("None of these units has a time. Those that failed, or were stored before 0.4.0, have none.")
    yield from notes
    if not table.rows and not notes:
        what = "a measure" if chosen.measures is None or len(chosen.measures) != 1 else chosen.measures[0]
        if table.versus is None:
            yield f"The summary is empty, since no stored result that is chosen has the columns for {what}."
        else:
            yield f"The summary is empty, since nothing else shares {what} with {table.versus} in these results."
