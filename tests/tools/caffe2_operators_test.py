"""Ragged lists, 8-bit rows, optimizers and assertions, each beside its formula in NumPy."""

import json
import unittest

import numpy as np
from harness import DEVICE, NET_RUNNER, NetRunnerTest

RANDOM = np.random.default_rng(0)
X, G, M = RANDOM.normal(size=(3, 6, 5)).astype("f")
LENGTHS = np.int32([2, 0, 3, 1])
IDS = np.int32([3, 1, 5, 1, 0, 3])
PRESENT = np.arange(3) < LENGTHS[:, None]


def sums(rows):
    return np.stack([run.sum(0) for run in np.split(rows, LENGTHS.cumsum()[:-1])])


class OperatorsTest(NetRunnerTest):
    def flags(self, operator, inputs, outputs, **arguments):
        feeds = {
            f"x{i}": np.float32(x) if isinstance(x, float) else x for i, x in enumerate(inputs)
        }
        results = json.dumps(list("abc"[:outputs]))
        text = f'type: "{operator}" input: {json.dumps(list(feeds))} output: {results}'
        for name, value in arguments.items():
            kind = {int: "i", float: "f", str: "s", list: "ints"}[type(value)]
            text += f' arg {{ name: "{name}" {kind}: {json.dumps(value)} }}'
        return self.net(f"op {{ {text} }}"), self.feeds(**feeds), DEVICE

    def check(self, operator, inputs, *expected, **arguments):
        results = self.arrays(*self.flags(operator, inputs, len(expected), **arguments))
        for result, reference in zip(results.values(), expected, strict=True):
            self.assertEqual(result.shape, np.shape(reference), operator)
            np.testing.assert_allclose(result, reference, 1e-5, 1e-6, err_msg=operator)

    def test_ragged_lists(self):
        packed = np.zeros((4, 3, 5), "f")
        packed[PRESENT] = X
        self.check("PackSegments", [LENGTHS, X], packed, PRESENT)
        self.check("PackSegments", [LENGTHS, X], packed[:, :2], max_length=2)
        self.check("UnpackSegments", [LENGTHS, packed], X)
        self.check("BooleanMask", [X, IDS > 1], X[IDS > 1], np.flatnonzero(IDS > 1))
        self.check("LengthsToRanges", [LENGTHS], [[0, 2], [2, 0], [2, 3], [5, 1]])
        self.check("GatherRanges", [IDS, np.int32([[[4, 2], [0, 1]]])], [0, 3, 3], [3])
        self.check(
            "SparseToDenseMask",
            [IDS, X[:, 0], 9.0, np.int32([2, 4])],
            [[9, X[1, 0]], [X[2, 0], X[3, 0]]],
            mask=[5, 1],
        )
        self.check("SumElementsInt", [LENGTHS], 6)
        many = RANDOM.integers(0, 7, 5000)
        self.check("UnsortedSegmentSum", [np.ones(5000, "f"), many], np.bincount(many))
        self.assertIn("add up to 6", self.error(*self.flags("PackSegments", [LENGTHS, X[:5]], 1)))
        self.assertIn(
            "leaves", self.error(*self.flags("GatherRanges", [X, np.int32([[[5, 2]]])], 2))
        )

    def test_gradients_of_ragged_lists(self):
        wide = np.pad(PRESENT, [(0, 0), (0, 2)])
        for operator, inputs, which, expected in (
            ("BooleanMask", [X[:, 0], IDS > 1], 0, IDS > 1),
            ("PackSegments", [LENGTHS, X[:, 0]], 1, np.ones(6)),
            ("UnpackSegments", [LENGTHS, X[:4]], 1, wide),
            ("UnsortedSegmentSum", [X[:, 0], IDS], 0, np.ones(6)),
        ):
            net, *flags = self.flags(operator, inputs, 1)
            self.output(
                net,
                "--loss=a",
                f"--parameters=x{which}",
                "--output_net=back.pb",
                program=NET_RUNNER.with_name("add_gradients"),
            )
            (gradient,) = self.arrays("--net=back.pb", *flags, f"--output=x{which}_grad").values()
            np.testing.assert_array_equal(gradient, expected, operator)

    def test_rows_of_eight_bits(self):
        low = X.min(1, keepdims=True)
        scale = (X.max(1, keepdims=True) - low) / np.float32(255)
        codes, factors = np.uint8(np.rint((X - low) / scale)), np.hstack([scale, low])
        fused, rows = np.hstack([codes, factors.view("u1")]), codes * scale + low
        self.check("FloatToFused8BitRowwiseQuantized", [X], fused)
        self.check("FloatToRowwiseQuantized8Bits", [X], codes, factors)
        self.check("Fused8BitRowwiseQuantizedToFloat", [fused], rows)
        self.check("Rowwise8BitQuantizedToFloat", [codes, factors], rows)
        self.check("GatherFused8BitRowwise", [fused, IDS], rows[IDS])
        for name, weights, expected in (
            ("Sum", [], sums(rows[IDS])),
            ("Mean", [], sums(rows[IDS]) / LENGTHS.clip(1)[:, None]),
            ("WeightedSum", [G[:, 0]], sums(rows[IDS] * G[:, :1])),
        ):
            self.check(
                f"SparseLengths{name}Fused8BitRowwise", [fused, *weights, IDS, LENGTHS], expected
            )
            self.check(
                f"SparseLengths{name}8BitsRowwise",
                [codes, *weights, IDS, LENGTHS, factors],
                expected,
            )

    def test_optimizers(self):
        square = 0.9 * X * X + 0.1 * G * G
        step = 0.5 * M + 0.1 * G / np.sqrt(square + 1e-5)
        self.check("RmsProp", [G, X * X, M, 0.1], step, square, step, momentum=0.5)
        n = M * M + G * G
        z = M + G - (np.sqrt(n) - abs(M)) / 0.5 * X
        w = np.where(abs(z) > 1, (np.sign(z) - z) / ((1 + np.sqrt(n)) / 0.5 + 0.001), 0)
        self.check(
            "Ftrl",
            [X, np.stack([M * M, M], -1), G],
            w,
            np.stack([n, z], -1),
            alpha=0.5,
            lambda1=1.0,
        )
        self.check(
            "Lars", [X, G, 0.1, 0.7, 9.0], [0.7 / (np.linalg.norm(G) / np.linalg.norm(X) + 0.6)]
        )
        self.check("ClipTensorByScaling", [X, 4.0], X / 2, threshold=2.0)
        self.check("ClipTensorByScaling", [X, 4.0, 3.0], X, threshold=2.0)

    def test_losses(self):
        self.check("CrossEntropy", [abs(X), G], -(G * np.log(abs(X))).sum(1))
        error = abs(M * (X - G))
        self.check(
            "SmoothL1Loss",
            [X, G, M, X],
            (X * np.where(error < 1, error**2 / 2, error - 0.5)).sum() / 6,
        )

    def test_assertions(self):
        self.output(*self.flags("Assert", [LENGTHS + 1], 0))
        self.output(*self.flags("EnforceFinite", [X], 0))
        self.assertIn(
            "no rows", self.error(*self.flags("Assert", [LENGTHS], 0, error_msg="no rows"))
        )
        for value in (np.nan, -np.inf):
            self.assertIn(
                "NaN", self.error(*self.flags("EnforceFinite", [np.float16([1, value])], 0))
            )


if __name__ == "__main__":
    unittest.main()
