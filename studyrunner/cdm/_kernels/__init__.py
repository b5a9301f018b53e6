"""The compiled layer: sums on plain arrays, with no checks. Tests hold them to NumPy or to outside values."""
