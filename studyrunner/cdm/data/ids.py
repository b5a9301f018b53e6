"""The ids that tell persons apart."""

from collections.abc import Collection

import numpy as np

from studyrunner.cdm.data import cells
from studyrunner.cdm.data.hashing import factorize_bytes
from studyrunner.cdm.data.qmatrix import QMatrix
from studyrunner.cdm.data.table import Table

ID_COLUMNS = ("id", "person", "person_id", "student", "student_id", "idstud", "examinee", "subject", "respondent")


def id_column(table: Table, q: QMatrix, group_place: int | None, missing: Collection[float | str]) -> int | None:
    """A column with a usual name for ids, or else a first column that is no item and never repeats."""
    named_here_only = table.names and not q.items
    if table.only_items or (table.shape[1] <= len(q.values) and not named_here_only):
        return None
    items = {cells.key(item) for item in q.items or ()}
    if (place := table.first([name for name in ID_COLUMNS if name not in items])) is not None:
        return place
    if table.index is not None or group_place == 0 or (table.names and table.keys[0] in items):
        return None
    start = table.column(0)[:1000].tolist()
    return 0 if len(set(start)) == len(start) > 3 and not table.is_binary(0, missing) else None


def check_ids(values: np.ndarray, source: str, notes: list[str]) -> np.ndarray:
    """The ids as text, with a note if any is repeated."""
    if values.dtype.kind in "iu":
        ids, distinct = values.astype(str), 1 + int(np.count_nonzero(np.diff(np.sort(values))))
    elif values.dtype.kind == "S":
        ids = cells.labels(values)
        distinct = len(factorize_bytes(values)[0]) if ids.dtype.kind == "U" else len(set(ids))
    else:
        texts = [value.strip() if type(value) is str else cells.label(value) for value in values.tolist()]
        ids, distinct = np.array(texts, dtype=object), len(set(texts))
    if distinct < len(ids):
        repeated = cells.counted(len(ids) - distinct, "row")
        notes.append(f"{source}: an earlier id is repeated in {repeated}. Each row counts as a person.")
    return ids
