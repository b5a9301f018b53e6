"""The outside data and reference values, read in place from the folder `shared` beside the checkout."""

from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared(*parts):
    path = SHARED.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"needs {Path('../shared', *parts)}, which is absent")
    return path


def dataset(name):
    """Responses (persons, items), the Q-matrix (items, attributes), and the group column or None."""
    q = pd.read_csv(shared("data", name, "q.csv"), index_col="item")
    table = pd.read_csv(shared("data", name, "responses.csv"))
    return table[q.index], q, table.get("group")


def reference(*parts, **options):
    return pd.read_csv(shared("reference", *parts), **options)
