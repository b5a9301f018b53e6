"""The design of a model: a Q-matrix joined to item models and an attribute structure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from studyrunner.cdm.models.arrays import FREE, ModelArrays
from studyrunner.cdm.models.items import (
    MODELS,
    FixedFunction,
    ItemResponseFunction,
    item_response_function,
    model_names,
)
from studyrunner.cdm.models.latent_trait import LatentTrait
from studyrunner.cdm.models.profiles import Hierarchy, every_profile, reduced_numbers
from studyrunner.cdm.models.response_functions import ResponseFunction
from studyrunner.cdm.models.structure import Structure
from studyrunner.cdm.models.structures import make_structure
from studyrunner.errors import UserError

MAX_TABLE = 2**24  # items × profiles: a table of success probabilities then takes 128 MiB

# Items with the same model and as many attributes are of one kind. Each kind stands with the places of its items.
Kinds = Sequence[tuple[ItemResponseFunction, np.ndarray]]


@dataclass(frozen=True)
class Design:
    """Everything about a model but the values of its parameters.

    Profiles that no item tells apart are one *class*. Each item has one response function, and one more for each
    further group of persons that does not share it. The vector of success probabilities holds the latent groups of each
    function in turn, and the vector of parameters holds their parameters likewise.
    """

    q: np.ndarray  # (items, attributes), or (groups, items, attributes)
    structure: str
    hierarchy: Hierarchy
    monotone: bool
    profiles: np.ndarray  # (profiles, attributes): those that can occur
    prior_model: Structure | None  # the structure of that name; None under the free one
    kinds: Kinds
    function_of: np.ndarray  # (groups, items): each item's place in `item_functions`
    arrays: ModelArrays

    @property
    def n_groups(self) -> int:
        return len(self.function_of)

    @property
    def classes(self) -> int:
        return self.latent_group.shape[1]

    @property
    def class_of(self) -> np.ndarray:
        """(profiles,)"""
        return self.arrays.class_of

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """(classes,): the profiles in each."""
        return np.bincount(self.class_of)

    @cached_property
    def class_profiles(self) -> np.ndarray:
        """(classes, attributes): the first profile of each."""
        return self.profiles[np.unique(self.class_of, return_index=True)[1]]

    def class_totals(self, values: np.ndarray) -> np.ndarray:
        """(rows, classes): the sums of `values` (rows, profiles) over each class."""
        return np.array([np.bincount(self.class_of, row) for row in values])

    def masters(self, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """(classes, attributes): the total of `weights` (profiles,) over each class's profiles with the attribute."""
        return self.class_totals(self.profiles.T * weights).T.copy()

    @cached_property
    def item_functions(self) -> list[ItemResponseFunction]:
        """Each item's, in the first group of persons; and then those that further groups have for themselves."""
        placed = {place: function for function, places in self.kinds for place in places.tolist()}
        return [placed[place] for place in range(len(placed))]

    @property
    def models(self) -> list[str]:
        return [function.model for function in self.item_functions]

    @cached_property
    def fixed_blocks(self) -> list[tuple[FixedFunction, np.ndarray, np.ndarray]]:
        """Those of the `item_blocks` whose parameters are given, and not estimated. Each has one item."""
        if not any(isinstance(function, FixedFunction) for function, _ in self.kinds):
            return []
        return [(kind, groups, own) for kind, groups, own in self.item_blocks if isinstance(kind, FixedFunction)]

    @property
    def fixed(self) -> np.ndarray:
        """(items,), bool: whether the parameters are given."""
        return np.array([isinstance(self.item_functions[place], FixedFunction) for place in self.function_of[0]])

    @property
    def has_only_rules(self) -> bool:
        """Whether every item has a condensation rule, as DINA and DINO items do."""
        return all(MODELS[function.model].rule for function, _ in self.kinds)

    @cached_property
    def has_free_probabilities(self) -> bool:
        """Whether each item parameter is the success probability of one latent group, as in DINA and G-DINA."""
        return all(function.link == FREE for function, _ in self.kinds)

    @cached_property
    def item_blocks(self) -> list[tuple[ItemResponseFunction, np.ndarray, np.ndarray]]:
        """The items of each kind, so that NumPy can take them at once.

        A block is their response function, with the places of their latent groups and parameters
        in a row for each item.
        """
        return [
            (
                function,
                _runs(self.arrays.latent_group_offsets[places], len(function.mastered)),
                _runs(self.arrays.parameter_offsets[places], len(function.start)),
            )
            for function, places in self.kinds
        ]

    @property
    def latent_group(self) -> np.ndarray:
        """(groups, classes, items): the one that a class belongs to on each item."""
        return self.arrays.latent_group

    def with_latent_groups(self, latent_group: np.ndarray) -> "Design":
        """The same parameters, with the classes assigned otherwise to the items' latent groups."""
        return replace(self, arrays=self.arrays._replace(latent_group=latent_group))

    @cached_property
    def n_latent_groups(self) -> int:
        return int(self.arrays.latent_group_offsets[self.function_of.max() + 1])

    @property
    def first_latent_group(self) -> np.ndarray:
        """(groups, items)"""
        return self.arrays.latent_group_offsets[self.function_of]

    @property
    def guess_slip_groups(self) -> np.ndarray:
        """(groups, items, 2): each item's latent group with none of its attributes, and that with all."""
        return np.stack([self.first_latent_group, self.arrays.latent_group_offsets[self.function_of + 1] - 1], axis=2)

    def latent_groups(self, item: int, group: int = 0) -> slice:
        """Where an item's latent groups stand among all."""
        return slice(*self.arrays.latent_group_offsets[self.function_of[group, item] :][:2])

    def parameters(self, item: int, group: int = 0) -> slice:
        """Where an item's parameters stand among all."""
        return slice(*self.arrays.parameter_offsets[self.function_of[group, item] :][:2])

    @property
    def first_parameter(self) -> np.ndarray:
        """(groups, items)"""
        return self.arrays.parameter_offsets[self.function_of]

    @property
    def parameter_counts(self) -> np.ndarray:
        """(groups, items)"""
        return np.diff(self.arrays.parameter_offsets)[self.function_of]

    @cached_property
    def n_item_parameters(self) -> int:
        return int(self.arrays.parameter_offsets[self.function_of.max() + 1])

    @cached_property
    def item_of_parameter(self) -> np.ndarray:
        """(item parameters,)"""
        items = np.zeros(self.function_of.max() + 1, dtype=np.intp)
        items[self.function_of] = np.arange(self.function_of.shape[1])
        return np.repeat(items, np.diff(self.arrays.parameter_offsets[: len(items) + 1]))

    @property
    def n_parameters(self) -> int:
        """As other software counts: every profile that can occur, whether or not the items tell it apart."""
        given = sum(own.size for _, _, own in self.fixed_blocks)
        if self.prior_model:
            return len(self.start) - given
        return self.n_item_parameters - given + self.n_groups * (len(self.profiles) - 1)

    @cached_property
    def start(self) -> np.ndarray:
        """(parameters,): the response functions' own starts, and the roots of equal free profile probabilities."""
        items = np.empty(self.n_item_parameters)
        for function, _, parameters in self.item_blocks:
            items[parameters] = function.start
        if self.prior_model:
            return np.append(items, self.prior_model.start())
        return np.concatenate([items, *[np.sqrt(self.class_sizes / len(self.profiles))] * self.n_groups])


