"""Simulation studies of cognitive diagnosis models, and the same tests for your own data."""

import lazy_loader

__version__ = "0.5.0"

# The functions of `api` load on first use, so that a program imports only what it calls.
_FUNCTIONS = {
    "api.running": ["new", "register", "run", "resume", "replay", "merge", "delete"],
    "api.archiving": ["archive", "verify"],
    "api.planning": ["plan"],
    "api.scoring": ["score_file", "pupil_pages"],
    "api.notebook": ["Study"],
    "api.reading": ["list_studies", "status", "summary", "compare", "results", "sql", "failures"],
    "api.publishing": ["report", "plot", "export"],
}
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_FUNCTIONS)
