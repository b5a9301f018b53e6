"""The SQL of a study's two views and of `summary`, written once for SQLite and Postgres."""
