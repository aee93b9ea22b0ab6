"""Costs, which are exact, and rooflines, whose times are only checked for making sense."""

import sys
import xml.etree.ElementTree as ET

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import meta
from torch_tile import exc
from torch_tile._runtime.cost import Cost
from torch_tile._tools.roofline.ceilings import Ceilings
from torch_tile._tools.roofline.report import Point, Roofline


def cost(fn, *args, blocks=None, **settings):
    return tt.kernel(fn, **settings).bind(args).cost(blocks and tt.Config(block_sizes=blocks))


def matmul(a, b):
    out = a.new_empty([a.size(0), b.size(1)])
    for i, j in hl.tile(out.shape):
        acc = hl.zeros([i, j])
        for k in hl.tile(a.size(1)):
            acc = hl.dot(a[i, k], b[k, j], acc=acc)
        out[i, j] = acc
    return out


def add_into(total, x):
    for i, j in hl.tile(total.shape):
        total[i, j] = total[i, j] + x[i, j]


def lower_triangle(x):
    out = x.new_empty([x.size(0)])
    for rows in hl.tile(x.size(0)):
        acc = hl.zeros([rows])
        for columns in hl.tile(rows.end):
            acc = acc + x[rows, columns].sum(-1)
        out[rows] = acc
    return out


@pytest.mark.parametrize("static_shapes", [True, False])
@pytest.mark.parametrize("blocks", [[16, 16, 16], [64, 32, 128]])
def test_a_ragged_matmul_counts_only_its_live_lanes(blocks, static_shapes):
    m, k, n = 70, 45, 33
    args = meta(m, k, dtype=torch.bfloat16), meta(k, n, dtype=torch.bfloat16)
    found = cost(matmul, *args, blocks=blocks, static_shapes=static_shapes)
    loads = m * k * tt.cdiv(n, blocks[1]) + k * n * tt.cdiv(m, blocks[0])
    assert found == Cost(
        0, {"bf16": 2 * m * n * k}, 2 * (m * k + k * n), 2 * m * n, 2 * (loads + m * n)
    )
    assert found.intensity == m * n * k / (m * k + k * n + m * n)


def test_a_huge_launch_is_sampled_and_still_right():
    m, k, n = 100_001, 200_003, 50_005
    found = cost(matmul, meta(m, k), meta(k, n), blocks=[16, 16, 16], dot_precision="tf32")
    assert found.dot_flops == {"tf32": pytest.approx(2 * m * n * k, rel=1e-9)}
    assert found.bytes == 4 * (m * k + k * n + m * n)
    assert "evenly spread" in found.assumptions[0]


