"""A kernel's source, and what can be told from that alone."""
