import struct

import cuda.tile as ct
import torch


def _floordiv(a, b):
    """Dividing an integer by 0 gives 0."""
    return ct.where(b == 0, 0, a // ct.where(b == 0, 1, b))


def _mod(a, b):
    return a % ct.where(b == 0, 1, b)


def _div(a, b):
    """Rounds towards 0."""
    return _floordiv(a - _rem(a, b), b)


def _rem(a, b):
    rest = _mod(a, b)
    return ct.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _fmod(a, b):
    rest = ct.abs(a) % ct.abs(b)
    return ct.where(a < 0, -rest, ct.where(a == 0, a * rest, rest))


def _trunc(x):
    return ct.where(x < 0, ct.ceil(x), ct.floor(x))


def _round(x):
    """Ties go to even."""
    size = ct.abs(x)
    low = ct.floor(size)
    is_odd = ct.floor(low * 0.5) * 2 != low
    size = ct.where((size - low > 0.5) | ((size - low == 0.5) & is_odd), low + 1, low)
    return ct.where(x < 0, -size, ct.where(x == 0, x, size))


def _log1p(x):
    """The quotient makes up for what rounding 1 + x has lost."""
    near = 1 + x
    return ct.where(near == 1, x, ct.log(near) * ct.where(x > 1, 1, x / (near - 1)))


def _expm1(x):
    near = ct.exp(x)
    return ct.where(near == 1, x, (near - 1) * ct.where(ct.abs(x) > 1, 1, x / ct.log(near)))


def _erf(x):
    """For f64, by a series with no negative terms. From 6 on, the result is 1."""
    size = ct.minimum(ct.abs(x), 6, propagate_nan=True)
    term, total = size, size
    for odd in range(3, 250, 2):
        term = term * (2 * size * size) / ct.astype(odd, x.dtype)
        total = total + term
    size = ct.minimum(
        total * ct.exp(-size * size) * ct.float64(1.1283791670955126), 1, propagate_nan=True
    )
    return ct.where(x < 0, -size, ct.where(x == 0, x, size))


def _plain_dot(a, b, acc):
    """For the dtypes that the matrix units do not take."""
    left = ct.expand_dims(ct.astype(a, acc.dtype), -1)
    right = ct.expand_dims(ct.astype(b, acc.dtype), -3)
    return acc + ct.sum(left * right, -2)


def _as_int64(number):
    """A float as its bits, since it would else be rounded to 32."""
    if isinstance(number, float):
        return struct.unpack("q", struct.pack("d", number))[0]
    return int(number)


def _array(tensor):
    """An array has at least one dimension and one element."""
    if tensor.numel() == 0:
        return tensor.new_zeros([max(size, 1) for size in tensor.shape])
    return tensor.detach() if tensor.ndim else tensor.detach().view(1)


def _launch(kernel, programs, device, arguments):
    if programs > 0:
        with torch.cuda.device(device):
            ct.launch(torch.cuda.current_stream(), (programs,), kernel, arguments)
