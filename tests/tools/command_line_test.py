"""What each flag does, and how net_runner fails."""

import io
import json
import os
import re
import resource
import unittest
from pathlib import Path

import numpy as np
from harness import ADD_RELU, ECHO, ROOT, NetRunnerTest, replaced

RANDOM_AB = ("--input=a,b", "--input_dims=64,64;64")
COUNT_RUNS = 'op { type: "Add" input: ["s", "one"] output: "s" } external_output: "s"'


def fill(name, value):
    return f'op {{ type: "ConstantFill" output: "{name}" arg {{ name: "value" f: {value} }} }}'


class FlagsTest(NetRunnerTest):
    def test_help_is_one_screen_with_the_documented_flags(self):
        text = self.output("--help")
        self.assertLessEqual(len(text.splitlines()), 24)
        rows = re.findall(r"^\| `--.*?\| ", (ROOT / "docs/net_runner.md").read_text(), re.M)
        self.assertEqual(set(re.findall(r"--\w+", text)), set(re.findall(r"--\w+", "".join(rows))))

    def test_version_and_catalog(self):
        self.assertRegex(self.output("--version"), r"^net_runner \d+\.\d+\.\d+\n$")
        self.assertRegex(self.output("--list_ops"), r"(?m)^Add +cpu cuda$")
        self.assertIn("Triu", self.output("--describe_op", "Triu"))

    def test_spellings_of_gflags(self):
        flags = ("-input", "a, b", "--input-dims", "2;2", "--nooptimize", "--check=true")
        self.assertIn("OK", self.output(ADD_RELU, *flags))

    def test_tuning_flags_get_a_note(self):
        done = self.launch(ADD_RELU, *RANDOM_AB, "--force_engine", "--engine=X", status=0)
        self.assertIn(b"warning: --engine changes nothing", done.stderr)

    def test_mistakes_name_the_fix(self):
        for flags, fix in (
            (["--ouput=y"], '"--output"'),
            (["iter=3"], '"--iter"'),
            (["a.pbtxt"], "--net=a.pbtxt"),
            (["--optimize", "false"], "--optimize=false"),
            (["--report"], "needs a value"),
            (["--net="], "--net=FILE"),
            (["--iter=many"], "whole number"),
            (["--iter=0"], "1 or more"),
            (["--threads=-1"], "--threads takes"),
            (["--device=gpu0"], "cuda"),
            (["--device=cuda:99", *RANDOM_AB], "--device=cpu"),
            (["--cpu_isa=z80"], "z80"),
            (["--precision=fp8"], "tf32"),
            (["--plugins=absent.so"], "absent.so"),
            (["--describe_op=Reluu"], '"Relu"'),
            (["--input=a"], "--input_file or --input_dims"),
            (["--input=a,b", "--input_dims=2,2"], "separate them with ';'"),
            (["--input=a", "--input_dims=2x2"], "'2x2' is not a size"),
            (["--input=a", "--input_dims=2", "--input_type=real"], "float32"),
            (["--input_file=a.npy"], "--input=NAME"),
            (["--input=a", "--input_file=a.npz"], "leave out --input"),
            ([*RANDOM_AB, "--output=summ"], '"sum"'),
            ([*RANDOM_AB, "--output=sum,y", "--output_file=a.npy"], "can hold one tensor"),
        ):
            self.assertIn(fix, self.error(*replaced([ADD_RELU], *flags)))


