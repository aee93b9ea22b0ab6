"""Makes the ranks of a distributed job take one config, so that they round alike."""

from __future__ import annotations

from collections.abc import Callable

import torch.distributed as dist

from .._config import Config
from .._settings import log


def agree(key: str, decide: Callable[[], Config]) -> Config:
    """The first decision to reach the job's store stands. No rank ever waits for another.

    `key` is equal in processes that make the same call.
    """
    if not (dist.is_available() and dist.is_initialized()):
        return decide()
    store, name = dist.distributed_c10d._get_default_store(), f"torch_tile/config/{key}"
    settled = _from_store(lambda: store.get(name) if store.check([name]) else None)
    if settled is None:
        own = decide()
        settled = _from_store(lambda: store.compare_set(name, "", own.to_json()))
        if settled is None:
            return own
    return Config.from_json(settled.decode())


def _from_store(ask: Callable[[], bytes | None]) -> bytes | None:
    try:
        return ask()
    except RuntimeError as error:  # Its host has left, or the group is a fake one.
        log.debug("the ranks cannot agree on a config: %s", error)
        return None
