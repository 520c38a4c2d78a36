"""The collective operators, held to NumPy."""

import os
import re
import shutil
import unittest
from pathlib import Path

import numpy as np
from harness import DTYPES, NET_RUNNER
from job import JobTest, nccl_hosts, op, ranks

REDUCTIONS = {
    "sum": lambda x: x.sum(axis=0, dtype=np.float64 if x.dtype.kind == "f" else None),
    "mean": lambda x: x.mean(axis=0, dtype=np.float64),
    "max": lambda x: x.max(axis=0),
    "min": lambda x: x.min(axis=0),
}


def sample(dtype, count):
    """A row for each rank. Integers overflow their sum; floats add up exactly."""
    random = np.random.default_rng(count)
    shape = (count, 3, 67)
    if dtype == "?":
        return random.random(shape) < 0.5
    if dtype[0] != "f":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    values = random.integers(-200, 200, shape).astype(dtype)
    values[range(count), 0, range(count)] = np.nan
    values[:, 1, 0] = 60000  # The sum is past float16, and the mean is not.
    return values


def every_collective(count):
    """A net, its feeds, and what it must give. Each result is gathered, to see every rank's."""
    net = op("Rank", "", "rank size")
    feeds = {dtype: sample(dtype, count) for dtype in DTYPES}
    expected = {}

    def add(kind, dtypes, result, **arguments):
        nonlocal net
        names = [f"{kind}/{dtype}/{len(expected)}" for dtype in dtypes]
        net += op(kind, " ".join(f"own/{d}" for d in dtypes), " ".join(names), **arguments)
        net += op("Allgather", " ".join(names), " ".join(names))
        for name, dtype in zip(names, dtypes, strict=True):
            with np.errstate(over="ignore"):
                expected[name] = np.concatenate([result(feeds[dtype]).astype(dtype)] * count)

    for dtype in DTYPES:
        net += op("Gather", f"{dtype} rank", f"own/{dtype}")
    for name, reduce in REDUCTIONS.items():
        dtypes = {"sum": DTYPES[1:], "mean": DTYPES[-3:]}.get(name, DTYPES)
        add("Allreduce", dtypes, reduce, reduce=name, bucket_bytes=2000)
    add("Broadcast", DTYPES, lambda x: x[-1], root=count - 1)
    add("Allgather", DTYPES, np.concatenate)

    net += op("Allgather", "rank size", "ranks sizes")
    net += op("Cast", "rank", "half", to="bfloat16") + op("Allreduce", "half", "half")
    net += op("ConstantFill", "", "none", shape=[0, 2]) + op("Allreduce", "none", "none")
    net += op("Transpose", "own/f4", "turned") + op("Allreduce", "turned", "turned")
    expected |= {
        "ranks": np.arange(count),
        "sizes": np.full(count, count),
        "half": np.float32(sum(range(count))),
        "none": np.zeros((0, 2), "f4"),
        "turned": feeds["f4"].sum(axis=0).T,
    }
    return net + "".join(f'external_output: "{name}"\n' for name in expected), feeds, expected


