"""Estimation and testing of cognitive diagnosis models: arrays or data frames in, result dataclasses out.

`__init__.pyi` lists the public names. They load on first use, so that a program pays only for what it calls.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
