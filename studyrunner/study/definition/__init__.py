"""A study's file: reading it, checking it, and finding the files that it names."""
