"""Serves a kernel's calls: replays a plan, traces a new one, or runs the host code in Python."""
