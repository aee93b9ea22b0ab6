import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor


def _descriptor(tensor, sizes, strides, block):
    if min(sizes) <= 0:  # No lane is live, but a descriptor cannot be empty.
        tensor, sizes = torch.zeros(16, dtype=tensor.dtype, device=tensor.device), [1] * len(sizes)
    return TensorDescriptor(tensor, list(sizes), list(strides), list(block))


@triton.jit
def _add(a, b):
    return a + b


@triton.jit
def _mul(a, b):
    return a * b


@triton.jit
def _and(a, b):
    return a & b


@triton.jit
def _or(a, b):
    return a | b


@triton.jit
def _xor(a, b):
    return a ^ b


@triton.jit
def _xchg(a, b):
    return b


@triton.jit
def _min(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _max(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _divisor(b):
    # Dividing by 0 may trap, and so may dividing the least integer by -1.
    return tl.where((b == 0) | ((b < 0) & (~b == 0)), 1, b)


@triton.jit
def _quotient(a, b):
    safe = _divisor(b)
    return tl.where(safe == b, a // safe, a * b)


@triton.jit
def _rest(a, b):
    return a % _divisor(b)


@triton.jit
def _floor_divide(a, b):
    is_rounded_up = (_rest(a, b) != 0) & ((a < 0) != (b < 0))
    return _quotient(a, b) - is_rounded_up.to(a.dtype)


@triton.jit
def _modulo(a, b):
    rest = _rest(a, b)
    return tl.where((rest != 0) & ((a < 0) != (b < 0)), rest + b, rest)


@triton.jit
def _from_float8(code, MANTISSA: tl.constexpr, BIAS: tl.constexpr, OVERFLOW: tl.constexpr):
    size = code.to(tl.int32) & 0x7F
    normal = ((size << (23 - MANTISSA)) + ((127 - BIAS) << 23)).to(tl.float32, bitcast=True)
    tiny = size.to(tl.float32) * (1.0 / (1 << (BIAS - 1 + MANTISSA)))
    value = tl.where(size < (1 << MANTISSA), tiny, normal)
    if OVERFLOW == 0x7C:
        value = tl.where(size < 0x7C, value, tl.where(size == 0x7C, float("inf"), float("nan")))
    else:
        value = tl.where((size == OVERFLOW) | (code == OVERFLOW), float("nan"), value)
    return tl.where(code > 0x7F, value * -1.0, value)


@triton.jit
def _to_float8(x, MANTISSA: tl.constexpr, BIAS: tl.constexpr, OVERFLOW: tl.constexpr):
    # As in PyTorch, what is too large becomes OVERFLOW, where Triton's own cast would clamp it.
    bits = x.to(tl.int32, bitcast=True)
    sign = (bits >> 24) & 0x80
    size = tl.minimum(bits & 0x7FFFFFFF, 0x7F800000)
    dropped: tl.constexpr = 23 - MANTISSA
    rounded = (size + ((1 << (dropped - 1)) - 1) + ((size >> dropped) & 1)) >> dropped
    normal = tl.minimum(rounded - ((127 - BIAS) << MANTISSA), OVERFLOW)
    # The last bit of this sum is worth the least subnormal.
    shifted = tl.abs(x) + 1.0 * (1 << (24 - BIAS - MANTISSA))
    tiny = shifted.to(tl.int32, bitcast=True) & 0x7F
    code = tl.where(size < ((128 - BIAS) << 23), tiny, normal)
    if OVERFLOW == 0x80:  # The code of -0 is the only NaN.
        code = tl.where(code == 0, 0, code | sign)
    else:
        code = tl.where(x != x, 0x7F, code) | sign
    return code.to(tl.uint8)


@triton.jit
def _clamp(index, SIZE: tl.constexpr):
    return tl.minimum(tl.maximum(index, 0), SIZE - 1).to(tl.int32)


@triton.jit
def _pick(tile, index, AXIS: tl.constexpr):
    if tile.dtype == tl.int1:
        picked = tl.gather(tile.to(tl.int8), index, AXIS) != 0
    else:
        picked = tl.gather(tile, index, AXIS)
    return picked


@triton.jit
def _flat(x):
    return tl.reshape(tl.expand_dims(x, 0), (x.numel,))


@triton.jit
def _take(tile, index):
    return tl.reshape(_pick(_flat(tile), _flat(index), 0), index.shape)


@triton.jit
def _any(x):
    return tl.reduce(_flat(x).to(tl.int32), 0, _or) != 0


@triton.jit
def _dot_by_steps(a, b, acc):
    depth: tl.constexpr = a.shape[len(a.shape) - 1]
    for step in range(depth):
        here = tl.arange(0, depth) == step
        column = tl.sum(tl.where(here, a, 0), -1, keep_dims=True)
        row = tl.sum(tl.where(here[:, None], b, 0), -2, keep_dims=True)
        acc += column * row
    return acc


@triton.jit
def _swap_bits(place, expected, value, mask, ORDER: tl.constexpr):
    # tl.atomic_cas has no mask. A dead lane swaps 0 for 0 at the address of a live one.
    old = expected
    if _any(mask):
        address = place.to(tl.int64)
        live = tl.reduce(_flat(tl.where(mask, address, 0)), 0, _max)
        place = tl.where(mask, address, live).to(place.dtype)
        old = tl.atomic_cas(place, tl.where(mask, expected, 0), tl.where(mask, value, 0), sem=ORDER)
    return tl.where(mask, old, 0)


@triton.jit
def _atomic_cas(pointer, value, mask, expected, BITS: tl.constexpr, ORDER: tl.constexpr):
    place = pointer.to(tl.pointer_type(BITS))
    wanted, bits = expected.to(BITS, bitcast=True), value.to(BITS, bitcast=True)
    return _swap_bits(place, wanted, bits, mask, ORDER).to(value.dtype, bitcast=True)


@triton.jit
def _atomic(pointer, value, mask, COMBINE: tl.constexpr, BITS: tl.constexpr, ORDER: tl.constexpr):
    place = pointer.to(tl.pointer_type(BITS))
    seen = tl.load(place, mask=mask, other=0, volatile=True)
    while _any(mask):
        held = seen.to(value.dtype, bitcast=True)
        bits = COMBINE(held, value).to(value.dtype).to(BITS, bitcast=True)
        old = _swap_bits(place, seen, bits, mask, ORDER)
        seen, mask = tl.where(mask, old, seen), mask & (old != seen)
    return seen.to(value.dtype, bitcast=True)
