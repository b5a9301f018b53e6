"""The SQL of a study's views and of `summary`, written once for SQLite and Postgres.

A query is a chain of named steps (common table expressions). Whatever chooses rows, or computes on one row, is a
SQLAlchemy expression. The steps that sum and join are SQL text, since their speed rests on an order of joins that
SQLAlchemy cannot state, and building their hundreds of columns as expressions would slow every summary.
"""
