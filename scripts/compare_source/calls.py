"""The calls whose source is printed. Each is there to reach a path that the others miss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Call(NamedTuple):
    kernel: str
    label: str
    args: tuple[Any, ...]
    config: Mapping[str, Any] | None = None
    has_backward: bool = False  # Whether the kernels that autograd calls are printed too.
    is_static: bool = False  # Whether to compile for just these sizes, as the library does not.


def forward(kernel: str, label: str, *args: Any, **config: Any) -> Call:
    return Call(kernel, label, args, config or None)


def training(kernel: str, label: str, *args: Any) -> Call:
    return Call(kernel, label, args, has_backward=True)


def static(kernel: str, label: str, *args: Any) -> Call:
    return Call(kernel, label, args, is_static=True)


@dataclass
class Tensors:
    """Makes meta tensors of one dtype."""

    dtype: torch.dtype

    def __call__(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device="meta")


bf16, f16, f8 = Tensors(torch.bfloat16), Tensors(torch.float16), Tensors(torch.float8_e4m3fn)
f32, f64 = Tensors(torch.float32), Tensors(torch.float64)
u8, i32, i64 = Tensors(torch.uint8), Tensors(torch.int32), Tensors(torch.int64)


def square(size: int) -> list[Tensor]:
    return [bf16(size, size), bf16(size, size)]


def heads(
    dim: int, queries: int = 4096, keys: int = 4096, key_heads: int = 16, make: Tensors = bf16
) -> list[Tensor]:
    return [make(4, 16, queries, dim), *(make(4, key_heads, keys, dim) for _ in range(2))]


def saved_by_attention(dim: int, key_heads: int = 16) -> list[Tensor]:
    """The result's gradient, the inputs, the result, the peaks and the logarithms of the sums."""
    q, k, v = heads(dim, key_heads=key_heads)
    grad, out = torch.empty_like(q), torch.empty_like(q)
    return [grad, q, k, v, out, f32(*q.shape[:-1]), f32(*q.shape[:-1])]


def relu_plus(product: Tensor, residual: Tensor) -> Tensor:
    return torch.relu(product) + residual


POINTWISE = [
    forward("add", "large", *square(8192)),
    forward("add", "misaligned", f32(100001)[1:], f32(100000)),
    forward("add", "transposed", bf16(4096, 4096).mT, f32(4096, 4096)),
    forward("add", "64_bit_offsets", bf16(2**31 + 8), bf16(1)),
    training("add", "broadcast", bf16(50, 30, 37), bf16(37)),
    training("swiglu", "large", bf16(4096, 14336), bf16(4096, 14336)),
    forward("swiglu", "halves", *f16(333, 2002).chunk(2, -1)),
    training("dropout", "large", bf16(8192, 8192), 0.1, 7),
    forward("dropout", "ragged", f32(3, 37), 0.25, 7),
    training("rope", "large", bf16(4, 32, 4096, 128), bf16(4096, 128), bf16(4096, 128)),
    forward("rope", "ragged", f16(2, 37, 3, 80).transpose(1, 2), f32(37, 80), f32(37, 80)),
    training("embedding", "large", i64(16384), bf16(128256, 4096)),
    training("embedding", "ragged", i32(5, 67), f32(7, 37)),
]

ROWS = [
    training("softmax", "large", bf16(8192, 8192)),
    training("softmax", "wide", bf16(512, 131072)),
    training("softmax", "misaligned", bf16(2048, 50257)),
    forward("softmax", "narrow", f32(65536, 100)),
    static("softmax", "static", f32(1000, 1001)),
    forward("softmax", "rolled", bf16(2048, 32768), reduction_loops=[4096], loop_splits=1),
    forward("softmax", "cluster", bf16(2048, 32768), reduction_loops=[4096], loop_splits=8),
    training("rms_norm", "large", bf16(16384, 4096), bf16(4096)),
    training("rms_norm", "wide", bf16(64, 65536), f32(65536)),
    training("layer_norm", "large", bf16(16384, 7168), bf16(7168), bf16(7168)),
    training("layer_norm", "ragged", f32(5, 1001), f32(1001), f32(1001)),
    training("cross_entropy", "large", bf16(4096, 128256), i64(4096)),
    training("cross_entropy", "misaligned", f32(256, 50257), i32(256)),
    training("cumsum", "large", bf16(8192, 8192)),
    training("cumsum", "ragged", f32(3, 9001)),
    forward("cholesky_update", "large", f32(1024, 128, 128), f32(1024, 128)),
    forward("cholesky_update", "ragged", f64(3, 37, 37), f64(3, 37)),
]

