"""Paths of the GPU backend that only large or unusual tiles reach, from IR text."""

import pytest
import torch

from kernel_testing import run_ir

pytestmark = pytest.mark.modes("sim", "cuda")


@pytest.mark.parametrize("length", [96, 65536])
def test_a_pick_reverses_a_tile_of_any_size(device, length):
    x = torch.arange(length, dtype=torch.float32, device=device)
    out = torch.empty_like(x)
    text = f"""kernel @reverse {{
      %px = param {{alias=0, align=16}} : ptr<f32>
      %py = param {{alias=1, align=16}} : ptr<f32>
      %x = tensor %px, {length}, 1 : tensor<f32>
      %y = tensor %py, {length}, 1 : tensor<f32>
      grid 1 {{ ^(%i: i32)
        %v = load %x, 0, {length} {{dims=[0]}} : f32[{length}]
        %lanes = iota : i32[{length}]
        %mirror = sub {length - 1}, %lanes : i32[{length}]
        %w = pick %v, %mirror : f32[{length}]
        store %y, %w, 0, {length} {{dims=[0]}}
      }}
    }}"""
    run_ir(text, [x, out])
    assert torch.equal(out, x.flip(0))
