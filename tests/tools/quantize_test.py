"""The quantize command, which is beside net_runner. The float net is the reference."""

import os
import pty
import re
import subprocess
import unittest
from pathlib import Path

import numpy as np
from harness import NET_RUNNER, NetRunnerTest, replaced

QUANTIZE = NET_RUNNER.with_name("quantize")
OUTPUTS = ("--output_net=q.pbtxt", "--output_init_net=q_init.pb")
IMAGE = (4, 3, 7, 6)


def op(kind, inputs, outputs, **arguments):
    fields = [f'type: "{kind}"']
    fields += [f'input: "{name}"' for name in inputs.split()]
    fields += [f'output: "{name}"' for name in outputs.split()]
    for name, value in arguments.items():
        if isinstance(value, list):
            text = " ".join(f"ints: {item}" for item in value)
        elif isinstance(value, str):
            text = f"n {{ {value} }}" if name.endswith("_net") else f's: "{value}"'
        else:
            text = f"{'f' if isinstance(value, float) else 'i'}: {value}"
        fields.append(f'arg {{ name: "{name}" {text} }}')
    return f"op {{ {' '.join(fields)} }}\n"


# Gives x as it is, from an 8-bit layer.
PASS_ON = op("FC", "x one", "p", axis=-1)
RESIDUAL = (
    op("Conv", "x w1 b", "a", kernel=3, pad=1)
    + op("SpatialBN", "a gamma b mean var", "a", is_test=1)
    + op("Relu", "a", "a")
    + op("Conv", "a w2", "t", kernel=1)
    + op("Add", "t a", "t")
    + op("Relu", "t", "a")
    + op("MaxPool", "a", "t", kernel=2, stride=2)
    + op("FC", "t w3", "a")
    + op("Tanh", "a", "y")
)


