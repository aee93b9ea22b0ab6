"""A matmul that applies your own function to each tile of the product before it is stored."""

from collections.abc import Callable

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl


@tt.kernel(autotune_effort="none")
def matmul_with_epilogue(
    a: Tensor, b: Tensor, residual: Tensor, epilogue: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    m, k = a.shape
    n = b.size(1)
    assert b.size(0) == k and residual.shape == (m, n), "the shapes do not fit together"
    out = a.new_empty([m, n])
    for rows, columns in hl.tile([m, n]):
        acc = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(k):
            acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
        out[rows, columns] = epilogue(acc, residual[rows, columns])
    return out


def squared_relu_plus(product: Tensor, residual: Tensor) -> Tensor:
    """Plain PyTorch: it works on a tile inside the kernel, and on whole tensors outside."""
    positive = torch.relu(product)
    return positive * positive + residual


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b, residual = torch.randn(3, 512, 512, device=device, dtype=torch.bfloat16) / 4
    got = matmul_with_epilogue(a, b, residual, squared_relu_plus)
    want = squared_relu_plus(a.float() @ b.float(), residual)
    torch.testing.assert_close(got.float(), want, rtol=1e-2, atol=1e-3)
    print("matmul_with_epilogue matches PyTorch")


if __name__ == "__main__":
    main()
