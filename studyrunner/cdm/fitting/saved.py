"""A fit saved as JSON, for scoring new persons."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.mstep import BOUND
from studyrunner.cdm.data import MAX_ATTRIBUTES
from studyrunner.cdm.models.design import Design, design
from studyrunner.cdm.models.identifiability import obstacles
from studyrunner.cdm.models.items import labels
from studyrunner.cdm.models.structures import check_hierarchy
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed

FORMAT, VERSION = "studyrunner fit", 1
LEAST_PROBABILITY = 1e-30  # of a class, so that every person has a likelihood
MOST_DRAWS = 200
# With fewer and poor items, the estimates' error costs 3 to 6 right profiles in 100 (docs/findings/accuracy.md).
LEAST_PERSONS_A_PARAMETER = 3


@dataclass(frozen=True, repr=False)
class Draws:
    """Draws of the parameters from their posterior."""

    cells: np.ndarray  # (draws, cells): success probabilities
    classes: np.ndarray  # (draws, classes): their probabilities
    within_class: np.ndarray  # (profiles,): each one's share of its class

    @classmethod
    def rounded(cls, cells: np.ndarray, classes: np.ndarray, within_class: np.ndarray) -> "Draws":
        """With few digits, so that a file is small and still scores exactly as the fit does."""
        return cls(cells.round(4).clip(BOUND, 1 - BOUND), classes.round(7), within_class)


@dataclass(frozen=True, repr=False)
class Calibration:
    """What scoring needs, without the data. Posteriors are averaged over the `draws` if there are any."""

    items: tuple[str, ...]
    attributes: tuple[str, ...]
    design: Design
    cells: np.ndarray  # (cells,): success probabilities
    shares: np.ndarray  # (profiles,): their probabilities
    sample: tuple[int, int] | None = None  # the persons who were fitted, and the parameters estimated from them
    draws: Draws | None = None

    @cached_property
    def class_probabilities(self) -> np.ndarray:
        return np.maximum(np.bincount(self.design.class_of, self.shares), LEAST_PROBABILITY)

    @property
    def within_class(self) -> np.ndarray:
        """(profiles,): each one's share of its class."""
        return self.draws.within_class if self.draws else self.shares / self.class_probabilities[self.design.class_of]

    @cached_property
    def identified(self) -> np.ndarray:
        """(attributes,), bool"""
        return np.array([not reason for reason in obstacles(self.design, self.attributes)])

    @property
    def identification_notes(self) -> list[str]:
        if self.identified.all():
            return []
        names = np.array(self.attributes)[~self.identified]
        return [
            f"The Q-matrix cannot identify {listed(names, MAX_ATTRIBUTES)} (qcheck says why). Such an attribute gets "
            "no accuracy, and its rate of mastery and the profiles rest partly on assumption: go by the decisions."
        ]

    @property
    def sample_notes(self) -> list[str]:
        """A note if the sample cannot support the fit."""
        if self.sample is None or self.sample[0] >= LEAST_PERSONS_A_PARAMETER * self.sample[1]:
            return []
        persons, parameters = self.sample
        return [
            f"The sample is too small for this model: the fit has {counted(persons, 'person')} for {parameters:,} "
            f"distinct parameters, and needs about {LEAST_PERSONS_A_PARAMETER * parameters:,}. To classify "
            "persons, use score with a fit saved from a larger sample on the same test."
        ]


def save(model: Calibration, path: str | PathLike[str]) -> None:
    plan = model.design
    items = [
        {
            "item": name,
            "model": curve.model,
            "q": plan.q[item].astype(int).tolist(),
            "success": dict(zip(labels(curve.mastered), model.cells[plan.cells(item)].tolist(), strict=True)),
        }
        for item, (name, curve) in enumerate(zip(model.items, plan.item_curves, strict=True))
    ]
    content: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "attributes": model.attributes,
        "hierarchy": [[model.attributes[place] for place in pair] for pair in plan.hierarchy],
        "items": items,
        "profiles": dict(zip(labels(plan.profiles), model.shares.tolist(), strict=True)),
    }
    if model.sample:
        content["sample"] = dict(zip(("persons", "parameters"), model.sample, strict=True))
    if draws := model.draws:
        content["draws"] = {
            "success": [
                dict(zip(labels(curve.mastered), draws.cells[:, plan.cells(item)].T.tolist(), strict=True))
                for item, curve in enumerate(plan.item_curves)
            ],
            "classes": dict(zip(labels(plan.class_profiles), draws.classes.T.tolist(), strict=True)),
            "within_class": dict(zip(labels(plan.profiles), draws.within_class.tolist(), strict=True)),
        }
    Path(path).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def load(path: str | PathLike[str]) -> Calibration:
    """Read what `Fit.save` wrote."""
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format"] != FORMAT:
            raise ValueError(f"its format is {content['format']!r}")
        if content["version"] <= VERSION:
            return _calibration(content)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is not a saved fit ({cause}). Save the fit again.") from None
    raise UserError(f"{path} has format version {content['version']}, from a newer studyrunner. Upgrade to read it.")


def _calibration(content: Any) -> Calibration:
    attributes, items = tuple(content["attributes"]), content["items"]
    q = np.array([item["q"] for item in items], dtype=bool)
    if q.shape != (len(items), len(attributes)) or len(attributes) > MAX_ATTRIBUTES or not q.any(axis=1).all():
        raise ValueError("its Q-matrix does not go with its attributes")
    plan = design(q, [item["model"] for item in items], hierarchy=check_hierarchy(content["hierarchy"], attributes))
    cells, shares = _cells(plan, [item["success"] for item in items]), _values(content["profiles"], plan.profiles)
    if cells.ndim != 1 or shares.ndim != 1:
        raise ValueError("its probabilities are not single numbers")
    _check_range(cells, shares, 1e-6)
    model = Calibration(tuple(item["item"] for item in items), attributes, plan, cells, shares)
    if "sample" in content:
        model = replace(model, sample=(int(content["sample"]["persons"]), int(content["sample"]["parameters"])))
    return replace(model, draws=_draws(plan, content["draws"])) if "draws" in content else model


def _draws(plan: Design, content: Any) -> Draws:
    cells, classes = _cells(plan, content["success"]).T, _values(content["classes"], plan.class_profiles).T
    within = _values(content["within_class"], plan.profiles)
    if cells.ndim != 2 or classes.ndim != 2 or not 0 < len(cells) == len(classes):
        raise ValueError("its draws are not equally many")
    _check_range(cells, classes, 1e-2)  # they are rounded
    if not ((within >= 0).all() and np.allclose(np.bincount(plan.class_of, within), 1)):
        raise ValueError("its probabilities are out of range")
    return Draws(cells, classes, within)


def _values(by_label: Any, rows: np.ndarray) -> np.ndarray:
    return np.array([by_label[label] for label in labels(rows)], dtype=float)


def _cells(plan: Design, items: Any) -> np.ndarray:
    return np.concatenate([_values(own, curve.mastered) for own, curve in zip(items, plan.item_curves, strict=True)])


def _check_range(cells: np.ndarray, shares: np.ndarray, tolerance: float) -> None:
    sums_to_one = (abs(shares.sum(axis=-1) - 1) < tolerance).all()
    if not (((cells > 0) & (cells < 1)).all() and (shares >= 0).all() and sums_to_one):
        raise ValueError("its probabilities are out of range")
