"""The nets in examples/nets."""

import unittest

import numpy as np
from harness import ADD_RELU, ROOT, NetRunnerTest

NETS = ROOT / "examples/nets"


class ExamplesTest(NetRunnerTest):
    def test_each_net_has_a_test(self):
        for net in NETS.iterdir():
            self.assertTrue(hasattr(self, f"test_{net.stem}"), net)

    def test_tour(self):
        matrix = np.arange(1, 10, dtype=np.float32).reshape(3, 3)
        total = matrix + np.float32([10, 20, 30])
        self.assert_arrays(
            self.arrays(f"--net={NETS / 'tour.pbtxt'}"),
            {
                "upper": np.triu(total),
                "column_sums": np.triu(total).sum(axis=0),
                "between": (total > 15) & (total < 35),
                "flipped": matrix.astype(np.int32) ^ 1,
                "q_sum": (total * 4).astype(np.uint8),
                "q_sum.scale": np.float32(0.25),
                "q_sum.zero_point": np.int32(0),
            },
        )

    def test_triangle(self):
        self.assertEqual(
            self.output(f"--net={NETS / 'triangle.pbtxt'}"),
            "upper: float32[3,3]\n[[1.5 2.5 3.5]\n [0.  2.5 3.5]\n [0.  0.  3.5]]\n",
        )

    def test_the_guides_functions(self):
        for net, weight, expected in (
            ("rms_norm", "norm", [2, -2]),
            ("block", "layers.0.norm", [5, -5]),
        ):
            flags = (f"--net={ROOT}/examples/tutorial/{net}.pbtxt", f"--feed={weight}.weight=2.0")
            (y,) = self.arrays(*flags, "--feed=x=[3.0, -3]").values()
            np.testing.assert_allclose(y, expected, 1e-5)

    def test_add_relu(self):
        a = np.float32([[1, -5], [-3, 4]])
        b = np.float32([1, 2])
        self.assert_arrays(self.arrays(ADD_RELU, self.feeds(a=a, b=b)), {"y": (a + b).clip(0)})


if __name__ == "__main__":
    unittest.main()
