"""Other rows of the Q-matrix that an item might have, as binary numbers, and what a fit expects of them."""

import numpy as np

from studyrunner.cdm._kernels.candidates import ALL, ANY, SATURATED, explain
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import numbers

EVERY_ROW_UP_TO = 8  # attributes; with more, the candidates are the rows within two changes of the present one


def candidate_rows(q: np.ndarray) -> np.ndarray:
    """(items, candidates), as binary numbers, each item's own row first. The empty row may be among them."""
    attributes = q.shape[1]
    changes = np.argsort(np.bitwise_count(np.arange(2**attributes)), kind="stable")
    if attributes > EVERY_ROW_UP_TO:
        changes = changes[np.bitwise_count(changes) <= 2]
    return numbers(q)[:, None] ^ changes


def explained(solution: Solution, rows: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """What `explain` says of each item's `rows`."""
    profiles = solution.design.profiles
    held, counts = solution.profile_counts[0]
    return explain(counts, numbers(profiles[held]), rows, kind, profiles.shape[1])


def kinds(design: Design) -> np.ndarray:
    """(items,): how each item's model turns a row into cells. An additive model is taken for a saturated one."""
    return np.array([{"dina": ALL, "dino": ANY}.get(name, SATURATED) for name in design.models])


def expected_gains(solution: Solution, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Candidate rows (items, candidates), and each one's gain in the expected complete-data log-likelihood.

    Each latent group of a general model costs `penalty`. The gain is −∞ for the present row, and for one that the
    item's model cannot take.
    """
    design = solution.design
    rows, kind = candidate_rows(design.q), kinds(design)
    sizes, longest = np.bitwise_count(rows), np.array([MODELS[name].most_attributes for name in design.models])
    worth = explained(solution, rows, kind) - penalty * 2.0**sizes * (kind == SATURATED)[:, None]
    allowed = (sizes > 0) & (sizes <= longest[:, None]) & (rows != rows[:, :1])
    return rows, np.where(allowed, worth - worth[:, :1], -np.inf)
