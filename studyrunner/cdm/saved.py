"""A fit saved as JSON, for scoring new persons."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from studyrunner.cdm.data import MAX_ATTRIBUTES
from studyrunner.cdm.design import Design, design
from studyrunner.cdm.models import labels
from studyrunner.cdm.structures import check_hierarchy
from studyrunner.errors import UserError

FORMAT, VERSION = "studyrunner fit", 1


@dataclass(frozen=True, repr=False)
class Calibration:
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    design: Design
    cells: np.ndarray  # (cells,): success probabilities
    shares: np.ndarray  # (profiles,): their probabilities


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
    content = {
        "format": FORMAT,
        "version": VERSION,
        "attributes": model.attributes,
        "hierarchy": [[model.attributes[place] for place in pair] for pair in plan.hierarchy],
        "items": items,
        "profiles": dict(zip(labels(plan.profiles), model.shares.tolist(), strict=True)),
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
    pairs = zip(items, plan.item_curves, strict=True)
    cells = np.array([item["success"][label] for item, curve in pairs for label in labels(curve.mastered)], dtype=float)
    shares = np.array([content["profiles"][label] for label in labels(plan.profiles)], dtype=float)
    if not (((cells > 0) & (cells < 1)).all() and (shares >= 0).all() and abs(shares.sum() - 1) < 1e-6):
        raise ValueError("its probabilities are out of range")
    return Calibration(tuple(item["item"] for item in items), attributes, plan, cells, shares)
