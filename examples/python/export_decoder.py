"""Exports a language model of Hugging Face to ONNX, with its cache of keys and values.

pip install torch transformers onnxscript
python export_decoder.py smollm2.onnx

Inputs: input_ids, attention_mask, position_ids, and past.N.key and past.N.value for each layer.
Outputs: logits, and present.N.key and present.N.value.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


class FlatCache(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """ONNX has tensors where transformers has a cache object."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = inputs
        cache = DynamicCache(config=self.model.config)
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(model: Any, path: Path) -> None:
    config = model.config
    parts = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    # The exporter would take a size of 0 or 1, or two equal sizes, for a rule.
    batch, new, past = 2, 4, 5
    cached = (batch, config.num_key_value_heads, past, config.head_dim)
    inputs = {
        "input_ids": (torch.ones(batch, new, dtype=torch.int64), {1: "new"}),
        "attention_mask": (torch.ones(batch, past + new, dtype=torch.int64), {1: "total"}),
        "position_ids": (torch.arange(past, past + new).repeat(batch, 1), {1: "new"}),
    } | {f"past.{part}": (torch.zeros(cached, dtype=model.dtype), {2: "past"}) for part in parts}
    with torch.no_grad():
        torch.onnx.export(
            FlatCache(model).eval(),
            tuple(sample for sample, _ in inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["logits", *(f"present.{part}" for part in parts)],
            dynamic_shapes=(tuple({0: "batch"} | axes for _, axes in inputs.values()),),
            verbose=False,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("path", type=Path, help="the ONNX file to write")
    parser.add_argument("--model", default=REPOSITORY, help="a model like Llama, or its folder")
    arguments = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    export(model, arguments.path)


if __name__ == "__main__":
    main()
