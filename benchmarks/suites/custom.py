"""A plug-in's pointwise operator beside the built-in that it imitates."""

import numpy as np
from harness.bench import Bench
from harness.nets import Input, init_net, net, op
from harness.sizes import Size

ROW = "Custom LeakyRelu"
ROUNDS = 5  # On a GPU too: in the cache, the time is that of a launch, which the host makes.


def measure(bench: Bench, size: Size) -> None:
    runner = bench.runner
    plugin = f"--plugins={runner.built_beside('lib/libbenchmark_plugin.so')}"
    built_in, custom = (op(kind, "x", "y", alpha=0.1) for kind in ("LeakyRelu", "CustomLeakyRelu"))
    x = Input((size.side, size.side))
    bytes_per_second = 3e12 if bench.on_gpu else 3e10  # Only to choose the number of runs.
    runs = max(int(bench.seconds / (2 * x.bytes / bytes_per_second + 3e-6)), 5)

    small = Input((size.shrunk().side,) * 2)
    arrays = runner.fetch(net([custom]), init_net({"x": small}), ["x", "y"], plugin)
    expected = np.where(arrays["x"] >= 0, arrays["x"], arrays["x"] * np.float32(0.1))
    np.testing.assert_array_equal(arrays["y"], expected)

    def mean_us(one: str) -> float:
        job = runner.start_timing(net([one]), runs, plugin)
        return job.finish(init_net({"x": x})).figure("mean_us")

    rounds = [(mean_us(built_in), mean_us(custom)) for _ in range(ROUNDS)]
    theirs, ours = map(min, zip(*rounds, strict=True))
    bench.report.add(ROW, str(size), theirs, ours, "within 5%", ours <= 1.05 * theirs)


def run(bench: Bench) -> None:
    columns = ("Workload", "Size", "Built-in", "Custom", "Target", "Met")
    bench.report.table("A custom operator (microseconds)", columns)
    for size in bench.sizes:
        if bench.wants(ROW) and size.name in ("full", "cache"):
            with bench.report.attempt(ROW):
                measure(bench, size)
