"""A training step of a model of architectures.py, in PyTorch."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from harness import model_peers
from harness.architectures import INPUT, Layer, Model
from harness.peer import mean_us

LABELS = "labels"
LEARNING_RATE, MOMENTUM = 0.002, 0.9


@dataclass(frozen=True)
class Task:
    """`build` is a module's function, so that a task can be sent to a worker."""

    build: Callable[[], Model]
    batch: int
    device: str

    def feeds(self, model: Model) -> dict[str, NDArray[Any]]:
        random = np.random.default_rng(1)
        return {
            INPUT: random.uniform(-1, 1, (self.batch, *model.image)).astype(np.float32),
            LABELS: random.integers(model.channels[model.output], size=self.batch, dtype=np.int32),
            **model.weights,
        }


def apply(layer: Layer, x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
    """In place where torchvision's models are."""
    if layer.kind == "SpatialBN":
        return functional.batch_norm(x, others[2], others[3], others[0], others[1], training=True)
    if layer.kind == "Sum":
        return x.add_(others[0])
    return x.relu_() if layer.kind == "Relu" else model_peers.apply(layer, x, *others)


def make_step(task: Task, layout: torch.memory_format) -> Callable[[], torch.Tensor]:
    """The step returns the loss from before its update."""
    model = task.build()
    fed = {
        name: torch.tensor(array, device=task.device) for name, array in task.feeds(model).items()
    }
    fed = {n: t.contiguous(memory_format=layout) if t.dim() == 4 else t for n, t in fed.items()}
    labels = fed[LABELS].long()
    parameters = [fed[name].requires_grad_() for name in model.parameters]
    optimizer = torch.optim.SGD(parameters, LEARNING_RATE, MOMENTUM, fused=True)
    last_reader = {name: layer for layer in model.layers for name in layer.inputs}

    def forward() -> torch.Tensor:
        blobs = dict(fed)
        for layer in model.layers:
            read = (blobs.pop(n) if last_reader[n] is layer else blobs[n] for n in layer.inputs)
            blobs[layer.output] = apply(layer, *read)
        return functional.cross_entropy(blobs[model.output], labels)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.set_grad_enabled(True):
            loss = forward()
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    return step


def tune_gpu(*, fast: bool) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = fast
    torch.backends.cudnn.benchmark = fast


def loss_at(task: Task, steps: int) -> float:
    """In true float32."""
    tune_gpu(fast=False)
    step = make_step(task, torch.contiguous_format)
    return [float(step()) for _ in range(steps)][-1]


def step_ms(task: Task, layout: str, seconds: float) -> float:
    step: Callable[[], Any] = make_step(task, getattr(torch, layout))
    if task.device != "cpu":
        tune_gpu(fast=True)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # The default stream cannot be captured.
            replay = model_peers.as_cuda_graph(step)
        return min(mean_us(replay, task.device, seconds) for _ in range(3)) / 1e3
    return mean_us(step, task.device, seconds) / 1e3


def peak_bytes(task: Task, layout: str) -> int:
    """The most that PyTorch's allocator has handed out at once, weights and batch included."""
    if task.device != "cpu":
        tune_gpu(fast=True)
        before = torch.cuda.memory_allocated()
        step = make_step(task, getattr(torch, layout))
        step()
        torch.cuda.reset_peak_memory_stats()
        step()
        return int(torch.cuda.max_memory_allocated() - before)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step = make_step(task, getattr(torch, layout))
        step()
        step()
    events = (e for e in profile.kineto_results.events() if e.name() == "[memory]")
    return int(
        max(itertools.accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))
    )
