"""What the runtime itself costs, in time and memory. These are measured on the CPU alone."""

import re
import statistics
import time
from collections.abc import Callable

import numpy as np
from harness.bench import Bench
from harness.net_runner import NetRunner
from harness.nets import Input, init_net, net, op

SCALARS = init_net({"x": Input((1,))})
ROUNDS = 5


def chain(length: int) -> str:
    names = ["x", *(f"h{i}" for i in range(1, length)), "y"]
    return net(op("Add", f"{names[i]} x", names[i + 1]) for i in range(length))


def seconds_to_end(runner: NetRunner, text: str, *flags: str) -> float:
    start = time.perf_counter()
    runner.start(text, *flags).finish(SCALARS)
    return time.perf_counter() - start


def operator_us(runner: NetRunner) -> float:
    length = 1000
    arrays = runner.fetch(chain(length), SCALARS, ["x", "y"], "--optimize=false")
    np.testing.assert_allclose(arrays["y"], (length + 1) * arrays["x"], rtol=1e-4)
    jobs = (runner.start_timing(chain(length), 2000, "--optimize=false") for _ in range(ROUNDS))
    return min(job.finish(SCALARS).figure("mean_us") for job in jobs) / length


def compile_growth(runner: NetRunner) -> float:
    empty, short, long = (
        min(seconds_to_end(runner, text, "--check") for _ in range(ROUNDS))
        for text in map(chain, (1, 10**4, 10**5))
    )
    return (long - empty) / (short - empty) / 10


def start_to_end_ms(runner: NetRunner) -> float:
    return 1e3 * statistics.median(seconds_to_end(runner, chain(8)) for _ in range(9))


def arena_ratio(runner: NetRunner) -> float:
    """Unfused blocks with tensors of three sizes, and skip connections of several lengths."""
    operators = [op("Relu", "x", "h0")]
    for i in range(60):
        operators += [
            op("Cast", f"h{i}", "wide", to="float64"),
            op("Sqr", "wide", "wide"),
            op("Cast", "wide", "narrow", to="float32"),
            op("LT", f"narrow h{max(i - 1 - i % 5, 0)}", "mask"),
            op("Where", f"mask narrow h{i // 8 * 8}", f"h{i + 1}"),
        ]
    job = runner.start(net(operators, ["h60"]), "--explain", "--optimize=false")
    plan = job.finish(init_net({"x": Input((512, 512))})).output
    ((arena, alive),) = re.findall(r"arena on \S+ (\d+) bytes, for at most (\d+) alive", plan)
    return int(arena) / int(alive)


def npz_memory_ratio(runner: NetRunner) -> float:
    """Loads two arrays, adds them, and saves the sum."""

    def peak_bytes(side: int) -> int:
        a = np.random.default_rng(0).random((side, side), np.float32)
        feeds, result = runner.folder / "feeds.npz", runner.folder / "sum.npz"
        np.savez(feeds, a=a, b=a)
        flags = (f"--input_file={feeds}", f"--output_file={result}")
        peak = runner.peak_bytes(net([op("Add", "a b", "y")]), *flags)
        with np.load(result) as arrays:
            np.testing.assert_array_equal(arrays["y"], a + a)
        return peak

    side = 4096
    return (peak_bytes(side) - peak_bytes(1)) / (3 * 4 * side**2)


# Each row's function, and the most that it may give.
ROWS: dict[str, tuple[Callable[[NetRunner], float], float]] = {
    "Microseconds an operator, in an unoptimized chain of 1,000": (operator_us, 0.15),
    "Time an operator to load and compile, at 100,000 over at 10,000": (compile_growth, 1.5),
    "Milliseconds from start to end of a small net": (start_to_end_ms, 50),
    "Arena over the most bytes alive at one step": (arena_ratio, 1.15),
    "Peak memory above an empty net, over the 201 MB of an npz and its sum": (
        npz_memory_ratio,
        1.1 + 50 / 201,
    ),
}


def run(bench: Bench) -> None:
    bench.report.table("Overheads", ("Measure", "Doppio", "At most", "Met"))
    for name, (measure, limit) in ROWS.items():
        if bench.wants(name) and not bench.on_gpu:
            with bench.report.attempt(name):
                value = measure(bench.runner)
                bench.report.add(name, value, limit, value <= limit)
