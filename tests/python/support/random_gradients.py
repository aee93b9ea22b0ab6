"""Random kernels whose gradients are well defined, and PyTorch's values for them."""

import itertools
import random

import torch
from torch.overrides import TorchFunctionMode

from random_kernels import FLOATS, INTEGERS, RandomKernel
from random_program import Rejected, dot, require

# In units of the epsilon of the narrowest dtype that a gradient passes through.
TOLERANCE = {torch.bfloat16: 4, torch.float16: 16, torch.float32: 2**11, torch.float64: 2**16}


class DifferentiableKernel(RandomKernel):
    """Raises Rejected unless its gradients are finite, not all 0, and the same in float64."""

    functions = ("exp", "tanh", "sigmoid", "sin", "erf")  # The others have poles.

    def __init__(self, seed):
        # With no 16-bit floats, the tolerance is tight.
        if random.Random(f"widths {seed}").random() < 0.6:
            self.floats, self.dot_dtypes = [torch.float32, torch.float64] * 4, [torch.float32]
        else:
            self.floats, self.dot_dtypes = FLOATS, [torch.float16, torch.bfloat16]
        self.dtypes = [*self.floats * 3, *INTEGERS, torch.bool]
        super().__init__(seed)
        floats = {
            k: x.memory for k, x in self.program.views.items() if x.memory.is_floating_point()
        }
        self.learning = [k for k in floats if self.rng.random() < (0.8 if k[0] == "x" else 0.5)]
        generator = torch.Generator().manual_seed(self.rng.getrandbits(32))
        self.cotangents = {
            name: torch.randint(-8, 9, memory.shape, generator=generator) / 4
            for name, memory in floats.items()
            if name.startswith("out")
        }
        self.expected, self.tolerances = self.expect()

    def __str__(self):
        return f"{super().__str__()}\nThese require gradients: {', '.join(self.learning)}"

    # ---- What differs in making it ----

    def tensor(self, prefix, shape, dtype):
        name = super().tensor(prefix, shape, dtype)
        self.program.views[name].memory.nan_to_num_(1, 2, -2)
        return name

    def cast(self):
        super().cast()
        require("float8" not in self.program.kernel[-1])  # Its gradient would be as coarse.

    def contender(self, value, axis, fold):
        """How a tie across trips is split depends on the block size, so there is none."""
        index = self.aligned(self.index(axis), value.axes)
        value = self.program.define(value.axes, f"{value.name}.float() + {index} * 37 % 139")
        whole, dim = f"{value.name}.long()", value.axes.index(axis)
        best = f"({whole} == {whole}.{fold}({dim}, keepdim=True))"
        self.program.add([], [f"nonzero({best}.sum({dim}) == 1)"])
        return value

    # ---- Gradients ----

    def leaves(self, device, dtype=None):
        """The flat memory of each tensor, with floats in `dtype` if that is given."""
        return {
            name: view.memory.to(
                device, dtype if view.memory.is_floating_point() else None, copy=True
            ).requires_grad_(name in self.learning)
            for name, view in self.program.views.items()
        }

    def gradients(self, leaves, memories):
        """Of the leaves that learn, given what the memories hold after the run."""
        names = [name for name in self.cotangents if memories[name].requires_grad]
        if not names:
            return {name: torch.zeros_like(leaves[name]) for name in self.learning}
        found = torch.autograd.grad(
            [memories[name] for name in names],
            [leaves[name] for name in self.learning],
            [self.cotangents[name].to(memories[name]) for name in names],
            materialize_grads=True,
        )
        return dict(zip(self.learning, found))

    def run_reference(self, mode):
        """Gives the gradients, and each value on the way."""
        leaves, views, values = self.leaves("cpu", mode.dtype), self.program.views, []
        variables = {
            "torch": torch,
            "tame": lambda value: values.append(value.detach().double()) or value,
            "holds": lambda dtype, value: value,
            "dot": lambda a, b: a.float() @ b.float() if a.is_floating_point() else dot(a, b),
            **dict.fromkeys(["promotes", "nonzero", "summable"], lambda value, *_: value),
            **self.sizes,
            **self.scalars,
            **{name: view.over(leaves[name]) for name, view in views.items()},
        }
        # With copies saved, a statement may change a value in place.
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x), mode:
            exec("\n".join(self.program.reference), variables)
        memories = {name: leaves[name].clone() for name in self.cotangents}
        for name, memory in memories.items():
            views[name].over(memory).copy_(variables[name])
        return self.gradients(leaves, memories), values

    def expect(self):
        wide, wide_values = self.run_reference(Reference(torch.float64))
        require(any(name.startswith("x") and x.any() for name, x in wide.items()))
        narrow, values = self.run_reference(mode := Reference(None))
        # A value that its own dtype has rounded could be on the other side of a kink.
        require(len(values) == len(wide_values) and all(map(torch.equal, values, wide_values)))
        require(all(x.isfinite().all() and x.abs().max() < 2**15 for x in wide.values()))
        require(all(x.isfinite().all() for x in narrow.values()))
        dtypes = mode.dtypes | {x.dtype for x in narrow.values()}
        unit = max(TOLERANCE[dtype] * torch.finfo(dtype).eps for dtype in dtypes)
        most, tolerances = max(x.numel() for x in values), {}
        for name, x in wide.items():
            # Terms may cancel. Their number, and PyTorch's own error, hint at how large they were.
            terms = most / int(x.count_nonzero()) if x.any() else 1
            size = max(float(x.abs().max()), terms**0.5, 1)
            tolerances[name] = unit * size + 4 * float((narrow[name] - x).abs().max())
        return wide, tolerances


class Reference(TorchFunctionMode):
    """Makes each float a `dtype`, if that is given, and notes those that a gradient may have."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.dtypes = dtype, set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def widen(x):
            return self.dtype or x if isinstance(x, torch.dtype) and x.is_floating_point else x

        kwargs = {key: widen(value) for key, value in (kwargs or {}).items()}
        if function.__name__ in ("__floordiv__", "floor_divide"):  # It has no derivative.
            function, kwargs = torch.div, {"rounding_mode": "floor"}
        if function is torch.Tensor.sort:  # As a kernel's is.
            kwargs["stable"] = True
        if function is torch.Tensor.float and self.dtype:
            return args[0].to(self.dtype)
        result = function(*map(widen, args), **kwargs)
        if torch.is_tensor(result) and result.is_floating_point():
            result = result.to(self.dtype or result.dtype)
            self.dtypes.update([result.dtype] * result.requires_grad)
        return result


def differentiable_kernel(seed):
    for attempt in itertools.count():
        try:
            return DifferentiableKernel(f"{seed}, attempt {attempt}")
        except Rejected:
            continue
