"""An AdamW step over all of a model's parameters, as one call of one kernel."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl


@tt.kernel(autotune_effort="none")
def adamw_step(
    params: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    step: int,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
) -> None:
    """The trips of the outer loop share one compiled function, and run as very few launches."""
    decay, rate = 1 - lr * weight_decay, lr / (1 - beta1**step)
    scale = 1 / math.sqrt(1 - beta2**step)
    for param, grad, mean, square in zip(params, grads, means, squares, strict=True):
        p, g, m, v = param.view(-1), grad.reshape(-1), mean.view(-1), square.view(-1)
        for t in hl.tile(p.numel()):
            gradient = g[t].float()
            first = beta1 * m[t].float() + (1 - beta1) * gradient
            second = beta2 * v[t].float() + (1 - beta2) * gradient * gradient
            p[t] = decay * p[t].float() - rate * first / (second.sqrt() * scale + eps)
            m[t], v[t] = first, second


class AdamW(torch.optim.Optimizer):
    """For contiguous parameters that all get a gradient in each step."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "step": 0}
        super().__init__(params, options)
        for group in self.param_groups:
            for p in group["params"]:
                self.state[p] = {"exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else torch.enable_grad()(closure)()
        for group in self.param_groups:
            params = group["params"]
            states = [self.state[p] for p in params]
            group["step"] += 1
            adamw_step(
                params,
                [p.grad for p in params],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                group["step"],
                group["lr"],
                *group["betas"],
                group["eps"],
                group["weight_decay"],
            )
        return loss


def trained(kind: type[torch.optim.Optimizer], device: torch.device | str) -> list[Tensor]:
    """The parameters of a small network after three steps."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(20, 33), torch.nn.Tanh(), torch.nn.Linear(33, 7)]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = kind(model.parameters(), lr=0.01)  # type: ignore[call-arg]
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(16, 20).to(device)).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.testing.assert_close(trained(AdamW, device), trained(torch.optim.AdamW, device))
    print("adamw matches PyTorch")


if __name__ == "__main__":
    main()
