"""Follows docs/tutorial.md: saves each file, and runs each command for the output that it shows."""

import os
import re
import subprocess

import doppio
import torch
from conftest import BIN
from models_test import MODELS, Weights, resnet18
from PIL import Image

ROOT = MODELS.parents[1]


def test_tutorial(tmp_path):
    prefix = tmp_path / "prefix"
    subprocess.run(
        ["cmake", "--install", BIN.parent, "--prefix", prefix], check=True, capture_output=True
    )
    environment = os.environ | {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "CMAKE_PREFIX_PATH": str(prefix),
        "DOPPIO": str(ROOT),
    }
    weights = Weights()
    resnet18(weights, torch.zeros(1, 3, 32, 32))
    doppio.save_tensors(weights, tmp_path / "model.safetensors")
    Image.linear_gradient("L").save(tmp_path / "photo.jpg")

    text = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", text, re.M | re.S)
    assert len(blocks) * 2 == text.count("```")
    for file, language, block in blocks:
        if language != "console":
            (tmp_path / file).write_text(block)
            continue
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, _, shown = step.partition("\n")
            done = subprocess.run(
                ["bash", "-c", command],
                cwd=tmp_path,
                env=environment,
                capture_output=True,
                text=True,
                check=False,
            )
            assert (done.returncode, done.stdout) == (0, shown), command + done.stderr
