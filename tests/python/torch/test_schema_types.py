"""Lists, dtypes and optional results, on each way that an operator is reached."""

import io
import math
from collections.abc import Sequence

import pytest
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import torch_tile as tt
import torch_tile.language as hl
from op_testing import whole
from register_testing import names, python_files_of, register
from torch_tile import exc

on_one_backend = pytest.mark.modes("cpu", "cuda")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def mix(
    parts: list[Tensor],
    weights: Sequence[float],
    biases: list[Tensor | None] | None = None,
    shifts: tuple[int, int] = (0, 0),
    *,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    assert isinstance(shifts, tuple)
    out = torch.empty_like(parts[0], dtype=dtype)
    given = [each for each in biases or () if each is not None]
    for tile in hl.tile(out.size()):
        total = hl.zeros([*tile]) + (shifts[0] - shifts[1])
        for i in hl.static_range(len(parts)):
            total = total + parts[i][tile] * weights[i]
        for i in hl.static_range(len(given)):
            total = total + given[i][tile]
        out[tile] = total
    return out


def mix_reference(parts, weights, biases=None, shifts=(0, 0), *, dtype=torch.float32):
    total = sum(x * weight for x, weight in zip(parts, weights)) + shifts[0] - shifts[1]
    return (total + sum(x for x in biases or () if x is not None)).to(dtype)


def powers(x: Tensor, count: int, negated: bool) -> tuple[Tensor | None, list[Tensor]]:
    outs = [torch.empty_like(x) for _ in range(count)]
    negative = torch.empty_like(x) if negated else None
    for tile in hl.tile(x.size()):
        power = x[tile]
        if negative is not None:
            negative[tile] = -power
        for i in hl.static_range(len(outs)):
            power = power * x[tile]
            outs[i][tile] = power
    return negative, outs


def powers_reference(x, count, negated):
    return -x if negated else None, [x ** (i + 2) for i in range(count)]


def advance(totals: list[Tensor | None], x: Tensor, keep: bool) -> list[Tensor] | None:
    """Both writes and returns a list, which PyTorch cannot functionalize."""
    given = [each for each in totals if each is not None]
    before = [torch.empty_like(each) for each in given]
    for tile in hl.tile(x.size()):
        for i in hl.static_range(len(given)):
            before[i][tile] = given[i][tile]
            given[i][tile] += x[tile]
    return before if keep else None


def three(device, *shape):
    return [whole(device, *(shape or (4, 6))) + i for i in range(3)]


def mix_calls(device):
    a, b, c = three(device)
    return [
        (([a], [2.0]), {}),
        (((a, b), (2, 0.5), [None, c], [3, 1]), {}),
        (([a, b], [1.0, 3.0], [c, None], (5, 9)), {"dtype": torch.float64}),
        (([a, b, c], [1.0, 2.0, 3.0], []), {"dtype": torch.bfloat16}),
    ]


def test_the_schemas():
    schemas = [str(register(each)[1]._schema).partition("(")[2] for each in (mix, powers, advance)]
    assert schemas == [
        "Tensor[] parts, float[] weights, Tensor?[]? biases=None, SymInt[] shifts=[0, 0], *, "
        "ScalarType dtype=6) -> Tensor",
        "Tensor x, SymInt count, bool negated) -> (Tensor?, Tensor[])",
        "Tensor?(a0!)[] totals, Tensor x, bool keep) -> Tensor[]?",
    ]


def through_the_dispatcher(op):
    return lambda *args, **kwargs: torch._C._dispatch_call_boxed(op._handle, *args, **kwargs)


@pytest.mark.parametrize("way", [lambda op: op, through_the_dispatcher], ids=["python", "boxed"])
def test_arguments_and_results(device, way):
    mixed, raised, advanced = (way(register(each)[1]) for each in (mix, powers, advance))
    a, b, x = three(device)
    for _ in range(2):
        for args, kwargs in mix_calls(device):
            assert_close(mixed(*args, **kwargs), mix_reference(*args, **kwargs))
        for args in [(x, 2, True), (x, 1, False), (x, 0, True)]:
            assert_close(raised(*args), powers_reference(*args))
        before, versions = [a.clone(), b.clone()], [a._version, b._version, x._version]
        assert_close(advanced([a, None, b], x, True), before)
        assert advanced([None, a], x, False) is None
        assert_close([a, b], [before[0] + 2 * x, before[1] + x])
        assert [y._version > version for y, version in zip((a, b, x), versions)] == [1, 1, 0]


@on_one_backend
def test_a_known_call_runs_no_python(device):
    mixed, raised, advanced = (register(each)[1] for each in (mix, powers, advance))
    a, b, x = three(device)

    def call(number):
        mixed([a, b], [0.5 * number, 1], [None, x], (number, 1), dtype=torch.float16)
        raised(x, 2, False)
        advanced((a, None), x, True)

    call(2)
    assert not python_files_of(lambda: call(3))


@on_one_backend
def test_other_lists_and_defaults(device):
    def shaped(
        x: Tensor,
        shape: torch.Size,
        flags: list[bool] = (True, False),
        limits: list[float] = (-math.inf, 2.0),
        words: tuple[str, ...] = ("a",),
        lanes: hl.constexpr = (1, 2),
        dtype: torch.dtype | None = None,
        place: torch.device | None = None,
    ) -> tuple[Tensor, ...]:
        out = torch.empty(x.size(0), dtype=dtype or x.dtype, device=place or x.device)
        offset = sum(flags) + len(words[0]) + sum(lanes)
        for i in hl.tile(x.size(0)):
            out[i] = x[i].clamp(limits[0], limits[1]) + offset
        return (out.view(shape),)

    op, x = register(shaped)[1], torch.arange(4.0, device=device)
    for _ in range(2):
        assert op(x, (2, 2))[0].tolist() == [[5, 6], [7, 7]]
        [out] = op(x, [4], [False], [1, 9], ["abc"], [0], torch.int32, x.device)
        assert (out.tolist(), out.dtype) == ([4, 4, 5, 6], torch.int32)


@on_one_backend
def test_mistakes_are_named(device):
    def mistaken(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        out = torch.empty_like(x)
        for tile in hl.tile(x.size()):
            out[tile] = x[tile]
        return out, [None]

    def nested(x: Tensor, grid: list[list[int]]) -> None:
        for tile in hl.tile(x.size()):
            x[tile] = grid[0][0]

    x = whole(device, 4, 6)
    with pytest.raises(exc.InvalidAPIUsage, match=r"None for `parts\[1\]`"):
        register(mix)[1]([x, None], [1.0, 1.0])
    with pytest.raises(
        exc.InvalidAPIUsage, match=r"\(Tensor, \[None\]\), but .*Tensor, Tensor\[\]"
    ):
        register(mistaken)[1](x)
    with pytest.raises(exc.DeviceMismatch, match="`parts`"):
        register(mix)[1]([x, x.to("meta")], [1.0, 1.0])
    with pytest.raises(exc.InvalidAPIUsage, match="no term"):
        tt.register_sharding(register(mix)[0], "... -> ...")
    with pytest.raises(exc.InvalidAPIUsage, match="annotate `grid`"):
        tt.register_op(tt.kernel(nested))


def mix_backward(ctx, grad):
    assert ctx.needs_input_grad[:3] == ([True, False], False, [False, True])
    return [grad * ctx.weights[0], None], None, [None, grad]


def powers_backward(ctx, of_negative, of_powers):
    [x] = ctx.saved_tensors
    total = sum((i + 2) * x ** (i + 1) * grad for i, grad in enumerate(of_powers))
    return total if of_negative is None else total - of_negative


def keep_weights(ctx, inputs, keyword_only_inputs, output):
    ctx.weights = inputs[1]


def keep_input(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])


GRADIENTS = {
    "reference": ({"reference": mix_reference}, {"reference": powers_reference}),
    "backward": (
        {"backward": mix_backward, "setup_context": keep_weights},
        {"backward": powers_backward, "setup_context": keep_input},
    ),
}


@on_one_backend
@pytest.mark.parametrize("gradient", GRADIENTS)
def test_gradients(device, gradient):
    a, b, c = three(device)
    kernels = [register(fn, **x)[0] for fn, x in zip((mix, powers), GRADIENTS[gradient])]

    def loss(a, c, mixed=kernels[0], raised=kernels[1]):
        x = mixed((a, b), [2.0, 3.0], [None, c])
        negative, (square, cube) = raised(x, 2, True)
        return (negative + square * cube + raised(x, 1, False)[1][0]).sum()

    wanted = torch.func.grad(loss, (0, 1))(a, c, mix_reference, powers_reference)
    assert_close(torch.func.grad(loss, (0, 1))(a, c), wanted)
    inputs = a.requires_grad_(), c.requires_grad_()
    for run in (loss, torch.compile(loss, fullgraph=True, backend="aot_eager")):
        assert_close(torch.autograd.grad(run(*inputs), inputs), wanted)


@on_one_backend
def test_a_gradient_in_a_list_is_never_lost(device):
    a, b, c = three(device)
    c.requires_grad_()
    for call in register(mix):
        for args in (((a, c), [1.0, 2.0]), ([a], [1.0], [None, c])):
            got, want = (torch.autograd.grad(f(*args).sum(), c) for f in (call, mix_reference))
            assert_close(got, want)
    with pytest.raises(exc.UnsupportedOperation, match="writes to a leaf"):
        register(advance)[1]([None, c], a, True)
    op = register(mix, backward=lambda ctx, grad: ([grad], None, None))[1]
    with pytest.raises(exc.InvalidAPIUsage, match="`parts`.* a list of 2"):
        op([c, b], [1.0, 1.0]).sum().backward()


def roots(xs: list[Tensor]) -> list[Tensor]:
    outs = [torch.empty_like(x) for x in xs]
    for x, out in zip(xs, outs):
        for tile in hl.tile(x.size()):
            out[tile] = x[tile].sqrt()
    return outs


@on_one_backend
def test_a_result_that_is_not_used_adds_nothing_to_a_gradient(device):
    kernel = register(roots, reference=lambda xs: [x.sqrt() for x in xs])[0]
    x, idle = (torch.zeros(2, device=device, requires_grad=True) for _ in range(2))
    kernel([x + 1, x, idle])[0].sum().backward()
    assert x.grad.tolist() == [0.5, 0.5]
    assert idle.grad is None


@on_one_backend
def test_a_list_may_be_empty_or_a_parameter_list(device):
    kernel, operator = register(roots, reference=lambda xs: [x.sqrt() for x in xs])
    assert kernel([]) == operator([]) == []
    parameters = torch.nn.ParameterList([torch.full([2], 4.0, device=device)])
    kernel(parameters)[0].sum().backward()
    assert parameters[0].grad.tolist() == [0.25, 0.25]
    with torch.no_grad():
        assert kernel(parameters)[0].tolist() == [2, 2]


@on_one_backend
def test_vmap_over_a_keyword_only_list(device):
    def add(x: Tensor, *, ys: list[Tensor]) -> list[Tensor]:
        out = torch.empty_like(x)
        for tile in hl.tile(x.size()):
            out[tile] = x[tile] + ys[0][tile]
        return [out]

    kernel, x, y = register(add)[0], whole(device, 3), whole(device, 2, 3)
    assert_close(torch.vmap(lambda row: kernel(x, ys=[row]))(y), [x + y])


@on_one_backend
def test_autocast(device):
    def firsts(parts: list[Tensor | None]) -> list[Tensor | None]:
        outs = [None if x is None else torch.empty_like(x) for x in parts]
        for tile in hl.tile(parts[0].size()):
            outs[0][tile] = parts[0][tile]
            outs[2][tile] = parts[2][tile]
        return outs

    a, b, _ = three(device)
    with torch.autocast(a.device.type, torch.bfloat16):
        found = register(firsts, autocast="lower")[1]([a, None, b.double()])
    assert_close(found, [a.bfloat16(), None, b.double()])


@on_one_backend
@pytest.mark.parametrize("size", [0, 2])
@pytest.mark.parametrize("at_once", [False, True])
def test_vmap(device, size, at_once):
    mixed = register(mix, batched=["parts", "biases"] * at_once)[1]
    raised = register(powers, batched=["x"] * at_once)[1]
    advanced = register(advance, batched=["totals", "x"] * at_once)[1]
    (a, b, total), c = three(device, size, 4, 6), whole(device, 4, 6)

    def step(a, b, total):
        x = mixed([a, c], [2.0, 3.0], [None, b], (2, 1))
        return advanced([None, total], x, True), raised(x, 2, False)[1]

    x, before = 2 * a + 3 * c + b + 1, total.clone()
    assert_close(torch.vmap(step)(a, b, total), ([before], [x**2, x**3]))
    assert_close(total, before + x)


@on_one_backend
def test_opcheck(device):
    a, b, x = three(device)
    torch.library.opcheck(register(mix)[1], *mix_calls(device)[2])
    torch.library.opcheck(register(advance)[1], ([a, None, b], x, True))
    op = register(powers, reference=powers_reference)[1]
    torch.library.opcheck(op, (x.requires_grad_(), 2, False))


class Model(torch.nn.Module):
    def __init__(self, mixed, raised, advanced):
        super().__init__()
        self.mixed, self.raised, self.advanced = mixed, raised, advanced

    def forward(self, x, total):
        nothing, parts = self.raised(x, 2, False)
        y = self.mixed(parts, [2.0, 0.5], [nothing, x], (x.size(0), 1), dtype=torch.float64)
        [before] = self.advanced([None, total], x, True)
        self.advanced([total, None], x, False)
        return y + before


def assert_as_pytorch(model, device, rows):
    x, total, _ = three(device, rows, 6)
    wanted = 2 * x**2 + 0.5 * x**3 + x + rows - 1 + total, total + 2 * x
    assert_close((model(x, total), total), (wanted[0].double(), wanted[1]))


@on_one_backend
@pytest.mark.parametrize("backend_name", ["aot_eager", "inductor"])
def test_torch_compile(device, backend_name):
    model = Model(*(register(each)[0] for each in (mix, powers, advance)))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend_name)
    assert_as_pytorch(compiled, device, 4)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_as_pytorch(compiled, device, 7)


