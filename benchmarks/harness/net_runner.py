"""Drives the net_runner program."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A child's peak starts at its parent's, so a small process stands between this one and net_runner.
PRINT_PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Job:
    """A net_runner that has started, and waits for its init net on standard input.

    Opening a GPU takes far longer than a timing, so several jobs start at once and then take turns.
    """

    def __init__(self, command: list[str], folder: Path) -> None:
        self._report = folder / "report.json"
        self.output = ""
        self._process = subprocess.Popen(
            command, cwd=folder, text=True, stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        )  # fmt: skip

    def finish(self, init_net: str = "") -> "Job":
        self.output, errors = self._process.communicate(init_net)
        if self._process.returncode != 0:
            raise RuntimeError(f"net_runner ended with {self._process.returncode}: {errors}")
        return self

    def cancel(self) -> None:
        self._process.kill()
        self._process.wait()

    def figure(self, key: str) -> float:
        return float(json.loads(self._report.read_text())[key])


@dataclass(frozen=True)
class NetRunner:
    program: Path
    device: str
    threads: int
    folder: Path

    def start(self, net: str | Path, *flags: str, under: tuple[str, ...] = ()) -> Job:
        """`net` is a net's text, or a file."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        if isinstance(net, str):
            (folder / "net.pbtxt").write_text(net)
            net = Path("net.pbtxt")
        common = [f"--device={self.device}", f"--threads={self.threads}"]
        files = [f"--net={net}"]
        if not any(flag.startswith("--init_net=") for flag in flags):
            files.append("--init_net=/dev/stdin")
        return Job([*under, str(self.program), *common, *files, *flags], folder)

    def start_timing(self, net: str | Path, runs: int, *flags: str) -> Job:
        # A net whose state takes turns in two places has its CUDA Graphs by the fifth run.
        timing = [f"--warmup={max(runs // 4, 6)}", f"--iter={runs}", "--report=report.json"]
        return self.start(net, *timing, *flags)

    def fetch(
        self, net: str | Path, init_net: str, blobs: list[str], *flags: str
    ) -> dict[str, NDArray[Any]]:
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".npz") as file:
            saving = [f"--output={','.join(blobs)}", f"--output_file={file.name}"]
            self.start(net, *saving, *flags).finish(init_net)
            with np.load(file.name) as arrays:
                return dict(arrays)

    def feed(self, arrays: dict[str, Any]) -> str:
        """The flag that feeds these arrays, until the next call."""
        np.savez(self.folder / "feeds.npz", **arrays)
        return f"--input_file={self.folder / 'feeds.npz'}"

    def peak_bytes(self, net: str, *flags: str) -> int:
        """The most resident memory of a whole run, saving included."""
        job = self.start(net, *flags, under=(sys.executable, "-S", "-c", PRINT_PEAK_KIB))
        return 1024 * int(job.finish().output.split()[-1])

    def built_beside(self, path: str) -> Path:
        """A file of the build that net_runner belongs to."""
        found = self.program.parents[1] / path
        if not found.exists():
            raise FileNotFoundError(f"there is no {found}; build the target `benchmarks`")
        return found
