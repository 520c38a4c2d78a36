"""Whatever goes wrong on one rank, the job ends with an error."""

import os
import signal
import sys
import sysconfig
import time
import unittest
from pathlib import Path

import numpy as np
from harness import NET_RUNNER
from job import JobTest, op, ranks, wait_until

SUM = op("Allreduce", "x", "y")
HOST = """
import concurrent.futures, ctypes, sys, doppio
mpi = ctypes.CDLL(sys.argv[1])
mpi.MPI_Init(None, None)
print(concurrent.futures.ThreadPoolExecutor().submit(doppio.join_world).exception())
mpi.MPI_Finalize()
print(concurrent.futures.ThreadPoolExecutor().submit(doppio.join_world).exception())
"""


class FailuresTest(JobTest):
    def rank_with(self, name, net, *flags, **feeds):
        np.savez(name, **feeds)
        net_flag = "--net=" + self.file(f"{name}.pbtxt", net)
        return ranks(1, net_flag, f"--input_file={name}.npz", *flags)

    def failure(self, first, second):
        return self.job(*first, ":", *second, succeeds=False)

    def test_an_error_while_running(self):
        net = op("Div", "a b", "x") + SUM
        log = self.failure(
            self.rank_with("good", net, a=[4], b=[2]), self.rank_with("bad", net, a=[4], b=[0])
        )
        self.assertRegex(log, r"error: rank 1: .*Div.* by zero")

    def test_an_error_before_the_first_collective(self):
        log = self.failure(self.rank_with("good", SUM, x=[1]), ranks(1, "--net=missing.pbtxt"))
        self.assertRegex(log, r"error: rank 1: .*missing.pbtxt")

    def test_a_rank_that_ends_early(self):
        log = self.failure(
            self.rank_with("long", SUM, "--iter=5", x=[1]),
            self.rank_with("short", SUM, "--iter=2", x=[1]),
        )
        self.assertIn("rank 0 is at Allreduce (sum) of int64[1], and rank 1 is at the end of", log)

    def test_ranks_that_disagree(self):
        x = np.zeros((2, 3), "f4")
        for net, other, place in (
            (SUM, x.T, "Allreduce (sum) of float32[3,2]"),
            (SUM, x.astype("i4"), "Allreduce (sum) of int32[2,3]"),
            (op("Broadcast", "x", "y"), x, "Broadcast from rank 0 of float32[2,3]"),
        ):
            log = self.failure(self.rank_with("a", SUM, x=x), self.rank_with("b", net, x=other))
            self.assertIn(f"of float32[2,3], and rank 1 is at {place}", log)

    def test_ranks_that_disagree_on_nccl(self):
        self.require_gpu()
        first, second = (
            ("-x", f"NCCL_HOSTID={name}", *self.rank_with(name, SUM, "--device=cuda", x=x))
            for name, x in (("a", [1]), ("b", [1, 2]))
        )
        self.assertIn(
            "rank 1 is at NCCL's Allreduce (sum) of int64[2]", self.failure(first, second)
        )

    def test_shapes_that_drift_apart_after_the_first_run(self):
        # Rank 1's x doubles on each run, while rank 0 goes on with the plan that it has.
        grows = SUM + op("Concat", "x x", "x", axis=0)
        log = self.failure(
            self.rank_with("a", SUM, "--iter=3", x=[1]),
            self.rank_with("b", grows, "--iter=3", x=[1]),
        )
        self.assertIn("int64[1], and rank 1 is at Allreduce (sum) of int64[2]", log)

    def test_a_host_that_starts_mpi_for_one_thread_or_has_ended_it(self):
        build = NET_RUNNER.parents[1]
        if not (build / f"python/doppio/_core{sysconfig.get_config_var('EXT_SUFFIX')}").exists():
            self.skipTest("the package is not built for this Python")
        host = (sys.executable, "-c", HOST, build / "lib/libdoppio_mpi.so")
        log = self.job("-n", "1", *host, PYTHONPATH=str(build / "python"))
        self.assertIn("only the thread that started MPI", log)
        self.assertIn("already finalized MPI", log)

    def endless_job(self, **environment):
        """Returns the job and its ranks' process ids, once they have exchanged something."""
        net = SUM + op("Save", "y", "", db="started.db")
        flags = (self.net(net), self.feeds(x=[1]), "--iter=1000000000")
        job = self.start(*ranks(2, *flags), **environment)
        wait_until(Path("started.db").exists)
        return job, self.children(job)

    def test_a_killed_rank(self):
        job, children = self.endless_job()
        os.kill(children[-1], signal.SIGKILL)
        job.communicate(timeout=60)
        self.assertNotEqual(job.returncode, 0)

    def test_a_frozen_rank(self):
        job, children = self.endless_job(DOPPIO_TIMEOUT="4")
        os.kill(children[-1], signal.SIGSTOP)
        _, err = job.communicate(timeout=60)
        self.assertNotEqual(job.returncode, 0)
        self.assertIn("waited 4 s for the other ranks at", err)

    def test_a_waiting_rank_gives_up_its_core(self):
        os.mkfifo("late.pbtxt")
        feeds = self.feeds(x=[1])
        job = self.start(*ranks(1, self.net(SUM), feeds), ":", *ranks(1, "--net=late.pbtxt", feeds))

        def seconds_of_cpu():
            stats = (Path(f"/proc/{pid}/stat").read_text().split() for pid in self.children(job))
            return sum(int(s[13]) + int(s[14]) for s in stats) / os.sysconf("SC_CLK_TCK")

        with Path("late.pbtxt").open("w") as late:
            before = seconds_of_cpu()
            time.sleep(1)
            self.assertLess(seconds_of_cpu() - before, 0.25)
            late.write(SUM)
        job.communicate(timeout=60)
        self.assertEqual(job.returncode, 0)


if __name__ == "__main__":
    unittest.main()
