"""Tables out, each format written once.

A table is a data frame or a dict of columns, or an iterator of either if it is too long to hold. `columns` turns any
of these into `Column`s. Formats for programs (CSV, JSON, Parquet, Excel) take their values as they are. Formats for
people (the terminal, Markdown, LaTeX and the tables of a report) take them from `readable`, which rounds them.
"""
