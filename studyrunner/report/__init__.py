"""Figures, and reports as self-contained HTML.

`studyrunner.report` names both this package and the function that writes a study's report. Python binds the name to
the package as soon as one of its modules is imported, so the package can be called as the function:
`studyrunner.report(name, output, by=None, alpha=0.05, db=None)`. `studyrunner.api.publishing.report` has its full help.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import studyrunner


class _CallablePackage(ModuleType):
    @property
    def __call__(self) -> Callable[..., Any]:
        return studyrunner.__getattr__("report")

    __wrapped__ = __call__  # where inspect.signature looks


sys.modules[__name__].__class__ = _CallablePackage
