"""Figures, and reports as self-contained HTML."""
