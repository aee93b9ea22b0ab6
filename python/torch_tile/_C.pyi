from typing import Any

# The extension module, from csrc/bindings.
def __getattr__(name: str) -> Any: ...
