"""Compiles a traced loop for a device: natively, or through source for another compiler."""
