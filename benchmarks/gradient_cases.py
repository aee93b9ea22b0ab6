"""Kernels whose backward pass is derived, each with its peers and its sizes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import torch_tile as tt
from examples.alibi_attention import alibi_attention, alibi_slopes
from examples.softcap_attention import softcap_attention, softcap_attention_reference
from examples.window_attention import window_attention, window_attention_reference

from . import gradient_kernels, user_kernels
from .cases import Case, Cases
from .helion_peer import specs
from .peers import compiled

Function = Callable[..., Tensor]
Shape = tuple[int, ...]

PEERS = ("hand", "compile", "flex", "eager")
SIZES = ("tiny", "small", "large")


@dataclass
class Contest:
    """`case.ours` is the derived side. A peer is made only if it is asked for."""

    case: Case
    peers: dict[str, Callable[[], Function]]


def _beside_the_library(case: Case, ours: Function) -> Contest:
    peers: dict[str, Callable[[], Function]] = {
        "hand": lambda: case.ours,
        "compile": lambda: compiled(case, "compile"),
        "eager": lambda: case.eager,
    }
    return Contest(replace(case, ours=ours), peers)


def _plain(make: Callable[..., Case]) -> Callable[..., Contest]:
    return lambda kernel, cases, *shape: _beside_the_library(make(cases, *shape), kernel)


def _cross_entropy(kernel: Function, cases: Cases, *shape: int) -> Contest:
    return _beside_the_library(
        cases.cross_entropy(*shape), lambda x, labels: kernel(x, labels).mean().to(x.dtype)
    )


def _attention(kernel: Function, cases: Cases, *shape: int, causal: bool = False) -> Contest:
    case = cases.attention(*shape, causal=causal)
    return _beside_the_library(case, lambda q, k, v: kernel(q, k, v, causal))


def _is_causal(b: Tensor, h: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return key <= query


def _beside_flex(case: Case, is_visible: Function, change_score: Function | None = None) -> Contest:
    def flex() -> Function:
        length, device = case.inputs[0].size(2), case.inputs[0].device
        mask = create_block_mask(is_visible, None, None, length, length, device)
        attend: Any = functools.partial(flex_attention, score_mod=change_score, block_mask=mask)
        return compiled(replace(case, eager=lambda q, k, v: attend(q, k, v)), "compile")

    return Contest(case, {"flex": flex, "eager": lambda: case.eager})


def _alibi(kernel: Function, cases: Cases, *shape: int) -> Contest:
    slopes = alibi_slopes(shape[1], cases.device)
    return _beside_flex(
        replace(cases.user_alibi(*shape), ours=lambda q, k, v: kernel(q, k, v, slopes)),
        _is_causal,
        lambda score, b, h, query, key: score + slopes[h] * (key - query),
    )


def _with_option(kernel: Function, eager: Function, option: float, inputs: list[Tensor]) -> Case:
    return Case(lambda *qkv: kernel(*qkv, option), lambda *qkv: eager(*qkv, option), inputs)


def _window(kernel: Function, cases: Cases, *shape: int) -> Contest:
    window, inputs = shape[2] // 4, [cases.noise(shape) for _ in range(3)]
    return _beside_flex(
        _with_option(kernel, window_attention_reference, window, inputs),
        lambda b, h, query, key: (key <= query) & (query - key < window),
    )


def _softcap(kernel: Function, cases: Cases, *shape: int) -> Contest:
    cap, inputs = 2.0, [cases.noise(shape) for _ in range(3)]  # A low cap, for the check to see.
    return _beside_flex(
        _with_option(kernel, softcap_attention_reference, cap, inputs),
        _is_causal,
        lambda score, b, h, query, key: cap * torch.tanh(score * (1 / cap)),
    )


@dataclass
class Subject:
    kernel: Any
    make: Callable[..., Contest]
    shapes: tuple[Shape, Shape, Shape]  # One for each of SIZES.

    def shape(self, size: str) -> Shape:
        return self.shapes[SIZES.index(size)]

    def contest(self, cases: Cases, size: str) -> Contest:
        return self.make(self.kernel, cases, *self.shape(size))


_NORMS = ((9, 40), (2048, 1024), (16384, 4096))
_HEADS = ((1, 2, 40, 16), (4, 16, 1024, 64), (4, 16, 4096, 128))
_user_attention = tt.kernel(gradient_kernels.attention, fast_math=True)

SUBJECTS = {
    "softmax": Subject(
        tt.kernel(user_kernels.softmax),
        _plain(Cases.softmax),
        ((9, 40), (4096, 1024), (8192, 8192)),
    ),
    "tiled_softmax": Subject(
        tt.kernel(gradient_kernels.tiled_softmax),
        _plain(Cases.softmax),
        ((9, 40), (4096, 1024), (2048, 32768)),
    ),
    "rms_norm": Subject(tt.kernel(user_kernels.rms_norm), _plain(Cases.rms_norm), _NORMS),
    "layer_norm": Subject(tt.kernel(specs.layer_norm), _plain(Cases.layer_norm), _NORMS),
    "cross_entropy": Subject(
        tt.kernel(gradient_kernels.cross_entropy),
        _cross_entropy,
        ((9, 40), (2048, 32000), (4096, 128256)),
    ),
    "linear_bias_gelu": Subject(
        tt.kernel(gradient_kernels.linear_bias_gelu),
        _plain(Cases.linear_bias_gelu),
        ((24, 40, 32), (2048, 3072, 768), (4096, 14336, 4096)),
    ),
    "attention": Subject(_user_attention, _attention, _HEADS),
    "attention_causal": Subject(
        _user_attention, functools.partial(_attention, causal=True), _HEADS
    ),
    "alibi": Subject(alibi_attention, _alibi, _HEADS),
    "window": Subject(window_attention, _window, _HEADS),
    "softcap": Subject(softcap_attention, _softcap, _HEADS),
}
