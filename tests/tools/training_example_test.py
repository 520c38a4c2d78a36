"""examples/training, from the data to the served model."""

import os
import re
import sys
import unittest

from harness import NET_RUNNER, ROOT, NetRunnerTest


class TrainingExampleTest(NetRunnerTest):
    def test_it_is_killed_resumes_and_serves(self):
        path = os.pathsep.join([str(NET_RUNNER.parent), os.environ["PATH"]])
        done = self.launch(
            "digits",
            status=0,
            program=ROOT / "examples/training/run",
            env={**os.environ, "PATH": path, "PYTHON": sys.executable},
        )
        self.assertRegex(done.stderr.decode(), r"resumed from checkpoints/\d+\.db")
        served = re.search(r"(\d+) of (\d+) held-out", done.stdout.decode())
        self.assertGreaterEqual(int(served[1]), 0.97 * int(served[2]))

        os.chdir("digits")
        plan = "--plan=plan.pbtxt", "--init_net=train_init.pbtxt"
        self.assert_arrays(self.arrays(*plan, "--resume"), self.arrays(*plan, "--overwrite"))


if __name__ == "__main__":
    unittest.main()
