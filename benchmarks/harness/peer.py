"""PyTorch's side. It runs in worker processes, which compile at once and are timed in turn."""

import functools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from harness.net_runner import NetRunner
from harness.nets import Input, init_net, op
from harness.sizes import Size
from harness.workload import Workload

ENVIRONMENT = {
    # Lets glibc reuse freed blocks, or the peer's time would be that of its page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "2000000000",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


@dataclass(frozen=True)
class Row:
    """`make` is a module's function, so that a row can be sent to a worker."""

    name: str
    make: Callable[[Size], Workload]
    size: Size


def start_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)


@functools.cache
def workers(threads: int) -> list[ProcessPoolExecutor]:
    """One process each, which keeps what it has compiled."""
    context = multiprocessing.get_context("spawn")
    own_environment = dict(os.environ)
    os.environ.update(ENVIRONMENT)
    # Compiled code has its number of threads built in, and the cache does not tell them apart.
    cache = Path(tempfile.gettempdir(), f"doppio-inductor-{os.getuid()}-{threads}")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    pools = [
        ProcessPoolExecutor(1, context, start_worker, (threads,))
        for _ in range(min(len(os.sched_getaffinity(0)), 16))
    ]
    for pool in pools:
        pool.submit(int)  # Starts the process now, in this environment.
    os.environ.clear()
    os.environ.update(own_environment)
    return pools


def replace_workers_if_broken(threads: int) -> None:
    try:
        for worker in workers(threads):
            worker.submit(int).result()
    except BrokenExecutor:
        workers.cache_clear()


def mean_us(call: Callable[[], Any], device: str, seconds: float) -> float:
    def back_to_back(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            call()
        if device != "cpu":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / runs

    back_to_back(1)
    runs = max(int(seconds / back_to_back(3)), 5)
    back_to_back(runs // 4)
    return 1e6 * back_to_back(runs)


def copy_bytes_per_us(device: str, seconds: float) -> float:
    source = torch.rand(2**26 if device == "cpu" else 2**28, device=device)
    target = torch.empty_like(source)
    return float(2 * source.nbytes / mean_us(lambda: target.copy_(source), device, seconds))


def describe(device: str) -> str:
    cpu = torch.backends.cpu.get_cpu_capability() + " CPU"
    return (
        f"{cpu if device == 'cpu' else torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    )


def random_tensor(spec: Input, device: str) -> torch.Tensor:
    dtype = getattr(torch, spec.dtype.removeprefix("q"))
    tensor = torch.empty(spec.shape, dtype=dtype, device=device)
    return tensor.uniform_(spec.low, 1) if dtype.is_floating_point else tensor.random_()


def check(workload: Workload, runner: NetRunner) -> None:
    """Runs the net once, and holds its outputs to the peer's on the same inputs."""
    # The net may overwrite its inputs.
    copies = [op("Copy", name, f"first_{name}") for name in workload.inputs]
    firsts = [f"first_{name}" for name in workload.inputs]
    arrays = runner.fetch(
        workload.net, init_net(workload.inputs) + "".join(copies), [*firsts, *workload.outputs]
    )
    tensors = {name: torch.from_numpy(array).to(runner.device) for name, array in arrays.items()}
    results = workload.peer(*(tensors[name] for name in firsts))
    results = results if isinstance(results, tuple) else (results,)
    for name, expected in zip(workload.outputs, results, strict=True):
        allowed = workload.tolerance and workload.tolerance * float(expected.abs().max())
        torch.testing.assert_close(tensors[name], expected, rtol=0, atol=allowed)


prepared_calls: list[Callable[[], Any]] = []


def prepare(row: Row, runner: NetRunner, compiles: bool) -> None:
    """Checks the row's net, and readies the peers for `time_prepared`."""
    prepared_calls.clear()
    on_cpu = runner.device == "cpu"
    check(row.make(row.size if on_cpu else row.size.shrunk()), runner)
    workload = row.make(row.size)
    inputs = [random_tensor(spec, runner.device) for spec in workload.inputs.values()]
    if on_cpu and workload.bind_cpu_eager:
        prepared_calls.append(workload.bind_cpu_eager(*inputs))
    else:
        prepared_calls.append(functools.partial(workload.peer, *inputs))
    if compiles:
        torch.compiler.reset()
        compiled = torch.compile(workload.peer, dynamic=False, fullgraph=True)
        prepared_calls.append(functools.partial(compiled, *inputs))
    for call in prepared_calls:
        call()
    if not on_cpu:
        torch.cuda.synchronize()


def time_prepared(device: str, seconds: float) -> list[float]:
    """Microseconds: eager, then compiled."""
    return [mean_us(call, device, seconds) for call in prepared_calls]


def release_prepared(device: str) -> None:
    prepared_calls.clear()
    if device != "cpu":
        torch.cuda.empty_cache()