class CollectivesTest(JobTest):
    def check_every_collective(self, count, *flags, **environment):
        net, feeds, expected = every_collective(count)
        results = self.results(count, self.net(net), self.feeds(**feeds), *flags, **environment)
        self.assert_arrays(results, expected)

    def test_two_ranks(self):
        self.check_every_collective(2, "--iter=3")

    def test_four_ranks_unoptimized(self):
        self.check_every_collective(4, "--optimize=false")

    def test_without_mpirun_a_process_is_alone_and_loads_no_library(self):
        net, feeds, expected = every_collective(1)
        self.assert_arrays(self.arrays(self.net(net), self.feeds(**feeds)), expected)
        loaded = self.launch(
            self.net(net), self.feeds(**feeds), status=0, env=os.environ | {"LD_DEBUG": "files"}
        )
        self.assertIn(b"libdoppio.so", loaded.stderr)
        self.assertNotRegex(loaded.stderr, rb"libmpi|libnccl|libdoppio_mpi")

    def test_one_rank_on_nccl(self):
        self.require_gpu()
        self.check_every_collective(1, "--device=cuda", "--iter=4", "--explain")
        for kind in ("Allreduce", "Broadcast", "Allgather"):
            self.assertIn(f"{kind} on NCCL", self.log)

    def test_two_ranks_on_nccl(self):
        self.require_gpu()
        self.check_every_collective(2, "--device=cuda", "--iter=4", "--explain", launch=nccl_hosts)
        self.assertIn("Allreduce on NCCL", self.log)

    def test_nccl_is_recorded_once_and_replayed(self):
        self.require_gpu()
        net = op("Add", "x one", "y") + op("Allreduce", "y", "z") + op("Add", "z one", "x")
        feeds = self.feeds(x=np.zeros(1000, "f4"), one=np.float32(1))
        flags = (self.net(net), feeds, "--device=cuda", "--iter=50", "--output=x")
        results = self.results(1, *flags, NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="COLL")
        self.assertGreaterEqual(results["x"][0], 100)
        self.assertEqual(set(results["x"]), {results["x"][0]})
        # NCCL logs each call, and a replay makes none.
        self.assertIn(len(re.findall(r"NCCL INFO AllReduce: opCount", self.log)), range(2, 8))

    def test_two_ranks_that_share_a_gpu(self):
        self.require_gpu()
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        self.check_every_collective(2, "--device=cuda", "--iter=4", CUDA_VISIBLE_DEVICES=first)
        self.assertEqual(self.log.count("some ranks share a GPU"), 1)

    def test_caffe2s_forms_and_uneven_rows(self):
        net = (
            op("MPICreateCommonWorld", "", "world")
            + op("CreateCommonWorld", "", "gloo", size=3)
            + op("Rank", "", "rank")
            + op("MPIAllreduce", "world rank", "sum")
            + op("Allreduce", "gloo rank sum", "replica_0 replica_1")
            + op("MPIBroadcast", "world rank", "root", root=1)
            + op("MPIAllgather", "world rank", "all")
            + op("ExpandDims", "rank", "shape", dims=[0])
            + op("Expand", "rank shape", "rows")
            + op("Allgatherv", "rows", "uneven")
        )
        expected = {"sum": 3, "replica_0": 12, "replica_1": 12, "root": 1}
        expected |= {"all": [0, 1, 2], "uneven": [1, 2, 2]}
        results = self.results(3, self.net(net), "--output=" + ",".join(expected))
        self.assert_arrays(results, expected)

    def test_producers_write_straight_into_their_bucket(self):
        net = (
            op("MatMul", "a b", "c")
            + op("Relu", "a", "d")
            + op("Allreduce", "c d", "c d")
            + op("MatMul", "d b", "e")
            + op("Add", "e c", "f")
        )
        a, b = np.arange(15, dtype="f4").reshape(5, 3), np.ones((3, 4), "f4")
        results = self.results(2, self.net(net), self.feeds(a=a, b=b), "--explain")
        self.assert_arrays(results, {"f": 4 * a @ b})
        steps = re.findall(r"step \d+ on cpu: (\S+)", self.log)
        self.assertEqual(steps, ["MatMul", "Relu", "Allreduce", "MatMul+Add"])

    def test_only_rank_0_prints(self):
        net = op("Rank", "", "rank") + op("Print", "rank", "") + op("Allreduce", "rank", "sum")
        log = self.job(*ranks(3, self.net(net)))
        self.assertEqual((log.count("rank int64"), log.count("sum")), (1, 1), log)

    def test_refusals(self):
        feeds = self.feeds(i=np.int32(1), b=np.True_, x=np.ones((3, 2), "f4"))
        for net, message in (
            (op("Allreduce", "i", "y", reduce="mean"), "a mean is of floats"),
            (op("Allreduce", "b", "y"), "cannot sum bool"),
            (op("Allreduce", "x", "y", reduce="avg"), "use sum, mean, max or min"),
            (op("Allreduce", "x", "y z"), "one output for each tensor"),
            (op("Allreduce", "x x", "y"), "not from CreateCommonWorld"),
            (op("Broadcast", "x", "y", root=1), "the job has 1 rank"),
            (op("CreateCommonWorld", "", "y", size=2), "mpirun -n decides"),
        ):
            self.assertIn(message, self.error(self.net(net), feeds))
        log = self.job(*ranks(2, self.net(op("Shard", "x", "y")), feeds), succeeds=False)
        self.assertIn("a batch of 3 rows does not divide among 2 ranks", log)

    def test_a_build_without_mpi_refuses_mpirun(self):
        shutil.copy(NET_RUNNER, ".")
        for library in (NET_RUNNER.parents[1] / "lib").glob("libdoppio.so.?"):
            shutil.copy(library, ".")
        log = self.job(
            *("-n", "2", "-x", f"LD_LIBRARY_PATH=.:{os.environ.get('LD_LIBRARY_PATH', '')}"),
            *(Path("net_runner").resolve(), self.net(op("ConstantFill", "", "x"))),
            succeeds=False,
        )
        self.assertIn("one of 2 ranks, but this build of Doppio has no MPI module", log)


class LargeTest(JobTest):
    """Each needs up to 17 GiB of memory."""

    def check(self, dtype, collective, rows, first, last):
        count = 2**31 + 5
        net = (
            op("Rank", "", "rank")
            + op("Add", "rank one", "own")
            + op("Cast", "own", "own", to=dtype)
            + op("Expand", "own shape", "x")
            + collective
            + op("Gather", "x places", "y")
        )
        places = np.array([0, count - 1, (rows - 1) * count, rows * count - 1])
        feeds = self.feeds(one=np.int64(1), shape=np.array([count]), places=places)
        results = self.results(2, self.net(net), feeds, "--output=y")
        self.assertEqual(list(results["y"]), [first, first, last, last])

    def test_allreduce(self):
        self.check("int32", op("Allreduce", "x", "x"), 1, 3, 3)

    def test_broadcast(self):
        self.check("uint8", op("Broadcast", "x", "x", root=1), 1, 2, 2)

    def test_allgather(self):
        self.check("uint8", op("Allgather", "x", "x"), 2, 1, 2)


if __name__ == "__main__":
    unittest.main(defaultTest="CollectivesTest")
