"""The command line."""

import argparse
import importlib
import json
import os
import re
import tempfile
from pathlib import Path

import suites

from harness.bench import Bench
from harness.net_runner import NetRunner
from harness.sizes import SIZE_NAMES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Measures Doppio beside PyTorch, and prints Markdown tables. "
        "Exits with 1 if a row fails or gives a wrong result; a missed target is only reported."
    )
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: every core")
    add("--suites", nargs="+", choices=suites.NAMES, default=suites.NAMES)
    add("--sizes", nargs="+", choices=SIZE_NAMES, default=SIZE_NAMES)
    add("--rows", type=re.compile, default="", metavar="REGEX", help="rows whose name matches")
    add("--seconds", type=float, help="for one timing; default: 0.1 on a CPU, 0.02 on a GPU")
    add("--no-compile", action="store_true", help="leave out torch.compile, for a quick look")
    add("--models", type=Path, metavar="FOLDER", help="keep ONNX files here, and use those here")
    add("--seeded", action="store_true", help="give public models seeded weights: no download")
    add("--json", type=Path, metavar="FILE", help="also write the rows here")
    built = Path(__file__).resolve().parents[2] / "build/bin/net_runner"
    add("--net-runner", type=Path, default=built, metavar="PATH")
    arguments = parser.parse_args()
    if not arguments.net_runner.is_file():
        parser.error(f"there is no {arguments.net_runner}; build it, or give --net-runner")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="doppio-benchmarks-") as folder:
        bench = Bench(
            runner=NetRunner(
                arguments.net_runner.resolve(), arguments.device, arguments.threads, Path(folder)
            ),
            size_names=arguments.sizes,
            rows=arguments.rows,
            seconds=arguments.seconds or (0.1 if arguments.device == "cpu" else 0.02),
            compiles=not arguments.no_compile,
            models=(arguments.models or Path(folder)).resolve(),
            seeded=arguments.seeded,
        )
        for name in arguments.suites:
            importlib.import_module(f"suites.{name}").run(bench)
            if arguments.json:
                arguments.json.write_text(json.dumps(bench.report.rows, indent=1) + "\n")
    return 1 if bench.report.failed else 0
