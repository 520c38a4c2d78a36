"""A training step: forward, loss, backward, and SGD with momentum."""

import re
import subprocess
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import peer, training_peer
from harness.architectures import Model, lenet, mlp, resnet18
from harness.bench import Bench
from harness.nets import net, op
from harness.training_peer import LABELS, LEARNING_RATE, MOMENTUM, Task

# The name, the architecture, and the batch on the CPU and on the GPU.
ROWS: list[tuple[str, Callable[[], Model], int, int]] = [
    ("MLP", mlp, 128, 128),
    ("LeNet", lenet, 64, 64),
    ("ResNet-18", resnet18, 16, 64),
]
# The loss of this step has been through two updates.
CHECKED_STEP = 3
MIB = 2**20


class Ours:
    def __init__(self, bench: Bench, task: Task) -> None:
        self._bench, folder = bench, bench.runner.folder
        model = task.build()
        feeds: dict[str, Any] = task.feeds(model)
        np.savez(folder / "training.npz", **feeds)
        self._flags = [f"--input_file={folder / 'training.npz'}"]
        momenta = (feeds[name] for name in model.parameters)
        self._blob_bytes = sum(array.nbytes for array in (*feeds.values(), *momenta))

        forward = [layer.text(trains=True) for layer in model.layers]
        forward.append(op("SoftmaxWithLoss", f"{model.output} {LABELS}", "softmax loss"))
        (folder / "forward.pbtxt").write_text(net(forward, ["loss"]))
        command = [
            str(bench.runner.program.with_name("add_gradients")), "--net=forward.pbtxt",
            f"--parameters={','.join(model.parameters)}", "--optimizer=sgd",
            f"--learning_rate={LEARNING_RATE}", f"--momentum={MOMENTUM}",
            "--output_net=train.pbtxt", "--output_init_net=init.pbtxt",
        ]  # fmt: skip
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        self._net, self._init = ((folder / f"{n}.pbtxt").read_text() for n in ("train", "init"))

    def loss_at(self, steps: int) -> float:
        flags = [*self._flags, f"--iter={steps}"]
        return float(
            self._bench.runner.fetch(self._net, self._init, ["loss"], *flags)["loss"].item()
        )

    def measure(self, estimate_ms: float) -> tuple[float, float]:
        """The milliseconds of a step, and the bytes of its blobs and its arena."""
        bench = self._bench
        runs = max(int(1e3 * bench.seconds / estimate_ms), 5)
        flags = [*self._flags, "--explain", f"--precision={'tf32' if bench.on_gpu else 'fp32'}"]
        job = bench.runner.start_timing(self._net, runs, *flags).finish(self._init)
        arenas = re.findall(rf"arena on {bench.runner.device}\S* (\d+) bytes", job.output)
        return job.figure("mean_us") / 1e3, self._blob_bytes + sum(map(int, arenas))


def measure(bench: Bench, name: str, task: Task) -> None:
    def in_peer(function: Callable[..., float], *arguments: Any) -> float:
        if bench.on_gpu:
            return function(task, *arguments)
        return peer.workers(bench.runner.threads)[0].submit(function, task, *arguments).result()

    ours = Ours(bench, task)
    expected = in_peer(training_peer.loss_at, CHECKED_STEP)
    np.testing.assert_allclose(ours.loss_at(CHECKED_STEP), expected, rtol=3e-4)

    layouts = ["channels_last"] if bench.on_gpu else ["channels_last", "contiguous_format"]
    peer_peak = min(in_peer(training_peer.peak_bytes, layout) for layout in layouts)
    if len(layouts) > 1:
        layouts.sort(key=lambda layout: in_peer(training_peer.step_ms, layout, bench.seconds))
    rounds = []
    for _ in range(bench.rounds):
        peer_ms = in_peer(training_peer.step_ms, layouts[0], bench.seconds)
        rounds.append((peer_ms, *ours.measure(peer_ms / 2)))
    peer_ms, own_ms, peak = map(min, zip(*rounds, strict=True))
    target = 1.1 if bench.on_gpu else 1.2
    bench.report.add(
        name, peer_peak / MIB, peak / MIB, peer_ms, own_ms, peer_ms / own_ms,
        f"{target}x, in no more memory", peer_ms / own_ms >= target and peak <= peer_peak,
    )  # fmt: skip


def run(bench: Bench) -> None:
    sides = ("PyTorch, replayed" if bench.on_gpu else "PyTorch", "Doppio", "Peer / Doppio")
    bench.report.table(
        "A training step (milliseconds)",
        ("Workload", "PyTorch, MiB", "Doppio, MiB", *sides, "Target", "Met"),
    )
    for model, build, cpu_batch, gpu_batch in ROWS:
        task = Task(build, gpu_batch if bench.on_gpu else cpu_batch, bench.runner.device)
        name = f"{model}, batch {task.batch}"
        if bench.wants(name):
            with bench.report.attempt(name):
                measure(bench, name, task)
