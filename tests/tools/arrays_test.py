"""npy and npz files, in every way that NumPy writes them."""

import io
import unittest
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from harness import DTYPES, ECHO, NetRunnerTest


def every_layout():
    arrays = {}
    for dtype in DTYPES:
        block = (np.arange(24).reshape(2, 3, 4) * 5 % 23).astype(dtype)
        arrays |= {
            f"{dtype}/plain": block,
            f"{dtype}/fortran": np.asfortranarray(block),
            f"{dtype}/big endian": block.astype(block.dtype.newbyteorder(">")),
            f"{dtype}/0-d": block[1, 1, 1],
            f"{dtype}/empty": block[:, :0],
        }
    return arrays


def npy_bytes(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


class ArraysTest(NetRunnerTest):
    def test_every_layout_stored_compressed_and_zip64(self):
        arrays = every_layout()
        for save in (np.savez, np.savez_compressed):
            for zip64_from in (zipfile.ZIP64_LIMIT, 10):
                with mock.patch.object(zipfile, "ZIP64_LIMIT", zip64_from):
                    save("in.npz", **arrays)
                self.assert_arrays(self.arrays(*ECHO, "--input_file=in.npz"), arrays)

    def test_every_layout_as_an_npy(self):
        arrays = every_layout()
        files = [f"{i}.npy" for i in range(len(arrays))]
        for file, array in zip(files, arrays.values(), strict=True):
            np.save(file, array)
        flags = (f"--input={','.join(arrays)}", f"--input_file={','.join(files)}")
        self.assert_arrays(self.arrays(*ECHO, *flags), arrays)

    def test_npy_versions_and_pipes(self):
        array = np.arange(600.0).reshape(20, 30)
        for version in ((1, 0), (2, 0), (3, 0)):
            flags = (*ECHO, "--input=a", "--input_file=/dev/stdin", "--output_file=out.npy")
            self.output(*flags, input=npy_bytes(array, version))
            self.assertEqual(Path("out.npy").read_bytes(), npy_bytes(array))

    def test_no_arrays(self):
        self.assertEqual(self.arrays(*ECHO, self.feeds()), {})

    def test_odd_names_stay_text(self):
        names = ("../up", "/root", "é 名", "a.npy", "a", 'q"\n', "")
        arrays = {name: np.array([i]) for i, name in enumerate(names)}
        self.output(*ECHO, self.feeds(**arrays), "--output_file=out.npz")
        with zipfile.ZipFile("out.npz") as saved:
            for name, array in arrays.items():
                self.assertEqual(saved.read(f"{name}.npy"), npy_bytes(array))

    def test_any_nonzero_byte_is_true(self):
        saved = self.arrays(*ECHO, self.feeds(a=np.uint8([0, 1, 2, 255]).view(bool)))
        self.assertEqual(saved["a"].view(np.uint8).tolist(), [0, 1, 1, 1])

    def test_other_dtypes_are_named(self):
        for array, name in (
            (np.array([{}, 1]), "object"),
            (np.array(["a"]), "string"),
            (np.array([1j]), "complex"),
            (np.zeros(1, "M8[s]"), "datetime64"),
            (np.zeros(1, "V2"), "bfloat16"),
            (np.zeros(1, [("shape", "f4")]), "structured"),
        ):
            self.assertRegex(self.error(*ECHO, self.feeds(w=array)), f"in.npz: array 'w'.*{name}")
            np.save("w.npy", array)
            self.assertRegex(self.error(*ECHO, "--input=w", "--input_file=w.npy"), f"w.npy.*{name}")

    def test_bfloat16_is_saved_as_float32(self):
        net = self.net('op { type: "Cast" input: "x" output: "y" arg { name: "to" s: "bfloat16" }}')
        saved = self.arrays(net, self.feeds(x=np.float32([1.5, 257])))
        self.assert_arrays(saved, {"y": np.float32([1.5, 256])})

    def test_quantized_arrays_go_in_and_come_out(self):
        q = np.uint8([[10, 12], [14, 16]])
        net = self.net('op { type: "Dequantize" input: "q" output: "y" }')
        feeds = self.feeds(**{"q": q, "q.scale": 0.5, "q.zero_point": 12})
        self.assert_arrays(
            self.arrays(net, feeds, "--output=q,y"),
            {
                "q": q,
                "q.scale": np.float32(0.5),
                "q.zero_point": np.int32(12),
                "y": np.float32([[-1, 0], [1, 2]]),
            },
        )
        feeds = self.feeds(**{"q": q, "q.scale": [1, 2.0], "q.zero_point": [10, 12], "q.axis": -1})
        self.assert_arrays(self.arrays(net, feeds), {"y": np.float32([[0, 0], [4, 8]])})

    def test_bad_quantization_is_refused(self):
        for scale, zero_point, cause in (
            (0, 0, "scale 0"),
            (1, 0.5, "zero point is 0.5"),
            (1, 256, "zero point 256"),
            ([1, 2], [0, 0], "add q.axis"),
        ):
            feeds = self.feeds(
                **{"q": np.uint8([1, 2]), "q.scale": scale, "q.zero_point": zero_point}
            )
            self.assertIn(cause, self.error(*ECHO, feeds))

    def test_a_scale_without_a_zero_point_draws_a_warning(self):
        feeds = self.feeds(**{"q": np.uint8([1, 2]), "q.scale": 0.5})
        self.assertIn(b"add q.zero_point", self.launch(*ECHO, feeds, status=0).stderr)

    def test_damage_is_found(self):
        feeds = self.feeds(a=np.full(100, 7, np.uint8))
        whole = Path("in.npz").read_bytes()
        for damaged, cause in (
            (whole.replace(b"\7\7\7", b"\7\6\7", 1), "array 'a': it is damaged"),
            (whole[:-30], "cut short"),
            (b"", "it is empty"),
            (npy_bytes(np.zeros(1)), "an npy file"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ):
            Path("in.npz").write_bytes(damaged)
            self.assertIn(cause, self.error(*ECHO, feeds))


if __name__ == "__main__":
    unittest.main()
