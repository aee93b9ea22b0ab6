"""The rows of the GPU and CPU suites."""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import torch_tile.ops  # noqa: F401
from examples.alibi_attention import alibi_attention, alibi_bias, alibi_slopes
from examples.matmul_epilogue import matmul_with_epilogue, squared_relu_plus

ops = torch.ops.tile


@dataclass
class Case:
    """Both functions take `inputs`. With no `flops`, the row is bound by memory."""

    ours: Callable[..., Tensor]
    eager: Callable[..., Tensor]
    inputs: list[Tensor]
    flops: float = 0
    context: Callable[[], AbstractContextManager[object]] = nullcontext


class Cases:
    """Makes cases on one device, in one dtype."""

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self.device = device
        self.noise = functools.partial(torch.randn, device=device, dtype=dtype)

    def add(self, n: int) -> Case:
        return Case(ops.add, torch.add, [self.noise(n), self.noise(n)])

    def swiglu(self, m: int, n: int) -> Case:
        return Case(ops.swiglu, lambda g, u: F.silu(g) * u, [self.noise(m, n), self.noise(m, n)])

    def softmax(self, m: int, n: int) -> Case:
        return Case(ops.softmax, lambda x: x.softmax(-1), [self.noise(m, n)])

    def rms_norm(self, m: int, n: int) -> Case:
        inputs = [self.noise(m, n), self.noise(n)]
        return Case(ops.rms_norm, lambda x, w: F.rms_norm(x, [n], w, 1e-6), inputs)

    def layer_norm(self, m: int, n: int) -> Case:
        inputs = [self.noise(m, n), self.noise(n), self.noise(n)]
        return Case(ops.layer_norm, lambda x, w, b: F.layer_norm(x, [n], w, b), inputs)

    def cross_entropy(self, m: int, n: int) -> Case:
        labels = torch.randint(n, [m], device=self.device)
        return Case(ops.cross_entropy, F.cross_entropy, [self.noise(m, n), labels])

    def rope(self, *shape: int) -> Case:
        def eager(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
            low, high = x.chunk(2, -1)
            return x * cos + torch.cat([-high, low], -1) * sin

        angles = self.noise(shape[-2:])
        return Case(ops.rope, eager, [self.noise(shape), angles.cos(), angles.sin()])

    def matmul(self, m: int, n: int, k: int) -> Case:
        return Case(ops.matmul, torch.mm, [self.noise(m, k), self.noise(k, n)], 2 * m * n * k)

    def linear(self, m: int, n: int, k: int) -> Case:
        flops = 2 * m * n * k if m > 16 else 0
        return Case(ops.linear, F.linear, [self.noise(m, k), self.noise(n, k)], flops)

    def linear_bias_gelu(self, m: int, n: int, k: int) -> Case:
        return Case(
            lambda x, w, b: ops.linear(x, w, b, "gelu_tanh"),
            lambda x, w, b: F.gelu(F.linear(x, w, b), approximate="tanh"),
            [self.noise(m, k), self.noise(n, k) * k**-0.5, self.noise(n)],
            2 * m * n * k,
        )

    def user_epilogue(self, m: int, n: int, k: int) -> Case:
        return Case(
            lambda a, b, residual: matmul_with_epilogue(a, b, residual, squared_relu_plus),
            lambda a, b, residual: squared_relu_plus(a @ b, residual),
            [self.noise(m, k), self.noise(k, n) * k**-0.5, self.noise(m, n)],
            2 * m * n * k,
        )

    def attention(self, *shape: int, causal: bool = False) -> Case:
        return Case(
            lambda q, k, v: ops.attention(q, k, v, causal),
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
            [self.noise(shape) for _ in range(3)],
            4 * math.prod(shape) * shape[2] / (2 if causal else 1),
            _cudnn_attention if self.device == "cuda" else nullcontext,
        )

    def attention_causal(self, *shape: int) -> Case:
        return self.attention(*shape, causal=True)

    def user_alibi(self, *shape: int) -> Case:
        """PyTorch reads the bias from a matrix, which is made beforehand and not timed."""
        case = self.attention_causal(*shape)
        slopes = alibi_slopes(shape[1], self.device)
        bias = alibi_bias(slopes, shape[2]).to(case.inputs[0].dtype)[None]
        return Case(
            lambda q, k, v: alibi_attention(q, k, v, slopes),
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, attn_mask=bias),
            case.inputs,
            case.flops,
        )


def _cudnn_attention() -> AbstractContextManager[object]:
    return sdpa_kernel(SDPBackend.CUDNN_ATTENTION)


@dataclass
class Row:
    make: Callable[..., Case]
    sizes: tuple[int, ...]
    dtype: torch.dtype | None = None  # Where it is not that of the suite.

    @property
    def name(self) -> str:
        suffix = "" if self.dtype is None else f" {str(self.dtype).removeprefix('torch.')}"
        return f"{self.make.__name__} {'x'.join(map(str, self.sizes))}{suffix}"

    def case(self, device: str) -> Case:
        torch.manual_seed(0)
        return self.make(Cases(device, self.dtype or DTYPES[device]), *self.sizes)


DTYPES = {"cuda": torch.bfloat16, "cpu": torch.float32}

# Products are m x n x k, and attention is batch x heads x length x dim.
SUITES = {
    "cuda": [
        Row(Cases.add, (2**26,)),
        Row(Cases.swiglu, (4096, 14336)),
        Row(Cases.softmax, (65536, 1024)),
        Row(Cases.softmax, (8192, 8192)),
        Row(Cases.softmax, (2048, 32768)),
        Row(Cases.softmax, (512, 131072)),
        Row(Cases.softmax, (2048, 50257)),
        Row(Cases.rms_norm, (16384, 4096)),
        Row(Cases.rms_norm, (8192, 7168)),
        Row(Cases.layer_norm, (16384, 4096)),
        Row(Cases.cross_entropy, (4096, 128256)),
        Row(Cases.rope, (4, 32, 4096, 128)),
        Row(Cases.matmul, (1024, 1024, 1024)),
        Row(Cases.matmul, (4096, 4096, 4096)),
        Row(Cases.matmul, (8192, 8192, 8192)),
        Row(Cases.linear, (4096, 14336, 4096)),
        Row(Cases.linear, (16, 14336, 4096)),
        Row(Cases.linear_bias_gelu, (4096, 14336, 4096)),
        Row(Cases.attention, (4, 16, 4096, 128)),
        Row(Cases.attention_causal, (4, 16, 4096, 128)),
        Row(Cases.attention, (4, 32, 4096, 64)),
        Row(Cases.user_epilogue, (4096, 4096, 4096)),
        Row(Cases.user_alibi, (4, 16, 4096, 128)),
    ],
    "cpu": [
        Row(Cases.swiglu, (1024, 4096)),
        Row(Cases.softmax, (1024, 4096)),
        Row(Cases.rms_norm, (1024, 4096)),
        Row(Cases.layer_norm, (1024, 4096)),
        Row(Cases.cross_entropy, (256, 50257)),
        Row(Cases.matmul, (2048, 2048, 2048)),
        Row(Cases.linear, (1, 4096, 4096)),
        Row(Cases.linear, (512, 4096, 4096)),
        Row(Cases.linear, (512, 4096, 4096), torch.bfloat16),
        Row(Cases.attention, (1, 8, 1024, 64)),
        Row(Cases.attention_causal, (1, 8, 1024, 64)),
        Row(Cases.user_epilogue, (1024, 1024, 1024)),
        Row(Cases.user_alibi, (1, 8, 1024, 64)),
    ],
}
