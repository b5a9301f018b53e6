"""Printable pages for pupils and classes: `wording` puts scores into plain words, and `pages` writes them."""
