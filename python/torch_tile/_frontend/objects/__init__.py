"""The user's Python objects: their structure, what code can reach, and guards on it."""
