"""The covariance of item parameters in a long test, where the complete matrix would outgrow the data.

The parameters of two items are correlated only through doubt about which latent group a person is in. A long test
leaves next to none for most items. Each of those has a block of the information matrix to itself, and only the
*doubtful* items enter one complete matrix with the class probabilities.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import invert, structure_scores
from studyrunner.cdm.models.design import Design

LONG_TEST = 200  # items. Up to here the complete matrix takes a few MiB
# Of a latent group's persons, the share that may belong to another. An item's variances and its likelihood ratio are
# off by about this share if it is taken alone.
MOST_DOUBT = 0.02
MOST_PARAMETERS_PER_PERSON = 0.6  # the complete outer product is singular at 1, so past this each item's block serves
MOST_PARAMETERS = 4096  # in the complete matrix, which then takes 128 MiB
EMPTY = 0.5  # an expected number of answers that rounds to none, and so informs nothing


def is_long(design: Design) -> bool:
    return design.function_of.shape[1] > LONG_TEST


def doubtful_items(solution: Solution) -> np.ndarray:
    """(items,), bool: whether Σ m (1 − m) / Σ m is above `MOST_DOUBT` in some latent group, with its posteriors m."""
    design = solution.design
    persons, doubt = np.zeros((2, design.n_latent_groups))
    for group in range(design.n_groups):
        for weight, _, member, _ in _memberships(solution, group):
            persons, doubt = persons + weight @ member, doubt + weight @ (member * (1 - member))
    is_doubtful = doubt > MOST_DOUBT * np.maximum(persons, 1)
    return np.bincount(_item_of_latent_group(design), is_doubtful) > 0


def sparse_covariance(solution: Solution, together: np.ndarray) -> Any:
    """(item parameters, item parameters), sparse: the covariances within each item.

    The items `together` (items,) share a complete matrix. Its inverse is multiplied by 1 − parameters / persons, by
    which an inverted outer product of scores is too large.
    """
    design, p = solution.design, solution.probabilities
    blocks = [(function.derivatives(p[groups]), groups, own) for function, groups, own in design.item_blocks]
    alone = [np.zeros((*own.shape, own.shape[1])) for _, _, own in blocks]
    places = np.flatnonzero(together[design.item_of_parameter])
    shared = np.zeros((len(places), len(places)))
    for group in range(design.n_groups):
        by_class = _class_scores(solution, group)
        complete = np.zeros((len(places) and len(places) + by_class.shape[1],) * 2)
        for weight, posterior, member, is_right in _memberships(solution, group):
            root = np.sqrt(weight)[:, None]
            by_probability, scores = member * root / (p - ~is_right), np.empty((len(root), design.n_item_parameters))
            for information, (derivatives, groups, own) in zip(alone, blocks, strict=True):
                by_item = by_probability[:, groups].swapaxes(0, 1) @ derivatives
                information += by_item.mT @ by_item
                scores[:, own] = by_item.swapaxes(0, 1)
            if len(places):
                scores = np.hstack([scores[:, places], posterior @ by_class * root])
                complete += scores.T @ scores
        if len(places):
            per_person = (design.parameter_counts[group] @ together + by_class.shape[1]) / _persons(solution)[group]
            shared += invert(invert(complete)[: len(places), : len(places)]) / (1 - per_person)
    item = design.item_of_parameter
    first, second = np.nonzero(item[places, None] == item[places])
    entries = [(places[first], places[second], invert(shared)[first, second])]
    for information, (_, _, own) in zip(alone, blocks, strict=True):
        is_alone = ~together[item[own[:, 0]]]
        entries.append((own[is_alone, :, None], own[is_alone, None], invert(information[is_alone])))
    return _sparse(entries, len(item), len(item))


def has_room(solution: Solution, together: np.ndarray) -> bool:
    """Whether the persons and the memory suffice for a complete matrix of these items (items,), bool."""
    design = solution.design
    classes = np.array([_class_scores(solution, group).shape[1] for group in range(design.n_groups)])
    per_person = (design.parameter_counts @ together + classes) / _persons(solution)
    size = together[design.item_of_parameter].sum() + classes.max()
    return bool(per_person.max() <= MOST_PARAMETERS_PER_PERSON and size <= MOST_PARAMETERS)


def sparse_derivatives(solution: Solution) -> Any:
    """(latent groups, item parameters), sparse: ∂P/∂δ."""
    design, p = solution.design, solution.probabilities
    entries = (
        (groups[:, :, None], own[:, None], function.derivatives(p[groups]))
        for function, groups, own in design.item_blocks
    )
    return _sparse(entries, len(p), design.n_item_parameters)


def _memberships(solution: Solution, group: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """A group's patterns, some at a time: their weights and posteriors, and two arrays (patterns, latent groups).

    One has the posterior of the latent group, or 0 without an answer to its item. The other says if that was right.
    """
    design, patterns, item = solution.design, solution.patterns, _item_of_latent_group(solution.design)
    is_member = (design.latent_group[group][:, item] == np.arange(len(item))).astype(float)
    for rows, posterior in solution.posterior_tiles(group):
        answers = solution.responses[patterns.person[rows]].take(item, axis=1)
        yield patterns.weight[rows], posterior, posterior @ is_member * (answers >= 0), answers == 1


def _class_scores(solution: Solution, group: int) -> np.ndarray:
    """(classes, parameters): ∂ log π(c) / ∂λ. The free structure has a parameter for each filled class but one."""
    if solution.design.prior_model:
        return structure_scores(solution, group)
    prior, classes = solution.prior[group], np.arange(solution.design.classes)
    others = classes[(solution.expected.persons[group] > EMPTY) & (classes != prior.argmax())]
    return ((classes[:, None] == others) * 1.0 - (classes == prior.argmax())[:, None]) / prior[:, None]


def _persons(solution: Solution) -> np.ndarray:
    return solution.expected.persons.sum(axis=1)


def _item_of_latent_group(design: Design) -> np.ndarray:
    item = np.empty(design.n_latent_groups, np.intp)
    for _, groups, own in design.item_blocks:
        item[groups] = design.item_of_parameter[own[:, :1]]
    return item


def _sparse(entries: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]], *shape: int) -> Any:
    """A matrix from `entries`, each of which has rows, columns and values that broadcast together."""
    from scipy.sparse import csr_array  # slow to import, and needed only here

    flat = [[part.ravel() for part in np.broadcast_arrays(*entry)] for entry in entries]
    rows, columns, values = map(np.concatenate, zip(*flat, strict=True))
    return csr_array((values, (rows, columns)), shape=shape)
