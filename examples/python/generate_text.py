"""Answers a question with SmolLM2-135M-Instruct, a token at a time.

python export_decoder.py smollm2.onnx
python generate_text.py smollm2.onnx "What is a doppio?"
"""

import argparse
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import doppio
import numpy as np
from numpy.typing import NDArray
from transformers import AutoTokenizer, TextStreamer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CANDIDATES = 40

Sampler = Callable[[NDArray[np.float32]], int]


def sampler(temperature: float, seed: int) -> Sampler:
    """Draws among the likeliest tokens. At a temperature of 0 it takes the likeliest."""
    random = np.random.default_rng(seed)

    def sample(logits: NDArray[np.float32]) -> int:
        candidates = np.argpartition(-logits, CANDIDATES)[:CANDIDATES]
        noise = temperature * random.gumbel(size=CANDIDATES)
        return int(candidates[np.argmax(logits[candidates] + noise)])

    return sample


def generate(predictor: doppio.Predictor, prompt: list[int], sample: Sampler) -> Iterator[int]:
    state = predictor.new_state()
    tokens, seen = prompt, 0
    while True:
        total = seen + len(tokens)
        inputs = {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total)[None],
        }
        logits = predictor.run(inputs, state=state)["logits"].numpy()
        tokens, seen = [sample(logits[0, -1])], total
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("path", type=Path, help="the file that export_decoder.py wrote")
    parser.add_argument("question", nargs="?", default="How do I make an espresso?")
    parser.add_argument("--tokenizer", default=REPOSITORY, help="a model's name, or its folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": arguments.question}],
        add_generation_prompt=True,
        return_dict=True,
    )["input_ids"]
    predictor = doppio.Predictor(
        arguments.path, state={"present.*": "past.*"}, device=arguments.device
    )
    tokens = generate(predictor, prompt, sampler(arguments.temperature, arguments.seed))

    printer = TextStreamer(tokenizer)  # A character may take several tokens.
    for token in itertools.islice(tokens, arguments.tokens):
        if token == tokenizer.eos_token_id:
            break
        printer.put(np.array([token]))
    printer.end()


if __name__ == "__main__":
    main()
