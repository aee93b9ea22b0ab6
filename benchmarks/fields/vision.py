"""Images are [batch, height, width, channels] unless a kernel says otherwise."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile.language as hl

from .workload import Inputs, workload


def conv3x3(x: Tensor, weight: Tensor) -> Tensor:
    """An implicit product, with padding. The weight is [3, 3, inputs, outputs]."""
    batch, height, width, inputs = x.shape
    pixels = x.view(-1, inputs)
    out = x.new_empty([batch * height * width, weight.size(3)])
    for rows, columns in hl.tile(out.shape):
        y, z = rows.index // width % height, rows.index % width
        acc = hl.zeros([rows, columns], dtype=torch.float32)
        for tap in hl.grid(9):
            dy, dz = tap // 3 - 1, tap % 3 - 1
            inside = (y + dy >= 0) & (y + dy < height) & (z + dz >= 0) & (z + dz < width)
            source = rows.index + dy * width + dz
            for inner in hl.tile(inputs):
                patch = hl.load(pixels, [source, inner], extra_mask=inside[:, None])
                acc = hl.dot(patch, weight[tap // 3, tap % 3, inner, columns], acc=acc)
        out[rows, columns] = acc.to(out.dtype)
    return out.view(batch, height, width, -1)


def _conv3x3(x: Tensor, weight: Tensor) -> Tensor:
    out = F.conv2d(x.permute(0, 3, 1, 2), weight.permute(3, 2, 0, 1), padding=1)
    return out.permute(0, 2, 3, 1)


@workload(conv3x3, _conv3x3, (2, 7, 16), (1, 56, 64), (64, 28, 256))
def _images_and_filters(new: Inputs, batch: int, side: int, channels: int) -> Any:
    return new.halves(batch, side, side, channels), new.halves(3, 3, channels, channels, scale=0.03)


def depthwise7x7(x: Tensor, weight: Tensor) -> Tensor:
    """ConvNeXt's, on an image that is padded already. The weight is [7, 7, channels]."""
    batch, height, width, channels = x.shape
    out = x.new_empty([batch, height - 6, width - 6, channels])
    for b, y, z, c in hl.tile(out.shape):
        acc = hl.zeros([b, y, z, c], dtype=torch.float32)
        for i in hl.grid(7):
            for j in hl.static_range(7):
                acc += x[b, y + i, z + j, c].float() * weight[i, j, c].float()[None, None, None, :]
        out[b, y, z, c] = acc.to(out.dtype)
    return out


def _depthwise7x7(x: Tensor, weight: Tensor) -> Tensor:
    out = F.conv2d(x.permute(0, 3, 1, 2), weight.permute(2, 0, 1)[:, None], groups=x.size(3))
    return out.permute(0, 2, 3, 1)


@workload(depthwise7x7, _depthwise7x7, (2, 5, 24), (1, 56, 96), (64, 56, 192))
def _padded_images(new: Inputs, batch: int, side: int, channels: int) -> Any:
    return new.halves(batch, side + 6, side + 6, channels), new.halves(7, 7, channels)


