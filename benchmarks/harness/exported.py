"""ONNX files of public models, and random inputs for them.

The weights are the published ones, from Hugging Face, or seeded ones where there is no network.
"""

import importlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
VOCABULARY = 30000  # Every text model here has at least so many tokens.


def text_feeds(batch: int, length: int) -> Feeds:
    """Every sentence but the first is padded at its end."""
    random = np.random.default_rng(batch * length)
    lengths = np.append(length, random.integers(1, length + 1, batch - 1))
    return {
        "input_ids": random.integers(0, VOCABULARY, (batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
    }


def sentence_pair_feeds(batch: int, length: int) -> Feeds:
    segments = np.arange(length) > length // 2
    return text_feeds(batch, length) | {
        "token_type_ids": np.tile(segments.astype(np.int64), (batch, 1))
    }


def image_feeds(batch: int, side: int) -> Feeds:
    images = np.random.default_rng(side).uniform(-1, 1, (batch, 3, side, side))
    return {"pixel_values": images.astype(np.float32)}


@dataclass(frozen=True)
class PublicModel:
    name: str
    repository: str
    architecture: str  # A class of the transformers package.
    configuration: dict[str, Any]  # Where the model differs from that class's defaults.
    feeds: Callable[[int, int], Feeds]  # From the batch, and the length or the images' side.
    sizes: tuple[tuple[int, int], ...]
    published_file: str = ""  # In the repository, if that holds an ONNX file.


MINILM = PublicModel(
    "MiniLM-L6",
    "Xenova/all-MiniLM-L6-v2",
    "BertModel",
    {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    sentence_pair_feeds,
    ((1, 1), (1, 128), (3, 17), (8, 64), (2, 512)),
    "onnx/model.onnx",
)
DISTILGPT2 = PublicModel(
    "DistilGPT-2",
    "distilbert/distilgpt2",
    "GPT2LMHeadModel",
    {"n_layer": 6},
    text_feeds,
    ((1, 1), (1, 128), (3, 17), (2, 300)),
)
RESNET50 = PublicModel(
    "ResNet-50",
    "microsoft/resnet-50",
    "ResNetForImageClassification",
    {"num_labels": 1000},
    image_feeds,
    ((1, 224), (4, 224), (3, 97)),
)
MODELS = (MINILM, DISTILGPT2, RESNET50)


class FirstOutput(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, module: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.module(**dict(zip(self.names, inputs, strict=True)))[0]


def torch_module(model: PublicModel, seeded: bool) -> torch.nn.Module:
    """It takes the model's feeds in order."""
    architecture = getattr(importlib.import_module("transformers"), model.architecture)
    torch.manual_seed(0)
    if seeded:
        module = architecture(architecture.config_class(**model.configuration))
    else:
        module = architecture.from_pretrained(model.repository)
    module.config.use_cache = False
    return FirstOutput(module, list(model.feeds(1, 1))).eval()


def export(model: PublicModel, module: torch.nn.Module, path: Path) -> None:
    feeds = model.feeds(2, 40)
    axes = {
        name: {0: "batch", 1: "length"}
        if array.ndim == 2
        else {0: "batch", 2: "rows", 3: "columns"}
        for name, array in feeds.items()
    }
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, inputs, path, dynamo=False, opset_version=17,
            input_names=list(feeds), output_names=["output"], dynamic_axes=axes,
        )  # fmt: skip


def onnx_file(model: PublicModel, folder: Path, seeded: bool) -> Path:
    """A file that is in the folder already is used as it is."""
    path = folder / f"{model.name}{'-seeded' if seeded else ''}.onnx"
    if path.exists():
        return path
    if model.published_file and not seeded:
        hub = importlib.import_module("huggingface_hub")
        return Path(hub.hf_hub_download(model.repository, model.published_file))
    export(model, torch_module(model, seeded), path)
    return path
