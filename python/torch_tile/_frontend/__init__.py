"""Reads a kernel: its syntax, the Python objects that it reaches, and its host and device code."""
