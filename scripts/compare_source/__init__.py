"""Prints the generated source of the library and the examples, and compares it with a commit's."""
