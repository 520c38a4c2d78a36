"""Public models as ONNX files: how close the results are to ONNX Runtime's, and how fast."""

from pathlib import Path
from typing import Any

import numpy as np
from harness import exported, model_peers
from harness.bench import Bench
from harness.exported import Feeds, PublicModel
from harness.peer import mean_us

TOLERANCE = 1e-4  # Of the largest value.
# The speed-ups to reach on the CPU, by the model and its size.
TARGETS = {(exported.MINILM.name, (1, 128)): 1.0}


class Contest:
    """One file and one set of feeds. The peer is always on the CPU."""

    def __init__(self, bench: Bench, path: Path, feeds: Feeds) -> None:
        self._bench, self._path, self._feeds = bench, path, feeds
        self._feed = bench.runner.feed(feeds)

    def _session(self) -> Any:
        """Each is short-lived, so that its threads do not spin while Doppio is timed."""
        return model_peers.onnx_runtime_session(self._path, self._bench.runner.threads)

    def peer_ms(self) -> float:
        session = self._session()
        return mean_us(lambda: session.run(None, self._feeds), "cpu", self._bench.seconds) / 1e3

    def error(self) -> float:
        session = self._session()
        name, expected = session.get_outputs()[0].name, session.run(None, self._feeds)[0]
        result = self._bench.runner.fetch(self._path, "", [name], self._feed)[name]
        largest = abs(expected).max()
        np.testing.assert_allclose(result, expected, rtol=0, atol=TOLERANCE * largest, strict=True)
        return float(abs(result - expected).max() / largest)

    def mean_ms(self, estimate_ms: float) -> float:
        runs = max(int(1e3 * self._bench.seconds / estimate_ms), 5)
        job = self._bench.runner.start_timing(self._path, runs, self._feed)
        return job.finish().figure("mean_us") / 1e3


def measure(bench: Bench, model: PublicModel, size: tuple[int, int], row: str) -> None:
    contest = Contest(
        bench, exported.onnx_file(model, bench.models, bench.seeded), model.feeds(*size)
    )
    error = contest.error()
    if bench.on_gpu:
        bench.report.add(row, error, None, contest.mean_ms(1), None, None, None)
        return
    target = TARGETS.get((model.name, size))
    rounds = []
    for _ in range(bench.rounds if target else 1):
        peer = contest.peer_ms()
        rounds.append((peer, contest.mean_ms(peer)))
    peer, own = map(min, zip(*rounds, strict=True))
    verdict = (f"{target}x", peer / own >= target) if target else (None, None)
    bench.report.add(row, error, peer, own, peer / own, *verdict)


def run(bench: Bench) -> None:
    columns = ("Workload", "Error / largest value", "ONNX Runtime", "Doppio", "Peer / Doppio")
    bench.report.table("ONNX models (milliseconds)", (*columns, "Target", "Met"))
    for model in exported.MODELS:
        for size in model.sizes:
            row = f"{model.name}, {size[0]} x {size[1]}"
            if bench.wants(row):
                with bench.report.attempt(row):
                    measure(bench, model, size, row)
