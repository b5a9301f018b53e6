"""The compiled layer: sums on plain arrays, with no checks. Each has a NumPy twin in the tests."""
