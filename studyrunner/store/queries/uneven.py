"""Whether a pooled summary sets methods side by side that are pooled over different conditions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from studyrunner.phrases import joined
from studyrunner.store.queries.reading import StoredStudy


class Uneven(NamedTuple):
    methods: list[str]  # those that the study leaves out of some conditions over which others are pooled
    columns: list[str]  # the factors that tell those conditions from the ones that they have

    def sentence(self, method: Callable[[str], str] = str, column: Callable[[str], str] = str) -> str:
        """The caveat, with what these functions call a method and a column."""
        return (
            f"{joined(map(method, self.methods))} {'is' if len(self.methods) == 1 else 'are'} run at only some of the "
            f"pooled levels of {joined(map(column, self.columns))}, so pooled values do not compare methods fairly."
        )


def uneven(
    study: StoredStudy, by: Sequence[str], condition_ids: Sequence[int] | None, rows: list[dict[str, Any]]
) -> Uneven | None:
    """Judge the rows of a summary by these columns, of these conditions or else of all."""
    definition = study.definition
    if len(set(map(tuple, definition.analyses_of))) == 1:
        return None
    by_measure = defaultdict(set)
    for row in rows:
        by_measure[row["measure"]].add(row["method"])
    pools = defaultdict(list)
    chosen = set(study.condition_ids if condition_ids is None else condition_ids)
    for id, condition, analyses in zip(study.condition_ids, definition.conditions, definition.analyses_of, strict=True):
        if id in chosen:
            methods = {method for name in analyses for method in definition.methods_of[name]}
            pools[str([condition.get(name) for name in by])].append((condition, methods))
    narrower, columns = set(), set()
    for compared in set(map(frozenset, by_measure.values())):
        for pool in pools.values():
            pooled = [condition for condition, methods in pool if methods & compared]
            for method in compared:
                own = [condition for condition, methods in pool if method in methods]
                if 0 < len(own) < len(pooled):
                    narrower.add(method)
                    columns |= {name for name in definition.columns if _levels(own, name) != _levels(pooled, name)}
    if not narrower:
        return None
    named = [name for name in definition.columns if name in columns or not (columns or name in by)]
    return Uneven([method for method in definition.methods if method in narrower], named)


def _levels(conditions: list[dict[str, Any]], column: str) -> set[str]:
    return {str(condition[column]) for condition in conditions}
