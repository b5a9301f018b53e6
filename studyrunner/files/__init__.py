"""Response files and Q-matrices in, tables out."""
