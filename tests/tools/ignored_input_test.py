"""Whatever the user wrote is either done or refused."""

import contextlib
import subprocess
import unittest
from pathlib import Path

import numpy as np
from harness import ADD_RELU, NET_RUNNER, NetRunnerTest

RANDOM_AB = ("--input=a,b", "--input_dims=2;2")


def operator(kind, arguments="", inputs='"x"'):
    return f'op {{ type: "{kind}" input: [{inputs}] output: "y" {arguments} }}'


def arg(name, value):
    return f'arg {{ name: "{name}" {value} }}'


class IgnoredInputTest(NetRunnerTest):
    def assert_refused(self, cause, *flags):
        for check in ([], ["--check"]):
            self.assertIn(cause, self.error(*flags, *check))

    def test_nets_that_would_do_something_else(self):
        feeds = self.feeds(x=np.ones((1, 4, 2, 2), np.float32), n=np.int64([1]))
        block = arg("block_size", "i: 2")
        for net, cause in (
            (operator("ReduceSum", arg("axis", "i: 1")), '"axes"'),
            (operator("LeakyRelu") + arg("alpha", "f: 0.5"), "alpha"),
            (operator("LayerNorm", inputs='"x", "x", "x"'), "elementwise_affine"),
            (operator("Triu", arg("k", "i: 2"), '"x", "n"'), "keep one"),
            (operator("DepthToSpace", block + arg("order", 's: "NHWC"')), "NHWC2NCHW"),
            (operator("Scale", arg("scale", "f: 1e39")), "1e39"),
            (operator("Scale", arg("scale", "f: 1e-50")), "1e-50"),
            (operator("Clip", arg("max", "f: 16777217"), '"n"'), "`i:`"),
            (operator("ConstantFill", arg("value", "f: 16777217") + arg("dtype", "i: 10")), "`i:`"),
            (operator("Dropout", arg("ratio", "f: nan")), "ratio"),
            ("", "no operators"),
            ("# only a comment", "no operators"),
        ):
            with self.subTest(net):
                self.assert_refused(cause, self.net(net), feeds)

    def test_tuning_hints_pass_in_silence(self):
        hints = arg("use_cudnn", "i: 1") + arg("order", 's: "NHWC"') + 'engine: "CUDNN"'
        done = self.launch(self.net(operator("Relu", hints)), self.feeds(x=1.0), status=0)
        self.assertEqual(done.stderr, b"")

    def test_repeated_lists_add_up_and_other_flags_must_agree(self):
        flags = "--input=a", "--input_dims=2", "--input=b", "--input_dims=2", "--output=y"
        self.assertEqual(sorted(self.arrays(ADD_RELU, *flags, "--output=sum")), ["sum", "y"])
        self.assert_refused("given twice", ADD_RELU, *RANDOM_AB, "--seed=1", "--seed=2")

    def test_a_blob_has_one_feed(self):
        np.savez("more.npz", a=2.0)
        self.assert_refused("more.npz", ADD_RELU, self.feeds(a=1.0, b=1.0), "--input_file=more.npz")

    def test_a_misnamed_weight_does_not_fall_back_to_the_init_net(self):
        init = self.net('op { type: "ConstantFill" output: "x" }', flag="init_net")
        net = self.net(operator("Copy"))
        self.assert_refused('no net uses the array "X"', init, net, self.feeds(X=1.0))
        self.assert_arrays(self.arrays(init, net, self.feeds(x=2.0, spare=1)), {"y": 2.0})

    def test_no_file_is_written_under_the_name_of_another_format(self):
        for flag in ("--output_file=y.xlsx", "--dot=net.png", "--report=r.csv"):
            self.assert_refused(flag.partition("=")[2], ADD_RELU, *RANDOM_AB, flag)
        self.assertEqual(list(Path().iterdir()), [])

    def test_names_stay_text_in_messages(self):
        message = self.error(self.net(operator("Relu", inputs=r'"\033[2J\r"')))
        self.assertNotRegex(message, "[\x1b\r]")

    def test_no_library_is_looked_for_in_the_current_folder(self):
        for binary in (NET_RUNNER, *NET_RUNNER.parents[1].glob("lib/libdoppio*.so")):
            for line in subprocess.check_output(["readelf", "-d", binary], text=True).splitlines():
                if "PATH)" in line:
                    for folder in line.partition("[")[2].rstrip("]").split(":"):
                        self.assertRegex(folder, r"^(/|\$ORIGIN)", binary)

    def test_the_next_writer_removes_what_a_killed_one_left(self):
        def has_begun():  # An empty file may be a live writer's, and is left for a minute.
            with contextlib.suppress(FileNotFoundError):
                return any(file.stat().st_size for file in Path().glob(".*"))

        net = self.net(operator("ConstantFill", arg("shape", "ints: 30000000"), ""))
        with subprocess.Popen([NET_RUNNER, net, "--output_file=out.npz"]) as writer:
            while writer.poll() is None and not has_begun():
                pass
            writer.kill()
        self.arrays(ADD_RELU, *RANDOM_AB)
        self.assertEqual(sorted(map(str, Path().iterdir())), ["net.pbtxt", "out.npz"])


if __name__ == "__main__":
    unittest.main()
