"""The columns that tell about persons: their group, weight, count, cluster, covariates and occasion."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, TypedDict, TypeVar

import numpy as np

from studyrunner.cdm import frames
from studyrunner.cdm.frames import MISSING, Table, key, label
from studyrunner.cdm.survey import Survey, make_survey
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed, shortened

T = TypeVar("T", bound=Table)

MIN_GROUP = 20  # persons
COUNT_COLUMNS = ("count", "counts", "freq", "frequency", "frequencies", "n")
WEIGHT_COLUMNS = ("weight", "weights", "wt", "wgt", "*_weight", "totwgt", "houwgt", "senwgt", "w_fstuwt")


class Declared(TypedDict, total=False):
    """What a user declares of the data. `check` explains each."""

    weight: Any
    count: Any
    cluster: Any
    jackknife: Sequence[Any] | str | None
    replicate_weights: Any
    fay: float | None
    covariate: str | Sequence[str] | Mapping[str, Any] | None
    occasion: Any
    partial_credit: bool
    levels: bool


def given_columns(table: Table, group: Any, declared: Declared) -> dict[str, Any]:
    """What was given for each role: the name of a column of the table, or a value for each person."""
    if unknown := sorted(declared.keys() - Declared.__optional_keys__):
        raise TypeError(f"There is no keyword {listed(unknown)}.")
    given = {"group": group} | {role: declared.get(role) for role in ("weight", "count", "cluster", "occasion")}
    if (jackknife := declared.get("jackknife")) is not None:
        pair: Any = jackknife.split(",") if isinstance(jackknife, str) else jackknife
        if len(pair) != 2:
            raise UserError("A jackknife takes two columns: each person's zone, and their half of it.")
        given["zone"], given["half"] = pair
    if isinstance(replicates := declared.get("replicate_weights"), str):
        pattern = replicates if set(replicates) & set("*?[") else replicates + "*"
        replicates = [name for name in table.names or () if fnmatchcase(key(name), key(pattern))]
        replicates = [name for name in replicates if key(name) != key(declared.get("weight"))]
        if not replicates:
            raise UserError(f"{table.source} has no replicate weights whose names match {pattern}.")
    elif hasattr(replicates, "iloc") and hasattr(replicates, "columns"):
        replicates = [column for _, column in replicates.items()]  # type: ignore[union-attr]
    elif replicates is not None and not isinstance(replicates, list):
        replicates = list(frames.as_array(replicates).T)
    given |= {f"replicate weight {number}": column for number, column in enumerate(replicates or (), 1)}
    covariates = declared.get("covariate")
    covariates = [covariates] if isinstance(covariates, str) else () if covariates is None else covariates
    named = covariates.items() if hasattr(covariates, "items") else zip(covariates, covariates, strict=True)
    given |= {f"covariate {name}": column for name, column in named}
    return {role: column for role, column in given.items() if column is not None}


def with_roles(table: T, given: Mapping[str, Any]) -> T:
    """The table in which the columns that are given by name have their roles."""
    for role, column in given.items():
        if not isinstance(column, str) or role in table.roles:
            continue
        if role == "occasion" and "=" in column and key(column) not in table.keys:
            name, _, order = column.partition("=")
            table = table.with_role(role, name)
            table = replace(table, orders={**table.orders, role: order.split(",")})
        else:
            table = table.with_role(role, column)
    return table


def own_table(table: Table, given: Mapping[str, Any]) -> dict[str, tuple[Table, int]]:
    """Where each role's values are: in a column of the table, or in a table of their own."""
    found = {role: (table, place) for role, place in table.roles.items() if role != "id"}
    for role in [role for role in given if role not in found]:
        values = frames.as_array(_aligned(given[role], table, role))
        if values.shape not in ((persons := table.shape[0],), (persons, 1)):
            raise UserError(
                f"{role} has the shape {values.shape}, but there are {persons:,} persons. Give one value for each."
            )
        orders = {role: frames.category_order(getattr(given[role], "dtype", None), role)}
        found[role] = Table(role, None, [values.reshape(persons)], orders=orders), 0
    return found