PRODUCTS = [
    training("matmul", "large", *square(4096)),
    forward("matmul", "small", *square(1024)),
    static("matmul", "static", *square(8192)),
    forward("matmul", "ragged", f16(4100, 392), f16(392, 1096)),
    forward("matmul", "misaligned", bf16(1037, 1075), bf16(1075, 1043)),
    forward("matmul", "fp32", f32(1024, 1024), f32(1024, 1024)),
    training("matmul", "batched", bf16(8, 1, 512, 256), bf16(4, 256, 512)),
    forward("matmul", "deep", bf16(128, 65536), bf16(65536, 128)),
    forward("matmul", "split_k", *square(1024), block_sizes=[64, 64, 64], loop_splits=4),
    forward("matmul", "multicast", *square(8192), block_sizes=[128, 128, 64], multicast=2),
    forward("matmul", "flat", *square(4096), pid_type="flat", l2_groupings=[1], num_stages=2),
    training("linear", "silu", bf16(4096, 4096), bf16(14336, 4096), bf16(14336), "silu"),
    training("linear", "gelu", f32(136, 391), f32(263, 391), f32(263), "gelu_tanh"),
    training("linear", "relu", f16(2, 500, 768), f16(3072, 768), None, "relu"),
    forward("linear", "skinny", bf16(16, 4096), bf16(14336, 4096)),
    forward("linear", "one_row", bf16(1, 4104), bf16(136, 4104)),
    training("gated_linear", "large", bf16(4096, 4096), bf16(14336, 4096), bf16(14336, 4096)),
    forward("gated_linear", "skinny", bf16(8, 4096), bf16(14336, 4096), bf16(14336, 4096)),
    forward("scaled_mm", "large", f8(8192, 8192), f8(8192, 8192), f32(8192), f32(8192)),
    forward("scaled_mm", "ragged", f8(136, 400), f8(144, 400), f32(), f32()),
    forward("scaled_mm", "multicast", f8(8192, 8192), f8(8192, 8192), f32(), f32(), multicast=2),
    forward("int4_linear", "skinny", bf16(16, 4096), u8(14336, 2048), bf16(14336, 32), 128),
    forward("int4_linear", "large", f16(4096, 4096), u8(4096, 2048), f16(4096, 128), 32),
    forward("grouped_matmul", "large", bf16(16384, 4096), bf16(8, 4096, 4096), i32(8)),
    forward("grouped_matmul", "ragged", f32(200, 137), f32(3, 137, 71), i64(3)),
]

ATTENTION = [
    training("attention", "full", *heads(128)),
    training("attention", "causal", *heads(128), True),
    training("attention", "grouped", *heads(64, key_heads=4, make=f16), True),
    training("attention", "ragged", *heads(80, queries=75, keys=331), False, 0.3),
    training("attention", "wide", *heads(256), True),
    training("attention", "fp32", *heads(64, queries=1024, keys=1024, make=f32), True),
    static("attention", "static", *heads(128), True),
    forward("attention", "decode", *heads(128, queries=1, keys=32768, key_heads=2)),
    forward("attention", "decode_whole", bf16(64, 32, 1, 128), *bf16(2, 64, 8, 2048, 128)),
    forward("attention", "no_lag", *heads(128), lag=False, turns=False),
    forward("attention", "multicast", *heads(128), multicast=2),
]

# Autograd takes these only on Hopper, on the CPU, or for deterministic algorithms.
OTHER_GRADIENTS = [
    forward("_attention_backward", "full", *saved_by_attention(128), False, None),
    forward("_attention_backward", "causal", *saved_by_attention(128), True, None),
    forward("_attention_backward", "grouped", *saved_by_attention(64, key_heads=4), True, None),
    forward("_attention_backward", "wide", *saved_by_attention(256), True, None),
    forward("_embedding_backward_in_order", "large", bf16(16384, 4096), i64(16384), 128256),
]

EXAMPLES = [
    static("adamw_step", "layer", *([f32(768), f32(768, 3072), f32(7)] for _ in range(4)), 3, 0.01),
    forward("alibi_attention", "large", *heads(128), f32(16)),
    forward("softcap_attention", "large", *heads(128), 50.0),
    forward("window_attention", "large", *heads(128), 1024),
    forward("window_attention", "ragged", *heads(64, queries=1000, keys=1000), 200),
    forward("matmul_with_epilogue", "large", *square(4096), bf16(4096, 4096), relu_plus),
    forward("matmul_with_epilogue", "fp32", f32(500, 264), f32(264, 72), f32(500, 72), relu_plus),
    forward("scaled_rows", "small", f32(64, 256), 1.0),
]

CALLS = [*POINTWISE, *ROWS, *PRODUCTS, *ATTENTION, *OTHER_GRADIENTS, *EXAMPLES]
