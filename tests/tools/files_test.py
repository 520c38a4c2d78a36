"""safetensors, pictures, tables and literals, as feeds and as outputs."""

import csv
import json
import unittest
from pathlib import Path

import numpy as np
from harness import ECHO, NetRunnerTest, read_safetensors, write_safetensors
from PIL import Image, ImageOps

COPY = 'op { type: "Copy" input: "w" output: "y" }'
PIXELS = np.random.default_rng(0).integers(0, 256, (9, 14, 3), np.uint8)
TABLE = np.float32([[1.5, -2], [3, 0.25]])


class FilesTest(NetRunnerTest):
    def load(self, file, *flags):
        return self.arrays(*ECHO, "--input=x", f"--input_file={file}", *flags)["x"]

    def refusal(self, file):
        return self.error(*ECHO, "--input=x", f"--input_file={file}")

    def test_safetensors_in_and_out(self):
        arrays = {"a": np.int8([1, 2, 3]), "b": TABLE, "c": np.zeros((0, 2)), "d": np.array(True)}
        write_safetensors("in.safetensors", arrays)  # With b unaligned.
        self.output(*ECHO, "--weights=in.safetensors", "--output_file=out.safetensors")
        self.assert_arrays(read_safetensors("out.safetensors"), arrays)

    def test_shards_in_a_cache_of_links(self):
        snapshot = Path("model/snapshots/abc")
        for folder in (snapshot, Path("model/refs"), Path("model/blobs")):
            folder.mkdir(parents=True)
        Path("model/refs/main").write_text("abc")
        write_safetensors("model/blobs/1", {"w": np.uint16([0x3FC0])}, {"w": "BF16"})
        write_safetensors("model/blobs/2", {"odd": np.uint8([1])}, {"odd": "F8_E4M3"})
        for shard in "12":
            (snapshot / f"{shard}.safetensors").symlink_to(f"../../blobs/{shard}")
        index = snapshot / "model.safetensors.index.json"
        index.write_text(json.dumps({"weight_map": {"w": "1.safetensors", "odd": "2.safetensors"}}))
        for source in ("model", snapshot, index, "model/blobs/1"):
            self.assert_arrays(
                self.arrays(self.net(COPY), f"--weights={source}"), {"y": np.float32([1.5])}
            )
        self.assertRegex(self.error(*ECHO, "--weights=model"), '"odd".*F8_E4M3')
        index.write_text(json.dumps({"weight_map": {"w": "../../blobs/1"}}))
        self.assertIn("not in the index's folder", self.error(*ECHO, "--weights=model"))

    def test_damaged_safetensors(self):
        write_safetensors("w.safetensors", {"w": TABLE})
        whole = Path("w.safetensors").read_bytes()
        for data, message in (
            (whole[:-1], "cut short"),
            (whole[:20], "inside its header"),
            (b"\xff" * 8 + whole[8:], "limit is 100 MiB"),
            (whole.replace(b"[2, 2]", b"[2, 3]"), "do not hold"),
            (whole.replace(b'"shape"', b'"shape '), "JSON is damaged"),
            (b"version https://git-lfs.github.com", "Git LFS"),
        ):
            Path("w.safetensors").write_bytes(data)
            self.assertIn(message, self.error(*ECHO, "--weights=w.safetensors"))

    def test_an_unreadable_array_matters_only_if_it_is_used(self):
        results = self.arrays(self.net(COPY), self.feeds(w=TABLE, names=np.array(["a"])))
        self.assert_arrays(results, {"y": TABLE})
        self.assertIn("array 'w'", self.error(self.net(COPY), self.feeds(w=np.array(["a"]))))

    def test_pictures_are_rgb_as_pillow_reads_them(self):
        for extension, modes in (
            ("png", ("RGB", "RGBA", "L", "LA", "P", "1")),
            ("JPG", ("RGB", "L", "CMYK")),
        ):
            for mode in modes:
                file = f"{mode}.{extension}"
                Image.fromarray(PIXELS).convert(mode).save(file, progressive=mode == "L")
                with Image.open(file) as picture:
                    expected = np.int16(picture.convert("RGB"))
                np.testing.assert_allclose(
                    self.load(file), expected, 0, mode == "CMYK", err_msg=file
                )

    def test_pictures_are_upright(self):
        for file in ("a.png", "a.jpeg"):
            for orientation in range(1, 9):
                exif = Image.Exif()
                exif[0x112] = orientation
                Image.fromarray(PIXELS).save(file, exif=exif)
                with Image.open(file) as picture:
                    np.testing.assert_array_equal(self.load(file), ImageOps.exif_transpose(picture))

    def test_damaged_pictures(self):
        for file in ("a.png", "a.jpg"):
            Image.fromarray(PIXELS).save(file)
            Path(file).write_bytes(Path(file).read_bytes()[:-40])
            self.assertIn("cut short", self.refusal(file))
        Image.new("1", (20000, 20000)).save("a.png")
        self.assertIn("20000 by 20000 pixels", self.refusal("a.png"))
        Path("a.jpg").write_text("GIF89a")
        self.assertIn("neither a JPEG nor a PNG", self.refusal("a.jpg"))

    def test_png_out(self):
        for pixels in (PIXELS, PIXELS[..., 0]):
            self.output(*ECHO, self.feeds(x=pixels), "--output_file=out.png")
            with Image.open("out.png") as picture:
                np.testing.assert_array_equal(picture, pixels)
        self.assertIn("uint8", self.error(*ECHO, self.feeds(x=TABLE), "--output_file=out.png"))

    def test_tables_as_spreadsheets_save_them(self):
        for file, text in (
            ("a.csv", "1.5,-2\n3,0.25"),
            ("a.csv", ",1.5,,-2\n,3,,0.25"),
            ("a.CSV", '\ufeff"a, b",é\r\n"1.5", -2\r\n\r\n+3,2.5E-1\r\n,\r\n'),
            ("a.csv", "a,b,,\r1.5,-2,,\r3,.25,,\r"),
            ("a.csv", "a;b\n1,5;-2\n3;0,25\n"),
            ("a.csv", "1,5;-2\n3;0,25\n"),
            ("a.csv", "sep=|\na|b\n1.5|-2\n3|0.25\n"),
            ("a.csv", ",a,b\n0,1.5,-2\n1,3,0.25\n"),
            ("a.tsv", "a\tb\n1.5\t-2\n3\t0.25\n"),
        ):
            Path(file).write_bytes(text.encode())
            self.assert_arrays({text: self.load(file)}, {text: TABLE})

    def test_tables_that_are_wrong_or_ambiguous(self):
        for text, message in (
            ("a,b\n1,2\n3\n", "row 3 has 1 cell"),
            ("a,b\n1,5,2,5\n", "decimal comma"),
            ("a,b\n1,2\n3,N/A\n", 'row 3, column "b" holds "N/A"'),
            ("a,b\n1,2\n,4\n", 'column "a" is empty'),
            ("1,2x\n3,4\n", "may be a header or not"),
            ("a;b\n1.000;2,5\n", "marks thousands"),
            ("a\tb\n1,000\t2\n", "decimals or thousands"),
            ("0,1\n0.5,2\n", "pandas"),
            ('a\n"1\n', "never closed"),
            ("a\n1e60\n", "float32 cannot hold"),
            ("a,b\n", "no rows"),
            ("Report,\na,b\n1,2\n", "title"),
            ("", "empty"),
        ):
            Path("a.csv").write_text(text)
            self.assertIn(message, self.refusal("a.csv"))

    def test_the_reader_decides_the_dtype_of_text(self):
        Path("a.csv").write_text("w,ids,note\n2,1,a\n4,0,b\n")
        net = self.net('op { type: "Gather" input: ["w", "ids"] output: "y" }')
        self.assert_arrays(self.arrays(net, "--input_file=a.csv"), {"y": np.float32([4, 2])})
        Path("a.csv").write_text("9007199254740993\n")
        self.assertEqual(self.load("a.csv", "--input_type=int64").item(), 2**53 + 1)
        net = self.net('op { type: "Sqrt" input: "x" output: "y" }')
        self.assert_arrays(self.arrays(net, "--feed=x=[4]"), {"y": np.float32([2])})

    def test_csv_out_keeps_numbers_and_text(self):
        arrays = {"=1+1": TABLE / 3, 'a,"b': np.int64([2**60, 1])}
        self.output(*ECHO, self.feeds(**arrays), "--output_file=out.csv")
        header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
        self.assertEqual(header, ["'=1+1_0", "'=1+1_1", 'a,"b'])
        self.assertEqual(rows[0][2], str(2**60))
        np.testing.assert_array_equal(self.load("out.csv")[:, :2], TABLE / 3)
        self.assertIn(
            "one length", self.error(*ECHO, self.feeds(a=[1], b=[1, 2]), "--output_file=out.csv")
        )

    def test_literals(self):
        feeds = ("a=[[1, 2], [3, 4]]", "b=0.5", "c=[True]", "d:uint8=[255]", "e:0=[]")
        expected = [
            np.int64([[1, 2], [3, 4]]),
            np.float32(0.5),
            [True],
            np.uint8([255]),
            np.int64([]),
        ]
        results = self.arrays(*ECHO, *(f"--feed={feed}" for feed in feeds))
        self.assert_arrays(results, dict(zip([*"abcd", "e:0"], expected, strict=True)))
        for feed, message in (
            ("a=[[1],2]", "differ"),
            ("a=1,2", "brackets"),
            ("a:int8=300", "cannot hold"),
        ):
            self.assertIn(message, self.error(*ECHO, f"--feed={feed}"))


if __name__ == "__main__":
    unittest.main()