@on_one_backend
@pytest.mark.parametrize("strict", [False, True])
def test_torch_export(device, strict):
    model = Model(*(register(each)[0] for each in (mix, powers, advance)))
    rows = {0: torch.export.Dim("rows", min=2, max=100)}
    example = tuple(three(device)[:2])
    program = torch.export.export(model, example, dynamic_shapes=(rows, rows), strict=strict)
    assert_as_pytorch(program.module(), device, 7)
    # PyTorch cannot save a call whose result is an optional list. The relay's is none.
    torch.export.save(program.run_decompositions({}), file := io.BytesIO())
    assert_as_pytorch(torch.export.load(io.BytesIO(file.getvalue())).module(), device, 7)


@pytest.mark.modes("cpu")
def test_bundles(device, tmp_path):
    kernels = [register(each) for each in (mix, powers, advance)]
    a, b, x = three(device)
    mixes = [
        dict(zip(mix.__code__.co_varnames, args), **named) for args, named in mix_calls(device)
    ]
    examples = [
        [*mixes, ([a, b], [1.0, 1.0], [None, x], (0, 0), torch.float64)],
        [(x, 2, False)],
        [([None, a], x, True), ([a, None], x, False)],
    ]
    tt.export(tmp_path / "lists", dict(zip((op for _, op in kernels), examples)), targets=["cpu"])
    mixed, raised, advanced = tt.load(tmp_path / "lists", namespace=next(names)).values()
    for _ in range(2):
        for args, kwargs in mix_calls(device):
            assert_close(mixed(*args, **kwargs), mix_reference(*args, **kwargs))
    model = Model(mixed, raised, advanced)
    assert_as_pytorch(model, device, 4)
    assert_as_pytorch(torch.compile(model, fullgraph=True, backend="aot_eager"), device, 4)
    with pytest.raises(exc.NotExported, match=r"len\(parts\) == 2"):
        mixed([a] * 4, [1.0] * 4)
    with pytest.raises(exc.NotExported, match=r"dtype == torch.float32"):
        mixed([a], [1.0], dtype=torch.float16)
    with (
        FakeTensorMode() as mode,
        pytest.raises(exc.NotExported, match=r"parts=\[float32\[4, 6\], "),
    ):
        mixed([mode.from_tensor(a)] * 4, [1.0] * 4)
