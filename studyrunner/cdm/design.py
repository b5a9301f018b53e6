"""A Q-matrix and a choice of models, laid out for the EM loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm.compiled.mstep import FREE, Layout
from studyrunner.cdm.models import MODELS, Curve, ItemCurve, bits, item_curve, model_named
from studyrunner.cdm.structures import STRUCTURES, Hierarchy, check_structure, permitted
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
    item_curves: tuple[ItemCurve, ...]
    curve_of: np.ndarray  # (groups, items)
    layout: Layout

    @property
    def curves(self) -> tuple[Curve, ...]:
        trait = STRUCTURES[self.structure][1]
        return self.item_curves + ((trait,) * self.profiles.shape[1] if trait else ())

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
    def class_firsts(self) -> np.ndarray:
        """(classes,): the place of each one's first profile."""
        return np.unique(self.class_of, return_index=True)[1]

    @property
    def class_profiles(self) -> np.ndarray:
        """(classes, attributes): the first profile of each."""
        return self.profiles[self.class_firsts]

    def masters(self, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """(classes, attributes): the total of `weights` (profiles,) over each class's profiles with the attribute."""
        return np.column_stack([np.bincount(self.class_of, weights * column) for column in self.profiles.T])

    @property
    def models(self) -> list[str]:
        return [curve.model for curve in self.item_curves]

    @property
    def is_gated(self) -> bool:
        """Whether every item is DINA or DINO."""
        return all(MODELS[name].gate for name in set(self.models))

    @property
    def n_item_cells(self) -> int:
        return int(self.layout.cells[len(self.item_curves)])

    @property
    def n_item_parameters(self) -> int:
        return int(self.layout.parameters[len(self.item_curves)])

    @cached_property
    def has_free_cells(self) -> bool:
        """Whether each item parameter is the probability of one cell, as in DINA and G-DINA."""
        return all(curve.link == FREE for curve in self.item_curves)

    @cached_property
    def item_of_parameter(self) -> np.ndarray:
        """(item parameters,)"""
        items = np.zeros(len(self.item_curves), dtype=np.intp)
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
        roots = [np.sqrt(self.class_sizes / len(self.profiles))] * len(self.curve_of) * (self.structure == "free")
        return np.concatenate([curve.start for curve in self.curves] + roots)

    @cached_property
    def batches(self) -> list[tuple[ItemCurve, np.ndarray, np.ndarray]]:
        """Each distinct item curve, with where its uses' cells (uses, cells) and parameters (uses, parameters) are."""
        uses: dict[int, list[int]] = {}
        for place, curve in enumerate(self.item_curves):
            uses.setdefault(id(curve), []).append(place)
        batches = []
        for places in uses.values():
            curve = self.item_curves[places[0]]
            cells = self.layout.cells[places, None] + np.arange(len(curve.patterns))
            batches.append((curve, cells, self.layout.parameters[places, None] + np.arange(len(curve.start))))
        return batches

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
    curves, local = _item_cells(rows, names, mastery, monotone, bool(hierarchy))
    _, firsts, class_of = np.unique(local.view(f"V{local.strides[0]}").ravel(), return_index=True, return_inverse=True)
    levels, trait = STRUCTURES[structure]
    every = [*curves, *[trait] * attributes] if trait else curves
    cells, parameters, ruled = runs = np.zeros((3, len(every) + 1), dtype=np.intp)
    np.cumsum([(*curve.design.shape, len(curve.floor)) for curve in every], axis=0, out=runs.T[1:])
    linked = [(place, curve) for place, curve in enumerate(every) if curve.link != FREE]
    widest = max((len(curve.start) for _, curve in linked), default=0)
    matrix, rules, floor = np.zeros((cells[-1], widest)), np.zeros((ruled[-1], widest)), np.zeros(ruled[-1])
    for place, curve in linked:
        matrix[cells[place] : cells[place + 1], : len(curve.start)] = curve.design
        rules[ruled[place] : ruled[place + 1], : len(curve.start)] = curve.rules
        floor[ruled[place] : ruled[place + 1]] = curve.floor
    cell = (local[firsts] + cells[: len(curves)].astype(np.uint32))[:, curve_of].transpose(1, 0, 2).copy()
    link = np.array([curve.link for curve in every])
    layout = Layout(cell, link, cells, parameters, ruled, matrix, rules, floor, levels, class_of)
    return Design(q, structure, hierarchy, monotone, mastery, tuple(curves), curve_of, layout)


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
) -> tuple[list[ItemCurve], np.ndarray]:
    """Each item's curve, and its cell for each profile: (profiles, items)."""
    sizes, pattern = q.sum(axis=1), item_patterns(q, mastery)
    curves = []
    for item, (name, size) in enumerate(zip(names, sizes.tolist(), strict=True)):
        possible = tuple(np.unique(pattern[:, item]).tolist()) if restricted and not model_named(name).gate else None
        curves.append(item_curve(name, size, monotone, possible))
    pattern += ((1 << sizes).cumsum() - (1 << sizes)).astype(np.int32)
    return curves, np.concatenate([curve.cell for curve in curves]).astype(np.uint16)[pattern]
