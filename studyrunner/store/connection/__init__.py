"""Opening a database of either kind, holding a study in it, and keeping its schema up to date."""
