"""Simulated profiles and responses."""
