"""Row programs, written from small operators, beside torch.compile and the floor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from harness import model_peers
from harness.bench import Bench
from harness.peer import copy_bytes_per_us, mean_us, workers
from numpy.typing import NDArray
from torch.nn import functional

Shape = tuple[int, ...]
Arrays = dict[str, NDArray[Any]]


def op(kind: str, inputs: str, outputs: str, **arguments: int | float | str | list[int]) -> str:
    fields = {int: "i", float: "f", str: "s", list: "ints"}
    parts = [f'type: "{kind}" input: {inputs.split()} output: {outputs.split()}']
    parts += [f'arg {{ name: "{k}" {fields[type(v)]}: {v!r} }}' for k, v in arguments.items()]
    return f"op {{ {' '.join(parts)} }}\n"


def rms_norm_net(dtype: str) -> str:
    return (
        op("Cast", "x", "wide", to="float32")
        + op("Sqr", "wide", "squares")
        + op("ReduceMean", "squares", "mean", axes=[-1])
        + op("ConstantFill", "", "epsilon", value=1e-5)
        + op("Add", "mean epsilon", "mean")
        + op("Rsqrt", "mean", "scale")
        + op("Mul", "wide scale", "unit")
        + op("Cast", "unit", "narrow", to=dtype)
        + op("Mul", "narrow w", "y")
    )


def softmax_net(axis: int) -> str:
    return (
        op("ReduceMax", "x", "highest", axes=[axis])
        + op("Sub", "x highest", "shifted")
        + op("Exp", "shifted", "powers")
        + op("ReduceSum", "powers", "total", axes=[axis])
        + op("Div", "powers total", "y")
    )


def rms_norm(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype) * w


def softmax(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(-1)


def softmax_of_channels(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(1)


def layer_norm(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, w.shape, w, b)


def cross_entropy(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(x, labels)


def group_norm_silu(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return functional.silu(functional.group_norm(x, 32, w, b))


def last_group_norm_silu(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return group_norm_silu(x.permute(0, 3, 1, 2), w, b).permute(0, 2, 3, 1)


def layer_norm_backward(
    x: torch.Tensor, dy: torch.Tensor, mean: torch.Tensor, std: torch.Tensor, w: torch.Tensor
) -> torch.Tensor:
    unit, slope = (x - mean) / std, dy * w
    fit = slope.mean(-1, keepdim=True) + unit * (slope * unit).mean(-1, keepdim=True)
    return (slope - fit) / std


def embedding_norm(table: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(table[ids], table.shape[1:])


@dataclass(frozen=True)
class Row:
    name: str
    net: str
    peer: Callable[..., torch.Tensor]
    shapes: dict[str, Shape]  # "labels" and "ids" index the first input.
    dtype: str = "float32"


def rows(on_gpu: bool) -> Iterator[Row]:
    elements = 2**26 if on_gpu else 2**24
    narrow = "float16" if on_gpu else "float32"
    affine = op("LayerNorm", "x w b", "y", axis=-1, elementwise_affine=1)
    for size, columns in (
        *((2**16, columns) for columns in (10, 128, 768)),
        *((elements, columns) for columns in (8, 128, 768, 1001, 4096, 2**20)),
    ):
        x = (size // columns, columns)
        yield Row("Softmax, written out", softmax_net(-1), softmax, {"x": x})
        yield Row(
            "RMSNorm, written out", rms_norm_net(narrow), rms_norm, {"x": x, "w": x[1:]}, narrow
        )
        yield Row("LayerNorm", affine, layer_norm, {"x": x, "w": x[1:], "b": x[1:]})
    yield Row(
        "Softmax of channels",
        softmax_net(1),
        softmax_of_channels,
        {"x": (elements >> 20, 64, 2**14)},
    )
    for classes in (32_000, 151_936):
        x = (elements // classes, classes)
        yield Row(
            "Cross entropy",
            op("SoftmaxWithLoss", "x labels", "p y"),
            cross_entropy,
            {"x": x, "labels": x[:1]},
        )
    coefficients = {"w": (256,), "b": (256,)}
    for order, image, peer in (
        ("NCHW", (256, 64, 64), group_norm_silu),
        ("NHWC", (64, 64, 256), last_group_norm_silu),
    ):
        net = op("GroupNorm", "x w b", "h", order=order) + op("Swish", "h", "y")
        yield Row(
            f"Group norm and SiLU, {order}",
            net,
            peer,
            {"x": (elements >> 20, *image), **coefficients},
            narrow,
        )
    x = (elements // 1024, 1024)
    backward = op("LayerNormGradient", "dy x mean std x w", "y", axis=-1, elementwise_affine=1)
    shapes = {"x": x, "dy": x, "mean": (x[0], 1), "std": (x[0], 1), "w": x[1:]}
    yield Row("LayerNorm's backward pass", backward, layer_norm_backward, shapes)
    net = op("Gather", "table ids", "x") + op("LayerNorm", "x", "y")
    yield Row("Embedding and norm", net, embedding_norm, {"table": x, "ids": x[:1]})


def feeds_of(row: Row) -> Arrays:
    random = np.random.default_rng(0)
    first = next(iter(row.shapes.values()))
    limits = {"labels": first[1], "ids": first[0]}
    return {
        name: random.integers(limits[name], size=shape)
        if name in limits
        else (random.random(shape, np.float32) + 0.5).astype(row.dtype)
        for name, shape in row.shapes.items()
    }


def time_peer(row: Row, device: str, seconds: float, compiles: bool) -> tuple[NDArray[Any], float]:
    """The faster of eager and compiled PyTorch; on a GPU, each as a CUDA Graph."""
    inputs = [torch.from_numpy(array).to(device) for array in feeds_of(row).values()]
    torch.compiler.reset()

    def time(function: Callable[..., torch.Tensor]) -> float:
        def call() -> torch.Tensor:
            return function(*inputs)

        call()
        return mean_us(
            call if device == "cpu" else model_peers.as_cuda_graph(call), device, seconds
        )

    peers = [row.peer, torch.compile(row.peer, dynamic=False)] if compiles else [row.peer]
    return row.peer(*inputs).cpu().numpy(), min(map(time, peers))


def measure(bench: Bench, row: Row, name: str, bytes_per_us: float) -> None:
    runner, feeds = bench.runner, feeds_of(row)
    net, feed = row.net + 'external_output: "y"', runner.feed(feeds)
    job = workers(runner.threads)[0].submit(
        time_peer, row, runner.device, bench.seconds, bench.compiles
    )
    expected, peer = job.result()
    result = runner.fetch(net, "", ["y"], feed)["y"]
    tolerance = (1e-4 if row.dtype == "float32" else 1e-2) * abs(expected).max()
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)
    runs = max(int(1e6 * bench.seconds / peer), 5)
    own = runner.start_timing(net, runs, feed).finish().figure("mean_us")
    floor = (result.nbytes + sum(array.nbytes for array in feeds.values())) / bytes_per_us
    bench.report.add(name, peer, own, peer / own, own / floor)


def run(bench: Bench) -> None:
    bench.report.table(
        "Row programs (microseconds)",
        ("Workload", "PyTorch", "Doppio", "Peer / Doppio", "Doppio / floor"),
    )
    worker = workers(bench.runner.threads)[0]
    bytes_per_us = worker.submit(copy_bytes_per_us, bench.runner.device, bench.seconds).result()
    for row in rows(bench.on_gpu):
        name = f"{row.name}, {row.dtype}{list(next(iter(row.shapes.values())))}"
        if bench.wants(name):
            with bench.report.attempt(name):
                measure(bench, row, name, bytes_per_us)
