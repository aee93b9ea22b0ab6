"""A kernel under construction, beside the same program on whole tensors.

Every value that is computed on is a small multiple of 1/16, an infinity or NaN. Sums and products
of these are exact in any order, so the two programs must agree to the last bit.
"""

import contextlib
import math
from dataclasses import dataclass

import torch

MOST_TENSORS = 56


class Rejected(Exception):
    """PyTorch refuses the statement, or its result depends on the order of the arithmetic."""


def require(condition):
    if not condition:
        raise Rejected


def finite(value):
    return value.double().nan_to_num(0, 0, 0)


def tame(value):
    sixteenths = finite(value) * 16
    require((sixteenths == sixteenths.round()).all() and (sixteenths.abs() <= 2**16).all())
    return value


def holds(dtype, value):
    require(torch.equal(finite(value.to(dtype)), finite(value)))
    require(dtype.is_floating_point or value.double().isfinite().all())
    return value


def promotes(a, b):
    """PyTorch's own devices differ on whether an operand is rounded to the result's dtype."""
    dtype = torch.result_type(a, b)
    for operand in (a, b):
        holds(dtype, torch.as_tensor(operand))
    return a


def nonzero(value):
    require((value != 0).all() and value.double().isfinite().all())
    return value


def summable(value):
    require(finite(value).abs().sum() <= 2**19)
    return value


def dot(a, b):
    """Operands that fit float16 also fit TF32."""
    for operand in (a, b):
        holds(torch.float16, operand)
    require((finite(a).abs() @ finite(b).abs() <= 2**14).all())
    return (a.double() @ b.double()).to(torch.float32 if a.is_floating_point() else torch.int32)


REFERENCE_NAMES = {"torch": torch} | {
    helper.__name__: helper for helper in (tame, holds, promotes, nonzero, summable, dot)
}


@dataclass(frozen=True)
class Value:
    name: str
    axes: str  # One letter for each dimension.


@dataclass
class View:
    """A tensor as a part of flat memory, so that a stray write shows."""

    memory: torch.Tensor
    shape: list
    strides: list
    offset: int

    def over(self, memory):
        return memory.as_strided(self.shape, self.strides, self.offset)

    def __str__(self):
        return f"{self.memory.dtype} {self.shape}, strides {self.strides}, offset {self.offset}"


def random_view(rng, shape, dtype, *, is_written=False):
    order = list(range(len(shape)))[::-1]
    if rng.random() < 0.3:
        rng.shuffle(order)
    is_plain = rng.random() < 0.6
    strides, span = [0] * len(shape), 1 if is_plain else rng.choice([1, 1, 2, 3])
    for dim in order:
        if is_plain or is_written or rng.random() < 0.8:
            strides[dim] = span
            span = span * max(shape[dim], 1) + (0 if is_plain else rng.choice([0, 1, 8]))
    offset = 0 if is_plain else rng.choice([0, 1, 3, 16])
    return View(random_memory(rng, offset + span + 16, dtype), shape, strides, offset)


def random_memory(rng, count, dtype):
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    # Where all have one sign, a padding lane of 0 changes a maximum or a minimum.
    low, high = rng.choice([(-3, 4), (-3, 4), (1, 5), (-4, 0)] if dtype.is_signed else [(0, 5)])
    numbers = torch.randint(low, high, [count], generator=generator)
    if dtype == torch.bool:
        return numbers < rng.randint(1, 4)
    if dtype.is_floating_point:
        numbers = numbers / rng.choice([1, 1, 2])
        for _ in range(3 if rng.random() < 0.1 else 0):
            numbers[rng.randrange(count)] = rng.choice([math.nan, math.inf, -math.inf])
    return numbers.to(dtype)


class Program:
    """Runs each reference statement as it is added, to learn its dtype and whether it is exact."""

    def __init__(self, variables):
        self.variables = REFERENCE_NAMES | variables
        self.views = {}
        self.kernel = []
        self.reference = []
        self.values = []  # In scope.
        self.count = 0

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def dtype(self, value):
        return self.variables[value.name].dtype

    def argument(self, prefix, view):
        require(len(self.views) < MOST_TENSORS)
        name = self.fresh(prefix)
        self.views[name] = view
        self.variables[name] = view.over(view.memory)
        return name

    def add(self, kernel, reference):
        try:
            exec("\n".join(reference), self.variables)
        except (RuntimeError, TypeError, IndexError) as error:
            raise Rejected from error
        self.kernel += kernel
        self.reference += reference

    def define(self, axes, kernel, reference=None, name=None, prefix="v"):
        value = Value(name or self.fresh(prefix), axes)
        self.add([f"{value.name} = {kernel}"], [f"{value.name} = tame({reference or kernel})"])
        if name is None:
            self.values.append(value)
        return value

    def save(self):
        return dict(self.variables), len(self.kernel), len(self.reference), list(self.values)

    def restore(self, saved):
        """Returns the lines that it takes back."""
        variables, kernel, reference, self.values = saved
        taken = self.kernel[kernel:], self.reference[reference:]
        del self.kernel[kernel:], self.reference[reference:]
        self.variables = variables | {
            name: view.over(view.memory)
            for name, view in self.views.items()
            if name not in variables
        }
        return taken

    def attempt(self, step):
        """Returns whether the step was kept."""
        saved, views = self.save(), dict(self.views)
        try:
            step()
        except Rejected:
            self.views = views
            self.restore(saved)
            return False
        return True

    @contextlib.contextmanager
    def block(self, header, reference_header=None):
        """Yields a list for (kernel, reference) lines that are to stand before the block."""
        saved, before = self.save(), []
        yield before
        kernel, reference = self.restore(saved)
        require(kernel)
        self.add(
            [line for line, _ in before] + [header, *indented(kernel)],
            [line for _, line in before] + [reference_header or header, *indented(reference)],
        )


def indented(lines):
    return ["    " + line for line in lines]
