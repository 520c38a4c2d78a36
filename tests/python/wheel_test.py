"""Makes a wheel of the build folder, installs it, and uses it outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["BUILD"])
SYSTEM = r"ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|z)\.so.*"


def command(*words, cwd, status=0, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        words, cwd=cwd, env=environment | variables, text=True, capture_output=True
    )
    assert done.returncode == status, f"{words}\n{done.stdout}{done.stderr}"
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a wheel")
    pip = (sys.executable, "-m", "pip")
    settings = (
        f"--config-settings=cmake.source-dir={Path(__file__).parent / 'built'}",
        f"--config-settings=cmake.define.BUILT={BUILD}",
    )
    command(*pip, "wheel", "--no-build-isolation", "--no-deps", *settings, ROOT, cwd=folder)
    venv = folder / "venv"
    command(sys.executable, "-m", "venv", "--without-pip", venv, cwd=folder)
    install = ("--python", venv / "bin/python", "install", "--no-deps", *folder.glob("*.whl"))
    command(*pip, *install, cwd=folder)
    for numpy_part in Path(np.__file__).parents[1].glob("numpy*"):
        (package_of(venv).parent / numpy_part.name).symlink_to(numpy_part)
    return venv


def package_of(venv):
    return next(venv.glob("lib/*/site-packages/doppio"))


def test_the_package_and_the_command_run(venv):
    code = """if True:
        import doppio, ssl
        net = doppio.Net()
        net.Triu(net.ConstantFill(shape=[2, 2], value=3.0), outputs="y")
        net.save("net.pbtxt")
        print(doppio.__version__, doppio.Predictor("net.pbtxt")()["y"].numpy().sum())
    """
    version, total = command(venv / "bin/python", "-c", code, cwd=venv).split()
    assert total == "9.0" and list(venv.parent.glob(f"doppio-{version}-*.whl"))
    assert "[0. 3.]" in command(venv / "bin/net_runner", "--net=net.pbtxt", cwd=venv)
    assert "absent" in command(venv / "bin/net_runner", "--net=absent", cwd=venv, status=1)


def test_every_program_is_a_command(venv):
    for program in (package_of(venv) / "bin").iterdir():
        assert "--" in command(venv / "bin" / program.name, "--help", cwd=venv)


def test_it_carries_its_libraries_and_its_types(venv):
    package = package_of(venv)
    for binary in (*package.glob("_core*.so"), *package.glob("bin/*")):
        found = re.findall(r"(\S+) => (.*) \(", listing := command("ldd", binary, cwd=venv))
        assert "not found" not in listing and "libprotobuf-doppio" in listing
        for name, path in found:
            assert re.fullmatch(SYSTEM, name) or Path(path).resolve().parent == package / "lib"
    names = {path.name for path in package.rglob("*")}
    assert not any(re.match("lib(cu|nv|mpi|nccl|open-)", name) for name in names)
    assert {"py.typed", "_core.pyi", "_schemas.pyi"} <= names


def test_it_carries_the_notices_of_what_it_holds(venv):
    notices = " ".join(path.stem for path in (package_of(venv) / "notices").iterdir())
    for name in ("nanobind", "hwy", "protobuf", "glog", "sleef", "jpeg", "exif", "csv", "LGPL"):
        assert name in notices


def test_a_plugin_builds_against_it_and_shares_its_library(venv):
    source = venv / "plugin"
    source.mkdir()
    shutil.copy(ROOT / "examples/custom_operator/huber.cc", source)
    with (source / "huber.cc").open("a") as file:
        file.write("DOPPIO_PLUGIN(RegisterHuber)\n")
    (source / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(huber LANGUAGES CXX)
        find_package(doppio REQUIRED)
        doppio_add_plugin(huber huber.cc)
    """)
    python = (venv / "bin/python", "-c")
    prefix = command(*python, "import doppio; print(doppio.cmake_prefix())", cwd=venv).strip()
    command("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=source)
    command("cmake", "--build", ".", cwd=source)
    code = """if True:
        import doppio
        doppio.load_plugin("libhuber.so")
        net = doppio.Net()
        net.Huber("a", "b", outputs="y")
        print(float(doppio.Predictor(net)(a=3.0, b=0.0)["y"]))
        mapped = {line.partition("/")[2] for line in open("/proc/self/maps")}
        print(sum("libdoppio.so" in file for file in mapped))
    """
    assert command(*python, code, cwd=source).split() == ["2.5", "1"]


def test_missing_packages_are_all_named(tmp_path):
    hidden = ("-DCMAKE_DISABLE_FIND_PACKAGE_gflags=ON", "-DDOPPIO_CUDA=OFF")
    message = command(
        "cmake", ROOT, *hidden, cwd=tmp_path, status=1, PKG_CONFIG_LIBDIR=str(tmp_path)
    )
    assert "apt-get install libgflags-dev libgoogle-glog-dev libhwy-dev libsleef-dev" in message
