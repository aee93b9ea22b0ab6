"""Plumbing that knows nothing of kernels: files, threads, limits, text and timing."""
