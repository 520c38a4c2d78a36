"""Peak memory, and refusals under a memory cap."""

import resource
import subprocess
import sys
import unittest
import zipfile
from pathlib import Path

import numpy as np
from harness import ECHO, NET_RUNNER, NetRunnerTest

# A child's peak starts from its parent's, so a small process measures it.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""


def peak_bytes(*flags):
    return int(subprocess.check_output([sys.executable, "-S", "-c", MEASURE, NET_RUNNER, *flags]))


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))


class MemoryTest(NetRunnerTest):
    def test_peak_is_near_the_tensors_that_must_be_alive(self):
        x = np.ones((8000, 5000), np.float32)
        empty = peak_bytes("--net=/dev/null")
        for save, array, op_type, tensors in (
            (np.savez, x, "Relu", 2),
            (np.savez, x.T.astype(">f4"), "Relu", 2),
            (np.savez_compressed, x, "Transpose", 2),
            (np.savez, x.T, None, 1),
        ):
            save("in.npz", x=array)
            net = (
                [self.net(f'op {{ type: "{op_type}" input: "x" output: "y" }}')]
                if op_type
                else ECHO
            )
            peak = peak_bytes(*net, "--input_file=in.npz", "--output_file=out.npz")
            self.assertGreater(Path("out.npz").stat().st_size, x.nbytes)
            self.assertLess(peak - empty, 1.1 * tensors * x.nbytes + 50e6, op_type)

    def test_peak_grows_in_proportion_to_the_net(self):
        def peak_of_chain(length):
            add = 'op {{ type: "Add" input: ["h{}", "h0"] output: "h{}" }}\n'
            chain = "".join(add.format(i, i + 1) for i in range(length))
            return peak_bytes(self.net(chain), "--input=h0", "--input_dims=4")

        empty, short, long = map(peak_of_chain, (1, 10_000, 100_000))
        self.assertLess(long - empty, 12 * (short - empty))

    def test_an_npz_that_unpacks_past_the_cap(self):
        with zipfile.ZipFile("in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            for name in ("a.npy", "b.npy"):
                archive.writestr(name, b"")
                archive.getinfo(name).file_size = 3 << 30
        message = self.error(*ECHO, "--input_file=in.npz", preexec_fn=cap_memory)
        self.assertIn("unpacks to 6442450944 bytes, and the limit", message)

    def test_an_npy_that_claims_more_than_it_has(self):
        with Path("a.npy").open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
            np.lib.format.write_array_header_1_0(file, header)
        message = self.error(*ECHO, "--input=a", "--input_file=a.npy", preexec_fn=cap_memory)
        self.assertIn("cut short", message)

    def test_a_random_feed_past_the_cap(self):
        flags = (*ECHO, "--input=a", "--input_dims=100000,100000")
        self.assertRegex(self.error(*flags, preexec_fn=cap_memory), "(?s)'a'.*memory")

    def test_threads_whose_stacks_pass_the_cap(self):
        def cap_below_one_stack():
            cap_memory()
            resource.setrlimit(resource.RLIMIT_STACK, (5 << 30, 5 << 30))

        plan = """
            network { name: "n" op { type: "ConstantFill" output: "y" } }
            execution_step { name: "s" num_concurrent_instances: 2 substep { network: "n" } }"""
        message = self.error(self.net(plan, "plan"), preexec_fn=cap_below_one_stack)
        self.assertIn('step "s" cannot start its 2 threads', message)

    def test_an_endless_net(self):
        self.assertIn("zeros", self.error("--net=/dev/zero", preexec_fn=cap_memory))


if __name__ == "__main__":
    unittest.main()
