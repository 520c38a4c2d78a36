"""One operator at a time."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from harness.bench import Bench
from harness.compare import Times, compare
from harness.nets import Input, op
from harness.peer import Row
from harness.quantized import OUTPUT, as_quantized, dequantize, quantize
from harness.sizes import Size
from harness.workload import Workload

Shape = tuple[int, ...]


def images(size: Size) -> Shape:
    return (size.batch, 64, size.image, size.image)


def same_shape(kind: str, peer: Callable[..., Any], dtype: str, size: Size) -> Workload:
    x = Input((size.side, size.side), dtype)
    output_bytes = size.side**2 if kind == "LT" else x.bytes
    return Workload({"a": x, "b": x}, [op(kind, "a b", "y")], peer, 2 * x.bytes + output_bytes)


def add_row(size: Size) -> Workload:
    a, b = Input((size.side, size.side)), Input((size.side,))
    return Workload({"a": a, "b": b}, [op("Add", "a b", "y")], operator.add, 2 * a.bytes)


def add_channel(size: Size) -> Workload:
    x = Input(images(size))
    add = op("Add", "a b", "y", broadcast=1, axis=1)
    return Workload(
        {"a": x, "b": Input((64,))}, [add], lambda a, b: a + b[:, None, None], 2 * x.bytes
    )


def add_both_broadcast(size: Size) -> Workload:
    outer, inner = size.side // size.block, size.block
    inputs = {"a": Input((outer, 1, inner, 1)), "b": Input((inner, 1, outer))}
    return Workload(inputs, [op("Add", "a b", "y")], operator.add, 4 * (outer * inner) ** 2)


def sum_like(shape: Shape, like: int, peer: Callable[..., Any], **arguments: int) -> Workload:
    inputs = {"a": Input(shape), "b": Input((like,))}
    reduce = op("SumReduceLike", "a b", "y", **arguments)
    return Workload(inputs, [reduce], peer, inputs["a"].bytes, tolerance=1e-4)


def sum_all(size: Size) -> Workload:
    return sum_like((size.side, size.side), 1, lambda a, _: a.sum().reshape(1))


def sum_columns(size: Size) -> Workload:
    return sum_like((size.side, size.side), size.side, lambda a, _: a.sum(0))


def sum_narrow(size: Size) -> Workload:
    width = {"odd": 13, "unaligned": 18}.get(size.name, 16)
    return sum_like((size.side**2 // width, width), width, lambda a, _: a.sum(0))


def sum_channels(size: Size) -> Workload:
    return sum_like(images(size), 64, lambda a, _: a.sum((0, 2, 3)), axis=1)


def triu(size: Size) -> Workload:
    x = Input((size.side, size.side))
    return Workload({"a": x}, [op("Triu", "a", "y")], lambda a: a.triu(), 1.5 * x.bytes)


def triu_small(size: Size) -> Workload:
    side = {"odd": 7, "unaligned": 10}.get(size.name, 8)
    x = Input((size.side**2 // side**2, side, side))
    # Rows this short share their cache lines, so the masked half is read too.
    return Workload({"a": x}, [op("Triu", "a", "y")], lambda a: a.triu(), 2 * x.bytes)


def quantized_add(size: Size) -> Workload:
    x = Input((size.side, size.side), "quint8")
    return Workload(
        {"a": x, "b": x},
        [op("QuantizedAdd", "a b", "y", **OUTPUT)],
        lambda a, b: quantize(dequantize(a) + dequantize(b)),
        3 * x.bytes,
        bind_cpu_eager=lambda a, b: partial(
            torch.ops.quantized.add, as_quantized(a), as_quantized(b), *OUTPUT.values()
        ),
    )


WORKLOADS: dict[str, Callable[[Size], Workload]] = {
    "Add": partial(same_shape, "Add", operator.add, "float32"),
    "Add, float16": partial(same_shape, "Add", operator.add, "float16"),
    "Add a row": add_row,
    "Add a channel": add_channel,
    "Add, both broadcast": add_both_broadcast,
    "LT": partial(same_shape, "LT", operator.lt, "float32"),
    "And": partial(same_shape, "And", operator.and_, "bool"),
    "BitwiseXor, int32": partial(same_shape, "BitwiseXor", operator.xor, "int32"),
    "SumReduceLike to [1]": sum_all,
    "SumReduceLike to [S]": sum_columns,
    "SumReduceLike to a narrow row": sum_narrow,
    "SumReduceLike to channels": sum_channels,
    "Triu": triu,
    "Triu, small matrices": triu_small,
    "QuantizedAdd": quantized_add,
}


def cpu_target(_: Row, times: Times) -> tuple[str, bool]:
    return "within 5% of peer", times.speedup >= 1 / 1.05


def gpu_target(row: Row, times: Times) -> tuple[str, bool]:
    near_peer = times.speedup >= 1 / 1.02
    if times.floor is None:
        return "within 2% of peer", near_peer
    limit = 1.10 if row.name.startswith("Sum") else 1.05
    met = near_peer and times.ours <= limit * times.floor
    return f"{limit:.2f}x floor, within 2% of peer", met


def run(bench: Bench) -> None:
    rows = [Row(name, make, size) for size in bench.sizes for name, make in WORKLOADS.items()]
    if bench.on_gpu:
        compare(bench, "Operators", rows, gpu_target)
    else:
        compare(bench, "Operators", rows, cpu_target, mean_target=1.2)
