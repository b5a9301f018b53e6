"""Simulated Q-matrices, profiles and responses."""
