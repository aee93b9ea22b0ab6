"""Where the pickles of earlier releases look for these classes."""

from .._runtime.hooks import Collection, Hooks

__all__ = ["Collection", "Hooks"]
