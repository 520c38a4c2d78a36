"""Trains a small residual classifier on scikit-learn's digits. It needs real Caffe2.

Writes init_net.pb, predict_net.pb, calibration/*.npz and test.npz into the given folder.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from caffe2.python import brew, model_helper, optimizer, workspace
from caffe2.python.predictor import mobile_exporter
from numpy.typing import NDArray
from sklearn.datasets import load_digits

CHANNELS = 16
TRAINING_IMAGES = 1200
BATCH = 50
EPOCHS = 8
CALIBRATION_BATCHES = 8


def build(is_test: bool) -> model_helper.ModelHelper:
    model = model_helper.ModelHelper("digits", init_params=not is_test)

    def conv(source: str, name: str, inputs: int) -> str:
        brew.conv(model, source, name, inputs, CHANNELS, kernel=3, pad=1, no_bias=True)
        return str(brew.spatial_bn(model, name, f"{name}_bn", CHANNELS, is_test=is_test))

    stem = conv("data", "conv1", 1)
    model.net.Relu(stem, stem)
    inner = conv(stem, "conv2", CHANNELS)
    model.net.Relu(inner, inner)
    model.net.Add([conv(inner, "conv3", CHANNELS), stem], "sum")
    model.net.Relu("sum", "sum")
    model.net.MaxPool("sum", "pool", kernel=2, stride=2)
    brew.fc(model, "pool", "logits", CHANNELS * 4 * 4, 10)
    model.net.Softmax("logits", "probabilities")
    return model


def train(images: NDArray[Any], labels: NDArray[Any]) -> None:
    model = build(is_test=False)
    losses = model.net.LabelCrossEntropy(["probabilities", "label"], "losses")
    model.AddGradientOperators([model.net.AveragedLoss(losses, "loss")])
    optimizer.build_sgd(model, 0.02, momentum=0.9)
    model.param_init_net.Proto().device_option.random_seed = 1
    workspace.RunNetOnce(model.param_init_net)
    for _ in range(EPOCHS):
        for first in range(0, len(images), BATCH):
            workspace.FeedBlob("data", images[first : first + BATCH])
            workspace.FeedBlob("label", labels[first : first + BATCH])
            workspace.RunNetOnce(model.net)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    (folder / "calibration").mkdir(parents=True, exist_ok=True)

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = (digits.images[order, None] / 16).astype(np.float32)
    labels = digits.target[order].astype(np.int32)
    train(images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])

    net = build(is_test=True).net
    net.Proto().external_output.append("probabilities")
    weights = [name for name in net.Proto().external_input if name != "data"]
    init_net, predict_net = mobile_exporter.Export(workspace, net, weights)
    (folder / "init_net.pb").write_bytes(init_net.SerializeToString())
    (folder / "predict_net.pb").write_bytes(predict_net.SerializeToString())
    for i in range(CALIBRATION_BATCHES):
        np.savez(folder / f"calibration/{i}.npz", data=images[i * BATCH : (i + 1) * BATCH])
    np.savez(folder / "test.npz", data=images[TRAINING_IMAGES:], label=labels[TRAINING_IMAGES:])


if __name__ == "__main__":
    main()
