"""What the coordinator writes, and what it reads in order to write."""
