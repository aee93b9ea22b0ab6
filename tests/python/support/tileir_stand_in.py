"""The part of `cuda.tile` that the printer uses, in NumPy, from that package's documentation.

It checks the printed indices, masks and helpers where there is no GPU, and fails on whatever the
documentation leaves undefined. It says nothing about tileiras, whose code only a GPU can run.
"""

import enum
import functools
import operator
import re

import ml_dtypes
import numpy as np

from torch_tile import exc

bool_, float16, float32, float64 = np.bool_, np.float16, np.float32, np.float64
int8, int16, int32, int64 = np.int8, np.int16, np.int32, np.int64
uint8, uint16, uint32, uint64 = np.uint8, np.uint16, np.uint32, np.uint64
bfloat16, tfloat32 = ml_dtypes.bfloat16, np.float32
float8_e4m3fn, float8_e5m2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2

abs, floor, ceil, sqrt, sin, cos, tanh = np.abs, np.floor, np.ceil, np.sqrt, np.sin, np.cos, np.tanh
exp, log, log2, pow = np.exp, np.log, np.log2, np.power
broadcast_to, reshape, expand_dims, permute = (
    np.broadcast_to,
    np.reshape,
    np.expand_dims,
    np.transpose,
)
arange = np.arange

MemoryOrder = enum.Enum("MemoryOrder", "RELAXED ACQUIRE RELEASE ACQ_REL")
PaddingMode = enum.Enum("PaddingMode", "ZERO")
RoundingMode = enum.Enum("RoundingMode", "FULL")

program = 0


def bid(axis):
    return np.int32(program)


def assume_divisible_by(x, divisor):
    assert x % divisor == 0
    return x


def assert_(condition, message):
    if not np.all(condition):
        file, line, text = re.fullmatch(r"(?s)(.*?):(\d+): (.*)", message).groups()
        raise exc._failed_assertion(text).at(file, int(line))


def astype(x, dtype):
    if dtype in (float8_e4m3fn, float8_e5m2):
        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.clip(x, -largest, largest)
    return np.asarray(x, np.int32 if type(x) is int else None).astype(dtype)[()]


def bitcast(x, dtype):
    return np.asarray(x).view(dtype)[()]


def where(condition, x, y):
    return np.where(condition, x, y)[()]


def rsqrt(x):
    return 1 / np.sqrt(x)


def exp2(x, flush_to_zero=False):
    result = np.exp2(x)
    return where(flush_to_zero & (result < 2.0**-126), 0, result)


def truediv(x, y, rounding_mode):
    return x / y


def minimum(x, y, propagate_nan=False):
    return (np.minimum if propagate_nan else np.fmin)(x, y)


def maximum(x, y, propagate_nan=False):
    return (np.maximum if propagate_nan else np.fmax)(x, y)


def min(x, axis, propagate_nan=False):
    return (np.minimum if propagate_nan else np.fmin).reduce(x, axis)


def max(x, axis, propagate_nan=False):
    return (np.maximum if propagate_nan else np.fmax).reduce(x, axis)


def sum(x, axis):
    return np.sum(x, axis, x.dtype)


def prod(x, axis):
    return np.prod(x, axis, x.dtype)


def reduce(x, axis, func, identity):
    return functools.reduce(func, np.moveaxis(x, axis, 0), x.dtype.type(identity))


def mma(x, y, acc):
    return acc + x.astype(acc.dtype) @ y.astype(acc.dtype)


def _part(array, index, shape):
    assert all(size & (size - 1) == 0 for size in shape)
    assert all(0 <= i * size < end for i, size, end in zip(index, shape, array.shape, strict=True))
    return array[tuple(slice(i * size, (i + 1) * size) for i, size in zip(index, shape))]


def load(array, index, shape, padding_mode):
    part, tile = _part(array, index, shape), np.zeros(shape, array.dtype)
    tile[tuple(map(slice, part.shape))] = part
    return tile


def store(array, index, tile):
    part = _part(array, index, tile.shape)
    assert tile.dtype == array.dtype
    part[...] = tile[tuple(map(slice, part.shape))]


def _live(array, indices, mask):
    indices = np.broadcast_arrays(*indices)
    mask = np.broadcast_to(mask, indices[0].shape)
    live = tuple(index[mask] for index in indices)
    assert all(np.all((i >= 0) & (i < end)) for i, end in zip(live, array.shape, strict=True))
    return mask, live


def gather(array, indices, mask=True, *, check_bounds):
    mask, live = _live(array, indices, mask)
    tile = np.zeros(mask.shape, array.dtype)
    tile[mask] = array[live]
    return tile[()]


def scatter(array, indices, value, mask=True, *, check_bounds):
    mask, live = _live(array, indices, mask)
    assert value.dtype == array.dtype
    array[live] = np.broadcast_to(value, mask.shape)[mask]


def _atomic(combine, array, indices, *values, memory_order):
    indices = np.broadcast_arrays(*indices)
    values = [np.broadcast_to(value, indices[0].shape) for value in values]
    old = np.ones(indices[0].shape, array.dtype)
    for lane in np.ndindex(old.shape):
        place = tuple(index[lane] for index in indices)
        if all(0 <= i < end for i, end in zip(place, array.shape)):
            old[lane] = array[place]
            array[place] = combine(old[lane], *(value[lane] for value in values))
    return old[()]


atomic_add = functools.partial(_atomic, operator.add)
atomic_and = functools.partial(_atomic, operator.and_)
atomic_or = functools.partial(_atomic, operator.or_)
atomic_xor = functools.partial(_atomic, operator.xor)
atomic_min = functools.partial(_atomic, np.minimum)
atomic_max = functools.partial(_atomic, np.maximum)
atomic_xchg = functools.partial(_atomic, lambda old, new: new)
atomic_cas = functools.partial(
    _atomic, lambda old, expected, new: new if old.tobytes() == expected.tobytes() else old
)
