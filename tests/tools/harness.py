"""Runs the net_runner that NET_RUNNER names, each test in an empty folder."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np

NET_RUNNER = Path(os.environ["NET_RUNNER"]).resolve()
ROOT = Path(__file__).resolve().parents[2]
ADD_RELU = f"--net={ROOT / 'examples/nets/add_relu.pbtxt'}"
# With these flags the outputs are the feeds.
ECHO = ("--net=/dev/null", "--output=*")
DEVICE = f"--device={os.environ.get('DOPPIO_TEST_DEVICE', 'cpu')}"
DTYPES = ("?", "u1", "i1", "u2", "i2", "i4", "i8", "f2", "f4", "f8")
SAFETENSORS_CODES = {"BOOL": "?", "I8": "i1", "I64": "i8", "F32": "f4", "F64": "f8"}


def write_safetensors(file, arrays, codes=None):
    own = {np.dtype(dtype): code for code, dtype in SAFETENSORS_CODES.items()}
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        code = codes[name] if codes else own[array.dtype]
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    Path(file).write_bytes(len(text).to_bytes(8, "little") + text + data)


def read_safetensors(file):
    data = Path(file).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(
            data[start:][slice(*entry["data_offsets"])], SAFETENSORS_CODES[entry["dtype"]]
        ).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
    }


def replaced(flags, *others):
    """`others` after those of `flags` that they do not name."""
    names = {flag.partition("=")[0] for flag in others}
    return [flag for flag in flags if flag.partition("=")[0] not in names] + list(others)


class NetRunnerTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="doppio café ")))
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.folder)

    def launch(self, *flags, status, program=NET_RUNNER, **options):
        options.setdefault("stdout", subprocess.PIPE)
        done = subprocess.run(
            [program, *flags], stderr=subprocess.PIPE, timeout=120, check=False, **options
        )
        self.assertEqual(done.returncode, status, f"{flags}: {done.stderr}")
        return done

    def output(self, *flags, **options):
        return self.launch(*flags, status=0, **options).stdout.decode()

    def error(self, *flags, **options):
        return self.launch(*flags, status=1, **options).stderr.decode(errors="replace")

    def arrays(self, *flags, **options):
        self.output(*flags, "--output_file=out.npz", **options)
        with np.load("out.npz") as saved:
            return dict(saved)

    def net(self, text, flag="net"):
        Path(f"{flag}.pbtxt").write_text(text)
        return f"--{flag}={flag}.pbtxt"

    def feeds(self, **arrays):
        np.savez("in.npz", **arrays)
        return "--input_file=in.npz"

    def assert_arrays(self, actual, expected):
        self.assertEqual(sorted(actual), sorted(expected))
        for name, value in expected.items():
            array = np.asarray(value)
            self.assertEqual(actual[name].dtype, array.dtype.newbyteorder("="), name)
            self.assertEqual(actual[name].shape, array.shape, name)
            np.testing.assert_array_equal(actual[name], array, name)
