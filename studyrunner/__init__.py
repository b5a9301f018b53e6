"""Simulation studies of cognitive diagnosis models, and the same tests for your own data."""

__version__ = "0.1.0"
