"""The checks that test_distributed.py runs in two processes. Each rank prints those that pass."""

import copy
import datetime
import os
import sys
import tempfile
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor, nn

import torch_tile as tt
import torch_tile.language as hl
from torch_tile import ops
from torch_tile.autotuner import _session

# The rules must reach DTensor also when it is imported after them.
assert "torch.distributed.tensor" not in sys.modules

from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch.distributed.tensor import (  # noqa: E402
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
)
from torch.distributed.tensor.debug import CommDebugMode  # noqa: E402
from torch.distributed.tensor.parallel import (  # noqa: E402
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

R, P, S = Replicate(), Partial(), Shard
CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def close(got, want):
    torch.testing.assert_close(got.full_tensor() if isinstance(got, DTensor) else got, want)


def compare(mesh, op, inputs, result, *, differentiate=True, **options):
    """`inputs` are (tensor or shape, placement). With a `result`, nothing may be communicated."""
    whole = [x if torch.is_tensor(x) else torch.randn(x) for x, _ in inputs]
    whole = [x.requires_grad_(differentiate and x.is_floating_point()) for x in whole]
    split = [distribute_tensor(x, mesh, [place]) for x, (_, place) in zip(whole, inputs)]
    with CommDebugMode() as traffic, torch.set_grad_enabled(differentiate):
        got = op(*split, **options)
    if result is not None:
        assert (got.placements, traffic.get_total_counts()) == ((result,), 0), (op, got.placements)
    want = op(*whole, **options)
    close(got, want)
    with torch.inference_mode():
        close(op(*split, **options), want)
    if differentiate:
        weights = torch.randn_like(want)
        (got.full_tensor() * weights).sum().backward()
        want.backward(weights)
        for x, shards in zip(whole, split):
            if x.requires_grad:
                close(shards.grad, x.grad)


@check
def row_operators(mesh):
    x, vector = (3, 5, 8), ((8,), R)
    compare(mesh, ops.add, [(x, S(1)), ((1, 8), R)], S(1))
    compare(mesh, ops.add, [(x, S(2)), ((8,), S(0))], S(2))
    compare(mesh, ops.swiglu, [(x, S(2)), (x, S(2))], S(2))
    compare(mesh, ops.softmax, [(x, S(0))], S(0))
    compare(mesh, ops.softmax, [(x, S(2))], None)
    compare(mesh, ops.cumsum, [(x, S(1))], S(1))
    compare(mesh, ops.rms_norm, [(x, S(1)), vector], S(1))
    compare(mesh, ops.layer_norm, [(x, S(0)), vector, vector], S(0))
    compare(mesh, ops.rope, [(x, S(0)), ((5, 8), R), ((5, 8), R)], S(0))
    compare(mesh, ops.rope, [(x, S(1)), ((5, 8), S(0)), ((5, 8), S(0))], S(1))
    compare(mesh, ops.dropout, [(x, S(0))], None, p=0.5, seed=3)


@check
def products(mesh):
    x, weight = (4, 3, 8), (6, 8)
    compare(mesh, ops.matmul, [(x, S(0)), ((8, 6), R)], S(0))
    compare(mesh, ops.matmul, [(x, S(2)), ((1, 8, 6), S(1))], P)
    compare(mesh, ops.linear, [(x, S(1)), (weight, R)], S(1))
    compare(mesh, ops.linear, [(x, S(2)), (weight, S(1)), ((6,), R)], P)
    for activation in ("relu", "silu"):
        compare(
            mesh, ops.linear, [(x, R), (weight, S(0)), ((6,), S(0))], S(2), activation=activation
        )
        compare(
            mesh, ops.linear, [(x, S(2)), (weight, S(1)), ((6,), R)], None, activation=activation
        )
    compare(mesh, ops.gated_linear, [(x, R), (weight, S(0)), (weight, S(0))], S(2))


@check
def attention(mesh):
    def run(heads, key_heads, places, result, **options):
        shapes = [(2, heads, 6, 32), *[(2, key_heads, 6, 32)] * 2]
        compare(mesh, ops.attention, list(zip(shapes, places)), result, **options)

    run(4, 2, [S(1)] * 3, S(1), causal=True)
    run(4, 1, [S(1), R, R], S(1))
    run(6, 3, [S(1)] * 3, None)  # Shards of 3 and 3 heads would meet shards of 2 and 1.
    run(4, 2, [S(2), R, R], S(2))
    run(4, 2, [S(2), R, R], None, causal=True)


@check
def lookups(mesh):
    ids = torch.tensor([[1, 4, 4], [0, 6, 1]])
    compare(mesh, ops.embedding, [(ids, S(0)), ((7, 8), R)], S(0))
    compare(mesh, ops.embedding, [(ids, R), ((7, 8), S(1))], S(2))
    compare(mesh, ops.embedding, [(ids, R), ((7, 8), S(0))], None)
    labels = torch.tensor([-100, -100, 3, 2, 0])
    compare(mesh, ops.cross_entropy, [((5, 8), S(0)), (labels, S(0))], None)


@check
def operators_without_gradients(mesh):
    def run(op, inputs, result, **options):
        compare(mesh, op, inputs, result, differentiate=False, **options)

    a, b = (torch.randn(rows, 16).to(torch.float8_e4m3fn) for rows in (4, 6))
    shards = DTensor.from_local(b.chunk(2)[dist.get_rank()], mesh, [S(0)])  # Gloo has no fp8.
    scales = torch.rand(1), torch.rand(6, 1)
    split = [distribute_tensor(x, mesh, [place]) for x, place in zip(scales, (R, S(0)))]
    close(ops.scaled_mm(DTensor.from_local(a, mesh), shards, *split), ops.scaled_mm(a, b, *scales))
    for depth, result in [(16, P), (12, None)]:
        packed = torch.randint(256, (6, depth // 2), dtype=torch.uint8)
        inputs = [((3, depth), S(1)), (packed, S(1)), ((6, 2), S(1))]
        run(ops.int4_linear, inputs, result, group_size=8)
    run(ops.grouped_matmul, [((5, 8), R), ((2, 8, 6), S(2)), (torch.tensor([2, 5]), R)], S(1))
    run(ops.cholesky_update, [(torch.eye(4).repeat(2, 1, 1), S(0)), ((2, 4), S(0))], S(0))


@check
def a_users_rule(mesh):
    @tt.kernel
    def column_energy(x: Tensor, *, gain: float = 1.0) -> Tensor:
        out = x.new_empty([x.size(1)])
        for j in hl.tile(x.size(1)):
            out[j] = (x[:, j] * x[:, j]).sum(0) * gain
        return out

    tt.register_op(column_energy, reference=lambda x, gain: (x * x).sum(0) * gain)
    tt.register_sharding(column_energy, "ij -> j")
    compare(mesh, column_energy, [((5, 6), S(0))], P, gain=2.0)
    compare(mesh, column_energy, [((5, 6), S(1))], S(0))


class Linear(nn.Linear):
    def forward(self, x):
        return ops.linear(x, self.weight, self.bias)


class Norm(nn.RMSNorm):
    def forward(self, x):
        return ops.rms_norm(x, self.weight)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.down = Norm(8), Linear(12, 8)
        self.gate, self.up = Linear(8, 12, bias=False), Linear(8, 12)

    def forward(self, x):
        x = self.norm(x)
        return self.down(ops.swiglu(self.gate(x), self.up(x)))


def compare_training(wrap, split_dim, is_averaged):
    """Each rank takes its half of the input along `split_dim`."""
    whole, x = Block(), torch.randn(2, 4, 8)
    module = copy.deepcopy(whole)
    wrapped = wrap(module)
    got, want = wrapped(x.chunk(2, split_dim)[dist.get_rank()]), whole(x)
    close(got, want.chunk(2, split_dim)[dist.get_rank()])
    got.square().sum().backward()
    (want.square().sum() / (2 if is_averaged else 1)).backward()
    for ours, theirs in zip(module.parameters(), whole.parameters(), strict=True):
        close(ours.grad, theirs.grad)


def parallelized(module, mesh):
    plan = {"norm": SequenceParallel(), "down": RowwiseParallel(output_layouts=S(1))}
    plan |= {name: ColwiseParallel(input_layouts=S(1)) for name in ("gate", "up")}
    return parallelize_module(module, mesh, plan)


@check
def tensor_parallelism(mesh):
    compare_training(lambda module: parallelized(module, mesh), 1, False)


@check
def compiled_tensor_parallelism(mesh):
    options = {"backend": "aot_eager", "fullgraph": True}
    compare_training(lambda module: torch.compile(parallelized(module, mesh), **options), 1, False)


@check
def ddp(mesh):
    compare_training(nn.parallel.DistributedDataParallel, 0, True)


@check
def fsdp2(mesh):
    compare_training(lambda module: fully_shard(module, mesh=mesh), 0, True)


def doubled(x):
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * 2
    return out


def tuned_block_size(length, search):
    """Each rank has a cache of its own, as on two machines."""
    configs = [tt.Config(block_sizes=[size]) for size in (16, 32)]
    kernel, x = tt.kernel(doubled, configs=configs), torch.randn(length)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TILE_CACHE_DIR=folder),
        mock.patch.object(_session, "search", search),
    ):
        close(kernel(x), x * 2)
        return kernel.bind((x,))._trace(None).configs[0].block_sizes[0]


def is_unanimous(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values[0] == values[1]


@check
def ranks_that_find_different_configs_take_one(mesh):
    def search(problems, *_):
        dist.barrier()  # Both are searching, so neither has decided.
        return mock.Mock(config=problems[0].listed[dist.get_rank()])

    assert is_unanimous(tuned_block_size(1000, search))


@check
def a_rank_tunes_alone_and_a_late_one_follows(mesh):
    if dist.get_rank() == 1:
        size = tuned_block_size(2000, _session.search)
    dist.barrier()
    if dist.get_rank() == 0:
        size = tuned_block_size(2000, search=None)
    assert is_unanimous(size)


def main():
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=300))
    mesh = init_device_mesh("cpu", (2,))
    for function in CHECKS:
        torch.manual_seed(0)
        function(mesh)
        sys.stdout.write(f"passed {function.__name__} on {dist.get_rank()}\n")
        sys.stdout.flush()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
