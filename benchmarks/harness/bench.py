"""What a suite is given."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.net_runner import NetRunner
from harness.report import Report
from harness.sizes import Size, size_for


@dataclass
class Bench:
    runner: NetRunner
    size_names: Sequence[str]
    rows: re.Pattern[str]
    seconds: float
    compiles: bool
    models: Path  # Where exported ONNX files are kept.
    seeded: bool
    report: Report = field(default_factory=Report)

    @property
    def on_gpu(self) -> bool:
        return self.runner.device != "cpu"

    @property
    def rounds(self) -> int:
        """Each side is timed this many times, in turn, and its best time counts."""
        return 1 if self.on_gpu else 5

    @property
    def sizes(self) -> list[Size]:
        return [size_for(self.runner.device, name) for name in self.size_names]

    def wants(self, row: str) -> bool:
        return self.rows.search(row) is not None
