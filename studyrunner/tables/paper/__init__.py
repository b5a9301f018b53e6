"""A table as a journal prints it: spanning headings, values with their errors in parentheses, a caption and a note.

`layout` says what such a table holds. `latex`, `word` and `html` each set it in one format, and `table` is what users
get, which shows itself in a notebook and writes any of them.
"""
