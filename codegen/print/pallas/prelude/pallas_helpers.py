import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu


class KernelError(RuntimeError):
    """`kind` says whether an assertion failed, or the TPU cannot do what the kernel asks."""

    def __init__(self, kind, message, file="", line=0):
        super().__init__(f"{file}:{line}: {message}" if file else message)
        self.kind, self.message, self.file, self.line = kind, message, file, line


def _round_to_half(x):
    """A TPU has no float16, so each is held as the float32 of the same value."""
    exponent = lax.bitcast_convert_type(x, jnp.int32) >> 23 & 0xFF
    exponent = jnp.clip(exponent, 127 - 14, 127 + 16) - 10
    spacing = lax.bitcast_convert_type(exponent << 23, jnp.float32)
    inverse = lax.bitcast_convert_type(254 - exponent << 23, jnp.float32)
    rounded = jnp.round(x * inverse) * spacing
    return jnp.where(jnp.abs(rounded) > 65504.0, rounded * math.inf, rounded)


def _truncate(x):
    return jnp.where(x < 0, jnp.ceil(x), jnp.floor(x))


def _div(a, b):
    """Rounds towards 0. Dividing an integer by 0 gives 0."""
    return jnp.where(b == 0, 0, lax.div(a, jnp.where(b == 0, 1, b)))


def _rem(a, b):
    return lax.rem(a, jnp.where(b == 0, 1, b))


def _floordiv(a, b):
    return jnp.where(_mod(a, b) == _rem(a, b), _div(a, b), _div(a, b) - 1)


def _mod(a, b):
    rest = _rem(a, b)
    return jnp.where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _lesser(a, b):
    return jnp.where(a < b, a, b)


def _greater(a, b):
    return jnp.where(a < b, b, a)


def _fold(combine, x, axis):
    """A reduction for which a TPU has no instruction."""
    while (count := x.shape[axis]) > 1:
        half = count // 2
        low, high = (lax.slice_in_dim(x, i, i + half, axis=axis) for i in (0, half))
        rest = [lax.slice_in_dim(x, count - 1, count, axis=axis)] if count % 2 else []
        x = jnp.concatenate([combine(low, high), *rest], axis)
    return _reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


def _widened(x):
    """In 32 bits, which is all that a TPU can shuffle."""
    if x.dtype.itemsize == 4:
        return x
    return x.astype(jnp.float32 if jnp.issubdtype(x.dtype, jnp.floating) else jnp.int32)


def _reshape(x, shape):
    return x if x.shape == shape else _widened(x).reshape(shape).astype(x.dtype)


def _dot(a, b):
    """A TPU multiplies over one batch dimension at most, and would round float32 to bfloat16."""
    shape = (*a.shape[:-1], b.shape[-1])
    if a.ndim > 3:
        a, b = (x.reshape(-1, *x.shape[-2:]) for x in (a, b))
    is_float = jnp.issubdtype(a.dtype, jnp.floating)
    if is_float and a.dtype.itemsize == 1:
        a, b = (x.astype(jnp.float32).astype(jnp.bfloat16) for x in (a, b))
    precision = lax.Precision.HIGHEST if a.dtype == jnp.float32 else lax.Precision.DEFAULT
    dtype = jnp.float32 if is_float else jnp.int32
    return jnp.matmul(a, b, precision=precision, preferred_element_type=dtype).reshape(shape)


def _packed(values):
    """A tile of bools cannot leave a loop or a branch, so it goes in a list, as integers."""
    return tuple([_widened(x)] if x.dtype == bool else x for x in map(jnp.asarray, values))


def _unpacked(values):
    return tuple(x[0] != 0 if isinstance(x, list) else x for x in values)


def _loop(begin, end, step, body, carried):
    def trip(number, state):
        return _packed(body(begin + number * step, *_unpacked(state)))

    return _unpacked(
        lax.fori_loop(0, lax.div(end - begin + step - 1, step), trip, _packed(carried))
    )


def _loop_while(begin, end, step, body, carried):
    """It also ends once the first carried value is false."""

    def goes_on(state):
        return (state[0] < end) & _unpacked(state[1])[0]

    def trip(state):
        return state[0] + step, _packed(body(state[0], *_unpacked(state[1])))

    return _unpacked(lax.while_loop(goes_on, trip, (jnp.int32(begin), _packed(carried)))[1])


def _branch(condition, then, otherwise=tuple):
    return _unpacked(lax.cond(condition, lambda: _packed(then()), lambda: _packed(otherwise())))


def _check(failure, number, condition):
    """Keeps the number of the first assertion that fails."""
    holds = jnp.min(jnp.where(condition, 1, 0)) == 1
    failure[0] = jnp.where(holds | (failure[0] >= 0), failure[0], number)


