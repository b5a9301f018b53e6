"""One file from which a stranger can check a study: writing it, and recomputing its results."""
