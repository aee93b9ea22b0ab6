"""Functions from text, for kernels that nobody would write by hand."""

import itertools
import linecache
import textwrap

import torch

import torch_tile.language as hl

_serials = itertools.count()


def define(source, file=None):
    """The last function of the source."""
    file = file or f"<kernel {next(_serials)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {"__name__": file, "torch": torch, "Tensor": torch.Tensor, "hl": hl}
    exec(compile(source, file, "exec"), scope)
    return list(scope.values())[-1]


def updating(lines, before="", file=None):
    """`update(x, n)`, whose lines change `v`, a tile of `x`, which it returns."""
    head = "def update(x, n):\n    for i in hl.tile(x.size(0)):\n        v = x[i]\n"
    body = textwrap.indent("\n".join([*lines, "x[i] = v"]), " " * 8)
    return define(f"{before}\n{head}{body}\n    return x\n", file)
