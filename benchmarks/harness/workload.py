"""One computation, as a net and as a PyTorch function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.nets import Input, net


@dataclass(frozen=True)
class Workload:
    inputs: dict[str, Input]
    operators: list[str]
    # Takes the inputs in order, and returns a tensor for each output.
    peer: Callable[..., Any]
    # The fewest bytes that must move.
    floor_bytes: float
    outputs: tuple[str, ...] = ("y",)
    # The largest error, as a share of the largest expected value.
    tolerance: float = 0
    # Where PyTorch has a special eager kernel on the CPU: takes the inputs, and returns the call.
    bind_cpu_eager: Callable[..., Callable[[], Any]] | None = None

    @property
    def net(self) -> str:
        return net(self.operators, self.outputs)
