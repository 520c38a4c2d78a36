"""Writes scikit-learn's digits as train.npz and test.npz, or scores a model's answers."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

TRAINING_IMAGES = 1400


def write() -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = (digits.images[order, None] / 16).astype(np.float32)
    labels = digits.target[order].astype(np.int32)
    np.savez("train.npz", data=images[:TRAINING_IMAGES], label=labels[:TRAINING_IMAGES])
    np.savez("test.npz", data=images[TRAINING_IMAGES:], label=labels[TRAINING_IMAGES:])
    np.save("images.npy", images[TRAINING_IMAGES:])


def score(logits: Path) -> None:
    right = np.load(logits).argmax(axis=1) == np.load("test.npz")["label"]
    print(f"{right.sum()} of {len(right)} held-out digits are right: {right.mean():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--score", type=Path, metavar="LOGITS.npy")
    logits = parser.parse_args().score
    if logits:
        score(logits)
    else:
        write()


if __name__ == "__main__":
    main()
