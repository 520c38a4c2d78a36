"""Nets that fuse."""

from functools import partial

import torch
from harness.bench import Bench
from harness.compare import Times, compare
from harness.nets import Input, op
from harness.peer import Row
from harness.quantized import OUTPUT, as_quantized, dequantize, quantize
from harness.sizes import Size
from harness.workload import Workload

TINY = Size("tiny", 64, 1, 1, 1, in_cache=True)


def masked_sum(size: Size) -> Workload:
    def peer(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
        s = a + b
        return torch.where((s < c) & (a > b), s * a, s).triu().sum(0)

    x = Input((size.side, size.side))
    operators = [
        op("Add", "a b", "s"),
        op("LT", "s c", "below"),
        op("GT", "a b", "above"),
        op("And", "below above", "both"),
        op("Mul", "s a", "product"),
        op("Where", "both product s", "chosen"),
        op("Triu", "chosen", "upper"),
        op("SumReduceLike", "upper c", "y"),
    ]
    inputs = {"a": x, "b": x, "c": Input((size.side,))}
    return Workload(inputs, operators, peer, x.bytes, tolerance=1e-5)


def gelu(size: Size) -> Workload:
    x = Input((size.side, size.side))
    return Workload(
        {"x": x, "bias": Input((size.side,)), "residual": x},
        [op("Add", "x bias", "h"), op("Gelu", "h", "h"), op("Add", "h residual", "y")],
        lambda x, bias, residual: torch.nn.functional.gelu(x + bias) + residual,
        3 * x.bytes,
        tolerance=1e-6,
    )


def adam(size: Size) -> Workload:
    def peer(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        w, m, v, g, epsilon = tensors
        m.mul_(0.9).add_(g, alpha=0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        return w.addcdiv_(m, v.sqrt().add_(epsilon), value=-0.001), m, v

    x = Input((size.side, size.side))
    inputs = {"w": x, "m": x, "v": Input(x.shape, low=0.0), "g": x, "epsilon": Input((1,), low=0.5)}
    operators = [
        op("Scale", "m", "m", scale=0.9),
        op("Scale", "g", "t", scale=0.1),
        op("Add", "m t", "m"),
        op("Scale", "v", "v", scale=0.999),
        op("Sqr", "g", "t"),
        op("Scale", "t", "t", scale=0.001),
        op("Add", "v t", "v"),
        op("Sqrt", "v", "t"),
        op("Add", "t epsilon", "t"),
        op("Div", "m t", "t"),
        op("Scale", "t", "t", scale=0.001),
        op("Sub", "w t", "w"),
    ]
    return Workload(inputs, operators, peer, 7 * x.bytes, ("w", "m", "v"), tolerance=1e-6)


def requantize(size: Size) -> Workload:
    x = Input((size.side, size.side), "quint8")
    operators = [
        op("Dequantize", "a", "real_a"),
        op("Dequantize", "b", "real_b"),
        op("Add", "real_a real_b", "sum"),
        op("Relu", "sum", "sum"),
        op("Quantize", "sum", "y", **OUTPUT),
    ]
    return Workload(
        {"a": x, "b": x},
        operators,
        lambda a, b: quantize((dequantize(a) + dequantize(b)).relu()),
        3 * x.bytes,
        bind_cpu_eager=lambda a, b: partial(
            torch.ops.quantized.add_relu, as_quantized(a), as_quantized(b), *OUTPUT.values()
        ),
    )


WORKLOADS = {
    "Masked sum": masked_sum,
    "GELU, bias and residual": gelu,
    "Adam step, in place": adam,
    "Dequantize, add, relu, quantize": requantize,
}


def target(on_gpu: bool, row: Row, times: Times) -> tuple[str, bool]:
    tiny = row.size == TINY
    if row.make is not masked_sum or (row.size.in_cache and not tiny):
        return "1x peer", times.speedup >= 1
    if on_gpu:
        factor = 8 if tiny else 1.6
        return f"{factor}x peer", times.speedup >= factor
    factor = 4 if tiny else 10
    return f"{factor}x eager, 1x peer", times.eager >= factor * times.ours and times.speedup >= 1


def run(bench: Bench) -> None:
    rows = [Row(name, make, size) for size in bench.sizes for name, make in WORKLOADS.items()]
    if "cache" in bench.size_names:
        rows.append(Row("Masked sum", masked_sum, TINY))
    compare(bench, "Nets", rows, partial(target, bench.on_gpu))
