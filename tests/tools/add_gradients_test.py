import unittest
from pathlib import Path

import numpy as np
from harness import NET_RUNNER, NetRunnerTest, replaced

LINE = """
op { type: "FC" input: ["x", "w", "b"] output: "y" }
op { type: "SquaredL2Distance" input: ["y", "target"] output: "errors" }
op { type: "AveragedLoss" input: "errors" output: "loss" }
external_output: "loss"
"""
INIT = """
op { type: "ConstantFill" output: "w" arg { name: "shape" ints: [1, 1] } }
op { type: "ConstantFill" output: "b" arg { name: "shape" ints: 1 } }
"""


class AddGradientsTest(NetRunnerTest):
    program = NET_RUNNER.with_name("add_gradients")

    def setUp(self):
        super().setUp()
        self.model = [self.net(LINE), self.net(INIT, "init_net"), "--output_net=train.pbtxt"]
        self.data = self.feeds(x=np.float32([[1], [-1]]), target=np.float32([[5], [1]]))

    def test_writes_a_net_that_gives_the_gradients(self):
        self.assertEqual(self.output(*self.model, program=self.program), "b: b_grad\nw: w_grad\n")
        self.assert_arrays(
            self.arrays("--net=train.pbtxt", self.model[1], self.data),
            {"loss": np.float32(6.5), "w_grad": np.float32([[-2]]), "b_grad": np.float32([-3])},
        )

    def test_adds_an_optimizer(self):
        optimizer = ["--optimizer=sgd", "--learning_rate=0.5", "--output_init_net=start.pbtxt"]
        self.output(*self.model, *optimizer, program=self.program)
        trained = self.arrays(
            "--net=train.pbtxt", "--init_net=start.pbtxt", self.data, "--iter=40", "--output=w,b"
        )
        np.testing.assert_allclose([trained["w"].item(), trained["b"].item()], [2, 3], rtol=1e-6)

    def test_refuses_and_writes_nothing(self):
        for flags, cause in [
            (["--loss=los"], "loss"),
            (["--momentum=0.9"], "--optimizer"),
            (["--optimizer=lion", "--output_init_net=start.pbtxt"], "adam"),
            (["--output_net=net.pbtxt"], "would overwrite"),
        ]:
            self.assertIn(cause, self.error(*replaced(self.model, *flags), program=self.program))
        self.assertFalse(Path("train.pbtxt").exists())


if __name__ == "__main__":
    unittest.main()
