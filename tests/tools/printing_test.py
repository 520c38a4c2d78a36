"""Holds core/tensor/format.cc to NumPy's own printing."""

import unittest

import numpy as np
from harness import DTYPES, ECHO, NetRunnerTest

SHAPES = ((), (0,), (2, 0), (1,), (40,), (3, 25), (2, 2, 9), (1001,), (5, 300), (8, 2, 7, 11))
SPECIAL = (
    [np.nan, 1.5],
    [np.inf, -np.inf, 1],
    [np.nan],
    [-0.0, 0.0],
    [1e-5, 1],
    [1, 1001, np.nan],
    [0.1, 0.25, 1 / 3],
    [65504, 2048],
    [6e-8, 0.5],
)


class PrintingTest(NetRunnerTest):
    def assert_prints_as_numpy(self, arrays):
        named = {f"a{i:03}": array for i, array in enumerate(arrays)}
        # Later versions turn to scientific notation sooner for the narrow floats.
        with np.printoptions(legacy="1.21"):
            expected = "".join(
                f"{name}: {a.dtype}{str(list(a.shape)).replace(' ', '')}\n{a!s}\n"
                for name, a in named.items()
            )
        self.assertEqual(self.output(*ECHO, self.feeds(**named)), expected)

    def test_every_dtype_and_shape(self):
        random = np.random.default_rng(1)
        for dtype in DTYPES:
            values = [
                random.integers(-3, 120, shape) * (random.random(shape) < 0.8) for shape in SHAPES
            ]
            self.assert_prints_as_numpy(np.asarray(v).astype(dtype, order="F") for v in values)

    def test_floats_of_every_magnitude(self):
        random = np.random.default_rng(2)
        for dtype, exponents in (
            ("f2", range(-7, 5)),
            ("f4", range(-38, 38)),
            ("f8", (-300, 0, 9)),
        ):
            self.assert_prints_as_numpy(
                np.asarray(random.standard_normal(shape) * 10.0**exponent, dtype)
                for exponent in exponents
                for shape in ((), (2,), (30,))
            )

    def test_a_name_cannot_steer_the_terminal(self):
        printed = self.output(*ECHO, self.feeds(**{"a\x1b[2J": np.int8(1)}))
        self.assertEqual(printed, '"a\\033[2J": int8[]\n1\n')

    def test_special_values(self):
        for dtype in ("f2", "f4", "f8"):
            self.assert_prints_as_numpy(np.array(values, dtype) for values in SPECIAL)
        self.assert_prints_as_numpy(map(np.array, ([1e100, 1e-5], np.nan, -np.inf, 1e16, -(2**63))))


if __name__ == "__main__":
    unittest.main()
