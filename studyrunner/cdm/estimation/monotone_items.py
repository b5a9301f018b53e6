"""Items of any model and their priors, laid out for slice sampling."""

from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.slice_sampling import MonotoneItems
from studyrunner.cdm.estimation.priors import Priors, coefficient_kinds
from studyrunner.cdm.models.arrays import BOUND, IDENTITY, LOGIT
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import MODELS, ItemResponseFunction
from studyrunner.cdm.models.response_functions import apply_link, inverse_link
from studyrunner.errors import UserError

ROUNDING = 1e-9  # a smaller entry of a direction is 0


class Polytope(NamedTuple):
    """The monotone linear predictors η of one response function."""

    pairs: np.ndarray  # (pairs, 2): the first latent group has some of the second's attributes, and no others
    shares: np.ndarray  # (latent groups,): a point inside, which rises from 0 to 1
    directions: np.ndarray  # (directions, latent groups): with the two stretches, they span the model


def link_of(function: ItemResponseFunction) -> int:
    """The scale on which it is sampled: that of its coefficients, or under a rule that of guess and slip."""
    model = MODELS[function.model]
    return IDENTITY if model.rule else model.link


def monotone_items(design: Design, priors: Priors) -> MonotoneItems:
    """Their predictors are the shares of a point inside each item's polytope, for `started` to scale."""
    functions, groups = design.item_functions, design.n_latent_groups
    of_kind = {id(function): _polytope(function) for function, _ in design.kinds}
    polytopes = [of_kind[id(function)] for function in functions]
    sizes = np.array([[0, 0, 0], *([len(own.shares), len(own.directions), len(own.pairs)] for own in polytopes)])
    links, widest = [link_of(function) for function in functions], sizes[:, 0].max()
    items = MonotoneItems(
        offsets=sizes.cumsum(axis=0),
        link=np.array(links),
        limits=np.array([apply_link(link, np.array([BOUND, 1 - BOUND])) for link in links]),
        directions=np.vstack([np.pad(own.directions, [(0, 0), (0, widest - len(own.shares))]) for own in polytopes]),
        pairs=np.vstack([own.pairs for own in polytopes]),
        shares=design.parameter_counts[0] - 2,
        has_normal_prior=np.zeros(len(functions), dtype=bool),
        prior_answers=np.zeros((groups, 2)),
        prior_mean=np.zeros(groups),
        prior_precision=np.zeros((groups, widest)),
        predictors=np.concatenate([own.shares for own in polytopes]),
    )
    for item, (function, link) in enumerate(zip(functions, links, strict=True)):
        own, chosen = design.latent_groups(item), priors.of_item(item, function)
        if "guess" in chosen:
            slope = [link == LOGIT, link != IDENTITY]  # dP / dη, as powers of 1 − P and of P
            items.prior_answers[[own.start, own.stop - 1]] = (
                np.array([chosen["guess"][::-1], chosen["slip"]]) - 1 + slope
            )
        else:
            mean, sd = np.transpose([chosen[kind] for kind in coefficient_kinds(function)])
            standardised = function.coefficient_matrix / sd[:, None]
            items.has_normal_prior[item] = True
            items.prior_mean[own] = np.linalg.pinv(function.coefficient_matrix) @ mean
            items.prior_precision[own, : len(function.mastered)] = standardised.T @ standardised
    return items


def started(items: MonotoneItems, ends: np.ndarray) -> tuple[MonotoneItems, np.ndarray]:
    """A chain's own items and their probabilities (latent groups,), from each one's guess and 1 − slip (items, 2)."""
    links = items.link.tolist()
    shares = np.split(items.predictors, items.offsets[1:-1, 0])
    etas = [np.interp(own, [0, 1], apply_link(link, pair)) for own, link, pair in zip(shares, links, ends, strict=True)]
    return items._replace(predictors=np.concatenate(etas)), np.concatenate(list(map(inverse_link, links, etas)))


def _polytope(function: ItemResponseFunction) -> Polytope:
    matrix = function.design_matrix
    above = function.includes & ~np.eye(len(matrix), dtype=bool)
    upper, lower = np.nonzero(above & ~(above @ above))
    can_differ = (matrix[upper] != matrix[lower]).any(axis=1)
    pairs = np.column_stack([lower, upper])[can_differ]
    if function.is_saturated:  # each latent group moves alone; with only two, the stretches do that
        return Polytope(pairs, function.mastered.mean(axis=1), np.eye(len(matrix))[: len(matrix) * (len(matrix) > 2)])
    shares = _rising_shares(function, matrix[pairs[:, 1]] - matrix[pairs[:, 0]])
    directions = (matrix - matrix[0]).T - np.outer(matrix[-1] - matrix[0], shares)  # each term, with the ends held
    directions[abs(directions) < ROUNDING] = 0
    return Polytope(pairs, shares, directions[directions.any(axis=1)])


def _rising_shares(function: ItemResponseFunction, rises: np.ndarray) -> np.ndarray:
    """Shares that rise strictly wherever the model's terms let two latent groups differ, by linear programming."""
    from scipy.optimize import linprog

    found = linprog(rises.sum(axis=0), -rises, -np.ones(len(rises)), bounds=(None, None)) if len(rises) else None
    if found is None or not found.success:
        raise UserError(
            f"The sampler needs items whose success can rise with their attributes, and the terms of {function.model} "
            "do not allow that. Use the estimator em."
        )
    eta = function.design_matrix @ found.x
    return np.asarray((eta - eta[0]) / (eta[-1] - eta[0]))
