"""The language reference lists exactly the functions that device code lacks."""

import inspect
import re
from fnmatch import fnmatchcase

import pytest
import torch
import torch.nn.functional as F

from manual import ROOT
from torch_tile._frontend.device.calls import _is_pytorchs

# `torch.nn.functional` also shows what it imports.
NO_OPERATIONS = re.compile(r"_|[A-Z]|.*torch_function|assert_int_or_pair|boolean_dispatch")


@pytest.mark.skipif(not torch.__version__.startswith("2.11."), reason="the list is of 2.11")
def test_the_reference_lists_what_is_left_out():
    section = (ROOT / "docs/language.md").read_text().split("### Left out")[1].split("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")]
    patterns = re.findall(r"`([\w*]+)`", "\n".join(rows))
    for space in (torch.Tensor, F):
        for name, function in inspect.getmembers(space, callable):
            if not NO_OPERATIONS.match(name):
                spellings = name, name.removesuffix("_")
                is_listed = any(fnmatchcase(x, each) for x in spellings for each in patterns)
                assert is_listed != _is_pytorchs(function), name