class FeedsAndOutputsTest(NetRunnerTest):
    def test_random_feeds_follow_the_seed(self):
        types = ("float", "float", "uint8_t", "bool", "float16", "int64", "qint8")
        flags = (*ECHO, "--input=a,b,c,d,e,f,g", "--input_dims=99;99;2,9;99;;0;4")
        flags += (f"--input_type={';'.join(types)}",)
        first = self.arrays(*flags)
        self.assertEqual(
            " ".join(f"{first[name].dtype}{list(first[name].shape)}" for name in "abcdefg"),
            "float32[99] float32[99] uint8[2, 9] bool[99] float16[] int64[0] int8[4]",
        )
        self.assertEqual(set(first["d"]), {False, True})
        self.assertFalse(np.array_equal(first["a"], first["b"]))
        self.assert_arrays(self.arrays(*flags, "--threads=1"), first)
        self.assertFalse(np.array_equal(self.arrays(*flags, "--seed=1")["a"], first["a"]))

    def test_feeds_win_over_the_init_net_and_any_blob_can_be_fetched(self):
        init = self.net(fill("a", 100) + fill("b", 2) + fill("unread", 3), "init_net")
        flags = (ADD_RELU, init, self.feeds(a=np.float32(1)))
        expected = {"a": 1, "b": 2, "unread": 3, "sum": 3, "y": 3}
        expected = {name: np.float32(value) for name, value in expected.items()}
        self.assert_arrays(self.arrays(*flags, "--output=*"), expected)
        self.assert_arrays(self.arrays(*flags, "--output=y,a,unread,b,sum,y"), expected)
        self.assertEqual(self.output(*flags), "y: float32[]\n3.0\n")

    def test_the_default_outputs_are_the_unread_blobs(self):
        net = self.net(fill("a", 1) + fill("b", 2) + 'op { type: "Relu" input: "a" output: "c" }')
        self.assertEqual(sorted(self.arrays(net)), ["b", "c"])

    def test_output_folder_holds_blobs_that_can_be_fed(self):
        self.output(*ECHO, self.feeds(a=np.int16([1, -2])), "--output_folder=new/folder")
        saved = self.arrays(*ECHO, "--input=x", "--input_file=new/folder/a")
        self.assert_arrays(saved, {"x": np.int16([1, -2])})

    def test_odd_names_neither_leave_the_folder_nor_collide(self):
        names = ("../x", "..", ".", "", "/x", "a/b", "a%2Fb", "%~0", "n" * 300, "n" * 301)
        self.output(*ECHO, self.feeds(**dict.fromkeys(names, 1)), "--output_folder=out")
        self.assertEqual(sum(path.is_file() for path in Path("out").iterdir()), len(names))
        self.assertEqual(sorted(path.name for path in Path().iterdir()), ["in.npz", "out"])

    def test_a_long_name_is_cut_between_characters(self):
        self.output(*ECHO, self.feeds(**{"x" + "é" * 200: 1}), "--output_folder=out")
        self.assertEqual([path.name for path in Path("out").iterdir()], ["x" + "é" * 114 + "%~0"])

    def test_the_outputs_may_replace_the_feeds(self):
        flags = (self.net(COUNT_RUNS), self.feeds(s=0, one=1), "--output=s,one")
        self.output(*flags, "--output_file=in.npz")
        self.assertEqual(self.arrays(*flags)["s"], 2)

    def test_standard_output_as_the_file(self):
        flags = (*ECHO, self.feeds(a=[1]), "--output_file=/dev/stdout")
        piped = self.launch(*flags, status=0).stdout
        self.assert_arrays(dict(np.load(io.BytesIO(piped))), {"a": [1]})
        with Path("redirected").open("w+b") as file:
            self.launch(*flags, status=0, stdout=file)
            file.seek(0)
            self.assertEqual(file.read(), piped)

    def test_a_report_on_standard_output_keeps_its_place(self):
        with Path("log").open("w") as file:
            flags = (ADD_RELU, *RANDOM_AB, "--iter=1", "--output=y", "--report=/dev/stdout")
            self.launch(*flags, status=0, stdout=file)
        self.assertRegex(Path("log").read_text(), r"(?s)^[\d.]+ us a run.*mean_us.*}\ny: float32")


class FailedWritesTest(NetRunnerTest):
    def test_a_failure_leaves_the_output_file_as_it_was(self):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        Path("out.npz").write_text("precious")
        flags = (ADD_RELU, "--output_file=out.npz", "--input=a,b")
        self.assertIn("Add", self.error(*flags, "--input_dims=2;3"))
        for dims in ("999;1", "999999;1"):
            message = self.error(*flags, f"--input_dims={dims}", preexec_fn=limit_file_size)
            self.assertIn("out.npz: cannot write it: File too large", message)
        self.assertEqual([path.read_text() for path in Path().iterdir()], ["precious"])

    def test_an_unwritable_path_is_refused_before_the_run(self):
        for flag in ("output_file", "output_folder", "report", "trace", "dot"):
            message = self.error(ADD_RELU, *RANDOM_AB, "--iter=2000000000", f"--{flag}=/dev/null/x")
            self.assertIn("/dev/null/x: cannot", message)

    def test_no_file_replaces_the_net_or_another_result(self):
        Path("model").write_text(fill("a", 1))
        net = "--net=model"
        for flag in ("output_file", "report", "trace", "dot"):
            self.assertIn("would overwrite model", self.error(net, f"--{flag}=./model"))
        self.assertIn("would overwrite json", self.error(net, "--report=json", "--trace=json"))
        self.assertEqual([path.read_text() for path in Path().iterdir()], [fill("a", 1)])
        self.output(net, "--report=/dev/null", "--trace=/dev/null")

    def test_a_closed_pipe_and_a_full_disk(self):
        reader, writer = os.pipe()
        os.close(reader)
        for target in (writer, os.open("/dev/full", os.O_WRONLY)):
            self.assertIn("standard output", self.error(ADD_RELU, *RANDOM_AB, stdout=target))
            os.close(target)


