"""Kernels from other fields, written as a user would write them, with no care for this compiler."""
