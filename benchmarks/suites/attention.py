"""Attention, beside PyTorch's own kernels for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from harness import model_peers
from harness.bench import Bench
from harness.peer import mean_us, workers
from numpy.typing import NDArray
from torch.nn import functional

LAST_AXIS = 'arg { name: "axis" i: -1 }'
ATTENTION = 'op { type: "Attention" input: ["q", "k", "v", "mask"] output: "y" }'
# With --optimize=false, these stay apart.
ATTENTION_IN_STEPS = f"""
op {{ type: "BatchMatMul" input: ["q", "k"] output: "s" arg {{ name: "trans_b" i: 1 }} }}
op {{ type: "Add" input: ["s", "mask"] output: "s" }}
op {{ type: "Softmax" input: "s" output: "p" {LAST_AXIS} }}
op {{ type: "BatchMatMul" input: ["p", "v"] output: "y" }}
external_output: "y"
"""
# The batch, the heads, the length and the depth.
HEADS = ((1, 12, 128, 32), (8, 12, 512, 64), (1, 16, 2048, 64))
GPU_HEADS = (*HEADS, (64, 12, 128, 32))


@dataclass(frozen=True)
class Row:
    name: str
    net: str
    shapes: dict[str, tuple[int, ...]]
    peer: Callable[..., torch.Tensor]
    precision: str = "fp32"


def attention(*inputs: torch.Tensor) -> torch.Tensor:
    return functional.scaled_dot_product_attention(*inputs)


def rows(on_gpu: bool) -> Iterator[Row]:
    for precision in ("fp32", "tf32") if on_gpu else ("fp32",):
        for heads in GPU_HEADS if on_gpu else HEADS:
            shapes = {"q": heads, "k": heads, "v": heads, "mask": (heads[0], 1, 1, heads[2])}
            name = f"Attention, {precision}, {list(heads)}"
            yield Row(name, ATTENTION, dict(shapes), attention, precision)


def feeds_of(row: Row) -> dict[str, NDArray[Any]]:
    random = np.random.default_rng(0)
    return {name: random.random(shape, np.float32) - 0.5 for name, shape in row.shapes.items()}


def time_peer(row: Row, device: str, seconds: float) -> tuple[NDArray[Any], float]:
    """On a GPU it is replayed as a CUDA Graph, as Doppio's nets are."""
    inputs = [torch.from_numpy(array).to(device) for array in feeds_of(row).values()]

    def call() -> torch.Tensor:
        return row.peer(*inputs)

    timed = call if device == "cpu" else model_peers.as_cuda_graph(call)
    return call().cpu().numpy(), mean_us(timed, device, seconds)


def measure(bench: Bench, row: Row) -> None:
    runner = bench.runner
    worker = workers(runner.threads)[0]
    flags = (runner.feed(feeds_of(row)), f"--precision={row.precision}")

    def own_us(net: str, estimate_us: float, *more: str) -> float:
        runs = max(int(1e6 * bench.seconds / estimate_us), 5)
        return runner.start_timing(net, runs, *flags, *more).finish().figure("mean_us")

    rounds = []
    for _ in range(bench.rounds):
        expected, peer = worker.submit(time_peer, row, runner.device, bench.seconds).result()
        rounds.append((peer, own_us(row.net, peer)))
    tolerance = (1e-5 if row.precision == "fp32" else 1e-2) * abs(expected).max()
    result = runner.fetch(row.net, "", ["y"], *flags)["y"]
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)
    peer, own = map(min, zip(*rounds, strict=True))
    steps = own_us(ATTENTION_IN_STEPS, peer, "--optimize=false")
    bench.report.add(row.name, peer, steps, own, peer / own)


def run(bench: Bench) -> None:
    bench.report.table(
        "Attention (microseconds)",
        ("Workload", "PyTorch", "Doppio, in steps", "Doppio", "Peer / Doppio"),
    )
    for row in rows(bench.on_gpu):
        if bench.wants(row.name):
            with bench.report.attempt(row.name):
                measure(bench, row)
