"""The table of attribute structures."""

import numpy as np

from studyrunner.cdm.models.latent_trait import HigherOrder, Independent, LatentTrait
from studyrunner.cdm.models.profiles import Hierarchy
from studyrunner.cdm.models.structure import Structure
from studyrunner.errors import UserError

STRUCTURES: dict[str, type[Structure] | None] = {
    "free": None,  # no model: each class has a probability of its own in each group
    "independent": Independent,
    "higher_order": HigherOrder,
}


def make_structure(name: str, profiles: np.ndarray, hierarchy: Hierarchy, groups: int) -> Structure | None:
    """The structure of this name, over these profiles."""
    if name not in STRUCTURES:
        raise UserError(f"There is no attribute structure {name!r}. Choose from {', '.join(STRUCTURES)}.")
    if (kind := STRUCTURES[name]) is None:
        return None
    if hierarchy:
        raise UserError(f"A hierarchy cannot go with the structure {name!r}. Leave one of them out.")
    if groups > 1 and not kind.takes_groups:
        raise UserError(f"A fit to several groups cannot take the structure {name!r}. Use the free structure.")
    structure = kind(profiles, groups)
    if not isinstance(structure, LatentTrait):  # the tests check those, whose parameters have bounds
        structure.check()
    return structure
