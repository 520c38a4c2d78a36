"""Starts net_runner under mpirun, on this machine alone, and writes nets for it."""

import contextlib
import os
import subprocess
import time
from functools import cache
from pathlib import Path

import numpy as np
from harness import NET_RUNNER, NetRunnerTest

DATA_PARALLEL = NET_RUNNER.with_name("data_parallel")
MPIRUN = os.environ.get("MPIRUN", "mpirun")
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # mpirun waits this long, twice, before it kills the ranks of a job that has failed.
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    # Open MPI leaks, from modules that it has unloaded by the time that they could be named.
    "LSAN_OPTIONS": "detect_leaks=0",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_NET_PLUGIN": "none",
}


@cache
def has_gpu():
    probe = [NET_RUNNER, "--net=/dev/stdin", "--device=cuda", "--check"]
    net = op("ConstantFill", "", "x").encode()
    return subprocess.run(probe, input=net, capture_output=True, check=False).returncode == 0


def argument(name, value):
    values = value if isinstance(value, list) else [value]
    field = {int: "i", float: "f", str: "s"}[type(values[0])]
    if isinstance(value, list):
        field = {"i": "ints", "f": "floats", "s": "strings"}[field]
    return f'arg {{ name: "{name}" {" ".join(f"{field}: {v!r}" for v in values)} }}'


def op(kind, inputs, outputs, gradient=False, **arguments):
    fields = [f'input: "{name}"' for name in inputs.split()]
    fields += [f'output: "{name}"' for name in outputs.split()]
    fields += [argument(name, value) for name, value in arguments.items()]
    return f'op {{ type: "{kind}" {" ".join(fields)} is_gradient_op: {int(gradient)} }}\n'


def network(name, *operators):
    return f'network {{ name: "{name}" {"".join(operators)} }}\n'


def step(name, more=""):
    return f'execution_step {{ name: "{name}" network: "{name}" {more} }}\n'


def ranks(count, *flags):
    """The part of mpirun's command line for some ranks. Join several with ":"."""
    return ("-n", str(count), NET_RUNNER, *flags)


def nccl_hosts(count, *flags):
    """Ranks that NCCL takes for machines of their own, so that it accepts them on one GPU."""
    parts = [(":", "-x", f"NCCL_HOSTID=host{i}", *ranks(1, *flags)) for i in range(count)]
    return [word for part in parts for word in part][1:]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited for a minute"
        time.sleep(0.01)


class JobTest(NetRunnerTest):
    def start(self, *parts, **environment):
        job = subprocess.Popen(
            [MPIRUN, "--oversubscribe", *parts],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | ENVIRONMENT | environment,
        )
        self.enterContext(job)
        self.addCleanup(job.terminate)
        return job

    def job(self, *parts, succeeds=True, **environment):
        job = self.start(*parts, **environment)
        out, err = job.communicate(timeout=120)
        self.assertEqual(job.returncode == 0, succeeds, err)
        return out + err

    def results(self, count, *flags, launch=ranks, **environment):
        self.log = self.job(*launch(count, *flags, "--output_file=out.npz"), **environment)
        with np.load("out.npz") as saved:
            return dict(saved)

    def children(self, job):
        """The process ids of the job's ranks."""
        stats = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                stats[int(stat.parent.name)] = stat.read_text().rpartition(")")[2].split()
        return sorted(pid for pid, fields in stats.items() if int(fields[1]) == job.pid)

    def file(self, name, text):
        Path(name).write_text(text)
        return name

    def require_gpu(self):
        if not has_gpu():
            self.skipTest("there is no GPU")
