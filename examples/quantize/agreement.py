"""Quantizes the model that train_digits.py wrote, and compares it with the float one."""

import argparse
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="Doppio's commands")
    options = parser.parse_args()
    folder: Path = options.folder

    def run(command: str, **flags: str) -> None:
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        subprocess.run([options.bin.resolve() / command, *arguments], cwd=folder, check=True)

    def classify(net: str, init_net: str) -> NDArray[Any]:
        run("net_runner", net=net, init_net=init_net, input_file="test.npz", output_file="out.npz")
        return np.asarray(np.load(folder / "out.npz")["probabilities"].argmax(axis=1))

    labels = np.load(folder / "test.npz")["label"]
    expected = classify("predict_net.pb", "init_net.pb")
    lines = [f"float32: {(expected == labels).sum()} of {len(labels)} are right"]
    for observer in ("histogram", "minmax"):
        run(
            "quantize",
            net="predict_net.pb",
            init_net="init_net.pb",
            calibration="calibration",
            observer=observer,
            output_net="int8_net.pbtxt",
            output_init_net="int8_init.pb",
        )
        classes = classify("int8_net.pbtxt", "int8_init.pb")
        lines.append(
            f"{observer}: {(classes == labels).sum()} are right, "
            f"and {(classes == expected).sum()} agree with float32"
        )
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
