"""The file of each item's model, which `reduce --save` writes and `--item-models` reads."""

from pathlib import Path
from typing import TYPE_CHECKING

from studyrunner.cli.output import note
from studyrunner.errors import UserError
from studyrunner.phrases import listed

if TYPE_CHECKING:
    from studyrunner.cdm.data import Data

COLUMNS = ("item", "model")
SUFFIXES = (".csv", ".xlsx", ".parquet")


def read_item_models(path: Path, data: "Data") -> list[tuple[str, str]]:
    """Pairs of an item or step of the `data` and its model. The file may be that of a longer or a shorter test."""
    from studyrunner.cdm.frames import key, repeats
    from studyrunner.cdm.models.items import model_name
    from studyrunner.files.formats import read_table
    from studyrunner.files.layout import Hints

    table = read_table(path, Hints(COLUMNS))
    if not set(COLUMNS) <= set(table.keys):
        raise UserError(f"{path} needs the columns item and model. Head them so, or write the file with reduce --save.")
    items, models = (table.column(table.keys.index(name)).tolist() for name in COLUMNS)
    if repeated := repeats(items):
        raise UserError(f"{path} has more than one row for {listed(repeated)}. Keep one.")
    names = (*data.items, *(data.steps.items if data.steps else ()))
    # In a CSV file, a name that a spreadsheet would run as a formula was written after an apostrophe.
    known = {key(prefix + name): name for prefix in ("'", "") for name in names}
    chosen = {}
    for item, model in zip(items, models, strict=True):
        if key(item) in known:
            try:
                chosen[known[key(item)]] = model_name(model)
            except UserError as error:
                raise UserError(f"{path}, item {item}: {error}") from None
    if not chosen:
        raise UserError(f"{path} has none of the items ({listed(data.items, 3)}). Name them as the Q-matrix does.")
    if others := [item for item in items if key(item) not in known]:
        note(f"{path} also names {listed(others)}, which this analysis does not have.")
    wholes = [data.steps.items[item] for item in data.steps.item] if data.steps else data.items
    if rest := [step for step, whole in zip(data.items, wholes, strict=True) if not {step, whole} & chosen.keys()]:
        note(f"{path} has no row for {listed(rest)}, so the command's own model applies there.")
    return list(chosen.items())
