"""Backward passes that the compiler derives from a traced call."""
