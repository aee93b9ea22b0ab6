"""Calls a random kernel."""

import runpy

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl


def run(case, memories, mode, folder):
    path = folder / "kernel.py"
    path.write_text(case.source())
    kernel = tt.kernel(
        runpy.run_path(str(path), {"torch": torch, "hl": hl})["kernel"],
        config=case.config and tt.Config(**case.config),
        static_shapes=case.static_shapes,
    )
    tensors = [view.over(memories[name]) for name, view in case.program.views.items()]
    sizes = torch.empty([], device=tensors[0].device).expand(*case.sizes.values())
    try:
        kernel(sizes, *tensors, *case.scalars.values())
    except tt.exc.InvalidConfig as error:
        is_too_large = "shared memory" in str(error) or "too large for" in str(error)
        if not (case.config and mode in ("sim", "cuda") and is_too_large):
            raise
        pytest.skip("the config's tiles do not fit the GPU")
