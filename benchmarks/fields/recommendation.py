"""Sparse features and their interactions."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile.language as hl

from .workload import Inputs, workload


def embedding_bag(table: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
    out = table.new_empty([offsets.size(0) - 1, table.size(1)])
    dim = hl.specialize(table.size(1))
    for bag in hl.grid(out.size(0)):
        acc = hl.zeros([dim], dtype=torch.float32)
        for members in hl.tile(offsets[bag], offsets[bag + 1]):
            acc += table[ids[members], :].sum(0)
        out[bag, :] = acc
    return out


def _embedding_bag(table: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
    return F.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True)


@workload(embedding_bag, _embedding_bag, (50, 9, 16), (100_000, 512, 64), (2_000_000, 32768, 128))
def _bags(new: Inputs, rows: int, bags: int, dim: int) -> Any:
    offsets, members = new.segments(bags, 20)
    return new.floats(rows, dim), new.indices(rows, len(members)), offsets


def dot_interaction(features: Tensor) -> Tensor:
    """DLRM's: the product of each pair of a sample's features."""
    batch, count, _ = features.shape
    out = features.new_empty([batch, count, count])
    for b in hl.tile(batch):
        own = features[b, :, :]
        out[b, :, :] = torch.bmm(own, own.transpose(1, 2))
    return out


def _dot_interaction(features: Tensor) -> Tensor:
    return features @ features.mT


@workload(dot_interaction, _dot_interaction, (3, 32), (256, 128), (32768, 128))
def _features(new: Inputs, batch: int, dim: int) -> Any:
    return (new.halves(batch, 27, dim),)


def factorization_machine(table: Tensor, ids: Tensor) -> Tensor:
    """Its term of the second order, for one id in each field."""
    dim = hl.specialize(table.size(1))
    out = table.new_empty([ids.size(0)])
    for b in hl.tile(ids.size(0)):
        total = hl.zeros([b, dim], dtype=torch.float32)
        squares = hl.zeros([b, dim], dtype=torch.float32)
        for field in hl.grid(ids.size(1)):
            vector = table[ids[b, field], :]
            total += vector
            squares += vector * vector
        out[b] = 0.5 * (total * total - squares).sum(-1)
    return out


def _factorization_machine(table: Tensor, ids: Tensor) -> Tensor:
    vectors = table[ids]
    return 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(-1)


@workload(
    factorization_machine, _factorization_machine, (40, 11), (100_000, 1024), (4_000_000, 131072)
)
def _fields(new: Inputs, rows: int, batch: int) -> Any:
    return new.floats(rows, 16), new.indices(rows, batch, 39)


def rowwise_adagrad(table: Tensor, sums: Tensor, ids: Tensor, grad: Tensor, rate: float) -> Tensor:
    """Updates the rows of distinct ids in place."""
    for t in hl.tile(ids.size(0)):
        rows, step = ids[t], grad[t, :]
        total = sums[rows] + (step * step).mean(-1)
        sums[rows] = total
        table[rows, :] = table[rows, :] - rate * step / (torch.sqrt(total) + 1e-8)[:, None]
    return table


def _rowwise_adagrad(table: Tensor, sums: Tensor, ids: Tensor, grad: Tensor, rate: float) -> Tensor:
    total = sums[ids] + grad.square().mean(-1)
    sums[ids] = total
    table[ids] -= rate * grad / (total.sqrt() + 1e-8)[:, None]
    return table


@workload(rowwise_adagrad, _rowwise_adagrad, (40, 11), (20_000, 2048), (1_000_000, 262144))
def _updates(new: Inputs, rows: int, count: int) -> Any:
    ids = torch.randperm(rows, device=new.device)[:count]
    return new.floats(rows, 128), new.uniform(rows), ids, new.floats(count, 128), 0.5


def cross_layer(first: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """That of a deep and cross network."""
    out = torch.empty_like(x)
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(x.size(1)):
            acc = torch.addmm(acc, x[rows, inner], weight[inner, columns])
        crossed = first[rows, columns] * (acc + bias[columns][None, :]) + x[rows, columns]
        out[rows, columns] = crossed.to(out.dtype)
    return out


def _cross_layer(first: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return first * torch.addmm(bias, x, weight) + x


@workload(cross_layer, _cross_layer, (20, 40), (256, 624), (32768, 1024))
def _layer(new: Inputs, batch: int, dim: int) -> Any:
    weight = new.halves(dim, dim, scale=dim**-0.5)
    return new.halves(batch, dim), new.halves(batch, dim), weight, new.halves(dim)


def best_item(queries: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
    """Retrieval: each query's greatest score, and whose it is."""
    scores = torch.empty([queries.size(0)], dtype=torch.float32, device=queries.device)
    ids = torch.empty([queries.size(0)], dtype=torch.int64, device=queries.device)
    for q in hl.tile(queries.size(0)):
        query = queries[q, :]
        best = hl.full([q], float("-inf"), dtype=torch.float32)
        whose = hl.zeros([q], dtype=torch.int64)
        for i in hl.tile(items.size(0)):
            each = hl.dot(query, items[i, :].T, out_dtype=torch.float32)
            top = each.amax(-1)
            whose = torch.where(top > best, each.argmax(-1) + i.begin, whose)
            best = torch.maximum(best, top)
        scores[q] = best
        ids[q] = whose
    return scores, ids


