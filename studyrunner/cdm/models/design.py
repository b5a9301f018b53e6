"""A Q-matrix and a choice of models, laid out for the EM loop."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm._kernels.mstep import FREE, Layout
from studyrunner.cdm.models.items import MODELS, Curve, ItemCurve, bits, item_curve, model_named
from studyrunner.cdm.models.structures import STRUCTURES, Hierarchy, check_structure, permitted
from studyrunner.errors import UserError

MAX_TABLE = 2**24  # items × profiles


@dataclass(frozen=True)
class Design:
    """Profiles that no item tells apart are one class. Curves are the items', then those of other groups' own items."""

    q: np.ndarray  # (items, attributes), or (groups, items, attributes)
    structure: str
    hierarchy: Hierarchy
    monotone: bool
    profiles: np.ndarray  # (profiles, attributes), 0 or 1: those that can occur
    uses: tuple[tuple[ItemCurve, np.ndarray], ...]  # each distinct item curve, with its places among the curves
    curve_of: np.ndarray  # (groups, items)
    layout: Layout

    @cached_property
    def item_curves(self) -> list[ItemCurve]:
        placed = {place: curve for curve, places in self.uses for place in places.tolist()}
        return [placed[place] for place in range(len(placed))]

    @property
    def n_item_curves(self) -> int:
        return int(self.curve_of.max()) + 1

    @property
    def trait_curve(self) -> Curve | None:
        """Each attribute's, under a structure that is not free."""
        return STRUCTURES[self.structure][1]

    @property
    def classes(self) -> int:
        return self.layout.cell.shape[1]

    @property
    def class_of(self) -> np.ndarray:
        """(profiles,)"""
        return self.layout.class_of

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """(classes,): the profiles in each."""
        return np.bincount(self.class_of)

    @cached_property
    def class_profiles(self) -> np.ndarray:
        """(classes, attributes): the first profile of each."""
        return self.profiles[np.unique(self.class_of, return_index=True)[1]]

    def masters(self, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """(classes, attributes): the total of `weights` (profiles,) over each class's profiles with the attribute."""
        return np.column_stack([np.bincount(self.class_of, weights * column) for column in self.profiles.T])

    @property
    def models(self) -> list[str]:
        return [curve.model for curve in self.item_curves]

    @property
    def is_gated(self) -> bool:
        """Whether every item is DINA or DINO."""
        return all(MODELS[curve.model].gate for curve, _ in self.uses)

    @property
    def n_item_cells(self) -> int:
        return int(self.layout.cells[self.n_item_curves])

    @property
    def n_item_parameters(self) -> int:
        return int(self.layout.parameters[self.n_item_curves])

    @cached_property
    def has_free_cells(self) -> bool:
        """Whether each item parameter is the probability of one cell, as in DINA and G-DINA."""
        return all(curve.link == FREE for curve, _ in self.uses)

    @cached_property
    def item_of_parameter(self) -> np.ndarray:
        """(item parameters,)"""
        items = np.zeros(self.n_item_curves, dtype=np.intp)
        items[self.curve_of] = np.arange(self.curve_of.shape[1])
        return np.repeat(items, np.diff(self.layout.parameters[: len(items) + 1]))

    @property
    def n_parameters(self) -> int:
        """As other software counts: every profile that can occur, whether or not the items tell it apart."""
        free = len(self.curve_of) * (len(self.profiles) - 1) if self.structure == "free" else 0
        return int(self.layout.parameters[-1]) + free

    @cached_property
    def start(self) -> np.ndarray:
        """Success rising from 0.2 to 0.8, and every profile equally likely."""
        items = np.empty(self.n_item_parameters)
        for curve, _, parameters in self.batches:
            items[parameters] = curve.start
        if self.trait_curve:
            return np.append(items, np.tile(self.trait_curve.start, self.profiles.shape[1]))
        return np.concatenate([items, *[np.sqrt(self.class_sizes / len(self.profiles))] * len(self.curve_of)])

    @cached_property
    def batches(self) -> list[tuple[ItemCurve, np.ndarray, np.ndarray]]:
        """Each distinct item curve, with where its uses' cells (uses, cells) and parameters (uses, parameters) are."""
        layout = self.layout
        return [
            (
                curve,
                _spans(layout.cells, places, len(curve.patterns)),
                _spans(layout.parameters, places, len(curve.start)),
            )
            for curve, places in self.uses
        ]

    @property
    def end_cells(self) -> np.ndarray:
        """(groups, items, 2): each item's cell for none of its attributes, and for all."""
        return np.stack([self.layout.cells[self.curve_of], self.layout.cells[self.curve_of + 1] - 1], axis=2)

    def parameters(self, item: int, group: int = 0) -> slice:
        """Where an item's parameters stand among all."""
        return slice(*self.layout.parameters[self.curve_of[group, item] :][:2])

    def cells(self, item: int, group: int = 0) -> slice:
        return slice(*self.layout.cells[self.curve_of[group, item] :][:2])


def design(
    q: np.ndarray,
    model: str | Sequence[str] = "dina",
    *,
    structure: str = "free",
    hierarchy: Hierarchy = (),
    monotone: bool = False,
    groups: int = 1,
    separate: np.ndarray | None = None,
) -> Design:
    """Lay out a model for one group or several.

    Each group has its own class probabilities. Groups share an item's parameters unless `separate` (items,) says
    otherwise, or `q` is (groups, items, attributes) and the item's rows differ.
    """
    items, attributes = q.shape[-2:]
    check_structure(structure, attributes, hierarchy)
    if groups > 1 and structure != "free":
        raise UserError("A fit to several groups takes the free attribute structure only.")
    profiles = permitted(attributes, hierarchy)
    if items * len(profiles) > MAX_TABLE:
        raise UserError(
            f"{items} items by {len(profiles):,} profiles is past the limit of {MAX_TABLE:,}. "
            "Analyse the test in parts, or give a hierarchy."
        )
    rows, names = q.reshape(-1, items, attributes)[0].astype(bool), model_names(model, items)
    curve_of = np.arange(items)[None]
    if groups > 1:
        each = np.broadcast_to(q, (groups, items, attributes)).astype(bool)
        own = np.flatnonzero((each != rows).any(axis=(0, 2)) | (False if separate is None else separate))
        curve_of = np.repeat(curve_of, groups, axis=0)
        curve_of[1:, own] = items + np.arange((groups - 1) * len(own)).reshape(groups - 1, len(own))
        rows = np.vstack([rows, *each[1:, own]])
        names = [*names, *[names[item] for item in own] * (groups - 1)]

    mastery = bits(profiles, attributes)
    uses, local = _item_cells(rows, names, mastery, monotone, bool(hierarchy))
    _, firsts, class_of = np.unique(local.view(f"V{local.strides[0]}").ravel(), return_index=True, return_inverse=True)
    levels, trait = STRUCTURES[structure]
    every = [*uses, (trait, len(rows) + np.arange(attributes))] if trait else uses
    layout = _lay_out(every, local[firsts], curve_of, levels, class_of)
    return Design(q, structure, hierarchy, monotone, mastery, tuple(uses), curve_of, layout)


def _lay_out(
    uses: Sequence[tuple[Curve, np.ndarray]],
    local: np.ndarray,
    curve_of: np.ndarray,
    levels: np.ndarray,
    class_of: np.ndarray,
) -> Layout:
    """`local` is (classes, item curves): each class's cell among the curve's own."""
    count = sum(len(places) for _, places in uses)
    link, sizes = np.empty(count, dtype=np.intp), np.zeros((count + 1, 3), dtype=np.intp)
    for curve, places in uses:
        link[places], sizes[places + 1] = curve.link, (*curve.design.shape, len(curve.floor))
    cells, parameters, ruled = sizes.cumsum(axis=0).T.copy()
    linked = [(curve, places) for curve, places in uses if curve.link != FREE]
    widest = max((len(curve.start) for curve, _ in linked), default=0)
    matrix, rules, floor = np.zeros((cells[-1], widest)), np.zeros((ruled[-1], widest)), np.zeros(ruled[-1])
    for curve, places in linked:
        own_rules = _spans(ruled, places, len(curve.floor))
        matrix[_spans(cells, places, len(curve.design)), : len(curve.start)] = curve.design
        rules[own_rules, : len(curve.start)], floor[own_rules] = curve.rules, curve.floor
    cell = (local + cells[: local.shape[1]].astype(np.uint32))[:, curve_of].transpose(1, 0, 2).copy()
    return Layout(cell, link, cells, parameters, ruled, matrix, rules, floor, levels, class_of)


def _spans(bounds: np.ndarray, places: np.ndarray, length: int) -> np.ndarray:
    """(places, length): the runs that start at these of `bounds`."""
    return bounds[places][:, None] + np.arange(length)


def model_names(model: str | Sequence[str], items: int) -> list[str]:
    names = [model] * items if isinstance(model, str) else list(model)
    if len(names) != items:
        raise UserError(f"There are {items} items but {len(names)} models. Give one model, or one for each item.")
    return names


def item_patterns(q: np.ndarray, mastery: np.ndarray) -> np.ndarray:
    """(profiles, items): each profile on each item's own attributes, as a binary number."""
    place_values = (q << q.sum(axis=1, keepdims=True) - q.cumsum(axis=1)).astype(np.float32)
    return (mastery.astype(np.float32) @ place_values.T).astype(np.int32)


def _item_cells(
    q: np.ndarray, names: Sequence[str], mastery: np.ndarray, monotone: bool, restricted: bool
) -> tuple[list[tuple[ItemCurve, np.ndarray]], np.ndarray]:
    """Each distinct curve with its items, and each item's cell for each profile: (profiles, items)."""
    pattern = item_patterns(q, mastery)
    possible: list[tuple[int, ...] | None] = [None] * len(q)
    if restricted:
        pairs = zip(names, pattern.T, strict=True)
        possible = [None if model_named(name).gate else tuple(np.unique(own).tolist()) for name, own in pairs]
    alike = defaultdict(list)
    for item, kind in enumerate(zip(names, q.sum(axis=1).tolist(), possible, strict=True)):
        alike[kind].append(item)
    uses = [(item_curve(name, size, monotone, own), np.array(items)) for (name, size, own), items in alike.items()]
    offsets, first = np.empty(len(q), np.int32), 0
    for curve, items in uses:
        offsets[items], first = first, first + len(curve.cell)
    return uses, np.concatenate([curve.cell for curve, _ in uses]).astype(np.uint16)[pattern + offsets]
