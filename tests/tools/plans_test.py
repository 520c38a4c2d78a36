"""Plans from the command line. DOPPIO_KILLS sets how often a checkpointing run is killed."""

import os
import pty
import random
import resource
import signal
import subprocess
import time
import unittest
from pathlib import Path

import numpy as np
from harness import NET_RUNNER, NetRunnerTest

INIT = """
op { type: "ConstantFill" output: "count" arg { name: "shape" ints: 1 } arg { name: "value" i: 0 } }
op { type: "CreateMutex" output: "mutex" }
op { type: "GaussianFill" output: "w" arg { name: "shape" ints: [16, 4096] } }
op { type: "CreateDB" output: "reader" arg { name: "db" s: "rows.npz" }
     arg { name: "shuffle_seed" i: 5 } }
"""
PLAN = """
network { name: "train"
  op { type: "TensorProtosDBInput" input: "reader" output: "x" arg { name: "batch_size" i: 16 } }
  op { type: "AtomicIter" input: ["mutex", "count"] output: "count" }
  op { type: "UniformFill" input: "w" output: "noise" }
  op { type: "Mul" input: ["noise", "x"] output: "step" }
  op { type: "Add" input: ["w", "step"] output: "w" }
  op { type: "Checkpoint" input: ["count", "w"] arg { name: "db" s: "saved/FILE" }
       arg { name: "every" i: EVERY } }
}
execution_step { name: "training" network: "train" num_iter: ITERATIONS }
"""
ENDLESS = 10**15


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class PlansTest(NetRunnerTest):
    def setUp(self):
        super().setUp()
        Path("saved").mkdir()
        np.savez("rows.npz", x=np.random.default_rng(0).normal(size=(37, 1)).astype(np.float32))

    def training(self, iterations, every=ENDLESS, db="latest"):
        text = PLAN.replace("ITERATIONS", str(iterations)).replace("EVERY", str(every))
        plan = self.net(text.replace("FILE", db), "plan")
        return plan, self.net(INIT, "init_net"), "--output=w,count", "--threads=1"

    def start(self, *flags, **options):
        process = self.enterContext(subprocess.Popen([NET_RUNNER, *flags], **options))
        self.addCleanup(process.kill)
        return process

    def saved_count(self):
        load = self.net("""op { type: "Load" output: ["count", "w"]
                                arg { name: "db" s: "saved/latest" } }""")
        return int(self.arrays(load)["count"][0])

    def assert_resumes_as_if_unbroken(self, count):
        resumed = self.arrays(*self.training(count + 5), "--resume")
        self.assert_arrays(resumed, self.arrays(*self.training(count + 5), "--overwrite"))

    def test_no_kill_loses_a_checkpoint(self):
        kills = int(os.environ.get("DOPPIO_KILLS", "5"))
        moments = random.Random(0)
        latest = Path("saved/latest")
        count = 0
        for _ in range(kills):
            before = latest.exists() and latest.stat().st_mtime_ns
            process = self.start(*self.training(ENDLESS, every=1), "--resume")
            wait_for(lambda old=before: latest.exists() and latest.stat().st_mtime_ns != old)
            time.sleep(moments.uniform(0, 0.03))
            process.kill()
            self.assertEqual(process.wait(), -signal.SIGKILL)
            count, earlier = self.saved_count(), count
            self.assertGreater(count, earlier)
            self.assertLessEqual(sum(f.stat().st_size > 0 for f in Path("saved").iterdir()), 2)
        self.assert_resumes_as_if_unbroken(count)

    def test_a_full_disk_leaves_the_last_checkpoint(self):
        self.arrays(*self.training(4, every=2))
        error = self.error(
            *self.training(8, every=2),
            "--resume",
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        )
        self.assertRegex(error, "Checkpoint.*saved/latest: .*cannot write it")
        self.assertEqual(list(Path("saved").iterdir()), [Path("saved/latest")])
        self.assertEqual(self.saved_count(), 4)
        self.assert_resumes_as_if_unbroken(4)

    def test_ctrl_c_on_a_terminal_ends_an_iteration_and_saves(self):
        for stop in (signal.SIGINT, signal.SIGTERM):
            screen, terminal = pty.openpty()
            self.addCleanup(os.close, screen)
            flags = (*self.training(ENDLESS), "--watch=count", "--output_file=out.npz")
            process = self.start(*flags, "--overwrite", stderr=terminal)
            os.close(terminal)
            shown = b""
            while b"\x1b[K" not in shown:
                shown += os.read(screen, 4096)
            self.assertRegex(
                shown.decode(), r"training \d+/\d+  [\d.]+ it/s  [\d:]+ left  count \d"
            )
            process.send_signal(stop)
            self.assertEqual(process.wait(60), 1)
            with np.load("out.npz") as outputs:
                count = int(outputs["count"][0])
            self.assertEqual(self.saved_count(), count)
            self.assert_resumes_as_if_unbroken(count)

    def test_a_log_has_no_control_characters(self):
        self.assertEqual(self.launch(*self.training(3), status=0).stderr, b"")
        log = self.launch(*self.training(3), "--watch=count,w", status=0).stderr.decode()
        self.assertRegex(log, r"\Atraining 3/3  [\d.]+ it/s  count 3  w float32\[16,4096\]\n\Z")

    def test_starting_over_needs_overwrite(self):
        flags = self.training(12, every=3, db="%d.db")
        self.arrays(*flags)
        before = {file: file.read_bytes() for file in Path("saved").iterdir()}
        for check in ([], ["--check"]):
            self.assertIn("saved/12.db is from an earlier", self.error(*flags, *check))
        self.assertEqual(before, {file: file.read_bytes() for file in Path("saved").iterdir()})
        self.assertIn("from saved/12.db", str(self.launch(*flags, "--resume", status=0).stderr))

    def test_resume_passes_over_the_files_of_a_longer_run_before(self):
        self.output(*self.training(12, every=3, db="%d.db"))
        flags = *self.training(6, every=3, db="%d.db"), "--seed=1"
        self.output(*flags, "--overwrite")
        self.assertIn("from saved/6.db", str(self.launch(*flags, "--resume", status=0).stderr))

    def test_resume_refuses_weights_of_other_shapes(self):
        flags = self.training(2, every=1)
        self.output(*flags)
        self.net(INIT.replace("4096", "8"), "init_net")
        for check in ([], ["--check"]):
            self.assertIn('"w" as float32[16,4096]', self.error(*flags, "--resume", *check))

    def test_check_and_explain_run_nothing(self):
        flags = self.training(2, every=1)[:2]
        self.assertEqual(self.output(*flags, "--check"), "plan.pbtxt: OK\n")
        self.assertIn(
            'step "training": 2 iterations, net "train"', self.output(*flags, "--explain")
        )
        self.assertEqual(list(Path("saved").iterdir()), [])

    def test_seed_and_default_outputs(self):
        flags = self.training(2)[:2]
        first = self.arrays(*flags)
        self.assertEqual(sorted(first), ["count", "w"])
        self.assert_arrays(self.arrays(*flags, "--optimize=false"), first)
        self.assertFalse(np.array_equal(self.arrays(*flags, "--seed=1")["w"], first["w"]))

    def test_a_failing_step_exits_with_1(self):
        plan = """network { name: "n" op { type: "Sub" input: ["a", "one"] output: "a" }
                                      op { type: "Div" input: ["one", "a"] output: "y" } }
                  execution_step { name: "s" network: "n" num_iter: 5 }"""
        error = self.error(self.net(plan, "plan"), self.feeds(a=3, one=1), "--output_file=out.npz")
        self.assertRegex(error, '(?s)plan.pbtxt:2: .*by zero.*step "s", after 2 iterations')
        self.assertFalse(Path("out.npz").exists())

    def test_make_db_takes_a_spaced_list_and_writes_to_a_pipe(self):
        make_db = NET_RUNNER.with_name("make_db")
        feeds = self.feeds(a=[1, 2], b=[3, 4])
        self.output(feeds, "--arrays=a,b", "--output_file=rows", program=make_db)
        piped = self.launch(
            feeds, "--arrays=a , b", "--output_file=/dev/stderr", status=0, program=make_db
        )
        self.assertEqual(piped.stderr, Path("rows").read_bytes())

    def test_flags_that_do_not_fit(self):
        flags = self.training(1)
        self.assertIn("does not go with --plan", self.error(*flags, "--iter=3"))
        self.assertIn("needs --plan", self.error("--net=init_net.pbtxt", "--resume"))
        self.assertIn('did you mean "count"', self.error(*flags, "--watch=cuont"))
        self.assertIn("run it with --net", self.error("--plan=init_net.pbtxt"))
        self.assertIn("run it with --plan", self.error("--net=plan.pbtxt"))


if __name__ == "__main__":
    unittest.main()
