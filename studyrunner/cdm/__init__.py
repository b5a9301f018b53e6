"""Estimation and testing of cognitive diagnosis models: arrays or data frames in, result dataclasses out.

Names load on first use, so that a program pays only for what it calls.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from studyrunner.cdm.classification.agreement import agreement as agreement
    from studyrunner.cdm.classification.nonparametric import classify as classify
    from studyrunner.cdm.differential import dif as dif
    from studyrunner.cdm.fitting.fit import fit as fit
    from studyrunner.cdm.fitting.result import Fit as Fit
    from studyrunner.cdm.fitting.saved import load as load
    from studyrunner.cdm.fitting.scoring import score as score
    from studyrunner.cdm.itemfit import item_fit as item_fit
    from studyrunner.cdm.modelfit.comparison import compare_models as compare_models
    from studyrunner.cdm.modelfit.margins import model_fit as model_fit
    from studyrunner.cdm.modelfit.reduction import reduce_items as reduce_items
    from studyrunner.cdm.qmatrix import qcheck as qcheck
    from studyrunner.cdm.simulation.fitted import simulate_from as simulate_from
    from studyrunner.cdm.simulation.misspecification import misspecify as misspecify
    from studyrunner.cdm.simulation.profiles import draw_profiles as draw_profiles
    from studyrunner.cdm.simulation.q_matrices import draw_q as draw_q
    from studyrunner.cdm.simulation.responses import draw_responses as draw_responses
    from studyrunner.cdm.simulation.responses import simulate as simulate
    from studyrunner.cdm.simulation.responses import success_table as success_table

_MODULES = {
    "classification.agreement": ["agreement"],
    "classification.nonparametric": ["classify"],
    "modelfit.comparison": ["compare_models"],
    "differential": ["dif"],
    "fitting.result": ["Fit"],
    "fitting.fit": ["fit"],
    "itemfit": ["item_fit"],
    "modelfit.margins": ["model_fit"],
    "qmatrix": ["qcheck"],
    "modelfit.reduction": ["reduce_items"],
    "fitting.saved": ["load"],
    "fitting.scoring": ["score"],
    "simulation.fitted": ["simulate_from"],
    "simulation.misspecification": ["misspecify"],
    "simulation.profiles": ["draw_profiles"],
    "simulation.q_matrices": ["draw_q"],
    "simulation.responses": ["draw_responses", "simulate", "success_table"],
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
