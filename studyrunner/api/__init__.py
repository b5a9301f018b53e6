"""Running and reading studies from Python. Each function does what the command of its name does.

`db` is a path or a URL, by default $STUDYRUNNER_DB or else studyrunner.db. `where` maps a column to a value, or to a
list of values of which any will do.
"""