def make_design(
    q: np.ndarray,
    model: str | Sequence[str] = "dina",
    *,
    structure: str = "free",
    hierarchy: Hierarchy = (),
    monotone: bool = False,
    groups: int = 1,
    separate: np.ndarray | None = None,
    fixed: Mapping[int, np.ndarray] | None = None,
) -> Design:
    """The design of a model for one group of persons or several.

    Each group has its own class probabilities. Groups share an item's parameters unless `separate` (items,) says
    otherwise, or `q` is (groups, items, attributes) and the item's rows differ. `fixed` holds, by an item's place, the
    success probabilities that its latent groups keep.
    """
    items, attributes = q.shape[-2:]
    profiles = every_profile(attributes, hierarchy)
    prior_model = make_structure(structure, profiles, hierarchy, groups)
    if items * len(profiles) > MAX_TABLE:
        raise UserError(
            f"{items} items by {len(profiles):,} profiles is past the limit of {MAX_TABLE:,}. "
            "Analyse the test in parts, or give a hierarchy."
        )
    rows, names = q.reshape(-1, items, attributes)[0].astype(bool), model_names(model, items)
    function_of = np.arange(items)[None]
    if groups > 1:
        each = np.broadcast_to(q, (groups, items, attributes)).astype(bool)
        own = np.flatnonzero((each != rows).any(axis=(0, 2)) | (False if separate is None else separate))
        function_of = np.repeat(function_of, groups, axis=0)
        function_of[1:, own] = items + np.arange((groups - 1) * len(own)).reshape(groups - 1, len(own))
        rows = np.vstack([rows, *each[1:, own]])
        names = [*names, *[names[item] for item in own] * (groups - 1)]

    kinds, by_profile = _kinds(rows, names, profiles, monotone, bool(hierarchy))
    if fixed:
        kinds = _with_fixed(kinds, fixed)
    as_bytes = by_profile.view(f"V{by_profile.strides[0]}").ravel()  # each row as one value, for `unique`
    _, firsts, class_of = np.unique(as_bytes, return_index=True, return_inverse=True)
    arrays = _as_arrays(kinds, by_profile[firsts], function_of, prior_model, class_of)
    return Design(q, structure, hierarchy, monotone, profiles, prior_model, kinds, function_of, arrays)


