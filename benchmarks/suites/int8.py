"""A quantized ResNet-50 on the CPU, beside Doppio's own float32."""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from harness.architectures import IMAGE, INPUT, Model, resnet50
from harness.bench import Bench

NAME = "ResNet-50, int8"
TARGET = 2.5  # With VNNI.
LARGEST_ERROR = 0.15  # Root mean square, relative to the float net's output.


def quantize(bench: Bench, model: Model, folder: Path) -> str:
    """Returns the new net; its init net is init.pb."""
    (folder / "float.pbtxt").write_text(model.net)
    inputs = ["--net=float.pbtxt", "--weights=weights.npz", "--calibration=image.npz"]
    outputs = ["--output_net=int8.pbtxt", "--output_init_net=init.pb"]
    command = [str(bench.runner.built_beside("bin/quantize")), *inputs, *outputs]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return (folder / "int8.pbtxt").read_text()


def measure(bench: Bench) -> None:
    model, runner, folder = resnet50(), bench.runner, bench.runner.folder
    image = {INPUT: np.random.default_rng(1).uniform(-1, 1, (1, *IMAGE)).astype(np.float32)}
    files: dict[str, dict[str, Any]] = {"image": image, "weights": model.weights}
    for name, arrays in {**files, "both": image | model.weights}.items():
        np.savez(folder / f"{name}.npz", **arrays)
    sides = {
        model.net: [f"--input_file={folder}/both.npz"],
        quantize(bench, model, folder): [
            f"--input_file={folder}/image.npz",
            f"--init_net={folder}/init.pb",
        ],
    }
    expected, actual = (
        runner.fetch(net, "", [model.output], *flags)[model.output] for net, flags in sides.items()
    )
    error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    np.testing.assert_array_less(error, LARGEST_ERROR)

    def mean_ms(net: str) -> float:
        job = runner.start_timing(net, max(int(30 * bench.seconds), 10), *sides[net])
        return job.finish().figure("mean_us") / 1e3

    rounds = [[mean_ms(net) for net in sides] for _ in range(bench.rounds)]
    real, int8 = map(min, zip(*rounds, strict=True))
    bench.report.add(NAME, error, real, int8, real / int8, f"{TARGET}x", real / int8 >= TARGET)


def run(bench: Bench) -> None:
    columns = ("Workload", "Relative error", "float32", "int8", "float32 / int8", "Target", "Met")
    bench.report.table("Quantized models (milliseconds)", columns)
    if not bench.on_gpu and bench.wants(NAME):
        with bench.report.attempt(NAME):
            measure(bench)
