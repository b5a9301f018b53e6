"""Growth: the same pupils on two or more occasions."""
