"""EM for many classes, most of which are empty at the maximum: it holds no more of them than there are persons.

The climb goes in spells over the classes that are held. Between spells those that have emptied are dropped, and a
quick pass over the others brings back any that the data want. It ends when a spell converges and none is wanted.
"""

import numpy as np

from studyrunner.cdm._kernels.em import EMPTY_PULL, Expected, climb
from studyrunner.cdm._kernels.estep import demand
from studyrunner.cdm._kernels.mstep import LEAST_ROOT, Layout, confine, spread_cells
from studyrunner.cdm._kernels.patterns import Patterns
from studyrunner.cdm._kernels.vectors import aligned, whole_vectors
from studyrunner.cdm.estimation.posteriors import loaded

EMPTY = 0.01  # of a person: a class with less is dropped, unless it is growing
COVERED = 0.9  # the share of a start's persons that its filled classes must hold, or the climb begins with all
SHRUNK = 0.8  # classes are dropped only if at most this share is left: fewer save too little for what they can lose
SPELL = 6  # steps
LONGEST_SPELL = 200


def climb_held(
    patterns: Patterns, layout: Layout, theta: np.ndarray, tolerance: float, limit: int, plain: int
) -> tuple[np.ndarray, float, int, bool, Expected]:
    """What `climb` gives, for free class probabilities."""
    persons = np.add.reduceat(patterns.weight, patterns.bounds[:-1])[:, None]
    items, roots = np.split(theta, layout.parameters[-1:])
    roots = roots.reshape(len(persons), -1)
    held = (roots**2 * persons > EMPTY).any(axis=0)
    if plain or (roots**2 @ held).min() < COVERED:
        held[:] = True
    is_look = not held.all()  # a start that leaves classes out is looked at before it is bent to do without them
    steps, spell = 0, SPELL
    while True:
        fewer, part = layout._replace(cell=layout.cell.compress(held, axis=1)), np.append(items, roots[:, held])
        confine(fewer, part, part.copy())
        length = 1 if is_look else min(spell + plain, limit - steps)
        part, loglik, taken, converged, seen = climb(patterns, fewer, part, tolerance, length, plain)
        items, roots = part[: len(items)], np.full(roots.shape, LEAST_ROOT)
        roots[:, held] = part[len(items) :].reshape(len(roots), -1)
        steps += taken

        growth = _demands(patterns, layout.cell, held, seen) / persons
        is_wanted = growth[:, ~held] > 1 + np.sqrt(tolerance / (EMPTY_PULL * persons))  # its pull passes the tolerance
        converged = converged and not is_wanted.any()
        if converged or steps >= limit:
            return np.append(items, roots), loglik, steps, converged, _widened(seen, held)
        kept = ((growth > 1) | (roots**2 * growth * persons > EMPTY)).any(axis=0)
        if not is_look and kept.sum() > SHRUNK * held.sum():
            kept, spell = kept | held, min(2 * spell, LONGEST_SPELL)
        held, is_look, plain = kept, False, 0


def _demands(patterns: Patterns, cell: np.ndarray, held: np.ndarray, seen: Expected) -> np.ndarray:
    """(groups, classes): each class's expected persons over its probability, which exists even where that is 0."""
    sums, others = np.empty(cell.shape[:2]), np.flatnonzero(~held)
    sums[:, held] = seen.members / seen.prior
    if len(others):
        padded = whole_vectors(len(others))
        chance = aligned(2 * cell.shape[2] * padded).reshape(-1, padded)
        for group, own in enumerate(cell):
            spread_cells(own[others], seen.p, chance)
            found = np.zeros(padded)
            demand(patterns, loaded(patterns, seen.p[own[held].T], seen.prior[group]), group, chance, found)
            sums[group, others] = found[: len(others)]
    return sums


def _widened(seen: Expected, held: np.ndarray) -> Expected:
    """With nobody in the classes that are not held."""

    def wide(values: np.ndarray, rest: float = 0.0) -> np.ndarray:
        result = np.full((*values.shape[:-1], len(held)), rest)
        result[..., held] = values
        return result

    return seen._replace(prior=wide(seen.prior, LEAST_ROOT**2), counts=wide(seen.counts), members=wide(seen.members))
