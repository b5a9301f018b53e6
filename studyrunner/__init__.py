"""Simulation studies of cognitive diagnosis models, and the same tests for your own data."""

import importlib
from typing import Any

__version__ = "0.3.0"

_MODULES = {
    "running": ["new", "register", "run", "resume", "replay", "delete"],
    "reading": ["list_studies", "status", "summary", "compare", "results", "sql", "failures"],
    "publishing": ["report", "plot", "export"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    """The functions of `api`, loaded on first use so that a program imports only what it calls."""
    if name in __all__:
        return getattr(importlib.import_module(f"studyrunner.api.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'studyrunner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
