"""Stencils, particles, solvers and spectra, in fp32. A stencil's result leaves out the border."""

from typing import Any

import torch
from torch import Tensor

import torch_tile.language as hl

from .workload import Inputs, workload


def jacobi(u: Tensor) -> Tensor:
    out = u.new_empty([u.size(0) - 2, u.size(1) - 2])
    for i, j in hl.tile(out.shape):
        out[i, j] = 0.25 * (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2])
    return out


def _jacobi(u: Tensor) -> Tensor:
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


@workload(jacobi, _jacobi, (21,), (514,), (8194,))
def _plate(new: Inputs, side: int) -> Any:
    return (new.floats(side, side),)


def wave(u: Tensor, before: Tensor, speed: Tensor) -> Tensor:
    """A step of the acoustic equation in three dimensions, with 13 points."""
    out = torch.empty_like(before)
    for i, j, k in hl.tile(out.shape):
        centre = u[i + 2, j + 2, k + 2]
        near = u[i + 1, j + 2, k + 2] + u[i + 3, j + 2, k + 2] + u[i + 2, j + 1, k + 2]
        near = near + u[i + 2, j + 3, k + 2] + u[i + 2, j + 2, k + 1] + u[i + 2, j + 2, k + 3]
        far = u[i, j + 2, k + 2] + u[i + 4, j + 2, k + 2] + u[i + 2, j, k + 2]
        far = far + u[i + 2, j + 4, k + 2] + u[i + 2, j + 2, k] + u[i + 2, j + 2, k + 4]
        laplacian = near * (4 / 3) - far * (1 / 12) - 7.5 * centre
        out[i, j, k] = 2 * centre - before[i, j, k] + speed[i, j, k] * laplacian
    return out


def _wave(u: Tensor, before: Tensor, speed: Tensor) -> Tensor:
    def ring(distance: int) -> Tensor:
        total = torch.zeros_like(before)
        for dim in range(3):
            for start in (2 - distance, 2 + distance):
                box = [slice(2, -2)] * 3
                box[dim] = slice(start, start + before.size(dim))
                total = total + u[tuple(box)]
        return total

    centre = u[2:-2, 2:-2, 2:-2]
    return 2 * centre - before + speed * (ring(1) * (4 / 3) - ring(2) * (1 / 12) - 7.5 * centre)


@workload(wave, _wave, (7,), (64,), (384,))
def _volume(new: Inputs, side: int) -> Any:
    inner = [side] * 3
    return new.floats(*[side + 4] * 3), new.floats(*inner), new.uniform(*inner)


def gravity(positions: Tensor, masses: Tensor) -> Tensor:
    """The acceleration of each body. Positions are [3, bodies]."""
    count = positions.size(1)
    out = torch.empty_like(positions)
    for i in hl.tile(count):
        x, y, z = positions[0, i], positions[1, i], positions[2, i]
        along_x = hl.zeros([i], dtype=torch.float32)
        along_y = hl.zeros([i], dtype=torch.float32)
        along_z = hl.zeros([i], dtype=torch.float32)
        for j in hl.tile(count):
            dx = positions[0, j][None, :] - x[:, None]
            dy = positions[1, j][None, :] - y[:, None]
            dz = positions[2, j][None, :] - z[:, None]
            inverse = torch.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
            pull = masses[j][None, :] * inverse * inverse * inverse
            along_x += (pull * dx).sum(-1)
            along_y += (pull * dy).sum(-1)
            along_z += (pull * dz).sum(-1)
        out[0, i] = along_x
        out[1, i] = along_y
        out[2, i] = along_z
    return out


def _gravity(positions: Tensor, masses: Tensor) -> Tensor:
    dx, dy, dz = (x - x[:, None] for x in positions)
    pull = masses * torch.rsqrt(dx * dx + dy * dy + dz * dz + 0.01) ** 3
    return torch.stack([(pull * gaps).sum(-1) for gaps in (dx, dy, dz)])


@workload(gravity, _gravity, (37,), (1024,), (16384,))
def _bodies(new: Inputs, count: int) -> Any:
    return new.floats(3, count), new.uniform(count)


def black_scholes(price: Tensor, strike: Tensor, years: Tensor, rate: float, risk: float) -> Tensor:
    """The price of a European call."""
    out = torch.empty_like(price)
    for i in hl.tile(price.size(0)):
        spread = risk * torch.sqrt(years[i])
        upper = (torch.log(price[i] / strike[i]) + (rate + 0.5 * risk * risk) * years[i]) / spread
        gain = price[i] * (1 + torch.erf(upper * 0.70710678))
        cost = strike[i] * (1 + torch.erf((upper - spread) * 0.70710678))
        out[i] = 0.5 * (gain - cost * torch.exp(-rate * years[i]))
    return out


def _black_scholes(price: Tensor, strike: Tensor, years: Tensor, rate: float, risk: float) -> Any:
    spread = risk * years.sqrt()
    upper = ((price / strike).log() + (rate + 0.5 * risk * risk) * years) / spread
    cost = strike * torch.special.ndtr(upper - spread) * torch.exp(-rate * years)
    return price * torch.special.ndtr(upper) - cost


