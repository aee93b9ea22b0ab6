"""The user's Python objects: their structure, which of them code can reach, and their state."""
