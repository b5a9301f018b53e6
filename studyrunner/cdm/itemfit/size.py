"""How large an item's misfit is, on the scale of its success probabilities."""

import math

import numpy as np

from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.starts import start_like
from studyrunner.cdm.itemfit.purification import RatioTest

# The size from which each class begins. An item with an RMSEA above 0.10 is commonly said to fit poorly (Oliveri and
# von Davier, 2011, as cited by Wang and others, 2015), and the size is what RMSEA would be if profiles were known.
# Under half of that, the model's success rates are typically off by less than five points.
MISFIT_CLASSES = {"negligible": 0.0, "moderate": 0.05, "large": 0.10}


def misfit_class(size: float) -> str:
    return [name for name, least in MISFIT_CLASSES.items() if size >= least][-1]


def misfit_size(test: RatioTest | None, rmsea: float, chance_square: float) -> float:
    """The root mean square gap between an item's true success and the nearest that its given model allows.

    Parameters
    ----------
    test : RatioTest or None
        The item as given against the item freed, or None if no alternative is promising.
    rmsea : float
        The item's RMSEA when it is freed: the misfit that is left.
    chance_square : float
        The mean of RMSEA² in the resamples.

    Notes
    -----
    RMSEA itself is too small where items discriminate weakly, as pseudo-counts then lean on the model under test, and
    too large where classes hold few persons. So the gap is taken between two models:

        size² = Σ_c π_c (F_c − P_c)² max(1 − df / LR, 0) + max(RMSEA² − chance, 0)

    Here π_c and F_c are a profile's probability and success in the freed fit, and P_c is the given model fitted to
    those. The factor takes out chance, which accounts for df of the likelihood ratio LR on average.
    """
    square = max(rmsea**2 - chance_square, 0.0)
    if test and test.statistic > test.df:
        freed, given = test.freed, test.restricted.design
        start = start_like(given, [freed])
        nearest = estimate(given, freed.responses, patterns=freed.patterns, start=start, max_iterations=1)
        gaps = freed.success[0, test.item, freed.design.class_of] - nearest.success[0, test.item, given.class_of]
        square += np.dot(freed.profile_probabilities[0], gaps**2) * (1 - test.df / test.statistic)
    return math.sqrt(square)
