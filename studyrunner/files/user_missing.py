"""The note that counts an SPSS or Stata file's own missing values, which may be omissions and not absences."""

import shlex
from collections import Counter
from collections.abc import Iterable

import numpy as np

from studyrunner.files.table import FileTable, UserMissing, is_among
from studyrunner.phrases import listed


def user_missing_notes(table: FileTable, places: Iterable[int]) -> list[str]:
    """How often each such value stands in those columns, and whether it was read as missing or as wrong."""
    missing: Counter[tuple[str, str]] = Counter()
    wrong: Counter[tuple[str, str]] = Counter()
    for column in (table.values[place] for place in places):
        for number, cell in enumerate(column.values):
            if type(cell) is UserMissing:
                counts = wrong if is_among(cell, table.wrong) else missing
                counts[cell.word, cell.code] += int(np.count_nonzero(column.codes == number))
    notes = []
    if missing := +missing:
        word, code = next((pair for pair in missing if "omit" in pair[0].lower()), ("", "CODE"))
        notes.append(
            f"{table.source} declares these answers missing: {_counts(missing)}. "
            f"To count one as wrong, give its code or its label (--wrong {shlex.quote(word or code)})."
        )
    if wrong := +wrong:
        notes.append(f"{table.source}: these answers were counted as wrong: {_counts(wrong)}.")
    return notes


def _counts(counts: Counter[tuple[str, str]]) -> str:
    return listed(
        (f"{count:,} {word or 'unlabelled'} (code {code})" for (word, code), count in counts.most_common()), 12
    )
