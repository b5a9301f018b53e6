"""Joining the databases of shards, and copying one study into a database of its own."""