@workload(black_scholes, _black_scholes, (37,), (100_000,), (40_000_000,))
def _options(new: Inputs, count: int) -> Any:
    price, strike = (new.uniform(count, low=5, high=30) for _ in range(2))
    return price, strike, new.uniform(count, low=0.25, high=10), 0.02, 0.3


def tridiagonal(lower: Tensor, diagonal: Tensor, upper: Tensor, right: Tensor) -> Tensor:
    """Thomas's algorithm, on [unknowns, systems]."""
    unknowns, systems = right.shape
    ratios, out = torch.empty_like(right), torch.empty_like(right)
    for s in hl.tile(systems):
        ratio = hl.zeros([s], dtype=torch.float32)
        value = hl.zeros([s], dtype=torch.float32)
        for i in hl.grid(unknowns):
            pivot = diagonal[i, s] - lower[i, s] * ratio
            value = (right[i, s] - lower[i, s] * value) / pivot
            ratio = upper[i, s] / pivot
            ratios[i, s] = ratio
            out[i, s] = value
        for back in hl.grid(unknowns - 1):
            row = unknowns - 2 - back
            value = out[row, s] - ratios[row, s] * value
            out[row, s] = value
    return out


def _tridiagonal(lower: Tensor, diagonal: Tensor, upper: Tensor, right: Tensor) -> Tensor:
    ratios, values = [torch.zeros_like(right[0])], [torch.zeros_like(right[0])]
    for i in range(right.size(0)):
        pivot = diagonal[i] - lower[i] * ratios[-1]
        values.append((right[i] - lower[i] * values[-1]) / pivot)
        ratios.append(upper[i] / pivot)
    for i in range(right.size(0) - 1, 0, -1):
        values[i] = values[i] - ratios[i] * values[i + 1]
    return torch.stack(values[1:])


@workload(tridiagonal, _tridiagonal, (5, 37), (32, 4096), (32, 1_000_000))
def _systems(new: Inputs, *shape: int) -> Any:
    diagonal = new.uniform(*shape, low=3, high=4)
    return new.uniform(*shape), diagonal, new.uniform(*shape), new.floats(*shape)


def lattice_boltzmann(f: Tensor, omega: float) -> Tensor:
    """D2Q9 on [9, height, width], which wraps around: streaming, and then collision."""
    _, height, width = f.shape
    out = torch.empty_like(f)
    for y, z in hl.tile([height, width]):
        rho = hl.zeros([y, z], dtype=torch.float32)
        uy = hl.zeros([y, z], dtype=torch.float32)
        uz = hl.zeros([y, z], dtype=torch.float32)
        for q in hl.static_range(9):
            value = f[
                q, (y.index + height + 1 - q // 3) % height, (z.index + width + 1 - q % 3) % width
            ]
            rho += value
            uy += value * (q // 3 - 1)
            uz += value * (q % 3 - 1)
        uy, uz = uy / rho, uz / rho
        for q in hl.static_range(9):
            value = f[
                q, (y.index + height + 1 - q // 3) % height, (z.index + width + 1 - q % 3) % width
            ]
            along = uy * (q // 3 - 1) + uz * (q % 3 - 1)
            share = (1 + 3 * (q // 3 % 2)) * (1 + 3 * (q % 3 % 2)) / 36
            rest = share * rho * (1 + 3 * along + 4.5 * along * along - 1.5 * (uy * uy + uz * uz))
            out[q, y, z] = value + omega * (rest - value)
    return out


def _lattice_boltzmann(f: Tensor, omega: float) -> Tensor:
    moves = [(q // 3 - 1, q % 3 - 1) for q in range(9)]
    values = [f[q].roll(move, (0, 1)) for q, move in enumerate(moves)]
    rho = sum(values)
    uy, uz = (sum(v * move[d] for v, move in zip(values, moves, strict=True)) / rho for d in (0, 1))
    out = []
    for value, (dy, dz) in zip(values, moves, strict=True):
        along, share = uy * dy + uz * dz, 4 ** (2 - abs(dy) - abs(dz)) / 36
        rest = share * rho * (1 + 3 * along + 4.5 * along * along - 1.5 * (uy * uy + uz * uz))
        out.append(value + omega * (rest - value))
    return torch.stack(out)


@workload(lattice_boltzmann, _lattice_boltzmann, (7, 10), (100, 400), (2000, 3000))
def _populations(new: Inputs, *shape: int) -> Any:
    return new.uniform(9, *shape, low=0.05, high=0.2), 1.2


def log_power(spectrum: Tensor) -> Tensor:
    """From complex [batch, frames, bins, 2] to decibels as [batch, bins, frames]."""
    batch, frames, bins, _ = spectrum.shape
    out = spectrum.new_empty([batch, bins, frames])
    for b in hl.grid(batch):
        for t in hl.tile(frames):
            for k in hl.tile(bins):
                real, imaginary = spectrum[b, t, k, 0], spectrum[b, t, k, 1]
                out[b, k, t] = (10 * torch.log10(real * real + imaginary * imaginary + 1e-10)).T
    return out


def _log_power(spectrum: Tensor) -> Tensor:
    return (10 * torch.log10(spectrum.square().sum(-1) + 1e-10)).mT.contiguous()


@workload(log_power, _log_power, (2, 11, 9), (1, 3001, 201), (48, 3001, 201))
def _spectra(new: Inputs, *shape: int) -> Any:
    return (new.floats(*shape, 2),)
