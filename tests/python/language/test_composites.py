"""PyTorch's composite functions, which are defined once in the language."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import linalg

import torch_tile.language as hl
from language_testing import check_each, kernel
from torch_tile import exc

LOOSE = {"rtol": 2e-4, "atol": 2e-5}


def table(**functions):
    return pytest.mark.parametrize("function", functions.values(), ids=functions)


def randn(device, *shape):
    return torch.randn(shape).to(device)


def with_gaps(x):
    """Has NaN and ties."""
    return torch.where(x > 1.2, math.nan, (x * 2).round())


@table(
    reorder=lambda x, y: [x.flip(1), x.fliplr(), x.roll(3, 1), torch.roll(y, (-12,), dims=(-1,))],
    repeat=lambda x, y: [x.repeat(1, 2), x.tile(3), x.repeat_interleave(2, 1), x[:, :1].tile(1, 3)],
    choose=lambda x, y: [
        x.select(1, -2),
        x.narrow(1, 2, 5),
        torch.narrow_copy(x, -1, -4, 3),
        x.index_select(1, torch.tensor([3, 0, 3], device=x.device)),
        x.take_along_dim(y.argmax(1, keepdim=True), 1),
    ],
    windows=lambda x, y: [x.unfold(1, 4, 3), x.diff(), x.diff(2, prepend=y), (x > 0).diff()],
    cut=lambda x, y: [*x.tensor_split(3, 1), *x.hsplit([2, 7]), *y.split_with_sizes([4, 6], 1)],
    join=lambda x, y: [
        torch.hstack([x, y]),
        torch.dstack([x, y]),
        torch.column_stack([x[:, 0], y]),
    ],
    pad=lambda x, y: [
        F.pad(x, (2, 3), value=7.0),
        F.pad(x, (-1, 2)),
        *[F.pad(x, (3, 2), mode) for mode in ("reflect", "replicate", "circular")],
    ],
    one_hot=lambda x, y: [F.one_hot(x.argmax(1), 10), F.one_hot((x > 0).long(), num_classes=3)],
    scans=lambda x, y: [*with_gaps(x).cummax(1), *torch.cummin(y.round(), -1), x.logcumsumexp(1)],
    reductions=lambda x, y: [
        *x.aminmax(dim=1),
        (x > 0).count_nonzero(1),
        with_gaps(x).nansum(1),
        with_gaps(x).nanmean(-1, True),
        F.softmin(x, 1),
    ],
    integrals=lambda x, y: [
        torch.trapezoid(x, dx=0.5),
        torch.trapezoid(x, y),
        torch.cumulative_trapezoid(x, y),
        (x.abs() + 1).mvlgamma(2),
    ],
    medians=lambda x, y: [
        *x.kthvalue(3),
        *x.median(1),
        with_gaps(x).median(1).values,
        with_gaps(x).nanmedian(1, keepdim=True).values,
        torch.cat([y, y[:, 3:4]], 1).mode().values,  # PyTorch's devices break ties differently.
    ],
    quantiles=lambda x, y: [
        x.quantile(0.3, 1),
        x.quantile(0.6, 1, True, interpolation="nearest"),
        with_gaps(x).quantile(0.5, -1, interpolation="midpoint"),
        with_gaps(x).nanquantile(0.8, 1),
    ],
    searches=lambda x, y: [
        torch.searchsorted(x.sort().values, y),
        torch.bucketize(x.round(), torch.linspace(-2, 2, 5, device=x.device), right=True),
        torch.isin(x.round(), torch.tensor([0.0, 2.0], device=x.device)),
    ],
    norms=lambda x, y: [
        x.norm(dim=1),
        *[linalg.vector_norm(x.round(), order, 1) for order in (0, 1, 3, math.inf, -math.inf)],
        linalg.norm(x, dim=-1, keepdim=True),
        F.normalize(x),
        F.normalize(x * 0, p=1, dim=-1),
        x.renorm(2, 0, 3.0),
    ],
    layers=lambda x, y: [
        F.layer_norm(x, [10]),
        F.rms_norm(x, (10,)),
        F.group_norm(x, 2),
        F.instance_norm(x.unflatten(1, (2, 5))),
        F.local_response_norm(x.unflatten(1, (5, 2)), 3),
        F.glu(x),
    ],
    distances=lambda x, y: [
        F.pairwise_distance(x, y),
        F.cosine_similarity(x, y),
        linalg.vecdot(x, y),
        linalg.cross(x[:, :3], y[:, 4:7]),
    ],
    scatter=lambda x, y: [
        x.scatter(1, y.topk(3).indices, 9.0),
        x.scatter(1, y.argsort(1), y),
        x.scatter_add(1, y.abs().long(), y),
        x.select_scatter(y[:, 0], 1, 4),
        x.slice_scatter(y[:, :3], 1, 1, 9, 3),
    ],
    scatter_reduce=lambda x, y: [
        x.scatter_reduce(1, y.abs().long(), y, how, include_self=own)
        for how, own in [("prod", True), ("mean", True), ("mean", False), ("amax", False)]
    ],
    regression=lambda x, y: [
        loss(x, y, reduction="none")
        for loss in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss)
    ],
    classes=lambda x, y: [
        F.cross_entropy(x, y.argmax(1), reduction="none"),
        F.cross_entropy(x, y.argmax(1) % 3, ignore_index=1, label_smoothing=0.1, reduction="none"),
        F.cross_entropy(x, y.softmax(1), reduction="none"),
        F.nll_loss(x, y.argmin(1), reduction="none"),
        F.multi_margin_loss(x, y.argmax(1), reduction="none"),
    ],
    likelihoods=lambda x, y: [
        F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), reduction="none"),
        F.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction="none"),
        F.multilabel_soft_margin_loss(x, (y > 0).float(), reduction="none"),
        F.kl_div(x, y.relu(), reduction="none"),
        F.poisson_nll_loss(x, y.abs() * 3, full=True, reduction="none"),
        F.gaussian_nll_loss(x, y, y.abs(), full=True, reduction="none"),
    ],
    margins=lambda x, y: [
        F.margin_ranking_loss(x, y, y.sign(), margin=0.2, reduction="none"),
        F.hinge_embedding_loss(x, y.sign(), reduction="none"),
        F.cosine_embedding_loss(x, y, x[:, 0].sign(), reduction="none"),
        F.triplet_margin_loss(x, y, x * y, swap=True, reduction="none"),
    ],
    pools=lambda x, y: [
        F.max_pool1d(x, 3, 2, 1),
        F.max_pool1d(x, 3, ceil_mode=True),
        F.avg_pool1d(x, 4, 3, 1, ceil_mode=True),
        F.avg_pool1d(x, 3, 1, 1, count_include_pad=False),
        F.lp_pool1d(x, 2, 2),
        F.adaptive_avg_pool1d(x, 3),
        F.adaptive_max_pool1d(x, 4),
    ],
    integers=lambda x, y: [
        (x * 30).int().gcd((y * 30).int()),
        (x * 9).to(torch.int16).lcm((y * 9).to(torch.int16)),
    ],
    resampling=lambda x, y: [
        F.interpolate(x[:, None], size=17, mode=mode)
        for mode in ("nearest", "nearest-exact", "linear", "area")
    ],
)
def test_along_the_rows_of_a_tile(device, function):
    check_each(function, randn(device, 6, 10), randn(device, 6, 10), is_tiled=True, **LOOSE)


@table(
    reorder=lambda x, y: [x.flipud(), x.flip([0, 1]), x.roll(4), x.rot90(), x.rot90(2), x.msort()],
    repeat=lambda x, y: [
        x.repeat(2, 1, 2),
        torch.kron(x[:2, :3], y[:2, :2]),
        x[0].repeat_interleave(torch.tensor([0, 2, 1, 0, 3, 1], device=x.device), output_size=7),
    ],
    diagonals=lambda x, y: [
        x.diagonal(),
        x.diagonal(-2),
        x[0].diag(1),
        x.diag_embed(-1),
        x[:2, :2].diagflat(),
        x.trace(),
        x.diagonal_scatter(y[0, :4], 2),
        x.clone().fill_diagonal_(3),
    ],
    joins=lambda x, y: [
        torch.vstack([x, y[0]]),
        *torch.meshgrid(x[0], y[:, 0], indexing="xy"),
        torch.atleast_3d(x),
        x.sum_to_size(1, 6),
        x.adjoint(),
        x.H,
    ],
    images=lambda x, y: [
        F.pixel_shuffle(x[:4].reshape(4, 2, 3), 2),
        F.pixel_unshuffle(x[None, :4], 2),
        F.channel_shuffle(x[..., None], 3),
        F.unfold(x[None, None], (2, 3), padding=1, stride=2),
        F.interpolate(x[None, None], scale_factor=1.5, mode="bilinear", align_corners=True),
        F.max_pool2d(x[None], 2),
        F.adaptive_avg_pool2d(x[None], (1, 4)),
    ],
    new=lambda x, y: [
        torch.eye(3, 5, device=x.device),
        torch.linspace(-1, 2, 7, device=x.device),
        torch.logspace(0, 2, 5, device=x.device),
    ],
    indexed=lambda x, y: [
        x.take(y.argsort(1)),
        x.index_fill(1, y[0].topk(2).indices, -1),
        x.index_copy(0, y[:, 0].argsort(), y),
        x.index_add(1, y[0].abs().long(), y, alpha=2),
        x.index_put((y[0].abs().long(), y[1].abs().long()), y[2], accumulate=True),
        x.put(y[0].argsort() * 3, y[1]),
        x.masked_scatter(x > 0, y),
    ],
    statistics=lambda x, y: [x.cov(), x.corrcoef(), x.median(), x.histc(4), x.histc(3, -1, 1)],
    norms=lambda x, y: [
        x.norm(),
        x.dist(y, 1),
        *[linalg.matrix_norm(x, order) for order in ("fro", 1, -math.inf)],
        torch.cdist(x, y),
    ],
    layers=lambda x, y: [
        F.layer_norm(x, [6], y[0], y[1]),
        F.rms_norm(x, [6], y[0], 1e-3),
        F.group_norm(x, 3, y[0], y[1]),
        F.batch_norm(x, y[0], y[1].abs(), y[2], y[3]),
        F.batch_norm(x, None, None, training=True),
        F.prelu(x, y[0]),
    ],
    linear=lambda x, y: [
        F.linear(x, y[:4], y[4, :4]),
        F.linear(x[0], y),
        F.linear(x, y[0]),
        F.bilinear(x[:, :2], y[:, :3], y.unflatten(1, (2, 3))),
    ],
    einsum=lambda x, y: [
        torch.einsum("ik,jk->ji", x, y),
        torch.einsum("ij,ij", x, y),
        torch.einsum("...j,...j->...", x, y),
        torch.einsum("ii->i", x[:, :5]),
        torch.einsum("i,j", [x[0], y[1]]),
        torch.einsum("bik,bk,j->bij", x.unflatten(1, (2, 3)), y[:, :3], y[0]),
    ],
    products=lambda x, y: [
        torch.tensordot(x, y, ([0], [0])),
        x.inner(y),
        x[0].vdot(y[0]),
        x[:, 0].addmv(x, y[0], beta=2, alpha=3),
        x.addr(y[:, 0], y[0], beta=0),
        x[:, :5].matrix_power(3),
        x[:2, :2].addbmm(x.unflatten(1, (2, 3)), y.unflatten(1, (3, 2))),
    ],
    attention=lambda x, y: [
        F.scaled_dot_product_attention(x[None], y[None], y[None], is_causal=True),
        F.scaled_dot_product_attention(x[None], y[None], x[None], y[:, :5] > 0, scale=0.5),
    ],
    convolutions=lambda x, y: [
        F.conv1d(x, y.reshape(2, 5, 3), y[0, :2], padding=1),
        F.conv1d(x, y[:, None, :4], padding=3, groups=5),
        F.conv1d(x[:4], y[:4].reshape(6, 2, 2), padding="same", dilation=2, groups=2),
        F.conv2d(x[None, None], y[:4].reshape(4, 1, 2, 3), stride=(1, 2)),
    ],
    transposed_convolutions=lambda x, y: [
        F.conv_transpose1d(x, y.reshape(5, 2, 3), y[0, :2], 2, 1, 1),
        F.conv_transpose2d(x[:4].reshape(2, 3, 4), y[:4].reshape(2, 2, 2, 3), groups=2, dilation=2),
    ],
    bags=lambda x, y: [
        F.embedding_bag(x.abs().long().clamp(max=4), y, mode=mode, padding_idx=0)
        for mode in ("sum", "mean", "max")
    ],
    selections=lambda x, y: [x.masked_select(y[0] > 0).sum(), F.pdist(x)],
    corners=lambda x, y: [
        x * torch.equal(x[:, :1] * 0, x * 0)
        + y * torch.equal(x, x + 0)
        + x * torch.equal(x[0] * 0, x * 0),
        F.pad(x, (-1, 2), "circular"),
        F.pad(x, (3, -2), "circular"),
        F.interpolate(x[None], scale_factor=1.1, mode="linear"),
        F.lp_pool1d(x, 3, 2).nan_to_num(-1),
    ],
    mixed_losses=lambda x, y: [
        F.mse_loss((x * 300).half(), y, reduction="none"),
        F.l1_loss(x.bfloat16(), y),
    ],
    reduced_losses=lambda x, y: [
        F.mse_loss(x, y),
        F.l1_loss(x, y, reduction="sum"),
        F.kl_div(x, y, reduction="batchmean", log_target=True),
        F.cross_entropy(x, y.argmax(1), y[0].abs(), ignore_index=2, label_smoothing=0.2),
    ],
)
def test_of_whole_values(device, function):
    check_each(function, randn(device, 5, 6), randn(device, 5, 6), **LOOSE)


@table(
    determinants=lambda a, b: [a.det(), *linalg.slogdet(a), a.logdet(), (a * 0).det()],
    solutions=lambda a, b: [linalg.inv(a), linalg.solve(a, b[..., :2]), linalg.solve(a, b[..., 0])],
    triangles=lambda a, b: [
        linalg.solve_triangular(a, b, upper=True, unitriangular=True),
        linalg.solve_triangular(a.flip(-1), b, upper=False, left=False),
    ],
    cholesky=lambda a, b: [
        linalg.cholesky(a @ a.mT, upper=True),
        b.cholesky_solve(linalg.cholesky(a @ a.mT)),
        linalg.cholesky(a @ a.mT).cholesky_inverse(),
    ],
)
def test_a_tile_of_small_matrices(device, function):
    a = randn(device, 6, 3, 3) + 6 * torch.eye(3, device=device).flip(0)  # Rows must be swapped.
    check_each(function, a, randn(device, 6, 3, 3), is_tiled=True, **LOOSE)


def test_a_divisor_that_takes_the_most_steps(device):
    fibonacci = torch.tensor([[4660046610375530309, 7540113804746346429]], device=device)
    check_each(lambda x: [x.gcd(x.flip(1))], fibonacci)


@pytest.mark.matrix
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_results_keep_the_dtype_and_round_once(device, dtype):
    def function(x, y):
        return [F.layer_norm(x, [10]), F.rms_norm(x, [10]), x.norm(dim=1), *x.cummax(1), x.flip(1)]

    x, y = (randn(device, 6, 10).to(dtype) for _ in range(2))
    check_each(function, x, y, is_tiled=True)


@table(
    flip=lambda x: x.flip(0),
    roll=lambda x: x.roll(-1, 0),
    cummin=lambda x: x.cummin(0).values,
    logcumsumexp=lambda x: x.logcumsumexp(0),
    normalize=lambda x: F.normalize(x, dim=0),
    last=lambda x: x - x[-1],
    median=lambda x: x - x.median(0).values,
    quantile=lambda x: x - x.quantile(0.7, 0),
    mean_loss=lambda x: x - F.mse_loss(x, x * 0 + 1),
    batch_norm=lambda x: F.batch_norm(x, None, None, training=True),
)
def test_along_a_tile_only_live_lanes_count(device, function):
    @kernel(4)
    def apply(x):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            out[rows] = function(x[rows])
        return out

    x = randn(device, 11, 3) + 2
    want = torch.cat([function(piece) for piece in x.split(4)])
    torch.testing.assert_close(apply(x), want, **LOOSE)


def test_modules_are_inlined(device):
    layers = torch.nn.Linear(6, 8), torch.nn.LayerNorm(8), torch.nn.GELU(), torch.nn.Dropout()
    model = torch.nn.Sequential(*layers, torch.nn.RMSNorm(8)).to(device).eval()

    @kernel(4)
    def apply(x, model):
        out = x.new_empty([x.size(0), 8])
        for rows in hl.tile(x.size(0)):
            out[rows] = model(x[rows])
        return out

    x = randn(device, 7, 6)
    with torch.no_grad():
        torch.testing.assert_close(apply(x, model), model(x), **LOOSE)
        model[2] = torch.nn.Tanh()
        torch.testing.assert_close(apply(x, model), model(x), **LOOSE)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda x: x.uniform_(1, 3), 2, 3**-0.5),
        (lambda x: x.normal_(1, 2), 1, 2),
        (lambda x: x.exponential_(2), 0.5, 0.5),
        (lambda x: x.geometric_(0.5), 2, 2**0.5),
        (lambda x: (x / 4).bernoulli(), 0.25, 3**0.5 / 4),
        (lambda x: F.dropout(x, 0.75), 1, 3**0.5),
        (lambda x: F.alpha_dropout(x.normal_(), 0.3, True), 0, 1),
        (lambda x: F.gumbel_softmax(x, hard=True), 0.25, 3**0.5 / 4),
        (lambda x: x * x.cumsum(1).multinomial(1), 2, 1),
    ],
    ids="uniform normal exponential geometric coin dropout alpha gumbel choice".split(),
)
def test_distributions(device, draw, mean, deviation):
    @kernel(64)
    def sample(x):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            out[rows] = draw(x[rows])
        return out

    numbers = sample(torch.ones(2000, 4, device=device))
    assert numbers.mean().item() == pytest.approx(mean, abs=deviation / 10)
    assert numbers.std().item() == pytest.approx(deviation, rel=0.1)


@pytest.mark.modes("cpu", "ref")
@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: F.one_hot(x.long()), exc.DataDependentOutputShapeNotSupported, "num_classes"),
        (lambda x: F.one_hot(x.long() + 4, 5)[..., 0], exc.Base, "out of bounds"),
        (lambda x: x.scatter(1, x.long() + 3, 0), exc.Base, "out of bounds"),
        (lambda x: F.cross_entropy(x, x[:, 0].long() - 2), exc.Base, "out of bounds"),
        (lambda x: F.layer_norm(x, [3]), exc.ShapeMismatch, "normalized_shape"),
        (lambda x: torch.einsum("ijk->i", x), exc.RankMismatch, "ijk"),
        (lambda x: x.nonzero(), exc.UnsupportedOperation, "depends on data"),
        (lambda x: linalg.pinv(x[:, :, None] * x[:, None]), exc.UnsupportedOperation, "pinv"),
        (lambda x: linalg.inv(x[:, :, None] * x[:, None])[:, 0], exc.Base, "singular"),
        (lambda x: torch.fft.fft(x).real, exc.UnsupportedOperation, "fft"),
    ],
)
def test_mistakes_are_named_at_the_users_line(device, function, error, words):
    @kernel(4)
    def apply(x):
        for rows in hl.tile(x.size(0)):
            x[rows] = function(x[rows])

    with pytest.raises(error, match=words) as caught:
        apply(torch.ones(4, 4, device=device))
    assert "test_composites.py" in str(caught.value)
