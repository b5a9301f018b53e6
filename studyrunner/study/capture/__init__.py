"""Turning the functions of a notebook or a script into an ordinary study's module and data files."""
