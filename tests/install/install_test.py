"""Installs, moves the prefix, and uses it from outside the checkout."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD, CMAKE, CXX, WITH_CUDA = (os.environ[name] for name in ("BUILD", "CMAKE", "CXX", "WITH_CUDA"))
CORES = len(os.sched_getaffinity(0))


class InstallTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.command(CMAKE, "--install", BUILD, "--prefix", cls.folder / "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved prefix")
        cls.library = next(cls.prefix.rglob("libdoppio.so"))

    @classmethod
    def command(cls, *words):
        done = subprocess.run(words, cwd=cls.folder, text=True, capture_output=True)
        assert done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
        return done.stdout

    def exports(self, library):
        options = ("--dynamic", "--defined-only", "--demangle", "--just-symbols")
        return self.command("nm", *options, library).splitlines()

    def test_net_runner_uses_the_moved_library(self):
        program = self.prefix / "bin/net_runner"
        self.assertRegex(self.command("ldd", program), r"libdoppio\S* => .*/moved prefix/")
        net = next(self.prefix.rglob("triangle.pbtxt"))
        self.assertIn("[1.5 2.5 3.5]", self.command(program, f"--net={net}"))

    def test_no_path_leads_back(self):
        texts = [path.read_text() for path in self.prefix.rglob("doppio*.cmake")]
        binaries = [self.prefix / "bin/net_runner", *self.prefix.rglob("*.so")]
        texts += [self.command("readelf", "--dynamic", path) for path in binaries]
        for text in texts:
            for path in (ROOT, BUILD, self.folder / "first"):
                self.assertNotIn(str(path), text)

    def test_the_library_exports_only_what_is_marked(self):
        floors = ("core", "operators", "runtime")
        headers = [header for floor in floors for header in ROOT.glob(f"{floor}/**/*.h")]
        declarations = re.findall(r"DOPPIO_API([^(;{]*)", "".join(map(Path.read_text, headers)))
        marked = set(re.findall(r"\w+", " ".join(declarations)))
        symbols = self.exports(self.library)
        self.assertIn("doppio::Runner::Wait()", symbols)
        in_c = set(re.findall(r"(doppio_\w+)\(", (ROOT / "runtime/c_api.h").read_text()))
        self.assertLessEqual(in_c, set(symbols))
        for symbol in set(symbols) - in_c:
            ours = re.match(r"([a-z ]+ for )?doppio::([\w:]+)", symbol)
            self.assertTrue(ours and marked.intersection(ours[2].split("::")), symbol)
            self.assertNotRegex(symbol, "google::|hwy::")

    @unittest.skipUnless(WITH_CUDA == "1", "this build has no CUDA module")
    def test_only_the_module_needs_cuda(self):
        module = self.library.with_name("libdoppio_cuda.so")
        self.assertIn("doppio_open_gpu", self.exports(module))
        for symbol in self.exports(module):
            self.assertRegex(symbol, "^(doppio_|[a-z ]+ for doppio::)")
        self.assertNotIn("not found", self.command("ldd", module))
        self.assertNotRegex(self.command("ldd", self.library), "libcuda|libnv")

    def test_each_header_compiles_alone(self):
        def included_by(header):
            listing = self.folder / f"{header.stem}.d"
            options = ("-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-MD", "-MF")
            include = ("-I", self.prefix / "include", "-include", header)
            self.command(CXX, *options, listing, *include, "-xc++", os.devnull)
            return listing.read_text()

        headers = list((self.prefix / "include").rglob("*.h"))
        self.assertIn("registry.h", [header.name for header in headers])
        with ThreadPoolExecutor(CORES) as pool:
            for included in pool.map(included_by, headers):
                self.assertNotRegex(included, "/(protobuf|glog|gflags|hwy|gtest)/|cuda_runtime")

    def test_the_schema_compiles(self):
        out = f"--descriptor_set_out={self.folder / 'descriptors'}"
        self.command("protoc", "-I", self.prefix / "include", out, "doppio/proto/doppio.proto")
        self.assertIn(b"NetDef", (self.folder / "descriptors").read_bytes())

    def build_and_test(self, example):
        source = shutil.copytree(next(self.prefix.rglob(example)), self.folder / example)
        build = source / "build"
        settings = (f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DWITH_CUDA={WITH_CUDA}")
        self.command(CMAKE, "-S", source, "-B", build, *settings)
        self.command(CMAKE, "--build", build, "--parallel", str(CORES))
        ctest = Path(CMAKE).with_name("ctest")
        self.command(ctest, "--test-dir", build, "--output-on-failure", "--no-tests=error")
        return build

    def test_the_embedding_example(self):
        self.build_and_test("embedding")

    def test_the_c_interface(self):
        source = self.build_and_test("c_interface").parent
        printed = self.command(
            "/usr/bin/python3", source / "total.py", self.library, source / "total.pbtxt"
        )
        self.assertEqual(printed, "{'dtype': 'float32', 'name': 'x', 'shape': [2]}\n[3. 1.]\n")

    def test_the_custom_operator_example(self):
        plugin = self.build_and_test("custom_operator") / "libmy_operators.so"
        runner = (self.prefix / "bin/net_runner", f"--plugins={plugin}")
        listed = self.command(*runner, "--list_ops")
        self.assertRegex(listed, r"\nHuber +cpu cuda\n")
        self.assertRegex(
            listed, r"\nCenter +cpu cuda\n" if WITH_CUDA == "1" else r"\nCenter +cpu\n"
        )
        self.assertIn("Where the two parts meet.", self.command(*runner, "--describe_op=Huber"))


if __name__ == "__main__":
    unittest.main()
