"""Kernels as PyTorch operators."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import compilations, last_backend
from register_testing import accumulate, affine, python_files_of, register, square
from torch_tile import exc


def test_registering_gives_a_schema_and_compiles_nothing():
    kernel, op = register(affine)
    assert str(op._schema).partition("(")[2] == (
        "Tensor x, Tensor? bias=None, float? gain=None, SymInt shift=0, float? floor=None, *, "
        'bool negate=False, str rounding="none") -> Tensor'
    )
    assert str(register(accumulate)[1]._schema).endswith("(Tensor(a0!) total, Tensor x) -> ()")
    assert compilations(kernel) == 0


def test_each_kind_of_argument_reaches_the_kernel(device, backend):
    kernel, op = register(affine)
    x = torch.arange(9.0, device=device) / 4
    for shift in (1, -7):
        assert torch.equal(op(x), x)
        assert torch.equal(op(x, x, 0.5 * shift, shift), x * 0.5 * shift + shift + x)
        assert torch.equal(op(x, shift=shift, negate=True), -(x + shift))
        assert torch.equal(op(x, floor=shift, rounding="floor"), x.floor().clamp(min=shift))
    assert last_backend(kernel) == backend


@pytest.mark.modes("cpu", "sim", "cuda")
@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_known_call_that_needs_no_gradient_runs_no_python(device, context):
    plain, add_into = register(square)[1], register(accumulate)[1]
    differentiable = register(square, backward=print)[1]
    with context():
        x = torch.randn(5, 8, device=device, requires_grad=context is torch.no_grad)
        total = torch.zeros_like(x)

        def call():
            add_into(total, plain(x))
            add_into(total, differentiable(x))

        call()
        assert not python_files_of(call)
        torch.testing.assert_close(total, 4 * x * x)
    assert not total.requires_grad and torch.ones(1, requires_grad=True).sin().grad_fn


@pytest.mark.modes("cpu")
def test_a_dispatch_mode_sees_the_operator_and_keeps_its_gradient(device):
    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            if len(seen) > 2:
                raise KeyError("enough")
            return function(*args, **kwargs or {})

    seen, (_, op) = [], register(affine)
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    with Record():
        assert op(x, negate=True).grad_fn is None and op(weight, negate=True).grad_fn is not None
        with pytest.raises(KeyError, match="enough"):
            op(x)
    assert seen == [op] * 3


def test_pybind11_declares_the_exception_that_carries_errors_as_we_do():
    def members(path):
        pattern = r"builtin_exception : public std::runtime_error \{(.*?)\};"
        body = re.search(pattern, path.read_text(), re.DOTALL)[1]
        return re.sub(r"//.*", "", body).split()

    theirs = Path(torch.__file__).parent / "include/pybind11/detail/common.h"
    assert members(Path(__file__).parents[3] / "csrc/bindings/errors.cpp") == members(theirs)


@pytest.mark.modes("cpu", "cuda")
def test_a_failed_allocation_is_out_of_memory(device):
    def padded(x: Tensor, size: int) -> Tensor:
        out = x.new_empty([size])
        for i in hl.tile(x.size(0)):
            out[i] = x[i]
        return out

    kernel, op = register(padded)
    x = torch.ones(4, device=device)
    for call in (kernel, op, op):
        with pytest.raises(torch.OutOfMemoryError, match=str(2**50)):
            call(x, 2**50)
        assert call(x, 8)[:4].tolist() == [1] * 4


def test_errors_keep_their_class(device):
    _, op = register(affine)
    with pytest.raises(ValueError, match="unknown rounding up"):
        op(torch.ones(2, device=device), rounding="up")
    with pytest.raises(exc.RankMismatch):
        op(torch.ones(2, device=device), torch.ones([], device=device))
    assert op(torch.ones(2, device=device)).tolist() == [1, 1]


def test_mutation_is_seen_by_autograd(device):
    _, op = register(accumulate)
    total, x = torch.zeros(2, 4, device=device), torch.ones(2, 4, device=device)
    for step in (1, 2):
        versions = total._version, x._version
        op(total, x)
        assert total.sum() == 8 * step
        assert total._version > versions[0] and x._version == versions[1]
    op(total, x.requires_grad_())
    assert torch.equal(torch.autograd.grad(total.sum(), x)[0], torch.ones_like(x))


def written_through_getattr(x: Tensor) -> None:
    alias = getattr(x, "view")(-1)  # noqa: B009
    for i in hl.tile(alias.size(0)):
        hl.store(*[alias, [i], 1.0])


def test_a_keyword_named_out_is_a_write_only_if_the_callee_writes():
    def size_of(out):
        return out.size(0)

    def clear(out):
        out.zero_()

    def spec(x: Tensor, y: Tensor, z: Tensor) -> None:
        clear(out=y)
        torch.neg(x, out=z)
        for span in hl.tile(size_of(out=x)):
            hl.device_assert(x[span] > 0, "not positive")

    assert [each.is_write for each in register(spec)[1]._schema.arguments] == [False, True, True]


def test_the_scan_follows_getattr():
    assert register(written_through_getattr)[1]._schema.is_mutable


@pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper")
@pytest.mark.parametrize("in_python", [False, True])
@pytest.mark.parametrize("on_host", [False, True])
def test_a_write_that_the_source_hides_is_refused_before_it_happens(device, on_host, in_python):
    def hidden(x: Tensor) -> None:
        alias = {"x": lambda: x}["x"]()
        if in_python:
            alias.sum().item()
        if on_host:
            alias.zero_()
        target = torch.empty_like(x) if on_host else alias
        for i in hl.tile(x.size(0)):
            target[i] = 2.0

    kernel, op = register(hidden)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            x = torch.ones(4, device=device)
            with pytest.raises(exc.InvalidAPIUsage, match="writes to `x`"):
                op(x)
            assert x.tolist() == [1] * 4
            kernel(x)  # A plain call may write, and leaves a plan that the operator must not use.
            assert x.tolist() == [0 if on_host else 2] * 4


def test_results_never_alias(device):
    def twice(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] + 1
        return out, out, x

    _, op = register(twice)
    x = torch.ones(4, device=device)
    for _ in range(2):
        results = op(x)
        assert [each[0] for each in results] == [2, 2, 1]
        assert len({each.data_ptr() for each in (*results, x)}) == 4


def test_a_gradient_is_right_or_an_error(device):
    x = torch.arange(4.0, device=device, requires_grad=True)
    _, op = register(
        square,
        backward=lambda ctx, grad: 2 * ctx.saved_tensors[0] * grad,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    assert torch.autograd.grad(op(x).sum(), x)[0].tolist() == [0, 2, 4, 6]
    for fn, want in ((square, [0, 2, 4, 6]), (affine, [1] * 4)):
        assert torch.autograd.grad(register(fn)[1](x).sum(), x)[0].tolist() == want
    with pytest.raises(exc.UnsupportedOperation, match="no forward-mode gradient"):
        torch.func.jvp(op, (x.detach(),), (x.detach(),))


@pytest.mark.modes("cpu", "cuda")
def test_opcheck(device):
    x = torch.randn(3, 4, device=device)
    torch.library.opcheck(register(square)[1], (x.t(),))
    torch.library.opcheck(register(square)[1], (x.t().requires_grad_(),))
    torch.library.opcheck(register(affine)[1], (x[0], x[1], 2.0, 3), {"negate": True})
    torch.library.opcheck(register(accumulate)[1], (x.clone(), x))


@pytest.mark.modes("cpu", "cuda")
def test_torch_compile_needs_one_graph_for_all_sizes(device):
    kernel, op = register(square)
    _, add_into = register(accumulate)
    weight = torch.nn.Parameter(torch.ones(4, device=device))

    def model(total, x):
        add_into(total, op(x))
        return kernel(total * weight) + 1

    traced = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows, stance in [(3, "default"), (7, "fail_on_recompile")]:
        total, x = torch.ones(rows, 4, device=device), torch.randn(rows, 4, device=device)
        with torch.compiler.set_stance(stance):
            out = traced(total, x)
        torch.testing.assert_close((total, out), (x * x + 1, (x * x + 1) ** 2 + 1))
    out.sum().backward()
    torch.testing.assert_close(weight.grad, 2 * total.square().sum(0))


@pytest.mark.modes("cpu")
def test_a_shape_that_follows_a_block_size_matches_the_fake(device):
    def partial_sums(x: Tensor) -> Tensor:
        block = hl.register_block_size(x.size(0))
        out = x.new_empty([tt.cdiv(x.size(0), block)])
        for i in hl.tile(x.size(0), block_size=block):
            out[i.id] = x[i].sum(0)
        return out

    _, op = register(partial_sums)
    for size in (3, 100, 5000):
        out = op(torch.ones(size))
        assert out.sum() == size and out.shape == op(torch.ones(size, device="meta")).shape


@pytest.mark.modes("cpu", "cuda")
def test_threads_share_an_operator(device):
    _, op = register(square)
    inputs = [torch.randn(size % 50, 8, device=device) for size in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda x: torch.equal(op(x), x * x), inputs))


def test_what_cannot_be_registered_says_why():
    def unannotated(x, y: Tensor) -> Tensor:
        for i in hl.tile(4):
            y[i] = x[i]
        return y

    with pytest.raises(exc.InvalidAPIUsage, match="annotate `x`"):
        register(unannotated)
    with pytest.raises(exc.InvalidAPIUsage, match="above @kernel"):
        tt.register_op(square)
    with pytest.raises(exc.InvalidAPIUsage, match="cannot have a `backward`"):
        register(accumulate, backward=print)
    op = register(square)[1]
    with pytest.raises(exc.InvalidAPIUsage, match="exists already"):
        tt.register_op(tt.kernel(accumulate), op.name().partition("::")[2], namespace="test_tile")


def test_a_keyword_may_have_any_name():
    def total(self: Tensor, *, keys: int, info: int, device_type: int) -> Tensor:
        out = torch.empty_like(self)
        for i in hl.tile(self.size(0)):
            out[i] = self[i] + keys + info + device_type
        return out

    kernel, operator = register(total, reference=lambda x, **_: x, autocast=torch.float32)
    x, keywords = torch.zeros(2, 3), {"keys": 1, "info": 2, "device_type": 4}
    assert kernel(self=x[0], **keywords).tolist() == [7] * 3
    assert operator(x[0].requires_grad_(), **keywords).grad_fn is not None
    assert torch.vmap(lambda row: operator(row, **keywords))(x).tolist() == [[7] * 3] * 2
    with torch.autocast("cpu"):
        assert operator(x[0].half(), **keywords).dtype == torch.float32
