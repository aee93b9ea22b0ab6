"""What the tests of the Pallas and Tile IR backends share."""

import pytest
import torch

from op_samples import reference_of
from op_testing import check, noise, whole
from torch_tile import ops
from torch_tile.autotuner._problem import Problem


def _heads(device, dtype, queries, keys):
    shapes = [2, 4, queries, 64], [2, 2, keys, 64], [2, 2, keys, 64]
    return [noise(shape, device, dtype, seed=i) for i, shape in enumerate(shapes)]


def _arguments(name, device, dtype):
    def make(*shape, seed=0):
        return noise(shape, device, dtype, seed=seed)

    return {
        "add": lambda: [make(37, 131), make(131)],
        "swiglu": lambda: [make(37, 131), make(37, 131, seed=1)],
        "softmax": lambda: [make(19, 257)],
        "rms_norm": lambda: [make(19, 257), make(257)],
        "layer_norm": lambda: [make(19, 257), make(257), make(257, seed=1)],
        "cross_entropy": lambda: [
            make(19, 1031),
            whole(device, 19, low=0, high=1031, dtype=torch.int64).index_fill(
                0, torch.tensor(3, device=device), -100
            ),
        ],
        "matmul": lambda: [make(2, 531, 523), make(2, 523, 67)],
        "linear": lambda: [make(67, 131), make(45, 131), make(45), "gelu_tanh"],
        "attention": lambda: [*_heads(device, dtype, 531, 531), True],
        "attention-decoding": lambda: _heads(device, dtype, 1, 531),
    }[name]()


OPERATORS = "add swiglu softmax rms_norm layer_norm cross_entropy matmul linear attention".split()

each_operator = pytest.mark.parametrize("name", [*OPERATORS, "attention-decoding"])
each_dtype = pytest.mark.parametrize(
    "dtype",
    [torch.bfloat16, *(pytest.param(x, marks=pytest.mark.full) for x in (torch.half, torch.float))],
    ids=str,
)


def searched_sizes(name, backend, *shapes):
    """The block sizes of each config that a search of the operator may try. All must print."""
    kernel, args = (
        getattr(ops, name),
        tuple(torch.empty(x, device="meta").bfloat16() for x in shapes),
    )
    bound = kernel.bind(args)
    target = bound._trace(None, backend, None).backend
    configs = Problem(kernel, args, target, [], kernel.settings).ranking(40)
    assert len({bound.to_code(config, backend=backend) for config in configs}) > 10
    return [config.block_sizes for config in configs]


def check_operator(name, device, dtype):
    """At sizes that no block size divides."""
    operator = name.partition("-")[0]
    getattr(ops, operator).reset()
    check(
        getattr(torch.ops.tile, operator),
        reference_of(operator),
        *_arguments(name, device, dtype),
        rounds_terms=operator == "attention",
    )
