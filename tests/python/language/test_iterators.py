"""Generators and Python's other iterators give each item when it is asked for."""

import functools
import math
import operator

import pytest
import torch

from language_testing import check_each, numbers, refusal_of
from torch_tile import exc


def a_generator_sees_later_updates(x, y):
    gain = 2
    terms = (each * gain for each in [x, y])
    x.add_(1)
    gain = 3
    return [sum(terms)]


def _doubled(values):
    return (each * 2 for each in values)


def _bump_and_sum(x, terms):
    x.add_(1)
    return sum(terms)


def a_generator_passes_through_helpers(x, y):
    return [_bump_and_sum(x, _doubled((x, y))), _bump_and_sum(y, (y * k for k in range(3)))]


def a_generator_runs_between_trips(x, y):
    for term in (x * k + j for k in range(1, 3) for j in range(k + 1) if j != 1):
        x = x + term
    return [x, sum(y.add_(1) for _ in range(2)), *[y.add_(1) for _ in range(2)]]


def a_trip_changes_later_items(x, y):
    parts = [x, y, x * y, x - y]
    for i, part in enumerate(parts):
        if i < 3:
            parts[i + 1] = parts[i + 1] + part
    for i, part in zip(range(3, 0, -1), reversed(parts), strict=False):
        parts[i - 1] = parts[i - 1] - part
    named = {"a": x, "b": y}
    for value in named.values():
        named["b"] = value * 3
    return [*parts, named["b"]]


def a_trip_updates_later_items(x, y):
    for each in (x, y, x):
        each.add_(y)
    return [x, y]


def a_trip_adds_items(x, y):
    parts = [x]
    for part in parts:
        if len(parts) < 4:
            parts += (part + y,)
    return parts


def an_iterator_keeps_its_place(x, y):
    terms = iter([x, y, x + y, x - y, x * y])
    first = next(terms)
    pairs = [a * b for a, b in zip(terms, terms, strict=False)]
    used = (each for each in (x, y))
    return [first, *pairs, next(terms, y), sum(used) + sum(used)]


def builtins_take_iterators(x, y):
    a, b = map(torch.abs, (x, y))
    parts = list(map(operator.mul, (a, b), (2, 3, 4)))
    parts.extend(each + 1 for each in (a, b))
    named = dict(zip("ab", parts, strict=False))
    largest = functools.reduce(torch.maximum, parts)
    is_known = any(each is None or each.ndim for each in (None, 3))
    last, first = reversed(named.values())
    return [last - first, named["b"], largest, x * math.prod(k for k in (2, 3)), x + is_known]


@pytest.mark.parametrize(
    "function",
    [
        a_generator_sees_later_updates,
        a_generator_passes_through_helpers,
        a_generator_runs_between_trips,
        a_trip_changes_later_items,
        a_trip_updates_later_items,
        a_trip_adds_items,
        an_iterator_keeps_its_place,
        builtins_take_iterators,
    ],
)
def test_items_are_pythons(device, function):
    check_each(function, numbers(device, 6, 10), numbers(device, 6, 10), is_tiled=True)


def either_side_takes_all(x, y):
    terms = (each * k for each in (x, y) for k in (1, 2))
    return [sum(terms) if x[0, 0] > y[0, 0] else -sum(terms)]


def a_branch_updates_later_items(x, y):
    for each in (x, y, x):
        if each[0, 0] > 0:
            x.add_(1)
        y = y + each
    return [x, y]


def a_break_ends_a_generator(x, y):
    for each in (x.add_(k) for k in range(6)):
        if each[0, 0] > 3:
            break
    else:
        y = -y
    return [x, y]


@pytest.mark.parametrize("corner", [-20, 1, 20])
@pytest.mark.parametrize(
    "function", [either_side_takes_all, a_branch_updates_later_items, a_break_ends_a_generator]
)
def test_run_time_branches(device, function, corner):
    x = numbers(device, 4, 4)
    x[0, 0] = corner
    check_each(function, x, numbers(device, 4, 4))


def _take_items_in_a_loop(x, rows):
    columns, total = (x[rows, i] for i in (0, 1)), x[rows, 2]
    for _ in range(x[0, 0].int().item() + 1):
        total = total + sum(columns)
    return total


def _take_items_in_a_branch(x, rows):
    columns = iter([x[rows, 0], x[rows, 1]])
    if x[0, 0] > 0:
        next(columns)
    return next(columns)


def _take_items_after_a_break(x, rows):
    columns = iter([x[rows, 0], x[rows, 1]])
    for i, _ in enumerate(columns):
        if x[0, i] > 0:
            break
    return sum(columns)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (_take_items_in_a_loop, exc.UnsupportedOperation, "Make a list"),
        (_take_items_in_a_branch, exc.UnsupportedOperation, "Make a list"),
        (_take_items_after_a_break, exc.UnsupportedOperation, "Make a list"),
        (lambda x, rows: next(iter(())), exc.InvalidAPIUsage, "no item left"),
        (
            lambda x, rows: torch.stack(x[rows, i] for i in (0, 1)),
            exc.TypeInferenceError,
            "generator",
        ),
    ],
)
def test_mistakes(device, function, error, words):
    assert "test_iterators.py" in str(refusal_of(function, device, error, words))


def test_a_strict_zip_refuses_different_lengths(device, mode):
    error = ValueError if mode == "ref" else exc.TypeInferenceError
    found = refusal_of(lambda x, rows: len([*zip("a", "bc", strict=True)]), device, error, "zip")
    assert mode == "ref" or "test_iterators.py" in str(found)
