"""Whether a study, as it now is, may add to what is stored under its name."""
