"""One replication: its random streams, its data, its analyses, and the packet of their results."""