def _at(origin, lanes):
    return pl.ds(pl.multiple_of(jnp.int32(origin), lanes), lanes)


class _Shifted(NamedTuple):
    """Lanes that may begin anywhere. They are read as whole registers, and rotated into place."""

    origin: Any
    lanes: int


def _registers_around(ref, places):
    """Where they are, and for each shifted axis, how far into them its lanes begin."""
    index, shifts = list(places), {}
    for axis, place in enumerate(places):
        if isinstance(place, _Shifted):
            tiling = {1: 128, 2: 8}.get(len(places) - axis, 1)
            length = min(pl.cdiv(place.lanes + tiling - 1, tiling) * tiling, ref.shape[axis])
            start = jnp.clip(jnp.int32(place.origin) & -tiling, 0, ref.shape[axis] - length)
            index[axis] = pl.ds(pl.multiple_of(start, tiling), length)
            shifts[axis] = place.origin - start
    return tuple(index), shifts


def _rotate(x, shift, axis):
    return x if x.shape[axis] == 1 else pltpu.roll(x, _mod(shift, x.shape[axis]), axis)


def _read(ref, places, shape):
    index, shifts = _registers_around(ref, places)
    box = _widened(ref[index])
    for axis, shift in shifts.items():
        box = lax.slice_in_dim(_rotate(box, -shift, axis), 0, places[axis].lanes, axis=axis)
    return box.reshape(shape).astype(ref.dtype)


def _write(ref, places, value, mask=True):
    index, shifts = _registers_around(ref, places)
    old = _widened(ref[index])
    box = [places[axis].lanes if axis in shifts else size for axis, size in enumerate(old.shape)]

    def placed(x):
        x = _widened(jnp.asarray(x))
        x = jnp.broadcast_to(x, value.shape).reshape(box) if x.ndim else jnp.broadcast_to(x, box)
        for axis, shift in shifts.items():
            if spare := old.shape[axis] - x.shape[axis]:
                zeros = jnp.zeros((*x.shape[:axis], spare, *x.shape[axis + 1 :]), x.dtype)
                x = jnp.concatenate([x, zeros], axis)
            x = _rotate(x, shift, axis)
        return x

    is_live = placed(mask) != 0
    for axis, shift in shifts.items():  # Lanes that lie outside the window have come round.
        lane = lax.broadcasted_iota(jnp.int32, old.shape, axis) - shift
        is_live &= (lane >= 0) & (lane < box[axis])
    ref[index] = jnp.where(is_live, placed(value), old).astype(ref.dtype)


def _whole(size, multiple, least=1):
    """The length of a block that holds all of a dimension."""
    return pl.cdiv(max(size, least), multiple) * multiple


def _inside(index, size, block):
    """The nearest block that exists. All the lanes of one that does not are dead."""
    return jnp.clip(index, 0, max(pl.cdiv(size, block) - 1, 0))


