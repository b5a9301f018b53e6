"""The groups that persons belong to."""

from typing import Any

import numpy as np

from studyrunner.cdm.data import cells
from studyrunner.errors import UserError

MIN_GROUP = 20


def check_group(
    values: np.ndarray, reference: Any, source: str, notes: list[str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each person's place among the groups, and their names: the reference first, then the others sorted.

    Unless it is given, the reference is the group called so, or else the first in order.
    """
    if values.dtype.kind in "iub" and values.min() >= 0 and values.max() < 256:
        places = values.astype(np.intp, copy=False)
        counts = np.bincount(places).tolist()
        distinct = [values.dtype.type(value).item() if count else None for value, count in enumerate(counts)]
    else:
        distinct, places = cells.factorize(values)
        counts = np.bincount(places).tolist()
    # 1 and 1.0 are one group, as are Girl and girl. The commonest spelling names it.
    levels = [None if cells.is_blank(value) else _level(value) for value in distinct]
    spellings: dict[Any, list[str]] = {}
    sizes: dict[Any, int] = {}
    for place in sorted(range(len(levels)), key=counts.__getitem__, reverse=True):
        if (level := levels[place]) is not None:
            spellings.setdefault(level, []).append(cells.label(distinct[place]))
            sizes[level] = sizes.get(level, 0) + counts[place]
    order = sorted(spellings, key=lambda level: (level not in ("reference", "ref"), isinstance(level, str), level))
    names = {level: spellings[level][0] for level in order}
    if len(order) < 2:
        found = f"only the group {names[order[0]]}" if order else "no group"
        raise UserError(f"{source} holds {found}. Comparing groups needs two or more.")
    if small := [f"{cells.shortened(names[level])} ({sizes[level]})" for level in order if sizes[level] < MIN_GROUP]:
        raise UserError(
            f"{source}: too few persons to fit in group {cells.listed(small)}; each needs at least {MIN_GROUP}. "
            "Correct the spelling, merge it with another group, or empty those cells to leave the persons out."
        )
    if reference is not None:
        if _level(reference) not in names:
            raise UserError(
                f"{source} has no group {reference!r}. Choose the reference from {cells.listed(names.values())}."
            )
        order.sort(key=lambda level: level != _level(reference))
    for spelled in spellings.values():
        if len(set(spelled)) > 1:
            notes.append(f"{source}: {cells.listed(dict.fromkeys(spelled))} were read as one group.")
    codes = np.array([cells.MISSING if level is None else order.index(level) for level in levels], dtype=np.intp)
    group = codes.take(places)
    if without := len(group) - sum(sizes.values()):
        notes.append(
            f"No group is given for {cells.counted(without, 'person')}, who are left out of comparisons of groups."
        )
    return group, tuple(names[level] for level in order)


def _level(value: Any) -> float | str:
    """Codes such as 01 and 1, or 1.1 and 1.10, stay apart; only a whole number's point is dropped."""
    key = cells.key(value)
    whole, _, decimals = key.partition(".")
    return int(whole) if whole.isdecimal() and str(int(whole)) == whole and not decimals.strip("0") else key
