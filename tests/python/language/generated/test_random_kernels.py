"""Seeded random kernels against PyTorch on whole tensors.

`--kernels=5000 --first-seed=0 -n 16` is the long run; `--kernels=1 --first-seed=N` repeats one.
"""

import pytest
import torch

import torch_tile as tt
from random_calls import run
from random_kernels import RandomKernel
from random_mistakes import MistakenKernel

# Of an inexact function, in units of the dtype's epsilon.
TOLERANCE = 8


def test_random_kernel(device, mode, kernel_seed, tmp_path):
    case = RandomKernel(kernel_seed)
    memories = memories_of(case, kernel_seed, device)
    run(case, memories, mode, tmp_path)
    check(case, memories)


@pytest.mark.modes("cpu", "ref", "sim")  # On a card, a bad index ends the context.
def test_random_kernel_with_a_mistake(device, mode, kernel_seed, tmp_path, record_property):
    case = MistakenKernel(kernel_seed)
    memories = memories_of(case, kernel_seed, device)
    try:
        run(case, memories, mode, tmp_path)
    except tt.exc.IndexOutOfBounds as error:
        record_property("refused", True)
        assert not case.is_valid
        assert "for dimension" in str(error)  # Else the simulator has seen a stray access.
        for name, view in case.program.views.items():
            outside = torch.ones_like(view.memory, dtype=torch.bool)
            outside[view.over(torch.arange(len(outside))).flatten()] = False
            torch.testing.assert_close(
                memories[name][outside], view.memory[outside], rtol=0, atol=0, equal_nan=True
            )
    else:
        check(case, memories)


def memories_of(case, seed, device):
    print(f"--first-seed={seed} --kernels=1\n\n{case}")
    return {name: view.memory.to(device, copy=True) for name, view in case.program.views.items()}


def check(case, memories):
    units = TOLERANCE * (4 if max(case.sizes.values()) > 1000 else 1)  # A long sum strays further.
    for name, memory in memories.items():
        tolerance = units * torch.finfo(memory.dtype).eps if name in case.inexact else 0
        torch.testing.assert_close(
            memory.cpu(),
            case.expected_memory(name),
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            msg=lambda message: f"{name}: {message}",
        )
