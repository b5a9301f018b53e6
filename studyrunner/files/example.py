"""An example data set with known faults, to try the analyses on."""

from itertools import combinations, cycle, islice
from pathlib import Path

import numpy as np

from studyrunner import cdm
from studyrunner.cdm.data import MISSING
from studyrunner.errors import UserError
from studyrunner.tables import formats
from studyrunner.tables.write import write_text

CORRELATION = 0.4
DIF_SLIP = 0.2  # added to the slip of an item with DIF


def make(
    persons: int, items: int, attributes: int, groups: int, dif: int, misfit: int, missing: float, model: str, seed: int
) -> dict[str, str]:
    """The text of each file, by its name."""
    if items < attributes:
        raise UserError(f"{attributes} attributes need at least as many items. Raise --items.")
    rng = np.random.default_rng(seed)
    q = _q_matrix(items, attributes)
    true_q = q.copy()
    # Faults go to the later items, so that each attribute keeps sound items of its own.
    later = range(items - 1, attributes - 1, -1)
    misfitting = [item for item in later if not q[item].all()][:misfit]
    others = [item for item in later if item not in misfitting]
    if len(misfitting) < misfit or len(others) < dif:
        raise UserError("There are too few items or attributes for these faults. Lower --dif and --misfit.")
    for item in misfitting:
        true_q[item, rng.choice(np.flatnonzero(~q[item]))] = True
    shift = DIF_SLIP * np.isin(range(items), rng.choice(others, dif, replace=False))
    guess, slip = rng.uniform(0.1, 0.25, (2, items)).round(3)

    profiles = cdm.draw_profiles(persons, attributes, correlation=CORRELATION, rng=rng)
    group = np.arange(persons) * groups // persons
    responses = np.empty((persons, items), dtype=np.int8)
    for number in range(groups):
        success = cdm.success_table(true_q, guess, slip + shift * bool(number), model=model.lower(), rng=seed + 1)
        responses[group == number] = cdm.draw_responses(profiles[group == number], success, rng=rng)
    blank = np.array([rng.random(persons) < missing for _ in range(items)])
    responses[blank.T] = MISSING

    item_names = [f"item{number:0{len(str(items))}}" for number in range(1, items + 1)]
    names = [f"A{number}" for number in range(1, attributes + 1)]
    ids = [f"{number:0{len(str(persons))}}" for number in range(1, persons + 1)]
    levels = ["reference", "focal"] if groups == 2 else ["reference", *(f"focal{n}" for n in range(1, groups))]
    truth = {
        "item": item_names,
        "guess": guess,
        "slip": slip,
        "focal_slip": (slip + shift).round(3),
        "omitted_attribute": [names[row.argmax()] if row.any() else None for row in true_q & ~q],
    }
    answers = dict(zip(item_names, np.ma.masked_equal(responses, MISSING).T, strict=True))
    tables = {
        "responses.csv": {"id": ids, "group": np.array(levels)[group].tolist(), **answers},
        "q.csv": {"item": item_names, **dict(zip(names, q.T.astype(int), strict=True))},
        "true_items.csv": truth,
        "true_profiles.csv": {"id": ids, **dict(zip(names, profiles.T.astype(int), strict=True))},
    }
    return {name: b"".join(formats.csv(table)).decode() for name, table in tables.items()}


def _q_matrix(items: int, attributes: int) -> np.ndarray:
    """Each attribute alone twice, then the pairs and the triples, and so on again."""
    rows = [own for size in (1, 1, 2, 3) for own in combinations(range(attributes), size)]
    return np.array([np.isin(range(attributes), own) for own in islice(cycle(rows), items)])


def write(folder: Path, made: dict[str, str]) -> None:
    """The names are ones that real data have too, so a file with other content is never replaced."""
    texts = {folder / name: text for name, text in made.items()}
    try:
        for path, text in texts.items():
            if path.exists() and path.read_bytes().splitlines() != text.encode().splitlines():
                raise UserError(f"{path} exists and holds other data. Choose another folder, or delete the file.")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write in the folder {folder}: {error.strerror}. Choose another.") from None
    for path, text in texts.items():
        write_text(path, text)
