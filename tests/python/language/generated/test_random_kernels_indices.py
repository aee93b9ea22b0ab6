"""Seeded random indices, masks and loops. Compiled code fails just where ref-eager mode does."""

import random
import runpy

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl

LOOPS = [
    "hl.tile(m)",
    "hl.tile(1, m)",
    "hl.tile(t.end)",
    "hl.tile(t.begin, t.end)",
    "hl.tile(t.begin, m)",
    "hl.tile(data[0], data[1])",
    "hl.tile(data[t.id])",
]
RANGES = ["m", "k, m", "0, m, 3", "m, 0, -2", "t.begin", "data[1]"]
KERNEL = """
def kernel(x, data, sizes, k: int):
    n, m = sizes.size()
    out = torch.zeros([n], device=x.device)
    for t in hl.tile(n):
        total = hl.zeros([t])
        for j in range({range}):
            for u in {loop}:
                if {test}:
                    zero = hl.zeros([t, u], dtype=torch.int32)
                    total = total + ({load} + zero).sum(1)
        out[t] = total
    return out
"""
SCALARS = ["t.begin", "t.end", "t.id", "u.begin", "u.end", "j", "j", "k", "m", "n", "data[2]"]
TILES = ["t.index[:, None]", "u.index[None, :]"] * 3 + ["data[t][:, None]"]
FORMS = [
    "{a} + {b}",
    "{a} + {b}",
    "{a} - {b}",
    "{a} * {c}",
    "{a} * k",
    "{a} * m + {b}",
    "{a} // {c}",
]
FORMS += ["{a} % {c}", "{a} + {c}", "{a} - {c}", "{c} - {a}", "{a} & 6", "{a} >> 1", "{a} * {b}"]


def expression(rng, atoms, depth):
    if depth == 0:
        return rng.choice(atoms)
    a, b = (expression(rng, atoms, rng.randrange(depth)) for _ in "ab")
    forms = [*FORMS, "min({a}, {b})", "max({a}, {b})"] if atoms is SCALARS else FORMS
    return "(" + rng.choice(forms).format(a=a, b=b, c=rng.choice([2, 3, 5])) + ")"


def comparison(rng, left):
    sign = rng.choice(["<", "<", "<=", ">", ">=", "==", "!="])
    return f"({left} {sign} {expression(rng, SCALARS, rng.randrange(2))})"


def source_of(rng):
    # With a position in it, no index counts from the end.
    origin = expression(rng, SCALARS, rng.randrange(3))
    index = rng.choice(
        [
            f"u.index[None, :] + {origin}",
            f"t.index[:, None] + {origin}",
            f"{expression(rng, TILES + SCALARS, rng.randrange(3))} + u.index[None, :]",
        ]
    )
    index += rng.choice(["", " + zero"])
    lefts = [f"({index})", *(tile for tile in TILES if tile in index or "zero" in index)]
    mask = " & ".join(comparison(rng, rng.choice(lefts)) for _ in range(rng.randrange(3)))
    return KERNEL.format(
        range=rng.choice(RANGES),
        loop=rng.choice(LOOPS),
        test=comparison(rng, rng.choice(SCALARS)) if rng.random() < 0.3 else "True",
        load=f"hl.load(x, [{index}], extra_mask={mask})" if mask else f"x[{index}]",
    )


@pytest.mark.modes("cpu", "sim")  # On a card, a bad index ends the context.
def test_random_index(device, kernel_seed, tmp_path):
    rng = random.Random(kernel_seed)
    path = tmp_path / "kernel.py"
    path.write_text(source_of(rng))
    print(f"--first-seed={kernel_seed} --kernels=1\n{path.read_text()}")
    function = runpy.run_path(str(path), {"torch": torch, "hl": hl})["kernel"]
    config = tt.Config(block_sizes=[rng.choice([2, 4, 8]), rng.choice([2, 3, 4])])
    compiled = tt.kernel(function, config=config, static_shapes=rng.random() < 0.3)
    eager = tt.kernel(function, config=config, ref_mode=tt.RefMode.EAGER)
    n, m, k = rng.randint(1, 9), rng.randint(1, 7), rng.randint(-1, 3)
    rest = torch.tensor([rng.randint(0, 6) for _ in range(9)]), torch.empty(n, m), k

    def outcome(kernel, size):
        memory = torch.full([3 * size], torch.nan)
        memory[size : 2 * size] = torch.arange(size) % 7
        try:
            return kernel(memory[size : 2 * size], *rest).tolist()
        except tt.exc.IndexOutOfBounds as error:
            assert "for dimension 0 of `x`" in str(error)
            return None

    # The least size that serves, and the one below it.
    low, high = 2, 256
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if outcome(eager, middle) is None else (low, middle)
    for size in (low, max(low - 1, 2)):
        assert outcome(compiled, size) == outcome(eager, size), f"{size=} {n=} {m=} {rest} {config}"
