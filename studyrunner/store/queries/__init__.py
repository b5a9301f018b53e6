"""Reading a stored study: its progress, its results and its performance measures."""
