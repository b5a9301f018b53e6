"""`fit` and what it gives: the result and its tables, saved fits, and the scoring of persons."""
