"""What host and device code compute with in a trace, and the guards on what it has assumed."""
