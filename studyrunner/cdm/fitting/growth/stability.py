"""Whether each item holds still over time: a score test of equal success probabilities on all its occasions.

The alternative gives every item parameters of its own on each occasion, so that one item's drift is not blamed on
another. With u a pupil's influence on an item's differences between occasions, taken at the estimates of the transition
model, d = Σᵢ wᵢ uᵢ is one step of scoring towards them. The statistic is d' V⁻¹ d, where V is the design's covariance
of that sum (Boos, 1992). The influence rests on the observed information: with the outer product of the scores, the
test rejected 8% of the items that held still among 1,000 pupils.
"""

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.influence import Linearisation
from studyrunner.cdm.estimation.information import probability_derivatives
from studyrunner.cdm.fitting.wald import joint_p
from studyrunner.cdm.models.occasions import Transitions
from studyrunner.cdm.results import ALPHA, Columns, holm
from studyrunner.cdm.survey import Survey

LEAST_ANSWERS = 5  # a latent group is compared if it expects so many right and wrong answers on each occasion (Cochran)


def stability(model: Transitions, solution: Solution, survey: Survey | None, items: tuple[str, ...]) -> Columns:
    """A row for each item that is given more than once. `change` is the largest in a latent group that is compared."""
    start = np.append(solution.parameters[model.tied_parameter], solution.structure_parameters)
    untied, responses, patterns = model.untied, solution.responses, solution.patterns
    null = estimate(untied, responses, patterns=patterns, start=start, max_iterations=1)
    free = estimate(untied, responses, patterns=patterns, start=start, tolerance=tolerances.COMPARISON).probabilities
    p, shared = null.probabilities, np.flatnonzero(np.bincount(model.item) > 1)
    has_enough = null.expected.answers.sum(axis=1) * np.minimum(p, 1 - p) >= LEAST_ANSWERS
    derivatives, linear = probability_derivatives(null), Linearisation(null)

    gradients, change = [], np.full(len(shared), np.nan)
    for row, item in enumerate(shared):
        columns = np.flatnonzero(model.item == item).tolist()
        groups = np.array([np.r_[untied.latent_groups(column)] for column in columns])
        groups = groups[:, has_enough[groups].all(axis=0)]
        contrasts = (derivatives[groups[1:]] - derivatives[groups[0]]).reshape(-1, derivatives.shape[1])
        gradients.append(np.pad(contrasts, ((0, 0), (0, len(solution.structure_parameters)))))
        if changes := (free[groups[1:]] - free[groups[0]]).ravel().tolist():
            change[row] = max(changes, key=abs)

    design, (statistic, df) = survey or Survey(np.ones(len(responses))), np.zeros((2, len(shared)))
    influences = linear.influence(np.vstack(gradients)) if gradients else np.empty((0, 0))
    for row, end in enumerate(np.cumsum([len(gradient) for gradient in gradients])):
        influence = influences[:, end - len(gradients[row]) : end]
        variances, directions = np.linalg.eigh(design.covariance(influence))
        kept = variances > 1e-9 * variances.max(initial=1e-9)  # an additive item has fewer parameters than groups
        statistic[row] = ((design.weight @ influence @ directions[:, kept]) ** 2 / variances[kept]).sum()
        df[row] = kept.sum()
    p_value = joint_p(statistic, df, survey)
    return {
        "item": np.array(items)[shared],
        "change": change,
        "statistic": np.where(df > 0, statistic, np.nan),
        "df": df.astype(int),
        "p_value": p_value,
        "p_adjusted": holm(p_value),
        "flagged": holm(p_value) < ALPHA,
    }
