"""Groups simulated with no DIF unless it is asked for, and rates of rejection over many of them."""

from itertools import combinations

import numpy as np

from studyrunner import cdm
from studyrunner.files.read import read
from tests.shared import shared


def case(name, group="grp", **options):
    return read(shared("cases", f"{name}.csv"), shared("cases", f"{name}_q.csv"), group=group, **options)


def blueprint(attributes, items, longest=3):
    rows = [row for n in range(longest) for row in combinations(range(attributes), n + 1)]
    return np.resize([[k in row for k in range(attributes)] for row in rows], (items, attributes))


def groups(
    rng, sizes=(1000, 1000), q=None, *, mastery=None, model="dina", hierarchy=None, missing=None, focal_q=None, shift=0
):
    """Responses, Q-matrix and groups. The last group has `focal_q`, and `shift` added to its chances of success."""
    q = blueprint(3, 21) if q is None else q
    guess, slip = rng.uniform(0.1, 0.3, (2, len(q)))
    if missing in (booklets, booklets_with_omissions):  # the first block of items is easy and the last is hard
        ease = np.repeat([0.09, 0, -0.09], len(q) // 3)
        guess, slip = guess + ease + (ease > 0) * 0.2, slip - ease + (ease < 0) * 0.2
    effects, parts = rng.integers(2**32), []
    for g, size in enumerate(sizes):
        is_last = g == len(sizes) - 1
        share = 0.5 if mastery is None else mastery[g]
        profiles = cdm.draw_profiles(size, q.shape[1], correlation=0.5, mastery=share, hierarchy=hierarchy, rng=rng)
        rows, moved = focal_q if is_last and focal_q is not None else q, shift * is_last
        table = cdm.success_table(rows, guess + moved, slip - moved, model=model, rng=effects)
        parts.append(cdm.draw_responses(profiles, table, rng=rng))
    responses, group = np.concatenate(parts), np.repeat(np.arange(len(sizes)), sizes)
    if missing:
        responses[missing(rng, group, len(q))] = -1
    return responses, q, group


def booklets(rng, group, items):
    """Three booklets, each without one block. Most of the first group take the easiest, of the others the hardest."""
    lacks = np.where(rng.random(len(group)) < 0.55, 2 * (group == 0), rng.integers(3, size=len(group)))
    return lacks[:, None] == np.arange(items) // (items // 3)


def booklets_with_omissions(rng, group, items):
    return booklets(rng, group, items) | (rng.random((len(group), items)) < 0.1)


def half_at_random(rng, group, items):
    return rng.random((len(group), items)) < 0.5


def unequal_omissions(rng, group, items):
    return rng.random((len(group), items)) < np.where(group == 0, 0.1, 0.3)[:, None]


def one_group_omits(rng, group, items):
    return (group == 1)[:, None] & (rng.random((len(group), items)) < 0.4)


def p_values(replications, methods, *, seed=0, anchors=None, **design):
    """For each method that ran, its p-values over all items and replications."""
    rng, found = np.random.default_rng(seed), {}
    options = {name: design[name] for name in ("model", "hierarchy") if name in design}
    for _ in range(replications):
        for name, columns in cdm.dif(
            *groups(rng, **design), methods=methods, anchors=anchors, **options
        ).methods.items():
            found.setdefault(name, []).append(columns["p_value"])
    return {name: np.concatenate(parts) for name, parts in found.items()}
