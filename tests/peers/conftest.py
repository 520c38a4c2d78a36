"""Holds net_runner to ONNX Runtime. DOPPIO_TEST_DEVICE=cuda runs it on a GPU."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

BIN = Path(os.environ["NET_RUNNER"]).resolve().parent


class Commands:
    def __init__(self, folder):
        self.folder = folder

    def call(self, program, *flags, status=0):
        done = subprocess.run(
            [BIN / program, *flags], cwd=self.folder, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    def save(self, model, feeds):
        (self.folder / "model.onnx").write_bytes(model.SerializeToString())
        np.savez(self.folder / "in.npz", **feeds)
        return "--net=model.onnx", "--input_file=in.npz"

    def run(self, *flags):
        device = os.environ.get("DOPPIO_TEST_DEVICE", "cpu")
        self.call("net_runner", *flags, f"--device={device}", "--output_file=out.npz")
        with np.load(self.folder / "out.npz") as saved:
            return dict(saved)

    def agrees(self, model, feeds, tolerance=1e-4, steps=0):
        """Floats to within `tolerance` of the largest, and integers to within `steps`."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        actual = self.run(*self.save(model, feeds))
        for output, given in zip(model.graph.output, session.run(None, feeds), strict=True):
            is_maps = isinstance(given, list)
            expected = np.float32([list(row.values()) for row in given]) if is_maps else given
            got = actual[output.name]
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape), output.name
            scale = np.abs(expected).max(initial=0)
            allowed = tolerance * scale if got.dtype.kind == "f" else steps
            np.testing.assert_allclose(got.astype(float), expected, 0, allowed, err_msg=output.name)
        return actual


@pytest.fixture
def commands(tmp_path):
    return Commands(tmp_path)
