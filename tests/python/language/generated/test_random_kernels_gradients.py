"""The gradients of seeded random kernels, against PyTorch's in float64 on whole tensors.

`--kernels=3000 --first-seed=0 -n 16` is the long run; `--kernels=1 --first-seed=N` repeats one.
"""

import pytest
import torch

from random_calls import run
from random_gradients import differentiable_kernel
from torch_tile.exc import UnsupportedOperation


def test_random_kernels_gradients(device, mode, kernel_seed, tmp_path):
    case = differentiable_kernel(kernel_seed)
    print(f"--first-seed={kernel_seed} --kernels=1\n\n{case}")
    leaves = case.leaves(device)
    memories = {name: x.clone() if name.startswith("out") else x for name, x in leaves.items()}
    run(case, memories, mode, tmp_path)
    try:
        gradients = case.gradients(leaves, memories)
    except UnsupportedOperation as error:
        if "whose length only the device knows" not in str(error):
            raise
        pytest.skip("a `while` overwrites what its gradient needs")
    for name, gradient in gradients.items():
        torch.testing.assert_close(
            gradient.cpu().double(),
            case.expected[name],
            rtol=0,
            atol=case.tolerances[name],
            msg=lambda message: f"the gradient of {name}: {message}",
        )
