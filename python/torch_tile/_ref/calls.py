"""One call of a PyTorch function in device code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .._base.sequences import flattened
from .values import Axes, make_value


@dataclass
class Call:
    """A function, its method and its `torch.nn.functional` form all have one name."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def input(self) -> Any:
        return self.argument(0, "input")

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        return (
            self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)
        )

    def sequence(self, position: int, keyword: str) -> list[Any]:
        """An argument that is either one sequence or all the arguments from `position` on."""
        first = self.argument(position, keyword)
        return list(first if isinstance(first, list | tuple) else self.args[position:] or [first])

    def tensors(self) -> list[Tensor]:
        return tensors_in([*self.args, *self.kwargs.values()])

    def with_each(self, change: Callable[[Any], Any]) -> Call:
        """The same call, with `change` applied to each argument."""
        kwargs = {key: change(value) for key, value in self.kwargs.items()}
        return Call(self.name, self.function, tuple(map(change, self.args)), kwargs)

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def run_on(self, input: Tensor) -> Any:
        kwargs = {key: value for key, value in self.kwargs.items() if key != "input"}
        return self.function(input, *self.args[1:], **kwargs)


def tensors_in(value: object, kind: type[Tensor] = Tensor) -> list[Any]:
    return [leaf for leaf in flattened(value) if isinstance(leaf, kind)]


def with_axes(result: Any, axes_for: Callable[[Tensor], Axes | None]) -> Any:
    """Makes a device value of each tensor in a function's result."""
    if isinstance(result, list | tuple):
        return type(result)([with_axes(item, axes_for) for item in result])
    return make_value(result, axes_for(result)) if isinstance(result, Tensor) else result
