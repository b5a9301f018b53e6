"""The table of item models, and the response function that a model gives an item."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import numpy as np

from studyrunner.cdm.models.arrays import FREE, IDENTITY, LOG, LOGIT
from studyrunner.cdm.models.item_model import ItemModel, Terms, main_effects
from studyrunner.cdm.models.profiles import bits
from studyrunner.cdm.models.response_functions import ResponseFunction, apply_link, linear_constraints
from studyrunner.errors import UserError

MODELS = {
    "dina": ItemModel(rule=lambda mastered, required: mastered == required, most_attributes=16),
    "dino": ItemModel(rule=lambda mastered, required: mastered > 0, most_attributes=16),
    "gdina": ItemModel(),
    "lcdm": ItemModel(link=LOGIT),
    "acdm": ItemModel(terms=main_effects, most_attributes=10),
    "llm": ItemModel(terms=main_effects, link=LOGIT, most_attributes=10),
    "rrum": ItemModel(terms=main_effects, link=LOG, most_attributes=10),
}

ModelChoice = str | Sequence[str] | Mapping[str, str]


def model_name(name: object) -> str:
    """A model's key in `MODELS`, also from the spelling of papers, such as G-DINA and A-CDM."""
    if isinstance(name, str) and name in MODELS:
        return str(name)
    if (key := str(name).lower().replace("-", "")) not in MODELS:
        raise UserError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
    return key


def model_names(model: str | Sequence[str], items: int) -> list[str]:
    """Each item's key in `MODELS`, from one name for all or a name for each."""
    is_one = isinstance(model, str) or not isinstance(model, Iterable)
    names = [model_name(model)] * items if is_one else list(map(model_name, model))
    if len(names) != items:
        raise UserError(f"There are {items} items but {len(names)} models. Give one model, or one for each item.")
    return names


def check_models(model: ModelChoice, items: Sequence[str]) -> list[str]:
    """As `model_names`, but also from a mapping by item. Items that a mapping leaves out are DINA."""
    if isinstance(model, Mapping):
        if unknown := [str(item) for item in model if item not in items]:
            raise UserError(f"A model is given for {', '.join(unknown)}, but the Q-matrix has no such item.")
        model = [model.get(item, "dina") for item in items]
    return model_names(model, len(items))


@dataclass(frozen=True)
class ItemResponseFunction(ResponseFunction):
    model: str
    size: int  # K*, the attributes that the item asks for
    latent_group: np.ndarray  # (2 ** size,): that of each reduced profile that can occur, by the profile's number
    mastered: np.ndarray  # (latent groups, size): each one's reduced profile; under a rule, none and all
    terms: list[int]  # the places of those of the model's terms that are in the design matrix

    @property
    def is_saturated(self) -> bool:
        """Whether each latent group has a parameter of its own."""
        return len(self.start) == len(self.mastered)

    @cached_property
    def includes(self) -> np.ndarray:
        """(latent groups, latent groups), bool: whether the row's has every attribute that the column's has."""
        return _includes(self.mastered)

    @cached_property
    def coefficient_matrix(self) -> np.ndarray:
        """(coefficients, latent groups): it gives the intercept and the effects from the linear predictors."""
        return np.linalg.inv(self.includes)[self._effects] if self.is_saturated else self.pseudo_inverse

    def coefficient_names(self, attributes: Sequence[str]) -> list[str]:
        """Such as `intercept`, `A1`, `A2` and `A1:A2`, from the names of the item's own attributes."""
        terms, joint = MODELS[self.model].terms, "|" if self.model == "dino" else ":"
        if terms and not self.is_saturated:
            names = list(terms(dict(zip(attributes, self.mastered.T, strict=True))))
            return ["intercept", *(names[place] for place in self.terms)]
        return [joint.join(compress(attributes, row)) or "intercept" for row in self.mastered[self._effects].tolist()]

    @cached_property
    def _effects(self) -> np.ndarray:
        """A saturated item has an effect for each latent group. This is their usual order, with main effects first."""
        return np.lexsort((-np.arange(len(self.mastered)), self.mastered.sum(axis=1)))


