"""Embeds sentences with all-MiniLM-L6-v2, and ranks them by their likeness to a query.

pip install huggingface_hub 'tokenizers<1'
python rank_sentences.py "How do I brew coffee?" [SENTENCE...]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import doppio
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
SENTENCES = (
    "The train to Lyon leaves at noon.",
    "Grind the beans finely and pull a shot for half a minute.",
    "A graph compiler fuses neighbouring operators.",
    "Green tea turns bitter in boiling water.",
    "The cat slept on the windowsill all afternoon.",
)


class Embedder:
    def __init__(self, folder: Path | None, device: str) -> None:
        def find(name: str) -> str:
            return str(folder / name if folder else hf_hub_download(REPOSITORY, name))

        self._tokenizer = Tokenizer.from_file(find("tokenizer.json"))
        self._tokenizer.enable_padding()
        self._tokenizer.enable_truncation(MOST_TOKENS)

        # The file gives a vector for each token. More operators add up those that are not padding.
        model = doppio.load(find("onnx/model.onnx"))
        net = model.net
        mask = net.ExpandDims(net.Cast("attention_mask", to=np.float32), dims=[2])
        total = net.ReduceSum(net.Mul("last_hidden_state", mask), axes=[1], keepdims=False)
        net.Normalize(total, outputs="embedding")
        self._predictor = doppio.Predictor(model, outputs="embedding", device=device)

    def __call__(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        """A row of length 1 for each sentence."""
        tokens = self._tokenizer.encode_batch(list(sentences))
        outputs = self._predictor(
            input_ids=[sentence.ids for sentence in tokens],
            attention_mask=[sentence.attention_mask for sentence in tokens],
            token_type_ids=[sentence.type_ids for sentence in tokens],
        )
        return outputs["embedding"].numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("query", nargs="?", default="How do I make an espresso?")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--model", type=Path, help=f"a folder that holds a copy of {REPOSITORY}")
    arguments = parser.parse_args()

    embeddings = Embedder(arguments.model, arguments.device)(
        [arguments.query, *arguments.sentences]
    )
    likeness = embeddings[1:] @ embeddings[0]
    for index in np.argsort(-likeness):
        print(f"{likeness[index]:6.3f}  {arguments.sentences[index]}")


if __name__ == "__main__":
    main()