class QuantizeTest(NetRunnerTest):
    def setUp(self):
        super().setUp()
        self.random = np.random.default_rng(0)
        self.weights = {
            "w1": self.normal(8, 3, 3, 3) / 5,
            "w2": self.normal(8, 8, 1, 1) / 3,
            "w3": self.normal(5, 72) / 40,
            "one": np.ones((1, 1), np.float32),
            "var": self.normal(8) ** 2 + 0.5,
            **{name: self.normal(8) for name in ("b", "gamma", "mean")},
        }
        Path("data").mkdir()
        self.calibrate(*({"x": self.normal(*IMAGE)} for _ in range(3)))

    def normal(self, *shape):
        return self.random.standard_normal(shape, dtype=np.float32)

    def calibrate(self, *batches):
        for file in Path("data").iterdir():
            file.unlink()
        for i, batch in enumerate(batches):
            np.savez(f"data/{i}.npz", **batch)

    def flags(self, net):
        np.savez("weights.npz", **self.weights)
        return self.net(net), "--weights=weights.npz", "--calibration=data", *OUTPUTS

    def refusal(self, net, *flags):
        message = self.error(*replaced(self.flags(net), *flags), program=QUANTIZE)
        self.assertEqual(list(Path().glob("q*")), [])
        return message

    def check(self, net, types, *flags, tolerance=0.04):
        """Holds the new net to its operators and to the float net's results; returns the report."""
        done = self.launch(*self.flags(net), *flags, status=0, program=QUANTIZE)
        self.assertEqual(done.stderr, b"")
        found = re.findall(r'^  type: "(\w+)"', Path("q.pbtxt").read_text(), re.MULTILINE)
        self.assertEqual(found, types.split())
        with np.load("data/0.npz") as feeds:
            self.expected = self.arrays(self.net(net), self.feeds(**{**self.weights, **feeds}))
        model = ("--net=q.pbtxt", "--init_net=q_init.pb", "--input_file=data/0.npz")
        self.actual = self.arrays(*model)
        self.assert_arrays(self.arrays(*model, "--optimize=false"), self.actual)
        self.assertEqual(sorted(self.actual), sorted(self.expected))
        for name, value in self.expected.items():
            self.assertEqual(self.actual[name].dtype, value.dtype)
            self.assertEqual(self.actual[name].shape, value.shape)
            error = np.linalg.norm(self.actual[name] - value)
            self.assertLessEqual(error, tolerance * np.linalg.norm(value), name)
        return done.stdout.decode()

    def test_a_residual_net_that_reuses_its_blobs_stays_in_8_bits(self):
        types = "Quantize Int8ConvRelu Int8Conv QuantizedAddRelu Int8MaxPool Int8FC Dequantize Tanh"
        for observer in ("histogram", "minmax"):
            report = self.check(RESIDUAL, types, f"--observer={observer}")
            self.assertIn("8-bit layers: 4\n", report)
            self.assertIn("#8 Tanh -> y: it has no 8-bit form", report)

    def test_the_reported_error_is_the_true_one(self):
        self.calibrate({"x": self.normal(*IMAGE)})
        report = self.check(op("Conv", "x w1 b", "y"), "Quantize Int8Conv Dequantize")
        expected = self.expected["y"]
        error = np.linalg.norm(self.actual["y"] - expected) / np.linalg.norm(expected)
        self.assertRegex(report, rf" {100 * error:.2f}% .* Int8Conv -> y\n")

    def test_excludes_by_type_output_and_index(self):
        report = self.check(
            RESIDUAL,
            "Quantize Int8ConvRelu Dequantize Conv Add Relu MaxPool FC Tanh",
            "--exclude=FC, t,#5",
        )
        self.assertEqual(report.count("it is excluded"), 5)

    def test_a_blob_with_two_readers_is_not_folded_away(self):
        net = (
            op("Conv", "x w1", "a")
            + op("SpatialBN", "a gamma b mean var", "n", is_test=1)
            + op("Sum", "a n", "y")
        )
        self.check(net, "Quantize Int8Conv Dequantize SpatialBN Sum")

    def test_folds_channel_arithmetic_and_clips(self):
        self.weights["row"] = self.normal(4)
        net = (
            op("Conv", "x w1", "a")
            + op("Mul", "a gamma", "a", broadcast=1, axis=1)
            + op("Add", "a b", "a", broadcast=1, axis=1)
            + op("Clip", "a", "y", min=0.0, max=1.0)
            + op("Conv", "x w1", "a")
            + op("Mul", "a row", "z")
        )
        self.check(net, "Quantize Int8ConvRelu Int8Conv Dequantize Mul Dequantize")

    def test_a_small_channel_keeps_its_precision(self):
        self.weights["w1"][0] *= 1e4
        self.weights["w1"][1] = 0
        self.weights["gamma"][0] *= 1e-4
        self.weights["w1"][2] *= 1e-4
        self.weights["gamma"][2] *= 1e4
        net = op("Conv", "x w1", "a") + op("AffineChannel", "a gamma b", "y")
        self.check(net, "Quantize Int8Conv Dequantize")

    def test_a_scalar_moves_the_range(self):
        self.calibrate({"x": self.normal(500, 1)})
        for value in (0.0, 1.0, -1.0, 50.0, -50.0):
            net = PASS_ON + op("ConstantFill", "", "c", shape=[1], value=value)
            types = "Quantize Int8FC QuantizedAdd Dequantize"
            report = self.check(net + op("Add", "c p", "y"), types, tolerance=0.02)
            scales = re.findall(r'"Y_scale"\s+f: (\S+)', Path("q.pbtxt").read_text())
            self.assertEqual(scales[1] == scales[2], abs(value) < 2)
            self.assertIn("Left as they were: 0", report)
        self.weights["c"] = np.float32(-0.5)
        net = PASS_ON + op("Add", "p c", "p") + op("Relu", "p", "p")
        self.check(net, "Quantize Int8FC QuantizedAddRelu Dequantize")

    def test_sums_stay_floats_without_an_8_bit_layer(self):
        net = op("Add", "x x", "a") + op("Sum", "a x", "y")
        done = self.launch(*self.flags(net), status=0, program=QUANTIZE)
        self.assertIn(b"nothing in net.pbtxt could be quantized", done.stderr)
        self.assertNotIn("Quantize", Path("q.pbtxt").read_text())

    def test_movers_and_pools_follow_their_inputs(self):
        net = (
            op("Conv", "x w1", "a")
            + op("Conv", "x w1 b", "c")
            + op("Concat", "a c", "a sizes")
            + op("ChannelShuffle", "a", "a", group=2)
            + op("AveragePool", "a", "a", kernel=3, pad=1)
            + op("Dropout", "a", "a mask", is_test=1)
            + op("Split", "a", "p q", axis=1)
            + op("Sum", "p q q", "a")
            + op("NCHW2NHWC", "a", "a")
            + op("Copy", "a", "a")
            + op("Reshape", "a", "a old", shape=[0, -1])
            + op("Relu", "a", "y")
            + op("Flatten", "x", "z")
            + 'external_output: "y" external_output: "sizes" external_output: "z"'
        )
        types = """Quantize Int8Conv Int8Conv Int8Concat ChannelShuffle Int8AveragePool Alias Split
            Int8Sum NCHW2NHWC Copy Reshape QuantizedRelu Flatten Dequantize"""
        self.assertIn('its input "x" is not 8-bit', self.check(net, types))

    def test_a_net_inside_an_operator_sees_floats(self):
        self.weights["yes"] = np.array(True)
        net = op("Conv", "x w1", "a") + op("If", "yes", "y", then_net=op("Negative", "a", "y"))
        self.check(net + 'external_output: "y"', "Quantize Int8Conv Dequantize If")

    def test_integers_and_varying_weights_stay_as_they_are(self):
        self.weights["n"] = np.arange(3)
        self.calibrate({"x": self.normal(*IMAGE), "w1": self.weights["w1"]})
        net = op("Add", "n n", "m") + op("Conv", "x w1", "a") + op("Conv", "a w2", "y")
        report = self.check(net, "Add Conv Quantize Int8Conv Dequantize")
        self.assertIn('its input "n" is not 8-bit', report)
        self.assertIn('"w1" is in the calibration data', report)

    def test_the_histogram_has_less_error_on_a_long_tail(self):
        self.calibrate({"x": self.random.laplace(size=(200_000, 1)).astype(np.float32)})
        errors = []
        for observer in ("histogram", "minmax"):
            self.check(PASS_ON, "Quantize Int8FC Dequantize", f"--observer={observer}")
            errors.append(np.linalg.norm(self.actual["p"] - self.expected["p"]))
        self.assertLess(errors[0], errors[1])

    def test_constant_tensors_come_back(self):
        for value in (0, 5, -5, 1e-20, 1e15):
            self.calibrate({"x": np.full((9, 1), value, np.float32)})
            self.check(PASS_ON, "Quantize Int8FC Dequantize", tolerance=1e-6)

    def test_refuses_data_without_a_range(self):
        good = {"x": self.normal(*IMAGE)}
        for batches, cause in (
            ((), "has no .npz file"),
            ((good, {"x": np.full(IMAGE, np.nan, np.float32)}), '"x" holds a NaN on data/1.npz'),
            (({"x": np.full(IMAGE, np.inf, np.float32)},), '"x" holds an infinity'),
            (({"x": good["x"][:0]},), '"x" is empty on every batch'),
            (({"z": good["x"]},), 'feeds no blob that the net reads.*"x"'),
            ((good, {"z": good["x"]}), 'data/1.npz: it lacks "x"'),
            ((good, {"x": good["x"][:, :, :4]}), r"(?s)data/1.npz: .*\b7\b.*FC"),
        ):
            self.calibrate(*batches)
            self.assertRegex(self.refusal(RESIDUAL), cause)
        self.calibrate(good)
        self.weights["w2"][3, 1] = np.nan
        self.assertRegex(self.refusal(RESIDUAL), "#3 .Conv.: its weights hold -?nan")

    def test_refuses_bad_flags(self):
        for flag, cause in (
            ("--exclude=Conw", "did you mean"),
            ("--observer=mean", "histogram or minmax"),
            ("--calibration=", "--calibration=DIR"),
            ("--calibration=nowhere", "does not exist"),
            ("--output_net=./net.pbtxt", "would overwrite"),
            ("--output_net=q_init.pb", "would overwrite"),
            ("--output_net=", "give both"),
            ("--calibraton=data", "--calibration"),
        ):
            self.assertIn(cause, self.refusal(RESIDUAL, flag))
        self.assertIn("--exclude", self.output("--help", program=QUANTIZE))

    def test_draws_progress_on_a_terminal(self):
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        command = [QUANTIZE, *self.flags(RESIDUAL)]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
        self.assertIn(b"] 1/6 runs", os.read(screen, 4096))


if __name__ == "__main__":
    unittest.main()
