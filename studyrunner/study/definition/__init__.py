"""A study's file: reading it, checking it, and finding the functions that it names."""
