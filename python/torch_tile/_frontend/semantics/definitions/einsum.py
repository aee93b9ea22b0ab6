"""`torch.einsum`, as one product for each pair of operands."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .... import exc
from .... import language as hl
from .lanes import listed
from .moves import diagonal
from .table import defines


class _Term(NamedTuple):
    value: Tensor
    labels: list[str]  # One for each dimension.

    def arranged(self, labels: Sequence[str]) -> Tensor:
        """With a dimension of size 1 for each label that it lacks."""
        moved = self.value.permute([self.labels.index(x) for x in labels if x in self.labels])
        return moved[tuple(slice(None) if x in self.labels else None for x in labels)]

    def summed(self, needed: Sequence[str]) -> _Term:
        dims = [dim for dim, label in enumerate(self.labels) if label not in needed]
        value = self.value.sum(dims, dtype=self.value.dtype) if dims else self.value
        return _Term(value, [label for label in self.labels if label in needed])


def _labels(text: str, rank: int) -> list[str]:
    """Those of a `...` are numbers, which count from its end."""
    before, dots, after = text.partition("...")
    hidden = rank - len(before + after)
    if not set(before + after) <= set(string.ascii_letters):
        raise exc.InvalidAPIUsage(f"`{text}` in einsum's equation is not letters and one `...`.")
    if hidden < 0 or (hidden and not dots):
        raise exc.RankMismatch(f"`{text}` in einsum's equation does not fit {rank} dimensions.")
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def _result_labels(text: str | None, given: list[str]) -> list[str]:
    hidden = sorted(set(filter(str.isdigit, given)), key=int, reverse=True)
    if text is None:
        return hidden + sorted(x for x in given if given.count(x) == 1 and x not in hidden)
    labels = _labels(text, len(text.replace("...", "")) + len(hidden) * ("..." in text))
    if len(set(labels)) < len(labels) or not set(labels) <= set(given):
        raise exc.InvalidAPIUsage(
            f"Each letter of einsum's result `{text}` must stand there once, and in an operand."
        )
    return labels


def _without_repeats(term: _Term) -> _Term:
    for dim, label in enumerate(term.labels):
        if (first := term.labels.index(label)) < dim:
            others = [x for i, x in enumerate(term.labels) if i not in (first, dim)]
            return _without_repeats(_Term(diagonal(term.value, 0, first, dim), [*others, label]))
    return term


def _product(a: _Term, b: _Term, needed: list[str]) -> _Term:
    a, b = a.summed(needed + b.labels), b.summed(needed + a.labels)
    labels = list(dict.fromkeys(a.labels + b.labels))
    inner = [x for x in labels if x not in needed][-1:]
    if not inner:
        return _Term(a.arranged(labels) * b.arranged(labels), labels)
    # One label of each kind makes the matrices, and every other a dimension of the batch.
    rows = [x for x in a.labels if x not in b.labels][-1:] or ["rows"]
    columns = [x for x in b.labels if x not in a.labels][-1:] or ["columns"]
    batch = [x for x in labels if x not in rows + inner + columns]
    product = hl.dot(a.arranged(batch + rows + inner), b.arranged(batch + inner + columns))
    total = _Term(product, batch + rows + columns).summed(needed)
    return _Term(total.value.to(torch.promote_types(a.value.dtype, b.value.dtype)), total.labels)


@defines(torch.einsum, torch.ops.aten.einsum, gives_view=True)
def einsum(equation: str, *operands: Any) -> Tensor:
    if not isinstance(equation, str):
        raise exc.InvalidAPIUsage("In device code einsum takes its equation as a string.")
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts, values = left.split(","), listed(*operands)
    if len(texts) != len(values):
        raise exc.InvalidAPIUsage(
            f"einsum's equation has {len(texts)} operands, but {len(values)} are given."
        )
    terms = [_Term(x, _labels(text, x.ndim)) for text, x in zip(texts, values, strict=True)]
    result = _result_labels(right if arrow else None, [x for term in terms for x in term.labels])

    def absorb(total: _Term, i: int) -> _Term:
        later = [label for term in terms[i + 1 :] for label in term.labels]
        return _product(total, _without_repeats(terms[i]), result + later)

    total = functools.reduce(absorb, range(1, len(terms)), _without_repeats(terms[0]))
    return total.summed(result).arranged(result)
