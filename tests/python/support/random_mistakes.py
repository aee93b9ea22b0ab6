"""Gives a random kernel one mistake: a tensor that is too small, or a bad index in memory."""

import random
import re

import torch

from random_kernels import RandomKernel
from random_program import View

ACCESS = re.compile(r"\b((?:x|out)\d+)(?:, )?\[((?:[^\[\]]|\[\d+\])*)\]")
FAR = [2**20, 2**31 - 1, -(2**31), 2**32, 2**32 + 1, -(2**32), 2**63 - 1, -(2**63)]


class MistakenKernel(RandomKernel):
    """If the kernel never meets the mistake, its results are those without it."""

    def __init__(self, seed):
        super().__init__(seed)
        self.rng = rng = random.Random(f"mistake {seed}")
        self.expected = {
            name: RandomKernel.expected_memory(self, name) for name in self.program.views
        }
        self.mistake = "none"
        self.is_valid = True  # Some only spell a good index in another way.
        places = [
            (number, access, dim, entry)
            for number, line in enumerate(self.program.kernel)
            for access in ACCESS.finditer(line)
            for dim, entry in enumerate(access[2].split(", "))
            if entry not in ("", ":", "slice(None)")
        ]
        if places:
            rng.choice([self.shrink, self.load_index])(*rng.choice(places))

    def __str__(self):
        return f"{super().__str__()}\nmistake: {self.mistake}"

    def expected_memory(self, name):
        return self.expected[name]

    def shrink(self, number, access, dim, entry):
        view = self.program.views[access[1]]
        # A size of 1 would broadcast.
        sizes = [size for size in range(view.shape[dim]) if size != 1]
        if not sizes:
            return
        view.shape[dim] = size = self.rng.choice([sizes[-1], self.rng.choice(sizes)])
        # What now lies outside the tensor changes, so that reading it shows, and must stay so.
        inside = torch.zeros_like(view.memory, dtype=torch.bool)
        inside[view.over(torch.arange(len(inside))).flatten()] = True
        other = ~view.memory if view.memory.dtype == torch.bool else view.memory + 7
        view.memory = torch.where(inside, view.memory, other)
        self.expected[access[1]] = torch.where(inside, self.expected[access[1]], other)
        self.is_valid, self.mistake = False, f"dimension {dim} of {access[1]} has {size}"

    def load_index(self, number, access, dim, entry):
        rng, size = self.rng, self.program.views[access[1]].shape[dim]
        dtype = rng.choice([torch.int32, torch.int64])
        if re.fullmatch(r"t\w", entry) and rng.random() < 0.6:
            ids = torch.tensor([i - size * (rng.random() < 0.2) for i in range(size)]).long()
            text = f"ids[{entry}]"
        else:
            ids = torch.zeros(1, dtype=torch.int64)
            text = f"{entry} + ids[0]"
        self.is_valid = len(ids) == 0 or rng.random() < 0.25
        if not self.is_valid:
            far = [index for index in FAR if dtype == torch.int64 or -(2**31) <= index < 2**31]
            ids[rng.randrange(len(ids))] = rng.choice([size, -2 * size - 1, rng.choice(far)])
        entries = access[2].split(", ")
        entries[dim] = text
        line = self.program.kernel[number]
        self.program.kernel[number] = (
            line[: access.start(2)] + ", ".join(entries) + line[access.end(2) :]
        )
        self.program.views["ids"] = View(ids.to(dtype), [len(ids)], [1], 0)
        self.expected["ids"] = ids.to(dtype)
        self.mistake = f"ids = {ids.tolist()}"
