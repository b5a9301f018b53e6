"""The transition model of Madison and Bradshaw (2018): the same attributes on several occasions, and shared items.

A pupil's answers on all occasions stand side by side in *columns*, and each attribute on each occasion is an attribute
of its own. The joint profiles have free probabilities. An item has the same parameters in each of its columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from studyrunner.cdm.models.design import Design, make_design


@dataclass(frozen=True, repr=False)
class Transitions:
    """The attributes of the first occasion come first, and so do its columns."""

    single: Design  # of one occasion with every item
    tied: Design  # the model: the response functions of `single`, and the classes of `untied`
    untied: Design  # with parameters of its own for each column
    item: np.ndarray  # (columns,)

    @property
    def tied_parameter(self) -> np.ndarray:
        """(item parameters of `untied`,): the place of each among those of `tied`."""
        return np.r_[tuple(self.single.parameters(item) for item in self.item)]


def make_transitions(single: Design, given: np.ndarray, groups: int = 1) -> Transitions:
    """`given` (occasions, items) says which items of the `single` design were given on each occasion."""
    item, attributes = np.nonzero(given)[1], single.q.shape[1]
    q = np.kron(np.eye(len(given), dtype=bool), single.q)[given.ravel()]
    firsts = range(0, q.shape[1], attributes)
    hierarchy = tuple((first + before, first + after) for first in firsts for before, after in single.hierarchy)
    models = np.array(single.models)[item].tolist()
    untied = make_design(q, models, hierarchy=hierarchy, monotone=single.monotone, groups=groups)
    shared = np.r_[tuple(single.latent_groups(j) for j in item.tolist())].astype(np.uint32)
    arrays = single.arrays._replace(latent_group=shared[untied.latent_group], class_of=untied.class_of)
    tied = replace(untied, kinds=single.kinds, function_of=np.tile(item, (groups, 1)), arrays=arrays)
    return Transitions(single, tied, untied, item)