def max_pool(x: Tensor) -> Tensor:
    """3 by 3 with a stride of 2, on [planes, height, width]."""
    out = x.new_empty([x.size(0), (x.size(1) - 1) // 2, (x.size(2) - 1) // 2])
    for p, y, z in hl.tile(out.shape):
        best = hl.full([p, y, z], float("-inf"), dtype=x.dtype)
        for i in hl.static_range(3):
            for j in hl.static_range(3):
                best = torch.maximum(best, x[p, 2 * y.index + i, 2 * z.index + j])
        out[p, y, z] = best
    return out


def _max_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 3, 2)


@workload(max_pool, _max_pool, (3, 18), (64, 112), (8192, 112))
def _planes(new: Inputs, planes: int, side: int) -> Any:
    return (new.halves(planes, side, side),)


def upsample(x: Tensor) -> Tensor:
    """Bilinear, to twice the size, on [planes, height, width]."""
    planes, height, width = x.shape
    out = x.new_empty([planes, 2 * height, 2 * width])
    for p, y, z in hl.tile(out.shape):
        at_y = (y.index.float() * 0.5 - 0.25).clamp(min=0.0)
        at_z = (z.index.float() * 0.5 - 0.25).clamp(min=0.0)
        top, left = at_y.to(torch.int32), at_z.to(torch.int32)
        bottom, right = (top + 1).clamp(max=height - 1), (left + 1).clamp(max=width - 1)
        down, across = (at_y - top)[None, :, None], (at_z - left)[None, None, :]
        upper = x[p, top, left].float() * (1 - across) + x[p, top, right].float() * across
        lower = x[p, bottom, left].float() * (1 - across) + x[p, bottom, right].float() * across
        out[p, y, z] = (upper * (1 - down) + lower * down).to(out.dtype)
    return out


def _upsample(x: Tensor) -> Tensor:
    return F.interpolate(x[None], scale_factor=2, mode="bilinear")[0]


workload(upsample, _upsample, (3, 10), (64, 64), (4096, 64))(_planes)


def group_norm_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As in a diffusion model, on [batch, groups, channels of a group, pixels]."""
    batch, groups, channels, pixels = x.shape
    out = torch.empty_like(x)
    for b, g in hl.grid([batch, groups]):
        total = hl.zeros([], dtype=torch.float32)
        squares = hl.zeros([], dtype=torch.float32)
        for c, p in hl.tile([channels, pixels]):
            values = x[b, g, c, p].float()
            total += values.sum(1).sum(0)
            squares += (values * values).sum(1).sum(0)
        mean = total / (channels * pixels)
        scale = torch.rsqrt(squares / (channels * pixels) - mean * mean + 1e-5)
        for c, p in hl.tile([channels, pixels]):
            normal = (x[b, g, c, p].float() - mean) * scale
            shifted = normal * weight[g, c].float()[:, None] + bias[g, c].float()[:, None]
            out[b, g, c, p] = F.silu(shifted).to(out.dtype)
    return out


def _group_norm_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    normal = F.group_norm(x.flatten(1, 2), x.size(1), weight.flatten(), bias.flatten())
    return F.silu(normal).view_as(x)


@workload(group_norm_silu, _group_norm_silu, (2, 3, 50), (2, 10, 4096), (32, 20, 4096))
def _groups(new: Inputs, batch: int, channels: int, pixels: int) -> Any:
    x = new.halves(batch, 32, channels, pixels)
    return x, new.halves(32, channels), new.halves(32, channels)


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """Of each pair of boxes, which are [left, top, right, bottom]."""
    out = a.new_empty([a.size(0), b.size(0)])
    for i, j in hl.tile(out.shape):
        left = torch.maximum(a[i, 0][:, None], b[j, 0][None, :])
        top = torch.maximum(a[i, 1][:, None], b[j, 1][None, :])
        right = torch.minimum(a[i, 2][:, None], b[j, 2][None, :])
        bottom = torch.minimum(a[i, 3][:, None], b[j, 3][None, :])
        common = (right - left).clamp(min=0.0) * (bottom - top).clamp(min=0.0)
        area_a = (a[i, 2] - a[i, 0]) * (a[i, 3] - a[i, 1])
        area_b = (b[j, 2] - b[j, 0]) * (b[j, 3] - b[j, 1])
        out[i, j] = common / (area_a[:, None] + area_b[None, :] - common)
    return out


def _box_iou(a: Tensor, b: Tensor) -> Tensor:
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    common = sides.clamp(min=0).prod(-1)
    area_a, area_b = ((x[:, 2:] - x[:, :2]).prod(-1) for x in (a, b))
    return common / (area_a[:, None] + area_b - common)


@workload(box_iou, _box_iou, (37, 21), (1000, 100), (8192, 8732))
def _boxes(new: Inputs, *counts: int) -> Any:
    corners = [new.uniform(count, 2) for count in counts]
    return [torch.cat([x, x + new.uniform(*x.shape, low=0.05, high=0.5)], 1) for x in corners]


def window_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Swin's, on [windows, heads, 49 tokens, 32], with a bias for each head."""
    scale = q.size(3) ** -0.5
    out = torch.empty_like(q)
    for w, h in hl.grid([q.size(0), q.size(1)]):
        scores = hl.dot(q[w, h, :, :], k[w, h, :, :].T, out_dtype=torch.float32)
        weights = torch.softmax(scores * scale + bias[h, :, :].float(), -1)
        out[w, h, :, :] = hl.dot(weights.to(v.dtype), v[w, h, :, :]).to(out.dtype)
    return out


def _window_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, bias[None])


@workload(window_attention, _window_attention, (2, 3), (64, 3), (4096, 6))
def _windows(new: Inputs, windows: int, heads: int) -> Any:
    return *(new.halves(windows, heads, 49, 32) for _ in range(3)), new.halves(heads, 49, 49)


