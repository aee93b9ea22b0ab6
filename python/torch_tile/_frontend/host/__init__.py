"""Traces the host code of a kernel into launch plans."""
