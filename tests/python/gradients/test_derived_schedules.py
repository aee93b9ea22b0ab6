"""What a derived pass keeps, and how it adds up, for variants that no pass knows by name."""

import contextlib
import itertools
import math
import re

import pytest
import torch
import torch.nn.functional as F

import torch_tile as tt
import torch_tile.language as hl
from gradient_testing import check_gradients, reals
from language_testing import kernel
from op_testing import meta

BF16 = torch.bfloat16


def packed_attention(q, k, v, starts, longest: hl.constexpr, window: hl.constexpr):
    """Causal, over sequences that lie end to end, with heads that share their keys."""
    heads, dim = hl.specialize([q.size(1), q.size(2)])
    group = hl.specialize(heads // k.size(1))
    out = torch.zeros_like(q)
    for tb, th, rows in hl.tile([starts.size(0) - 1, heads, longest], block_size=[1, 1, None]):
        h, start = th.begin, starts[tb.begin]
        length = starts[tb.begin + 1] - start
        if rows.begin < length:
            where, live = [rows.index + start, h, slice(None)], (rows.index < length)[:, None]
            query = hl.load(q, where, extra_mask=live)
            peak, total, acc = hl.full([rows], -1e30), hl.zeros([rows]), hl.zeros([rows, dim])
            for keys in hl.tile(max(rows.begin - window, 0), min(length, rows.end)):
                distance = rows.index[:, None] - keys.index[None, :]
                scores = hl.dot(query, k[keys.index + start, h // group, :].T) * dim**-0.5
                scores = torch.where((distance >= 0) & (distance < window), scores, -math.inf)
                new_peak = torch.maximum(peak, scores.amax(-1))
                weights, decay = (scores - new_peak[:, None]).exp(), (peak - new_peak).exp()
                total, peak = total * decay + weights.sum(-1), new_peak
                value = v[keys.index + start, h // group, :]
                acc = hl.dot(weights.to(v.dtype), value, acc=acc * decay[:, None])
            hl.store(
                out, where, acc / torch.where(total == 0, 1.0, total)[:, None], extra_mask=live
            )
    return out


def packed_reference(q, k, v, starts, longest, window):
    def one(begin, end):
        distance = torch.arange(end - begin, device=q.device)
        distance = distance[:, None] - distance
        parts = (x[begin:end].transpose(0, 1) for x in (q, k, v))
        is_seen = (distance >= 0) & (distance < window)
        return F.scaled_dot_product_attention(*parts, is_seen, enable_gqa=True).transpose(0, 1)

    return torch.cat([one(*ends) for ends in itertools.pairwise(starts.tolist())])


def linear(x, weight, bias):
    out = x.new_empty(x.size(0), weight.size(0))
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(x.size(1)):
            acc = hl.dot(x[rows, inner], weight[columns, inner].T, acc=acc)
        out[rows, columns] = F.silu(acc + bias[None, columns])
    return out


def norm(x, weight):
    out = torch.empty_like(x)
    weights = weight.expand(x.shape)
    for rows in hl.tile(x.size(0)):
        v = x[rows, :].float()
        out[rows, :] = v * torch.rsqrt(v.square().mean(-1, keepdim=True)) * weights[rows, :]
    return out


def recurrence(x):
    out = torch.empty_like(x[0])
    for columns in hl.tile(x.size(1)):
        state = hl.zeros([columns])
        for step in range(x.size(0)):
            state = torch.tanh(state + x[step, columns])
        out[columns] = state
    return out


@contextlib.contextmanager
def deterministic(is_on):
    torch.use_deterministic_algorithms(is_on)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def backward_of(function, *args):
    return tt.kernel(function).bind(args).backward()


def attention_arguments(tokens):
    q, k = meta(tokens, 8, 64, dtype=BF16), meta(tokens, 2, 64, dtype=BF16)
    return q, k, k.clone(), meta(5, dtype=torch.int32), tokens // 2, tokens


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("window", [40, 1000])
def test_packed_attention(device, window, in_order):
    q, k, v = (reals(device, 230, heads, 32, dtype=BF16) for heads in (2, 1, 1))
    starts = torch.tensor([0, 150, 150, 151, 230], dtype=torch.int32, device=device)
    ours = kernel(64, 32)(packed_attention)
    with deterministic(in_order):
        check_gradients(ours, packed_reference, q, k, v, starts, 150, window, tolerance=5e-2)


def test_attention_keeps_two_numbers_for_each_query():
    text = backward_of(packed_attention, *attention_arguments(4096)).explain(arch="sm_90a")
    extras = [line.split(None, 1)[1] for line in text.split("\n") if line.startswith("  extra")]
    assert [each.rsplit(",", 1)[0] for each in extras] == ["float32[4, 8, 2048]"] * 2


@pytest.mark.parametrize("in_order, dots", [(False, 5), (True, 7)])
def test_attention_repeats_its_dots_only_to_spare_atomics(in_order, dots):
    with deterministic(in_order):
        text = backward_of(packed_attention, *attention_arguments(4096)).explain(arch="sm_90a")
    assert text.count("  dot  ") == dots
    assert ("atomic" in text) != in_order


def test_a_product_needs_two_more_and_no_atomics():
    args = meta(512, 256, dtype=BF16), meta(384, 256, dtype=BF16), meta(384, dtype=BF16)
    backward = backward_of(linear, *args)
    text = backward.explain(arch="sm_90a")
    assert "atomic" not in text and "extra      bfloat16[512, 384]" in text
    assert text.count("  dot  ") == 2


def test_a_weight_is_summed_without_atomics_and_its_rows_are_read_once():
    x = meta(4096, 1024, dtype=BF16)
    backward = backward_of(norm, x, meta(1024, dtype=BF16))
    assert "atomic" not in backward.explain(arch="sm_90a")
    assert backward.cost().bytes_accessed < 4.5 * x.numel() * x.itemsize


def test_a_long_recurrence_keeps_checkpoints(capsys):
    x = meta(30_000, 64, dtype=torch.float32)
    tt.kernel(recurrence, print_ir=True).bind((x,)).backward().cost()
    slots = re.search(r"tensor %state_kept, i64\((\d+)\)", capsys.readouterr().err)
    assert int(slots[1]) <= 3 * 32
