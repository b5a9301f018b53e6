"""What a result depends on: the code that ran, and the files and variables that it read."""
