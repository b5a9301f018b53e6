"""Simulation studies of cognitive diagnosis models, and the same tests for your own data."""

import importlib
from typing import Any

__version__ = "0.3.0"

__all__ = [
    *("new", "register", "run", "resume", "replay", "delete"),
    *("list_studies", "status", "summary", "compare", "results", "sql", "failures"),
]


def __getattr__(name: str) -> Any:
    """The functions of `api`, loaded on first use so that a command that needs no pandas imports none."""
    if name in __all__:
        return getattr(importlib.import_module("studyrunner.api"), name)
    raise AttributeError(f"module 'studyrunner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
