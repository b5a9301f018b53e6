"""A study: its definition and code, its conditions and random streams, and how replications are computed."""
