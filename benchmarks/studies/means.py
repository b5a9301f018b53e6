"""A z test of each of 100 means, of which half are zero."""

from typing import Any

import numpy as np
from scipy.special import ndtr

TARGETS = [f"mean{number}" for number in range(100)]


def samples(rng: np.random.Generator, *, n: int, shift: float) -> tuple[np.ndarray, dict[str, Any]]:
    truth = np.repeat([0, shift], 50)
    return rng.normal(truth, n**-0.5), {"target": TARGETS, "truth": truth, "is_null": truth == 0}


def z_test(means: np.ndarray, *, n: int, shrinkage: float = 1.0) -> dict[str, Any]:
    estimate, se = shrinkage * means, n**-0.5
    return {"target": TARGETS, "estimate": estimate, "se": se, "p_value": 2 * ndtr(-abs(estimate / se))}
