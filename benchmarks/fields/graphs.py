"""Graphs, as lists of edges or as compressed rows, and sets of points."""

from typing import Any

import torch
from torch import Tensor

import torch_tile.language as hl

from .workload import Inputs, workload


def spmm(offsets: Tensor, targets: Tensor, sources: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    """The weighted sum of each node's neighbours. `targets` is for PyTorch."""
    out = torch.empty_like(x)
    for nodes, features in hl.tile(out.shape, block_size=[1, None]):
        node = nodes.begin
        acc = hl.zeros([features], dtype=torch.float32)
        for edges in hl.tile(offsets[node], offsets[node + 1]):
            acc += (x[sources[edges], features] * weights[edges][:, None]).sum(0)
        out[node, features] = acc
    return out


def _spmm(offsets: Tensor, targets: Tensor, sources: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add_(0, targets, x[sources] * weights[:, None])


@workload(spmm, _spmm, (19, 24), (2708, 64), (169_343, 128))
def _weighted_graph(new: Inputs, nodes: int, dim: int) -> Any:
    offsets, targets = new.segments(nodes, 14)
    edges = len(targets)
    return offsets, targets, new.indices(nodes, edges), new.floats(edges), new.floats(nodes, dim)


def edge_dots(targets: Tensor, sources: Tensor, x: Tensor) -> Tensor:
    """A sampled product (SDDMM)."""
    out = x.new_empty([targets.size(0)])
    for edges in hl.tile(targets.size(0)):
        out[edges] = (x[targets[edges], :] * x[sources[edges], :]).sum(-1)
    return out


def _edge_dots(targets: Tensor, sources: Tensor, x: Tensor) -> Tensor:
    return (x[targets] * x[sources]).sum(-1)


@workload(edge_dots, _edge_dots, (19, 24), (2708, 64), (169_343, 64))
def _edges(new: Inputs, nodes: int, dim: int) -> Any:
    _, targets = new.segments(nodes, 14)
    return targets, new.indices(nodes, len(targets)), new.floats(nodes, dim)


def scatter_messages(sources: Tensor, targets: Tensor, x: Tensor) -> Tensor:
    """For edges in no order of their targets."""
    out = torch.zeros_like(x)
    for edges, features in hl.tile([targets.size(0), x.size(1)]):
        hl.atomic_add(out, [targets[edges], features], x[sources[edges], features])
    return out


def _scatter_messages(sources: Tensor, targets: Tensor, x: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add_(0, targets, x[sources])


workload(scatter_messages, _scatter_messages, (19, 24), (2708, 64), (169_343, 64))(_edges)


def edge_softmax(offsets: Tensor, targets: Tensor, scores: Tensor) -> Tensor:
    """Over the edges of each node, for each head of a graph attention network."""
    heads = hl.specialize(scores.size(1))
    out = torch.empty_like(scores)
    for node in hl.grid(offsets.size(0) - 1):
        first, end = offsets[node], offsets[node + 1]
        peak = hl.full([heads], float("-inf"), dtype=torch.float32)
        total = hl.zeros([heads], dtype=torch.float32)
        for edges in hl.tile(first, end):
            own = scores[edges, :]
            higher = torch.maximum(peak, own.amax(0))
            total = total * torch.exp(peak - higher) + torch.exp(own - higher[None, :]).sum(0)
            peak = higher
        for edges in hl.tile(first, end):
            out[edges, :] = torch.exp(scores[edges, :] - peak[None, :]) / total[None, :]
    return out


def _edge_softmax(offsets: Tensor, targets: Tensor, scores: Tensor) -> Tensor:
    zeros = scores.new_zeros([offsets.size(0) - 1, scores.size(1)])
    places = targets[:, None].expand_as(scores)
    peaks = zeros.scatter_reduce(0, places, scores, "amax", include_self=False)
    weights = torch.exp(scores - peaks[targets])
    return weights / zeros.index_add(0, targets, weights)[targets]


@workload(edge_softmax, _edge_softmax, (19,), (2708,), (169_343,))
def _scored_edges(new: Inputs, nodes: int) -> Any:
    offsets, targets = new.segments(nodes, 14)
    return offsets, targets, new.floats(len(targets), 8)


def page_rank(neighbours: Tensor, ranks: Tensor, degrees: Tensor) -> Tensor:
    """One step, with each node's neighbours padded by -1 to one length."""
    out = torch.empty_like(ranks)
    base = 0.15 / ranks.size(0)
    for nodes in hl.tile(ranks.size(0)):
        others = neighbours[nodes, :]
        known = others.clamp(min=0)
        shares = torch.where(others >= 0, ranks[known] / degrees[known], 0.0)
        out[nodes] = base + 0.85 * shares.sum(-1)
    return out


def _page_rank(neighbours: Tensor, ranks: Tensor, degrees: Tensor) -> Tensor:
    known = neighbours.clamp(min=0)
    shares = torch.where(neighbours >= 0, ranks[known] / degrees[known], 0.0)
    return 0.15 / ranks.size(0) + 0.85 * shares.sum(-1)


@workload(page_rank, _page_rank, (19,), (10_000,), (1_000_000,))
def _padded_rows(new: Inputs, nodes: int) -> Any:
    neighbours = (new.indices(nodes + nodes // 4, nodes, 24) - nodes // 4).clamp(min=-1).int()
    return neighbours, new.uniform(nodes), new.uniform(nodes, low=1, high=30)


def chamfer(points: Tensor, others: Tensor) -> Tensor:
    """The squared distance from each point of a cloud to the nearest of another."""
    out = points.new_empty([points.size(0)])
    for i in hl.tile(points.size(0)):
        own = points[i, :]
        nearest = hl.full([i], float("inf"), dtype=torch.float32)
        for j in hl.tile(others.size(0)):
            gaps = own[:, None, :] - others[j, :][None, :, :]
            nearest = torch.minimum(nearest, (gaps * gaps).sum(-1).amin(-1))
        out[i] = nearest
    return out


def _chamfer(points: Tensor, others: Tensor) -> Tensor:
    return (points[:, None] - others).square().sum(-1).amin(-1)


@workload(chamfer, _chamfer, (37,), (1024,), (16384,))
def _clouds(new: Inputs, count: int) -> Any:
    return new.floats(count, 3), new.floats(count, 3)
