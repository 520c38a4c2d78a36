"""Whole vision models, beside ONNX Runtime on the CPU and PyTorch on the GPU."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from harness import model_peers
from harness.architectures import IMAGE, INPUT, Model, densenet121, resnet50, squeezenet
from harness.bench import Bench
from harness.peer import mean_us
from numpy.typing import NDArray

# The name, the architecture, the batch, and the speed-up to reach.
Row = tuple[str, Callable[[], Model], int, float]
CPU_ROWS: list[Row] = [
    ("ResNet-50", resnet50, 1, 1.1),
    ("SqueezeNet", squeezenet, 1, 1.0),
    ("DenseNet-121", densenet121, 1, 1.0),
]
GPU_ROWS: list[Row] = [
    ("ResNet-50, tf32, batch 1", resnet50, 1, 1.4),
    ("ResNet-50, tf32, batch 64", resnet50, 64, 1.3),
]


class Ours:
    def __init__(self, bench: Bench, model: Model, batch: int) -> None:
        self.images = np.random.default_rng(1).uniform(-1, 1, (batch, *IMAGE)).astype(np.float32)
        self._bench, self._model = bench, model
        feeds = bench.runner.folder / "model.npz"
        arrays: dict[str, Any] = {INPUT: self.images, **model.weights}
        np.savez(feeds, **arrays)
        self._flags = [f"--input_file={feeds}", f"--precision={'tf32' if bench.on_gpu else 'fp32'}"]

    def check(self, expected: NDArray[Any], tolerance: float) -> float:
        """Returns the milliseconds from the start of the process to its end."""
        output = self._model.output
        start = time.perf_counter()
        result = self._bench.runner.fetch(self._model.net, "", [output], *self._flags)[output]
        elapsed = time.perf_counter() - start
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * abs(expected).max())
        return 1e3 * elapsed

    def mean_ms(self, estimate_ms: float) -> float:
        runs = max(int(1e3 * self._bench.seconds / estimate_ms), 10)
        job = self._bench.runner.start_timing(self._model.net, runs, *self._flags)
        return job.finish().figure("mean_us") / 1e3


def measure_on_cpu(bench: Bench, row: Row) -> None:
    name, build, batch, target = row
    model = build()
    ours = Ours(bench, model, batch)
    path = bench.runner.folder / "model.onnx"
    model_peers.save_onnx(model, batch, path)

    def time_peer() -> tuple[NDArray[Any], float, float]:
        """The session ends here, so that its threads do not spin while Doppio is timed."""
        start = time.perf_counter()
        session = model_peers.onnx_runtime_session(path, bench.runner.threads)
        result = session.run(None, {INPUT: ours.images})[0]
        first = 1e3 * (time.perf_counter() - start)
        steady = mean_us(lambda: session.run(None, {INPUT: ours.images}), "cpu", bench.seconds)
        return result, first, steady / 1e3

    rounds = []
    for _ in range(bench.rounds):
        expected, peer_first, peer = time_peer()
        rounds.append((peer_first, ours.check(expected, 1e-4), peer, ours.mean_ms(peer)))
    *firsts, peer, own = map(min, zip(*rounds, strict=True))
    bench.report.add(name, *firsts, peer, own, peer / own, f"{target}x", peer / own >= target)


def measure_on_gpu(bench: Bench, row: Row) -> None:
    name, build, batch, target = row
    model = build()
    ours = Ours(bench, model, batch)
    forward, images = model_peers.torch_function(model), model_peers.on_gpu(ours.images)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    first = ours.check(forward(images).cpu().numpy(), 1e-2)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.benchmark = True

    def replayed_ms(function: Callable[[torch.Tensor], torch.Tensor]) -> float:
        replay = model_peers.as_cuda_graph(lambda: function(images))
        return min(mean_us(replay, "cuda", bench.seconds) for _ in range(3)) / 1e3

    peer = replayed_ms(forward)
    compiled = replayed_ms(torch.compile(forward, dynamic=False)) if bench.compiles else None
    own = ours.mean_ms(peer / 10)
    bench.report.add(
        name, first, peer, compiled, own, peer / own, f"{target}x", peer / own >= target
    )


def run(bench: Bench) -> None:
    if bench.on_gpu:
        rows, measure = GPU_ROWS, measure_on_gpu
        columns = ("Doppio, first result", "PyTorch, replayed", "Compiled, replayed")
    else:
        rows, measure = CPU_ROWS, measure_on_cpu
        columns = ("ONNX Runtime, first result", "Doppio, first result", "ONNX Runtime")
    bench.report.table(
        "Models (milliseconds)", ("Workload", *columns, "Doppio", "Peer / Doppio", "Target", "Met")
    )
    for row in rows:
        if bench.wants(row[0]):
            with bench.report.attempt(row[0]):
                measure(bench, row)
