"""Tables out, each format written once."""