def normalize_images(x: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """From bytes as [batch, pixels, 3] to floats as [batch, 3, pixels]."""
    out = torch.empty([x.size(0), 3, x.size(1)], dtype=torch.float32, device=x.device)
    for b, p in hl.tile([x.size(0), x.size(1)]):
        for c in hl.static_range(3):
            out[b, c, p] = (x[b, p, c].float() / 255.0 - mean[c]) / deviation[c]
    return out


def _normalize_images(x: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return ((x / 255.0 - mean) / deviation).mT.contiguous()


@workload(normalize_images, _normalize_images, (2, 9), (4, 224), (256, 224))
def _bytes(new: Inputs, batch: int, side: int) -> Any:
    x = new.indices(256, batch, side * side, 3).to(torch.uint8)
    return x, new.uniform(3), new.uniform(3, low=0.2, high=0.3)


def pixel_shuffle(x: Tensor) -> Tensor:
    """From [4 * planes, height, width] to [planes, 2 * height, 2 * width]."""
    out = x.new_empty([x.size(0) // 4, 2 * x.size(1), 2 * x.size(2)])
    for p, y, z in hl.tile([x.size(0) // 4, x.size(1), x.size(2)]):
        for i in hl.static_range(2):
            for j in hl.static_range(2):
                out[p, 2 * y.index + i, 2 * z.index + j] = torch.relu(
                    x[4 * p.index + 2 * i + j, y, z]
                )
    return out


def _pixel_shuffle(x: Tensor) -> Tensor:
    return F.pixel_shuffle(x.relu(), 2)


@workload(pixel_shuffle, _pixel_shuffle, (2, 5, 9), (3, 180, 320), (128, 270, 480))
def _subpixels(new: Inputs, planes: int, height: int, width: int) -> Any:
    return (new.halves(4 * planes, height, width),)


def warp_by_flow(x: Tensor, flow: Tensor) -> Tensor:
    """Bilinear samples of [batch, channels, height, width]; flow is [batch, pixels, 2]."""
    batch, channels, height, width = x.shape
    flat = x.view(-1)
    out = x.new_empty([batch, channels, height * width])
    for b, p in hl.tile([batch, height * width]):
        u = ((p.index % width)[None, :] + flow[b, p, 0]).clamp(0.0, width - 1.0)
        v = ((p.index // width)[None, :] + flow[b, p, 1]).clamp(0.0, height - 1.0)
        u0, v0 = torch.floor(u).to(torch.int64), torch.floor(v).to(torch.int64)
        u1, v1 = torch.clamp(u0 + 1, max=width - 1), torch.clamp(v0 + 1, max=height - 1)
        du, dv = (u - u0)[:, None, :], (v - v0)[:, None, :]
        for c in hl.tile(channels):
            plane = ((b.index[:, None] * channels + c.index[None, :]) * (height * width))[
                :, :, None
            ]
            top = flat[plane + (v0 * width + u0)[:, None, :]] * (1 - du)
            top += flat[plane + (v0 * width + u1)[:, None, :]] * du
            low = flat[plane + (v1 * width + u0)[:, None, :]] * (1 - du)
            low += flat[plane + (v1 * width + u1)[:, None, :]] * du
            out[b, c, p] = top * (1 - dv) + low * dv
    return out.view(x.shape)


def _warp_by_flow(x: Tensor, flow: Tensor) -> Tensor:
    batch, _, height, width = x.shape
    p = torch.arange(height * width, device=x.device)
    at = torch.stack(
        [(p % width + flow[..., 0]) / (width - 1), (p // width + flow[..., 1]) / (height - 1)], -1
    )
    return F.grid_sample(x, (2 * at - 1).view(batch, height, width, 2), "bilinear", "border", True)


@workload(warp_by_flow, _warp_by_flow, (2, 3, 7, 9), (1, 32, 48, 64), (8, 64, 192, 320))
def _flows(new: Inputs, batch: int, channels: int, height: int, width: int) -> Any:
    return new.floats(batch, channels, height, width), new.floats(
        batch, height * width, 2
    ) * 0.5 + 2


def batch_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance over [batch, channels, pixels], by Welford's method."""
    batch, channels, pixels = x.shape
    means = torch.empty([channels], dtype=torch.float32, device=x.device)
    variances = torch.empty_like(means)
    for c in hl.tile(channels):
        count = hl.zeros([c], dtype=torch.float32)
        mean = hl.zeros([c], dtype=torch.float32)
        m2 = hl.zeros([c], dtype=torch.float32)
        for b in hl.grid(batch):
            for p in hl.tile(pixels):
                values = x[b, c, p].float()
                n = p.end - p.begin
                own = values.sum(1) / n
                delta = own - mean
                total = count + n
                mean = mean + delta * (n / total)
                m2 = (
                    m2
                    + (values * values).sum(1)
                    - own * own * n
                    + delta * delta * (count * n / total)
                )
                count = total
        means[c] = mean
        variances[c] = m2 / count
    return means, variances


def _batch_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x.float(), (0, 2), correction=0)
    return mean, variance


@workload(batch_statistics, _batch_statistics, (2, 5, 49), (8, 256, 196), (128, 256, 3136))
def _activations(new: Inputs, *shape: int) -> Any:
    return (new.halves(*shape) + 1,)


def channel_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A layer norm over the channels of [batch, channels, pixels]."""
    out = torch.empty_like(x)
    for b, p in hl.tile([x.size(0), x.size(2)]):
        values = x[b, :, p].to(torch.float32)
        centred = values - values.mean(1, keepdim=True)
        normal = centred / torch.sqrt((centred * centred).mean(1, keepdim=True) + 1e-6)
        out[b, :, p] = (normal * weight[:][None, :, None] + bias[:][None, :, None]).to(x.dtype)
    return out


def _channel_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x.mT, weight.shape, weight, bias, 1e-6).mT.contiguous()


@workload(channel_norm, _channel_norm, (2, 12, 21), (2, 384, 196), (128, 192, 3136))
def _channels(new: Inputs, batch: int, channels: int, pixels: int) -> Any:
    return new.halves(batch, channels, pixels), new.halves(channels), new.halves(channels)
