"""Classifying persons without a fitted model, and comparing two classifications."""
