"""The Q-matrix that the search suggests for a fit to one group, and what each changed row gains."""

import numpy as np
from scipy.special import chdtri, stdtrit

from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.starts import refit_as
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.candidates import item_models, parameter_counts, with_rows
from studyrunner.cdm.qmatrix.design_effect import design_df, design_effect
from studyrunner.cdm.qmatrix.gains import row_gains
from studyrunner.cdm.qmatrix.search import (
    MATERIAL_EFFECT,
    MOST_REFITS,
    NEAR_MISS,
    Search,
    State,
    covers_every_attribute,
    key_of,
)
from studyrunner.cdm.results import ALPHA
from studyrunner.cdm.scales import Levels
from studyrunner.cdm.survey import Survey

# The more answers a person gives, the less one item's row moves the other estimates, and the more a refit costs. So
# rows get a refit each only while their number times the answers of a person stays below this.
REFITTED_ANSWERS = 60 * MOST_REFITS


def suggest(
    solution: Solution, progress: Progress | None = None, *, survey: Survey | None = None, levels: Levels | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The suggested Q-matrix, and each row's gain in log-likelihood over the given row.

    A gain is negative only where a row has lost needless attributes and gained none. Under a `survey`, whose weights
    the solution must have, the search runs as usual, and each of its changes must then stand under the design.
    """
    search = Search(solution.design, [len(solution.responses)], levels=levels)
    state = search.run(State(search.given, [solution]), progress)
    state, gains = _verify_under_design(search, state, survey) if survey else _verify_changes(search, state)
    solution = state.solutions[0]
    while (
        not solution.design.has_only_rules
        and (shorter := _drop_needless_attributes(search, solution, gains, survey)) is not solution
    ):
        solution = shorter
    return solution.design.q, gains


def _can_refit_each(solution: Solution, rows: int) -> bool:
    """Whether so many `rows` are few enough to be judged by a refit each."""
    answers = solution.expected.answers[: solution.design.n_latent_groups].sum() / solution.expected.persons.sum()
    return bool(rows <= MOST_REFITS and rows * answers <= REFITTED_ANSWERS)


def _verify_changes(search: Search, state: State) -> tuple[State, np.ndarray]:
    """Put each given row back in turn and refit. A change stays only if it beats its penalty beside the others.

    Changes that are too many for that are judged without refits, and all that fall short go back together.
    """
    while True:
        gains, changed = np.zeros(len(search.given)), np.flatnonzero(state.common != search.given)
        if not _can_refit_each(state.solutions[0], len(changed)):
            gains[changed] = -row_gains(state.solutions[0], changed, search.given[changed])
            rows = np.where(gains > search.penalty, state.common, search.given)
            if (rows == state.common).all():
                return state, gains
            state = search.refitted(state, rows, rows[None])
            continue
        for item in changed:
            rows = np.where(np.arange(len(gains)) == item, search.given, state.common)
            if (loglik := state.worse.get(key_of(rows, rows[None]))) is None:
                restored = search.refitted(state, rows, rows[None])
                if search.objective(restored) > search.objective(state):
                    state = restored
                    break
                loglik = restored.loglik
            gains[item] = state.loglik - loglik
        else:
            return state, gains


def _verify_under_design(search: Search, state: State, survey: Survey) -> tuple[State, np.ndarray]:
    """As `_verify_changes`, with each gain divided by its design effect, and Student's t in the penalty."""
    df = [design_df(survey, answers) for answers in state.solutions[0].responses.T]
    extra = (stdtrit(df, ALPHA / len(search.given)) ** 2 / 2 - search.penalty).clip(0)
    while True:
        gains, before = np.zeros(len(search.given)), state
        for item in np.flatnonzero(state.common != search.given):
            rows = np.where(np.arange(len(gains)) == item, search.given, state.common)
            restored = search.refitted(state, rows, rows[None])
            gains[item] = state.loglik - restored.loglik
            penalty = gains[item] - (search.objective(state) - search.objective(restored)) + extra[item]
            if gains[item] <= penalty * design_effect(restored.solutions[0], state.solutions[0], survey):
                state = restored
        if state is before:
            return state, gains


def _drop_needless_attributes(search: Search, solution: Solution, gains: np.ndarray, survey: Survey | None) -> Solution:
    """Drop at most one needless attribute from each item, and add what the log-likelihood loses to `gains`.

    With main effects, a shorter row is a special case of the longer, and so never fits better. An attribute is
    needless if a likelihood-ratio test finds no effect of it. Finding none is no evidence of none, so an attribute
    of the given row must also be shown not to have a `MATERIAL_EFFECT`.

    Rows that are too many for a refit each are judged by their screened gains, and then refitted together.
    """
    design, attributes = solution.design, solution.design.q.shape[1]
    present, each = numbers(design.q)[:, None], 1 << np.arange(attributes)
    shorter = present & ~each
    df = parameter_counts(design, present) - parameter_counts(design, shorter)
    item, place = np.nonzero((df > 0) & (shorter > 0) & item_models(design).has_main_effects)
    row, attribute, allowed = shorter[item, place], each[place], chdtri(df[item, place], ALPHA) / 2
    screened = row_gains(solution, item, row)  # a loss, which χ² allows up to `allowed`
    is_needless = screened > -allowed - NEAR_MISS
    in_doubt = is_needless & (search.given[item] & attribute > 0)
    material = row_gains(solution, item[in_doubt], row[in_doubt], effect=(attribute[in_doubt], MATERIAL_EFFECT))
    evidence = np.full(len(item), np.inf)  # for no effect, against a material one
    evidence[in_doubt] = screened[in_doubt] - material
    is_needless &= evidence > search.penalty
    refits_each = survey is not None or _can_refit_each(solution, len(set(item[is_needless].tolist())))
    # An item with terms is screened as a saturated one, each of whose extra parameters gains ½ by chance.
    extra = (parameter_counts(design, shorter, saturated=True) - parameter_counts(design, shorter))[item, place]
    kept = present[:, 0]
    for k in np.flatnonzero(is_needless)[np.argsort(-(screened + allowed)[is_needless])]:
        rows = np.where(np.arange(len(gains)) == item[k], row[k], kept)
        if kept[item[k]] != present[item[k], 0] or not covers_every_attribute(rows, attributes):
            continue
        other = refit_as(solution, with_rows(design, rows)) if refits_each else solution
        gain = other.loglik - solution.loglik if refits_each else min(screened[k] - extra[k] / 2, 0)
        is_nested = row[k] & ~search.given[item[k]] == 0
        effect = design_effect(solution, other, survey) if survey else 1.0
        is_shown = gain > -allowed[k] * effect and evidence[k] > search.penalty * effect
        if is_shown and (is_nested or gains[item[k]] + gain > search.penalty * effect):
            gains[item[k]] = (gains[item[k]] + gain) * (row[k] != search.given[item[k]])
            solution, kept = other, rows
    return solution if (kept == numbers(solution.design.q)).all() else refit_as(solution, with_rows(design, kept))