@pytest.mark.parametrize("size", [64, 1 << 20])
def test_a_causal_bound_counts_half(size):
    found = cost(lower_triangle, meta(size, size), blocks=[8, 8])
    elements = size * (size + 8) // 2
    assert (found.bytes_read, found.vector_flops) == (4 * elements, elements + elements // 8)


def test_memory_that_is_shared_counts_once():
    x = torch.ones(6, 10)
    assert cost(add_into, x, torch.ones(10).expand(6, 10)) == Cost(60, {}, 280, 240, 720)
    assert cost(add_into, x, x) == Cost(60, {}, 240, 240, 720)
    assert cost(add_into, x[:0], x[:0]) == Cost(0, {}, 0, 0, 0)


def test_gathers_atomics_and_the_host_code_count():
    def tally(ids, table):
        total = torch.zeros([table.size(0)], device=table.device)
        for i in hl.tile(ids.size(0)):
            hl.atomic_add(total, [ids[i]], table[ids[i], :].amax(-1))
        return total

    found = cost(tally, meta(5, dtype=torch.int64), meta(1000, 12), blocks=[4])
    assert (found.bytes_read, found.bytes_written) == (8 * 5 + 4 * 60 + 4 * 5, 4 * 1000 + 4 * 5)
    assert found.flops == 60 + 5


def segments(x, ends):
    for segment in hl.grid(ends.size(0)):
        if ends[segment] > 0:
            for i in hl.tile(ends[segment], block_size=4):
                x[segment, i] = x[segment, i] * 2.0


def test_a_bound_in_memory_is_read_or_else_assumed():
    known = cost(segments, torch.ones(3, 50), torch.tensor([7, 9, 0, 9, 30, 9])[::2])
    assert (known.flops, known.assumptions) == (37, ())
    unknown = cost(segments, meta(3, 50), meta(3, dtype=torch.int64))
    line = segments.__code__.co_firstlineno
    assert unknown.flops == 3 * 4
    assert unknown.assumptions == (
        f"{__file__}:{line + 2}: This condition depends on data, and both branches count.",
        f"{__file__}:{line + 3}: The length of this loop depends on data, and counts as one full "
        "step.",
    )


def test_a_while_loop_and_host_code_in_python_count():
    def halve(x, steps):
        count = steps.item()
        for i in hl.tile(x.size(0)):
            value, left = x[i], hl.full([], count, dtype=torch.int64)
            while left > 0:
                value, left = value * 0.5, left - 1
            x[i] = value

    found = cost(halve, torch.ones(10), torch.tensor(3))
    assert (found.flops, found.bytes) == (30, 80)
    assert found.assumptions == ("Host code runs in Python, and is not counted.",)


def made_up_report(device="cuda"):
    ceilings = Ceilings(torch.device(device), "A $card$", 1e12, {"bf16": 1e14, "f32": 1e13}, 1e-6)
    costs = {
        "stream": Cost(10**8, {}, 10**9, 10**9, 0),
        "product": Cost(10**10, {"bf16": 2 * 10**11}, 10**6, 0, 0, ("A guess.",)),
        "_copy": Cost(0, {}, 8, 8, 0),
    }
    return Roofline(ceilings, [Point(name, each, 4e-3, ceilings) for name, each in costs.items()])


def test_the_highest_floor_bounds_a_kernel():
    verdicts = [(x.limit, x.efficiency) for x in made_up_report().points]
    assert verdicts == [("memory", 0.5), ("compute", 0.5), ("latency", pytest.approx(2.5e-4))]
    assert made_up_report("cpu").points[1].efficiency == 0.75  # One unit does all the work.
    lines = [" ".join(line.split()) for line in str(made_up_report()).splitlines()]
    assert lines[0] == "A $card$: memory 1 TB/s, bf16 100 TFLOP/s, f32 10 TFLOP/s, latency 1 us"
    assert lines[3] == "stream 4 ms 0.05 25 GFLOP/s 500 GB/s memory 50% 2.00x"
    assert lines[-1] == "product: A guess."


def test_a_picture_names_every_kernel_and_roof(tmp_path):
    made_up_report().save(tmp_path / "roofline.svg")
    ET.parse(tmp_path / "roofline.svg")
    text = (tmp_path / "roofline.svg").read_text()
    for label in ("stream", "_copy", "50% of the compute roof", "memory  1 TB/s", "100 TFLOP/s"):
        assert label in text


@pytest.mark.modes("cpu", "cuda")
def test_a_roofline_measures_and_leaves_the_arguments_alone(device, tmp_path):
    x = torch.ones(300, 300, device=device)
    adding = tt.kernel(add_into).bind((x, x))
    product = tt.kernel(matmul).bind((x.bfloat16(), x.bfloat16()))
    report = tt.roofline(adding, adding, {"mm": product}, out=tmp_path / "roofline.png")
    assert [point.name for point in report.points] == ["add_into", "add_into #2", "mm"]
    assert report.ceilings.flops["bf16"] >= report.ceilings.flops["f32"] > 0
    assert all(point.efficiency > 0 for point in report.points) and x.eq(1).all()
    assert (tmp_path / "roofline.png").read_bytes().startswith(b"\x89PNG")


def test_what_cannot_be_measured_or_drawn_says_why(monkeypatch, tmp_path):
    kernel, x = tt.kernel(add_into), torch.ones(2, 2)
    bound = kernel.bind((x, x))
    for kernels, out, message in [
        ([], None, "needs a kernel"),
        ([kernel], None, "kernel.bind.*not a Kernel"),
        ([bound, kernel.bind((meta(2, 2),) * 2)], None, "on cpu, meta"),
        ([tt.kernel(add_into, backend="sim:sm_90a").bind((x, x))], None, "simulator"),
        ([bound], "roofline.jpg", r"\.png or \.svg"),
        ([bound], tmp_path / "missing" / "roofline.png", "no folder"),
    ]:
        with pytest.raises(exc.InvalidAPIUsage, match=message):
            tt.roofline(*kernels, out=out)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"torch-tile\[plot\]"):
        tt.roofline(bound, out=tmp_path / "roofline.png")
