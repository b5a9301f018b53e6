"""The libraries of the less common file formats."""

import importlib
from types import ModuleType

from studyrunner.errors import UserError


def library(name: str, purpose: object) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        package = name.partition(".")[0]
        raise UserError(f"{purpose} needs the package {package}. Install it: pip install {package}") from None