@dataclass(frozen=True)
class FixedFunction(ItemResponseFunction):
    """That of an item whose parameters are given. The opposite constraints δ ≥ δ₀ and −δ ≥ −δ₀ hold them in EM."""

    success: np.ndarray  # (latent groups,)

    @classmethod
    def of(cls, function: ItemResponseFunction, success: np.ndarray) -> "FixedFunction":
        start, identity = function.parameters(success), np.eye(len(function.start))
        own: dict[str, Any] = {
            "link": IDENTITY if function.link == FREE else function.link,
            "constraints": np.vstack([identity, -identity]),
            "floor": np.append(start, -start),
            "start": start,
        }
        return cls(**{field.name: getattr(function, field.name) for field in fields(function)} | own, success=success)

    def derivatives(self, p: np.ndarray) -> np.ndarray:
        """Zero, so that the item has neither scores nor errors."""
        return np.zeros_like(super().derivatives(p))


@lru_cache(maxsize=512)
def item_response_function(
    name: str, size: int, monotone: bool = False, possible: tuple[int, ...] | None = None
) -> ItemResponseFunction:
    """That of an item with `size` attributes. A hierarchy may leave only some reduced profiles `possible`.

    It starts from a success probability that rises evenly, on the link's scale, from 0.2 to 0.8.
    """
    model, every = MODELS[name], np.arange(2**size)
    if size > model.most_attributes:
        raise UserError(
            f"An item asks for {size} attributes, and {name} takes at most {model.most_attributes} an item. "
            "Use dina or dino for that item."
        )
    if model.rule:
        mastered, latent_group = bits(every[[0, -1]], size), model.rule(np.bitwise_count(every), np.full(2**size, size))
        if np.asarray(latent_group).dtype != bool or latent_group[0] or not latent_group[-1]:
            raise UserError(f"The rule of {name} must give False with none of {size} attributes, and True with all.")
    else:
        kept = every if possible is None else np.array(possible)
        mastered, latent_group = bits(kept, size), np.searchsorted(kept, every)
    link, design_matrix = IDENTITY if monotone else FREE, np.eye(len(mastered))
    terms: list[int] = []
    if model.terms:
        matrix, terms = _independent_terms(
            name, model.terms({str(k): own for k, own in enumerate(mastered.T)}), len(mastered)
        )
        if matrix.shape[1] < len(mastered):
            link, design_matrix = model.link, matrix
    constraints, floor = linear_constraints(link, design_matrix, _includes(mastered) if monotone else None)
    low, high = apply_link(link, np.array([0.2, 0.8]))
    start = np.linalg.pinv(design_matrix) @ (low + (high - low) * mastered.mean(axis=1))
    return ItemResponseFunction(
        link, design_matrix, constraints, floor, start, name, size, latent_group.astype(np.uint32), mastered, terms
    )


def _independent_terms(name: str, terms: Terms, rows: int) -> tuple[np.ndarray, list[int]]:
    """The design matrix of the intercept and of each term that adds to its rank, and those terms' places."""
    if not isinstance(terms, Mapping) or any(np.shape(column) != (rows,) for column in terms.values()):
        raise UserError(f"The terms of {name} must be a dict of columns, each as long as an attribute's column.")
    matrix = np.ones((rows, 1))
    kept: list[int] = []
    for place, column in enumerate(terms.values()):
        if np.linalg.matrix_rank(wider := np.column_stack([matrix, column])) > matrix.shape[1]:
            matrix, kept = wider, [*kept, place]
    return matrix, kept


def _includes(profiles: np.ndarray) -> np.ndarray:
    return np.asarray((profiles[:, None] >= profiles).all(axis=2))