def _aligned(values: Any, table: Table, role: str) -> Any:
    """A Series in the order of the table's rows: by label, unless one side has no labels that the other could share."""
    index = table.values.index if hasattr(table.values, "iloc") else None
    if not hasattr(values, "iloc") or (index is not None and index.equals(values.index)):
        return values
    labels = [] if index is None else [index]
    if index is None and table.index is not None and not frames.is_counted(values.index):
        labels = [table.index]
    if (place := table.first(frames.ID_COLUMNS)) is not None and not frames.is_counted(values.index):
        labels.insert(0 if values.index.name else len(labels), table.column(place))
    row_of = {name: row for row, name in enumerate(frames.labels_of(values.index))}
    for names in map(frames.labels_of, labels):
        if len(row_of) == len(values) and row_of.keys() >= set(names):
            return values.iloc[[row_of[name] for name in names]]
    if index is not None and not frames.is_counted(index) and not frames.is_counted(values.index):
        raise UserError(
            f"The index of {role} does not match that of the responses. Give both the same labels, each once, or pass "
            "its .to_numpy() to match the persons by position."
        )
    return values


def source_of(table: Table, place: int) -> str:
    return f"{table.source}, column {table.name(place)}" if table.shape[1] > 1 else table.source


def amounts(table: Table, place: int, role: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """A column of weights or counts, which must be numbers of at least 0 in the `rows` that are used."""
    values, is_used = table.column_numbers(place), np.zeros(table.shape[0], bool)
    is_used[rows] = True
    is_valid = np.isfinite(values) & (values >= 0) & ((values == values.round()) | (role != "count"))
    if (faulty := is_used & ~is_valid).any():
        kind = "a whole number" if role == "count" else "a number"
        raise UserError(f"{table.first_marked(faulty, [place])} is no {role}. Give every person {kind} of 0 or more.")
    return values[rows]


def codes(table: Table, place: int, role: str, rows: np.ndarray | slice) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each person's code from 0, and the names in the order of `_in_order`."""
    distinct, places = frames.factorize(table.column(place)[rows].tolist())
    levels = [_level(value) for value in distinct]
    if "" in levels:
        faulty = np.zeros(table.shape[0], bool)
        faulty[np.arange(len(faulty))[rows][places == levels.index("")]] = True
        raise UserError(
            f"{table.first_marked(faulty, [place])} is no {role}. Give every person one, or remove the row."
        )
    names = {level: label(value) for level, value in zip(levels, distinct, strict=True)}
    order = {level: code for code, level in enumerate(_in_order(names, table, place, role))}
    return np.array([order[level] for level in levels], np.intp)[places], tuple(names[level] for level in order)


def _in_order(names: Mapping[int | str, str], table: Table, place: int, role: str) -> list[int | str]:
    """The levels in the order that was given; or else numbers by size, ISO dates by date, and words as they appear."""
    if given := list(dict.fromkeys(map(_level, table.orders.get(role, ())))):
        if unlisted := [name for level, name in names.items() if level not in given]:
            raise UserError(f"{source_of(table, place)} also holds {listed(unlisted)}. List every {role} in the order.")
        return [level for level in given if level in names]
    if all(re.fullmatch(r"-?\d+([.,]\d+)?", name) for name in names.values()):
        return sorted(names, key=lambda level: float(names[level].replace(",", ".")))
    if all(re.fullmatch(r"\d{4}-\d\d(-\d\d([ T].+)?)?", name) for name in names.values()):
        return sorted(names, key=names.__getitem__)
    return list(names)


def survey_of(columns: Mapping[str, tuple[Table, int]], rows: np.ndarray | slice, fay: float | None) -> Survey | None:
    found = {role: codes(*columns[role], role, rows)[0] for role in ("cluster", "zone") if role in columns}
    if "weight" in columns:
        found["weight"] = amounts(*columns["weight"], "weight", rows)
    if "half" in columns:
        found["half"] = amounts(*columns["half"], "half of a zone", rows)
        if len(halves := np.unique(found["half"])) != 2:
            raise UserError(
                f"{source_of(*columns['half'])} must hold two values, such as 0 and 1, but has {listed(halves)}."
            )
        found["half"] = found["half"] == halves[1]
    roles = [f"replicate weight {number + 1}" for number in range(sum(r.startswith("replicate") for r in columns))]
    return make_survey(found, [amounts(*columns[role], "weight", rows) for role in roles], fay)


def covariates_of(columns: Mapping[str, tuple[Table, int]], rows: np.ndarray | slice) -> dict[str, np.ndarray]:
    """By name: numbers with NaN where missing, or, for a column of words, text with "" where missing."""
    found = {}
    for role in sorted((role for role in columns if role.startswith("covariate ")), key=lambda role: columns[role][1]):
        table, place = columns[role]
        values = table.column_numbers(place)
        if 0 < 2 * (is_text := np.isinf(values)).sum() < (~np.isnan(values)).sum():
            raise UserError(f"{table.first_marked(is_text, [place])} is no number, as the others are. Empty the cell.")
        values = np.array([label(cell) for cell in table.column(place)], object) if is_text.any() else values
        found[role.removeprefix("covariate ")] = values[rows]
    return found


def account_for_unused_weights(table: Table, used: Sequence[int | None], notes: list[str]) -> None:
    """A column that looks like counts is refused, since each row would count as one person. Weights get a note."""
    for place in sorted(set(range(table.shape[1])) - {*used, *table.roles.values(), *table.ignored}):
        name, heading = table.keys[place], table.name(place)
        if name in COUNT_COLUMNS and "count" not in table.roles:
            values = table.column_numbers(place)
            if (values >= 0).all() and (values % 1 == 0).all() and values.max() > 1 and len(set(values)) > 1:
                raise UserError(
                    f"{table.source}: column {heading} looks like the number of persons that each row stands for. "
                    f"If it is, {table.how_to_declare('count', heading)}. If not, {table.how_to_leave_out(heading)}."
                )
        elif "weight" not in table.roles and any(fnmatchcase(name, pattern) for pattern in WEIGHT_COLUMNS):
            notes.append(
                f"{table.source}: column {heading} was not used, so every person counts alike. "
                f"If it holds sampling weights, {table.how_to_declare('weight', heading)}."
            )


def groups_of(
    values: np.ndarray | None, reference: Any, source: str, notes: list[str], categories: Sequence[Any] = ()
) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Each person's place among the groups, and their names: the reference, then the rest as `categories` or sorted."""
    if values is None:
        if reference is not None:
            raise UserError("A reference group was named, but no groups were given. Name the column of groups too.")
        return None, ()
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 16:  # a study's groups need no search
        distinct, places = list(range(values.max() + 1)), values.astype(np.intp, copy=False)
    else:
        distinct, places = frames.factorize(values.tolist())
    # 1 and 1.0 are one level, as are Girl and girl. The commonest spelling names it.
    levels = [_level(value) for value in distinct]
    spellings: dict[int | str, Counter[str]] = {}
    for value, level, count in zip(distinct, levels, np.bincount(places).tolist(), strict=True):
        if count and level != "":
            spellings.setdefault(level, Counter())[label(value)] += count
    rank = {_level(category): number for number, category in enumerate(categories)}
    order = sorted(spellings, key=lambda level: (isinstance(level, str), level))
    order.sort(key=lambda level: (level not in ("reference", "ref"), rank.get(level, 0)))
    names = {level: max(spellings[level], key=spellings[level].__getitem__) for level in order}
    sizes = {names[level]: spellings[level].total() for level in order}
    if len(order) < 2:
        found = f"only the group {names[order[0]]}" if order else "no group"
        raise UserError(f"{source} holds {found}. Comparing groups needs two or more.")
    if small := [f"{shortened(name)} ({size})" for name, size in sizes.items() if size < MIN_GROUP]:
        raise UserError(
            f"{source}: too few persons to fit in group {listed(small)}; each needs at least {MIN_GROUP}. "
            "Correct the spelling, merge it with another group, or empty those cells to leave the persons out."
        )
    if reference is not None:
        if _level(reference) not in names:
            raise UserError(f"{source} has no group {reference!r}. Choose the reference from {listed(sizes)}.")
        order.sort(key=lambda level: level != _level(reference))
    for spelled in spellings.values():
        if len(spelled) > 1:
            notes.append(f"{source}: {listed(name for name, _ in spelled.most_common())} were read as one group.")
    if without := len(places) - sum(sizes.values()):
        notes.append(f"No group is given for {counted(without, 'person')}, who are left out of comparisons of groups.")
    codes = np.array([order.index(level) if level in names else MISSING for level in levels], dtype=np.intp)
    return codes.take(places), tuple(names[level] for level in order)


def _level(value: Any) -> int | str:
    """A group as it is compared and sorted. Codes such as 01 and 1, or 1.1 and 1.10, stay apart."""
    whole, _, decimals = (text := key(value)).partition(".")
    return int(whole) if whole.isdecimal() and str(int(whole)) == whole and not decimals.strip("0") else text
