"""ONNX files of models whose shapes change from call to call. A file that is there is kept."""

import importlib
import runpy
import warnings
from pathlib import Path

import torch

from harness import exported

EXPORT_DECODER = Path(__file__).resolve().parents[2] / "examples/python/export_decoder.py"
SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
# In float16, the exporter gives the default attention inputs of two dtypes.
BERT = exported.PublicModel(
    "BERT", "", "BertModel", {"attn_implementation": "eager"}, exported.sentence_pair_feeds, ()
)
LSTM_FEATURES = 80


def smollm2(folder: Path, seeded: bool) -> Path:
    path = folder / f"SmolLM2{'-seeded' if seeded else ''}.onnx"
    if not path.exists():
        example = runpy.run_path(str(EXPORT_DECODER))
        llama = importlib.import_module("transformers").LlamaForCausalLM
        torch.manual_seed(0)
        if seeded:
            model = llama(llama.config_class(**SMOLLM2))
        else:
            model = llama.from_pretrained(example["REPOSITORY"], dtype=torch.float32)
        example["export"](model, path)
    return path


def half_bert(folder: Path) -> Path:
    path = folder / "BERT-float16-seeded.onnx"
    if not path.exists():
        exported.export(BERT, exported.torch_module(BERT, seeded=True).half(), path)
    return path


def bidirectional_lstm(folder: Path) -> Path:
    """Two layers of 256. Its input `x` is [steps, 1, LSTM_FEATURES]."""
    path = folder / "LSTM-seeded.onnx"
    if not path.exists():
        torch.manual_seed(0)
        module = torch.nn.LSTM(LSTM_FEATURES, 256, 2, bidirectional=True)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module, (torch.zeros(9, 1, LSTM_FEATURES),), path, dynamo=False,
                input_names=["x"], dynamic_axes={"x": {0: "steps"}},
            )  # fmt: skip
    return path