class _Window(NamedTuple):
    """What each program holds of an array. A result with no old contents is only a shape."""

    name: str
    array: Any
    block: tuple
    index_map: Any
    units: tuple = ()  # Where the array gains dimensions of size 1.
    owners: int = 0  # Of a result: so many first indices of the grid choose its block.

    @property
    def shape(self):
        sizes = iter(self.array.shape)
        return tuple(1 if i in self.units else next(sizes) for i in range(len(self.block)))

    @property
    def is_new(self):
        return isinstance(self.array, jax.ShapeDtypeStruct)

    @property
    def vector_bytes(self):
        """Its blocks are whole registers, and one is copied while the other is in use."""
        *outer, rows, columns = self.block
        element = 4 if self.array.dtype == bool else self.array.dtype.itemsize
        row_count = _whole(rows, 4 // element if rows == 1 else 8)
        return 2 * math.prod(outer) * row_count * _whole(columns, 128) * element

    @property
    def padded(self):
        """Pallas takes no empty array."""
        return jax.ShapeDtypeStruct([max(size, 1) for size in self.shape], self.array.dtype)

    def operand(self):
        return self.array.reshape(self.shape) if self.array.size else jnp.zeros_like(self.padded)

    def result(self, array):
        return array.reshape(self.array.shape) if self.array.size else jnp.zeros_like(self.array)


def _check_vector_memory(windows, tile_bytes, capacity, where):
    needed = tile_bytes + sum(window.vector_bytes for window in windows)
    if needed > capacity:
        largest = max(windows, key=lambda window: window.vector_bytes)
        raise KernelError(
            "unsupported",
            f"A program needs {needed / 2**20:.1f} MiB of the TPU's vector memory, and may have "
            f"{capacity / 2**20:.1f}. Its largest block is {list(largest.block)} of "
            f"`{largest.name}`. A dimension is held whole if a loop walks it, or if its block size "
            "is no multiple of 128 (the last) or 8 (the one before).",
            *where,
        )


def _call_kernel(kernel, *, grid, reads, scalars, writes, checks, memory, interpret):
    """Gives the written arrays. With `checks`, then also the assertion that failed, or -1."""
    kept = [window for window in writes if not window.is_new]
    _check_vector_memory([*reads, *kept, *writes], *memory)
    if min(grid) <= 0:
        results = [jnp.zeros_like(x.array) if x.is_new else x.array for x in writes]
        return [*results, *[jnp.full(1, -1)] * checks]
    given = len(reads) + len(scalars)

    def when_first(owners):
        tests = (pl.program_id(axis) == 0 for axis in range(owners, len(grid)))
        return pl.when(functools.reduce(jnp.logical_and, tests, True))

    def program(*refs):
        olds, outputs = iter(refs[given:]), refs[given + len(kept) :]
        for window, output in zip(writes, outputs):
            if not window.is_new:
                when_first(window.owners)(functools.partial(copy, next(olds), output))
        if checks:
            when_first(0)(lambda: outputs[-1].__setitem__(0, -1))
        numbers = (ref[0].astype(x.dtype) for ref, x in zip(refs[len(reads) :], scalars))
        kernel(*refs[: len(reads)], *numbers, *outputs)

    def copy(source, target):
        target[...] = source[...]

    def specs(windows):
        return [pl.BlockSpec(window.block, window.index_map) for window in windows]

    in_scalar_memory = [pl.BlockSpec(memory_space=pltpu.SMEM)]
    places = [i for i, window in enumerate(writes) if not window.is_new]
    parallel = 0 if checks else min((window.owners for window in writes), default=0)
    results = pl.pallas_call(
        program,
        [window.padded for window in writes] + [jax.ShapeDtypeStruct([1], jnp.int32)] * checks,
        grid=grid,
        in_specs=specs(reads) + in_scalar_memory * len(scalars) + specs(kept),
        out_specs=specs(writes) + in_scalar_memory * checks,
        input_output_aliases={given + i: place for i, place in enumerate(places)},
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=["parallel"] * parallel + ["arbitrary"] * (len(grid) - parallel),
            vmem_limit_bytes=memory[1],
        ),
        interpret=interpret,
        name=kernel.__name__,
    )(
        *(window.operand() for window in reads),
        *(_widened(jnp.reshape(scalar, 1)) for scalar in scalars),
        *(window.operand() for window in kept),
    )
    return [*(x.result(array) for x, array in zip(writes, results)), *results[len(writes) :]]


# It stands for each int64 that an int32 cannot hold. A kernel neither loads nor stores it.
_UNFIT = -(2**31)


def _to_jax(value, device, where):
    if not isinstance(value, torch.Tensor):
        if isinstance(value, int) and not _UNFIT <= value < -_UNFIT:
            message = f"A TPU computes int64 in 32 bits, which cannot hold {value}."
            raise KernelError("unsupported", message, *where)
        return jax.device_put(value, device)
    if value.dtype == torch.int64:
        value = torch.where(value.int() == value, value.int(), _UNFIT)
    elif value.dtype == torch.float16:
        value = value.float()
    return jax.device_put(jax.dlpack.from_dlpack(value.detach().contiguous()), device)


def _copy_to_torch(tensor, array):
    result = torch.from_dlpack(array)
    if tensor.dtype == torch.int64:
        result = torch.where(result == _UNFIT, tensor, result)
    tensor.copy_(result)


@functools.cache
def _jitted(function, interpret, *sizes):
    options = {"xla_allow_excess_precision": False}  # Else it leaves out narrowing casts.
    if interpret:
        options["xla_disable_hlo_passes"] = "algsimp"  # It regroups sums of floats.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""  # Its long maxima drop NaN.
        options["xla_backend_optimization_level"] = 1
    return jax.jit(function, static_argnames=["interpret", *sizes], compiler_options=options)


def _run(function, inputs, outputs, sizes, checks, where):
    """Calls a function of JAX arrays on CPU tensors: on a TPU, or else in the interpreter."""
    host = jax.local_devices(backend="cpu")[0]
    interpret = jax.default_backend() != "tpu"
    device = host if interpret else jax.local_devices()[0]
    with jax.enable_x64(False), jax.default_device(device):
        arrays = [_to_jax(each, device, where) for each in inputs]
        results = _jitted(function, interpret, *sizes)(*arrays, **sizes, interpret=interpret)
        results = jax.block_until_ready(jax.device_put(results, host))
    if checks and (failed := results[-1].item()) >= 0:
        raise KernelError(*checks[failed])
    for tensor, result in zip(outputs, results):
        _copy_to_torch(tensor, result)