def _kinds(
    q: np.ndarray, names: Sequence[str], profiles: np.ndarray, monotone: bool, has_hierarchy: bool
) -> tuple[Kinds, np.ndarray]:
    """The distinct response functions, and each profile's latent group among an item's own: (profiles, items)."""
    reduced = reduced_numbers(q, profiles)
    alike = defaultdict(list)
    for item, (name, size) in enumerate(zip(names, q.sum(axis=1).tolist(), strict=True)):
        possible = tuple(np.unique(reduced[:, item]).tolist()) if has_hierarchy and not MODELS[name].rule else None
        alike[name, size, monotone, possible].append(item)
    kinds = [(item_response_function(*kind), np.array(items)) for kind, items in alike.items()]
    # With the kinds' tables end to end, one look-up takes every reduced profile to its latent group.
    offsets, first = np.empty(len(q), np.int32), 0
    for function, items in kinds:
        offsets[items], first = first, first + len(function.latent_group)
    return kinds, np.concatenate([function.latent_group for function, _ in kinds]).astype(np.uint16)[reduced + offsets]


def _with_fixed(kinds: Kinds, fixed: Mapping[int, np.ndarray]) -> Kinds:
    """The same kinds, but that each fixed item is a kind of its own."""
    result: list[tuple[ItemResponseFunction, np.ndarray]] = []
    for function, items in kinds:
        is_fixed = np.isin(items, list(fixed))
        result += [(FixedFunction.of(function, fixed[item]), np.array([item])) for item in items[is_fixed].tolist()]
        if not is_fixed.all():
            result.append((function, items[~is_fixed]))
    return result


def _as_arrays(
    item_kinds: Kinds,
    by_class: np.ndarray,
    function_of: np.ndarray,
    prior_model: Structure | None,
    class_of: np.ndarray,
) -> ModelArrays:
    """`by_class` is (classes, item functions): each class's latent group among the function's own."""
    kinds: list[tuple[ResponseFunction, np.ndarray]] = list(item_kinds)
    count, weights = by_class.shape[1], np.empty(0)
    if isinstance(prior_model, LatentTrait):
        kinds.append((prior_model.function, count + np.arange(prior_model.profiles.shape[1])))
        count, weights = count + prior_model.profiles.shape[1], prior_model.weights
    # The running totals of the functions' latent groups, parameters and constraints say where each function begins.
    link, sizes = np.empty(count, dtype=np.intp), np.zeros((count + 1, 3), dtype=np.intp)
    for function, places in kinds:
        link[places], sizes[places + 1] = function.link, (*function.design_matrix.shape, len(function.floor))
    groups_at, parameters_at, constraints_at = sizes.cumsum(axis=0).T.copy()

    # A free function needs no design matrix or constraints. The others' are stacked, and padded to the widest.
    linked = [(function, places) for function, places in kinds if function.link != FREE]
    widest = max((len(function.start) for function, _ in linked), default=0)
    matrix, constraints = np.zeros((groups_at[-1], widest)), np.zeros((constraints_at[-1], widest))
    floor = np.zeros(constraints_at[-1])
    for function, places in linked:
        rows, width = _runs(constraints_at[places], len(function.floor)), len(function.start)
        matrix[_runs(groups_at[places], len(function.design_matrix)), :width] = function.design_matrix
        constraints[rows, :width], floor[rows] = function.constraints, function.floor
    latent_group = (by_class + groups_at[: by_class.shape[1]].astype(np.uint32))[:, function_of].transpose(1, 0, 2)
    offsets, prior = (groups_at, parameters_at, constraints_at), (prior_model is None, weights, class_of)
    return ModelArrays(latent_group.copy(), link, *offsets, matrix, constraints, floor, *prior)


def _runs(firsts: np.ndarray, length: int) -> np.ndarray:
    """(firsts, length): the consecutive numbers from each of `firsts`."""
    return firsts[:, None] + np.arange(length)
