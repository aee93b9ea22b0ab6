"""What the tests of the GPU passes share."""

import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import meta, whole


def small_numbers(*shape, device, seed=0, dtype=torch.float16):
    return whole(device, *shape, low=-2, high=3, dtype=dtype, seed=seed)


def assert_exact_after_cast(got, want):
    torch.testing.assert_close(got, want.to(got.dtype), rtol=0, atol=0)


def product(a, b):
    out = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(a.size(1)):
            acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
        out[rows, columns] = acc
    return out


def two_layers(x, first, second):
    out = torch.empty([x.size(0), second.size(1)], dtype=torch.float32, device=x.device)
    for rows in hl.tile(x.size(0)):
        inputs = x[rows, :]
        acc = hl.zeros([rows, second.size(1)])
        for hidden in hl.tile(first.size(1)):
            active = torch.relu(hl.dot(inputs, first[:, hidden]) + 1.0)
            acc = hl.dot(active.to(x.dtype), second[hidden, :], acc=acc)
        out[rows, :] = acc
    return out


def cuda_kernel(bound, arch="sm_90a"):
    """The first kernel's source, without the prelude."""
    return bound.to_code(backend="cuda", arch=arch).split("\nKERNEL(")[1]


def run(function, *arguments, uses, static_shapes=True, **config):
    """Calls the kernel, once its source is seen to have `uses`, or to lack it after "no "."""
    kernel = tt.kernel(function, config=tt.Config(**config), static_shapes=static_shapes)
    code = cuda_kernel(kernel.bind(arguments))
    assert (uses.removeprefix("no ") in code) != uses.startswith("no ")
    return kernel(*arguments)


def softmax(x, out):
    for rows in hl.tile(x.size(0)):
        out[rows, :] = torch.softmax(x[rows, :], -1)


def meta_bf16(*shape, dtype=torch.bfloat16):
    return meta(*shape, dtype=dtype)


def checked_product(a, b, flags):
    """Asserts before, in and after the loop of dots."""
    out = a.new_empty([a.size(0), b.size(1)])
    for rows, columns in hl.tile(out.shape):
        hl.device_assert(flags[0] == 0, "before the dots")
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(a.size(1)):
            hl.device_assert(flags[inner.id + 1] == 0, "among the dots")
            acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
        hl.device_assert(acc == acc, "after the dots")
        out[rows, columns] = acc
    return out
