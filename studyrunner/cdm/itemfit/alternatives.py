"""Other models that one item might follow, and which of them are worth a refit."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from studyrunner.cdm._kernels.candidates import SATURATED
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.starts import refit_as
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import bits, numbers
from studyrunner.cdm.qmatrix.candidates import explained, kinds

# The chance of freeing any item of a test that fits. It adds to the bootstrap's 0.05, so it is small. An item too
# mild to be freed at this level distorts the others little, and the bootstrap still tests it.
FREEING_LEVEL = 0.01

# The gain that the pseudo-counts promise is a lower bound on a refit's, and a poor one where an item has bent the
# classes towards itself. So several items are refitted, down to a small share of the critical value.
MOST_REFITS = 6
LEAST_PROMISE = 0.1


class Alternative(NamedTuple):
    item: int
    row: int  # of the Q-matrix, as a binary number
    model: str


def n_alternatives(plan: Design) -> int:
    """How many each item has at most: with K attributes, K other rows and K saturated models."""
    return 2 * plan.q.shape[1]


def critical_value(plan: Design, df: np.ndarray | int) -> np.ndarray:
    """The χ² that frees an item, with Bonferroni's correction for all alternatives of all items."""
    return chdtri(df, FREEING_LEVEL / (len(plan.q) * n_alternatives(plan)))


def refit(solution: Solution, alternative: Alternative) -> Solution:
    """The fit in which one item follows the alternative, and all else is specified as before."""
    old, (item, row, model) = solution.design, alternative
    q, models = old.q.copy(), old.models
    q[item], models[item] = bits(np.array([row]), q.shape[1]), model
    new = make_design(q, models, structure=old.structure, hierarchy=old.hierarchy, monotone=old.monotone)
    return refit_as(solution, new)


def every_other_row(plan: Design) -> list[Alternative]:
    """DINA, DINO and additive items with one attribute more, and DINA and DINO items with one less."""
    rows, models = _neighbouring_rows(plan)[0], plan.models
    return [Alternative(item, rows[item, place], models[item]) for item, place in np.argwhere(_is_other_row(plan))]


def promising_rows(solution: Solution, item: int | None = None) -> list[Alternative]:
    """Those of `every_other_row` that the pseudo-counts favour most, among all items or for one."""
    plan = solution.design
    rows = _neighbouring_rows(plan)[0]
    expected = explained(solution, rows, kinds(plan))
    promise = 2 * (expected - expected[:, :1]) / critical_value(plan, 1)
    return _most_promising(promise * _is_other_row(plan), rows, plan.models, item)


def promising_saturated_models(solution: Solution, item: int | None = None) -> list[Alternative]:
    """The same for G-DINA, on an item's own attributes or on those and one more."""
    plan = solution.design
    rows, sizes = _neighbouring_rows(plan)
    added = 2**sizes - plan.parameter_counts[0, :, None]
    is_allowed = (added > 0) & (sizes >= sizes[:, :1]) & (sizes <= MODELS["gdina"].most_attributes)
    counts, success = solution.expected.counts[0], solution.success[0]
    present = (counts[:, 0] * np.log1p(-success) + counts[:, 1] * np.log(success)).sum(axis=1, keepdims=True)
    expected = explained(solution, rows, np.full(len(rows), SATURATED))
    promise = 2 * (expected - present) / critical_value(plan, added.clip(1))
    return _most_promising(promise * is_allowed, rows, ["gdina"] * len(rows), item)


def _neighbouring_rows(plan: Design) -> tuple[np.ndarray, np.ndarray]:
    """(items, 1 + attributes): each item's row, then that row with each attribute flipped; and their lengths."""
    rows = numbers(plan.q)[:, None] ^ np.append(0, numbers(np.eye(plan.q.shape[1], dtype=int)))
    return rows, np.bitwise_count(rows).astype(int)


def _is_other_row(plan: Design) -> np.ndarray:
    """Which of `_neighbouring_rows` to try. A shorter row cannot fit better unless the model is DINA or DINO."""
    models, size = [MODELS[name] for name in plan.models], plan.q.sum(axis=1, keepdims=True)
    is_gated = np.array([[model.rule is not None] for model in models])
    is_additive = np.array([[model.additive] for model in models])
    can_add = (is_gated | is_additive) & (size < [[model.most_attributes] for model in models])
    can_drop = is_gated & (size > 1) & (plan.q.sum(axis=0) > 1)
    return np.pad(np.where(plan.q, can_drop, can_add), [(0, 0), (1, 0)])


def _most_promising(promise: np.ndarray, rows: np.ndarray, models: list[str], item: int | None) -> list[Alternative]:
    """The best of the `rows` of the few items that promise most, as a share of the critical value."""
    best = promise.max(axis=1)
    items = np.argsort(-best, kind="stable")[:MOST_REFITS].tolist() if item is None else [item]
    return [Alternative(j, rows[j, promise[j].argmax()], models[j]) for j in items if best[j] > LEAST_PROMISE]
