"""Estimation and testing of cognitive diagnosis models: arrays or data frames in, result dataclasses out.

Names load on first use, so that a program pays only for what it calls.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from studyrunner.cdm.comparison import compare_models as compare_models
    from studyrunner.cdm.differential import dif as dif
    from studyrunner.cdm.fitted import Fit as Fit
    from studyrunner.cdm.fitting import fit as fit
    from studyrunner.cdm.itemfit import item_fit as item_fit
    from studyrunner.cdm.margins import model_fit as model_fit
    from studyrunner.cdm.qmatrix import qcheck as qcheck
    from studyrunner.cdm.reduction import reduce_items as reduce_items
    from studyrunner.cdm.saved import load as load
    from studyrunner.cdm.scoring import score as score
    from studyrunner.cdm.simulation import draw_profiles as draw_profiles
    from studyrunner.cdm.simulation import draw_responses as draw_responses
    from studyrunner.cdm.simulation import simulate as simulate
    from studyrunner.cdm.simulation import success_table as success_table

_MODULES = {
    "comparison": ["compare_models"],
    "differential": ["dif"],
    "fitted": ["Fit"],
    "fitting": ["fit"],
    "itemfit": ["item_fit"],
    "margins": ["model_fit"],
    "qmatrix": ["qcheck"],
    "reduction": ["reduce_items"],
    "saved": ["load"],
    "scoring": ["score"],
    "simulation": ["draw_profiles", "draw_responses", "simulate", "success_table"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
