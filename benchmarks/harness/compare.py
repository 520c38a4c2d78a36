"""Times workloads beside PyTorch and the floor."""

import functools
import statistics
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass

from harness import peer
from harness.bench import Bench
from harness.net_runner import Job, NetRunner
from harness.nets import init_net
from harness.peer import Row

COLUMNS = ("Workload", "Size", "Floor", "Eager", "Compiled", "Doppio", "Peer / Doppio")


@dataclass(frozen=True)
class Times:
    """In microseconds. There is no floor for what fits the cache."""

    floor: float | None
    eager: float
    compiled: float | None
    ours: float

    @property
    def speedup(self) -> float:
        return min(self.eager, self.compiled or self.eager) / self.ours


# The row's target in words, and whether it is met.
Target = Callable[[Row, Times], tuple[str, bool]]


@functools.cache
def copy_bandwidth(runner: NetRunner, seconds: float, rounds: int) -> float:
    """In bytes a microsecond, counting both the read and the write."""
    workers = peer.workers(runner.threads)
    machine = [worker.submit(peer.describe, runner.device) for worker in workers]
    futures.wait(machine)
    bandwidth = max(
        workers[0].submit(peer.copy_bytes_per_us, runner.device, seconds).result()
        for _ in range(rounds)
    )
    print(f"\n{machine[0].result()}, {runner.threads} threads. Copy: {bandwidth / 1e3:.1f} GB/s.")
    return bandwidth


def measure_batch(bench: Bench, rows: list[Row], target: Target) -> list[tuple[Row, Times]]:
    """Prepares a row in each worker, all at once; then times one thing at a time."""
    runner = bench.runner
    bandwidth = copy_bandwidth(runner, bench.seconds, bench.rounds)
    workers = peer.workers(runner.threads)
    workloads = [row.make(row.size) for row in rows]
    floors = [workload.floor_bytes / bandwidth for workload in workloads]

    def start(i: int) -> Job:
        runs = max(int(1e6 * bench.seconds / (floors[i] + 3)), 5)
        return runner.start_timing(workloads[i].net, runs)

    jobs = [start(i) for i in range(len(rows))]
    ready = [workers[i].submit(peer.prepare, r, runner, bench.compiles) for i, r in enumerate(rows)]
    futures.wait(ready)

    measured = []
    for i, row in enumerate(rows):
        with bench.report.attempt(f"{row.name} ({row.size})"):
            ready[i].result()
            rounds = []
            for number in range(bench.rounds):
                peers = workers[i].submit(peer.time_prepared, runner.device, bench.seconds).result()
                job = start(i) if number else jobs[i]
                rounds.append((job.finish(init_net(workloads[i].inputs)).figure("mean_us"), *peers))
            workers[i].submit(peer.release_prepared, runner.device).result()
            ours, eager, *compiled = map(min, zip(*rounds, strict=True))
            times = Times(
                floor=None if row.size.in_cache else floors[i],
                eager=eager,
                compiled=compiled[0] if compiled else None,
                ours=ours,
            )
            figures = (times.floor, times.eager, times.compiled, times.ours, times.speedup)
            bench.report.add(row.name, str(row.size), *figures, *target(row, times))
            measured.append((row, times))
        jobs[i].cancel()
    peer.replace_workers_if_broken(runner.threads)
    return measured


def compare(
    bench: Bench, title: str, rows: list[Row], target: Target, mean_target: float = 0
) -> None:
    rows = [row for row in rows if bench.wants(row.name)]
    if not rows:
        return
    bench.report.table(f"{title} (microseconds)", (*COLUMNS, "Target", "Met"))
    batch = len(peer.workers(bench.runner.threads))
    by_size: dict[str, list[float]] = {}
    for first in range(0, len(rows), batch):
        for row, times in measure_batch(bench, rows[first : first + batch], target):
            by_size.setdefault(str(row.size), []).append(times.speedup)
    for size, speedups in by_size.items():
        mean = statistics.geometric_mean(speedups)
        verdict = (f"{mean_target}x peer", mean >= mean_target) if mean_target else (None, None)
        name = f"Geometric mean of {len(speedups)}"
        bench.report.add(name, size, None, None, None, None, mean, *verdict)
