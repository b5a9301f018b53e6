"""A fit saved as JSON, for scoring new persons."""

import json
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from studyrunner.cdm.data import MAX_ATTRIBUTES
from studyrunner.cdm.estimation.draws import Draws
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.profiles import check_hierarchy, labels
from studyrunner.cdm.scales import MAX_SCORE, Levels, Steps
from studyrunner.errors import UserError

FORMAT = "studyrunner fit"
# Version 2 adds `steps` and `levels`, which a reader of version 1 would pass over and so misread. A fit with neither is
# written as version 1, which every release opens.
VERSION = 2


def save(model: Calibration, path: str | PathLike[str]) -> None:
    design = model.design
    items = [
        {
            "item": name,
            "model": function.model,
            "q": design.q[item].astype(int).tolist(),
            "success": dict(
                zip(labels(function.mastered), model.success[design.latent_groups(item)].tolist(), strict=True)
            ),
        }
        for item, (name, function) in enumerate(zip(model.items, design.item_functions, strict=True))
    ]
    content: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION if model.steps or model.levels else 1,
        "attributes": model.attributes,
        "hierarchy": [[model.attributes[place] for place in pair] for pair in design.hierarchy],
        "items": items,
        "profiles": dict(zip(labels(design.profiles), model.profile_probabilities.tolist(), strict=True)),
    }
    if steps := model.steps:
        content["steps"] = dict(zip(steps.items, steps.counts.tolist(), strict=True))
    if levels := model.levels:
        content["levels"] = {
            name: levels.level[levels.attribute == k].tolist() for k, name in enumerate(levels.attributes)
        }
    if model.sample:
        content["sample"] = dict(zip(("persons", "parameters"), model.sample, strict=True))
    if model.missing:
        content["missing"] = model.missing
    if draws := model.draws:
        content["draws"] = {
            "success": [
                dict(
                    zip(labels(function.mastered), draws.success[:, design.latent_groups(item)].T.tolist(), strict=True)
                )
                for item, function in enumerate(design.item_functions)
            ],
            "classes": dict(zip(labels(design.class_profiles), draws.classes.T.tolist(), strict=True)),
            "within_class": dict(zip(labels(design.profiles), draws.within_class.tolist(), strict=True)),
        }
    Path(path).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def load(path: str | PathLike[str]) -> Calibration:
    """Read a saved fit, to score new persons with it.

    Parameters
    ----------
    path : str or path
        A file that `Fit.save` wrote, in this release or an earlier one.

    Returns
    -------
    Calibration
        The estimates, which `score` takes in the place of a fit.

    Examples
    --------
    >>> fit.save(folder / "fit.json")
    >>> cdm.load(folder / "fit.json")
    Calibration(20 items, 3 attributes)
    """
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
    design = make_design(
        q, [item["model"] for item in items], hierarchy=check_hierarchy(content["hierarchy"], attributes)
    )
    success, prior = (
        _success(design, [item["success"] for item in items]),
        _values(content["profiles"], design.profiles),
    )
    if success.ndim != 1 or prior.ndim != 1:
        raise ValueError("its probabilities are not single numbers")
    _check_range(success, prior, 1e-6)
    model = Calibration(tuple(item["item"] for item in items), attributes, design, success, prior)
    if "steps" in content:
        model = replace(model, steps=_steps(dict(content["steps"]), model))
    if "levels" in content:
        model = replace(model, levels=_levels(dict(content["levels"]), model))
    if "missing" in content:
        if not 0 <= (missing := float(content["missing"])) < 1:
            raise ValueError("its share of missing responses is not between 0 and 1")
        model = replace(model, missing=missing)
    if "sample" in content:
        model = replace(model, sample=(int(content["sample"]["persons"]), int(content["sample"]["parameters"])))
    return replace(model, draws=_draws(design, content["draws"])) if "draws" in content else model


def _steps(counts: dict[str, Any], model: Calibration) -> Steps:
    steps = Steps(tuple(counts), _from_one(list(counts.values()), "steps"))
    if steps.names != model.items:
        raise ValueError("its steps do not go with its items")
    return steps


def _levels(asked: dict[str, Any], model: Calibration) -> Levels:
    each = [np.unique(_from_one(own, "levels")) for own in asked.values()]
    levels = Levels(tuple(asked), np.repeat(np.arange(len(each)), [len(own) for own in each]), np.concatenate(each))
    if levels.names != model.attributes or not set(levels.hierarchy) <= set(model.design.hierarchy):
        raise ValueError("its levels do not go with its attributes")
    return levels


def _from_one(values: Any, name: str) -> np.ndarray:
    if not values or not all(value in range(1, MAX_SCORE + 1) for value in values):
        raise ValueError(f"its {name} are not whole numbers from 1 to {MAX_SCORE}")
    return np.array(values, dtype=np.intp)


def _draws(design: Design, content: Any) -> Draws:
    success, classes = _success(design, content["success"]).T, _values(content["classes"], design.class_profiles).T
    within = _values(content["within_class"], design.profiles)
    if success.ndim != 2 or classes.ndim != 2 or not 0 < len(success) == len(classes):
        raise ValueError("its draws are not equally many")
    _check_range(success, classes, 1e-2)  # they are rounded
    if not ((within >= 0).all() and np.allclose(np.bincount(design.class_of, within), 1)):
        raise ValueError("its probabilities are out of range")
    return Draws(success, classes, within)


def _values(by_label: Any, rows: np.ndarray) -> np.ndarray:
    return np.array([by_label[label] for label in labels(rows)], dtype=float)


def _success(design: Design, items: Any) -> np.ndarray:
    return np.concatenate(
        [_values(own, function.mastered) for own, function in zip(items, design.item_functions, strict=True)]
    )


def _check_range(success: np.ndarray, prior: np.ndarray, tolerance: float) -> None:
    sums_to_one = (abs(prior.sum(axis=-1) - 1) < tolerance).all()
    if not (((success > 0) & (success < 1)).all() and (prior >= 0).all() and sums_to_one):
        raise ValueError("its probabilities are out of range")