class TimingTest(NetRunnerTest):
    def counter(self):
        return self.net(COUNT_RUNS), self.feeds(s=0, one=1)

    def test_the_net_runs_as_often_as_asked(self):
        for flags, runs in (
            ([], 1),
            (["--report=r.json", "--trace=t.json", "--explain", "--dot=d.dot"], 1),
            (["--iter=5"], 5),
            (["--warmup=2"], 12),
            (["--warmup=1", "--iter=3", "--run_individual"], 7),
        ):
            self.assertEqual(self.arrays(*self.counter(), *flags)["s"], runs, flags)

    def test_looking_at_a_net_does_not_run_it(self):
        flags = self.net('op { type: "Div" input: ["a", "b"] output: "y" }'), self.feeds(a=1, b=0)
        self.assertIn("zero", self.error(*flags))
        self.assertEqual(self.output(*flags, "--check"), "net.pbtxt: OK\n")
        self.assertIn("Div", self.output(*flags, "--explain"))
        self.assertEqual(self.output(*flags, "--dot=net.dot"), "")
        self.assertIn("digraph", Path("net.dot").read_text())
        self.assertIn("Div", self.error(flags[0], self.feeds(a=1, b=1.0), "--check"))

    def test_every_run_advances_the_state(self):
        net = self.net(
            'op { type: "Concat" input: ["old_a", "x"] output: "new_a" arg { name: "axis" i: 1 } }'
        )
        flags = net, self.feeds(old_a=[[1], [2]], x=[[3], [4]]), "--state=new_*=old_*"
        for more, runs in ([], 1), (["--repeat=5"], 5), (["--warmup=1", "--iter=2"], 3):
            expected = {"new_a": [[1] + runs * [3], [2] + runs * [4]]}
            self.assert_arrays(self.arrays(*flags, *more), expected)
        self.assertIn("appends to the state", self.output(*flags, "--repeat=3", "--explain"))
        self.assertIn("--iter alone", self.error(*flags, "--repeat=2", "--iter=2"))

    def test_timing_prints_tensors_only_if_asked(self):
        self.assertRegex(self.output(*self.counter(), "--iter=2"), r"^[\d.]+ us a run[^\n]*\n$")
        self.assertIn("s: int64[]\n2\n", self.output(*self.counter(), "--iter=2", "--output=s"))

    def test_report_steps_and_trace(self):
        flags = ("--optimize=false", "--run_individual", "--report=r.json", "--trace=t.json")
        text = self.output(ADD_RELU, *RANDOM_AB, "--iter=3", *flags)
        self.assertRegex(text, r"(?s)GB/s.*Add \[0\].*Relu \[1\].*operator type")

        report = json.loads(Path("r.json").read_text())
        self.assertEqual((report["device"], report["iter"]), ("cpu", 3))
        self.assertGreater(report["mean_us"], 0)
        self.assertGreaterEqual(report["first_result_ms"] * 1000, 3 * report["mean_us"])
        self.assertGreater(report["peak_rss_bytes"], 1e6)
        self.assertEqual(report["steps"][1]["bytes"], 2 * 64 * 64 * 4)

        events = json.loads(Path("t.json").read_text())["traceEvents"]
        add, relu = (event for event in events if event["ph"] == "X")
        self.assertEqual((add["name"], relu["name"]), ("Add", "Relu"))
        self.assertLess(add["ts"], relu["ts"])


if __name__ == "__main__":
    unittest.main()
