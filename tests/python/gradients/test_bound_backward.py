"""Looking at a derived backward pass, with nothing run."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import meta
from torch_tile import exc


@tt.kernel
def norm(x, weight):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        total = hl.zeros([rows])
        for columns in hl.tile(x.size(1)):
            total += x[rows, columns].square().sum(1)
        for columns in hl.tile(x.size(1)):
            out[rows, columns] = x[rows, columns] * total.rsqrt()[:, None] * weight[None, columns]
    return out


@tt.kernel
def product(a, b):
    out = a.new_empty(a.size(0), b.size(1))
    for m, n in hl.tile(out.shape):
        total = hl.zeros([m, n])
        for k in hl.tile(a.size(1)):
            total = torch.addmm(total, a[m, k], b[k, n])
        out[m, n] = total
    return out


@tt.kernel
def mapped(function, x):
    out = torch.empty_like(x)
    for t in hl.tile(x.size(0)):
        out[t] = function(x[t])
    return out


@pytest.mark.parametrize("make", [meta, torch.empty], ids=["meta", "cpu"])
@pytest.mark.parametrize(
    ("options", "sign"),
    [
        ({}, "target triple"),
        ({"arch": "sm_90a"}, "__global__"),
        ({"arch": "gfx942"}, "amdgcn"),
        ({"backend": "triton"}, "def norm_backward(inputs):"),
        ({"backend": "pallas"}, "def norm_backward(inputs):"),
        ({"backend": "tileir"}, "def norm_backward(inputs):"),
    ],
    ids=str,
)
def test_code_for_any_machine(make, options, sign):
    code = norm.bind((make(64, 256), make(256))).backward().to_code(**options)
    assert sign in code
    assert norm._runner.binaries.compilations == 0


def test_the_code_is_that_which_a_backward_pass_compiles(capfd):
    kernel = tt.kernel(norm.fn, print_output_code=True)
    args = torch.randn(64, 256, requires_grad=True), torch.randn(256)
    code, out = kernel.bind(args).backward().to_code(), kernel(*args)
    capfd.readouterr()
    out.backward(torch.ones_like(out))
    assert capfd.readouterr().err.strip() == code.strip()


def test_explain_says_what_is_kept():
    text = norm.bind((meta(512, 1024), meta(1024))).backward().explain(arch="sm_90a")
    assert text.startswith("norm_backward on sm_90a, with Config(")
    assert "It gives the gradient of x, weight\n" in text
    assert "  x          float32[512, 1024], 2.1 MB\n" in text
    assert "  extra      float32[512], 2.05 kB\n" in text
    assert "out[rows, columns] = x[rows, columns]" in text


def test_explain_names_captured_tensors_and_written_arguments():
    gain = torch.nn.Parameter(torch.ones(100))

    @tt.kernel
    def scale(pair):
        for t in hl.tile(pair[0].size(0)):
            pair[0][t] = pair[0][t] * pair[1][t] * gain[t]

    text = scale.bind(([torch.ones(100), torch.ones(100)],)).backward().explain()
    assert "It gives the gradient of captured 0\n" in text
    assert "  pair[1]    float32[100]" in text and "  extra      float32[100]" in text


def test_explain_when_nothing_is_kept():
    assert "keeps nothing" in mapped.bind((torch.neg, meta(100))).backward().explain()


@pytest.mark.parametrize(("needs", "products"), [((), 2), ((0,), 1), ((1,), 1), ((0, 1), 2)])
def test_cost_counts_the_gradients_that_are_needed(needs, products):
    args = meta(256, 128), meta(128, 64)
    bound = product.bind([x.requires_grad_(i in needs) for i, x in enumerate(args)])
    assert bound.backward().cost().dot_flops == {"f32": products * 2 * 256 * 128 * 64}


def test_the_forward_pass_has_the_config_of_the_machine(monkeypatch):
    seen, derive = [], product._runner._derive

    def noting(program, configs, *rest):
        seen.append(list(configs[0].block_sizes))
        return derive(program, configs, *rest)

    monkeypatch.setattr(product._runner, "_derive", noting)
    bound = product.bind([meta(4096, 4096).bfloat16() for _ in range(2)])
    assert "wgmma" in bound.backward().explain(arch="sm_90a")
    assert f"block_sizes={seen[0]}" in bound.explain(arch="sm_90a")
    bound.backward(tt.Config(block_sizes=[16, 32, 64])).cost()
    assert seen[1] == [16, 32, 64]


def test_a_config_of_the_backward_pass():
    backward = mapped.bind((torch.sin, meta(10_000))).backward()
    assert "block_sizes=[64]" in backward.explain(tt.Config(block_sizes=[64]))


def test_what_has_no_derivative_raises_at_its_line():
    @tt.kernel
    def opaque(x):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = hl.inline_asm_elementwise("mov.b32 $0, $1;", "=f,f", [x[t]], x.dtype, True, 1)
        return out

    with pytest.raises(exc.UnsupportedOperation, match="inline_asm_elementwise"):
        opaque.bind((meta(100),)).backward().to_code(arch="sm_90a")


def test_host_code_in_python_is_refused():
    @tt.kernel
    def positive(x):
        x = x[x > 0]
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = x[t].sin()
        return out

    with pytest.raises(exc.UnsupportedOperation, match="host code runs in Python"):
        positive.bind((torch.ones(8),)).backward().explain()


def test_a_call_with_nothing_to_differentiate_is_refused():
    @tt.kernel
    def largest(x):
        out = x.new_empty(x.size(0), dtype=torch.int64)
        for t in hl.tile(x.size(0)):
            out[t] = x[t, :].argmax(1)
        return out

    with pytest.raises(exc.InvalidAPIUsage, match="uses no float tensor"):
        mapped.bind((torch.neg, torch.arange(8))).backward().cost()
    with pytest.raises(exc.InvalidAPIUsage, match="no float that it returns"):
        largest.bind((meta(8, 8),)).backward().cost()
