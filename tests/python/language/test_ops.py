"""Each torch op of device code against the same expression on whole tensors."""

import pytest
import torch
import torch.nn.functional as F

import torch_tile as tt
import torch_tile.language as hl
from language_testing import cases, check, floats, integers


@cases(
    lambda x, y: (x + y) * 0.1 - 2 / y,
    lambda x, y: x // y,
    lambda x, y: x % y,
    lambda x, y: torch.fmod(x, y) + torch.div(x, y, rounding_mode="trunc"),
    lambda x, y: x**2 + x.abs() ** 0.5 + 2**y + y**-1 + x.abs().pow(y / 4),
    lambda x, y: torch.maximum(x, y) + x.clamp(-1, 2) + torch.clamp(y, min=0),
    lambda x, y: torch.fmax(x, y) + torch.min(y, y * 2),
    lambda x, y: torch.where(x > y, x, 0.5).masked_fill(y <= 0, -1),
    lambda x, y: x.where(y > 0, y),
    lambda x, y: torch.where(x != y, 1, 2),
    lambda x, y: x.floor() + x.ceil() + x.round() + x.trunc() + y.sign() + y.frac(),
    lambda x, y: x.exp() + torch.exp2(y) + x.expm1(),
    lambda x, y: x.log() + y.abs().log2() + y.abs().log10() + y.abs().log1p(),
    lambda x, y: x.sin() + y.cos() + x.tanh() + x.erf() + (y / 9).tan(),
    lambda x, y: x.sqrt() + torch.rsqrt(y.abs()) + y.reciprocal(),
    lambda x, y: torch.sigmoid(x) + F.silu(y) + F.relu(x),
    lambda x, y: F.gelu(y.clamp(-9, 9)) + F.gelu(x, approximate="tanh"),
    lambda x, y: F.softplus(x) + F.leaky_relu(y, 0.2) + F.elu(x) + F.mish(y),
    lambda x, y: F.logsigmoid(x) + torch.logaddexp(x, y),
    lambda x, y: x.isnan() | x.isinf() & ~y.isfinite(),
    lambda x, y: torch.nan_to_num(x),
    lambda x, y: torch.add(x, y, alpha=2) + torch.addcmul(x, y, y) + torch.lerp(x, y, 0.7),
    lambda x, y: x.double() * y + x.to(torch.bfloat16),
    lambda x, y: y.view(torch.int32) >> 20,
    lambda x, y: (x + 1).sum(-1) + x.mean(1) + (y / 2).prod(1),
    lambda x, y: x.amax(1, keepdim=True) - torch.amin(y, dim=-1)[:, None],
    lambda x, y: x.argmax(1) * 16 + torch.min(y, dim=1).indices,
    lambda x, y: (x > 5).any(1) ^ (y > -5).all(1),
    lambda x, y: x.var(1) + y.std(1, correction=0) + torch.var_mean(y, 1)[1],
    lambda x, y: torch.softmax(x, -1) + F.log_softmax(y, dim=1),
    lambda x, y: x.logsumexp(1),
    lambda x, y: (x[:, :, None] * y.unsqueeze(1)).amax((1, 2)),
    lambda x, y: x.T.permute(1, 0)[None].transpose(0, 1).squeeze(1),
    lambda x, y: x.reshape(x.size(0), 1, -1).expand(-1, 3, -1),
    lambda x, y: torch.full_like(x, 3) + x.new_ones(x.shape) * x.size(1),
)
def test_float32(device, function):
    check(function, *floats(device))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@cases(
    lambda x, y: x * y + x,
    lambda x, y: x * 0.1,
    lambda x, y: F.silu(y) * x,
    lambda x, y: x >= 2.5001,
    lambda x, y: x + y.float(),
    lambda x, y: y.mean(1) * x.amax(1),
    lambda x, y: x.softmax(1),
)
def test_narrow_floats(device, function, dtype):
    check(function, *floats(device, dtype))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
@cases(
    lambda x, y: x * y - 3 + x // y + x % y + x**2,
    lambda x, y: x / y + x * 0.5,
    lambda x, y: (x & y | ~x ^ 5) + (x << (y & 3)) + (x >> 2) + (x << 70),
    lambda x, y: x.sum(1) + y.amin(1) + (x > y).sum(1) + x.argmax(1),
    lambda x, y: (x > 0) + (y > 0) * (x < 50),
    lambda x, y: x.to(torch.uint8) + y,
)
def test_integers(device, function, dtype):
    check(function, *integers(device, dtype))


@tt.kernel(config=tt.Config(block_sizes=[16, 16]), dot_precision="ieee")
def by_blocks(function, a, b, out):
    for batch, rows, columns in hl.tile(out.shape, block_size=[2, None, None]):
        value = function(a[batch, rows, :], b[batch, :, columns], out[batch, rows, columns])
        out[batch, rows, columns] = value if value.dtype == out.dtype else 77


@pytest.mark.parametrize("inner", [1, 19])
@cases(
    lambda a, b, c: (a + 1) @ (b - 1),
    lambda a, b, c: torch.bmm(b.mT, a.transpose(1, 2)).mT,
    lambda a, b, c: torch.baddbmm(c, a, b),
    lambda a, b, c: c.baddbmm(a, b, beta=2, alpha=-3),
)
def test_products(device, function, inner):
    shapes = [(3, 18, inner), (3, inner, 21), (3, 18, 21)]
    a, b, out = (torch.randint(-4, 5, shape, device=device).float() for shape in shapes)
    want = function(a, b, out)
    by_blocks(function, a, b, out)
    torch.testing.assert_close(out, want, rtol=0, atol=0)