def _best_item(queries: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
    scores, ids = (queries @ items.T).max(-1)
    return scores.float(), ids


@workload(best_item, _best_item, (20, 150), (64, 50_000), (2048, 500_000))
def _catalogue(new: Inputs, queries: int, items: int) -> Any:
    """Each query is near one item, so that rounding does not decide."""
    vectors = new.halves(items, 128)
    return vectors[new.indices(items, queries)] + new.halves(queries, 128, scale=0.1), vectors


def history_mean(items: Tensor, offsets: Tensor, owners: Tensor, weights: Tensor) -> Tensor:
    """A weighted mean over each user's jagged rows."""
    users, dim = offsets.size(0) - 1, items.size(1)
    flat = items.view(-1)
    out = items.new_empty([users, dim])
    for u, d in hl.tile([users, dim]):
        starts = offsets[u]
        lengths = offsets[u.index + 1] - starts
        total = hl.zeros([u, d], dtype=torch.float32)
        mass = hl.zeros([u], dtype=torch.float32)
        for k in hl.jagged_tile(lengths):
            rows = starts[:, None] + k.index[None, :]
            weight = hl.load(weights, [rows])
            values = hl.load(flat, [rows[:, :, None] * dim + d.index[None, None, :]])
            total = total + (values * weight[:, :, None]).sum(1)
            mass = mass + weight.sum(1)
        out[u, d] = (total / (mass[:, None] + 1e-6)).to(out.dtype)
    return out


def _history_mean(items: Tensor, offsets: Tensor, owners: Tensor, weights: Tensor) -> Tensor:
    users = offsets.size(0) - 1
    total = weights.new_zeros(users, items.size(1)).index_add(0, owners, items * weights[:, None])
    return (total / (weights.new_zeros(users).index_add(0, owners, weights)[:, None] + 1e-6)).to(
        items.dtype
    )


@workload(history_mean, _history_mean, (9, 4, 24), (256, 30, 96), (32768, 40, 96))
def _histories(new: Inputs, users: int, mean: int, dim: int) -> Any:
    offsets, owners = new.segments(users, mean)
    return new.halves(len(owners), dim), offsets, owners, new.uniform(len(owners))


def hash_features(ids: Tensor, buckets: int) -> Tensor:
    """Crosses each of [samples, fields] int64 ids with its row's first."""
    out = torch.empty_like(ids)
    for n, f in hl.tile(ids.shape):
        h = ids[n, f] * 6364136223846793005 + ids[n, 0][:, None]
        h = (h ^ (h >> 29)) & 0x7FFFFFFFFFFFFFFF
        out[n, f] = h % buckets + f.index[None, :] * buckets
    return out


def _hash_features(ids: Tensor, buckets: int) -> Tensor:
    h = ids * 6364136223846793005 + ids[:, :1]
    h = (h ^ (h >> 29)) & 0x7FFFFFFFFFFFFFFF
    return h % buckets + torch.arange(ids.size(1), device=ids.device) * buckets


@workload(hash_features, _hash_features, (9,), (4096,), (1000000,))
def _ids(new: Inputs, samples: int) -> Any:
    return new.indices(2**40, samples, 26), 1000003
