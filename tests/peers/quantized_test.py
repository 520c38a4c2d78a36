"""Whole models, as ONNX Runtime's quantizers and Doppio's own write them."""

import numpy as np
import onnx
import pytest
from graphs import model, node, real, whole
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

IMAGE = {"x": real(2, 3, 12, 12)}
CONVOLUTIONAL = model(
    [
        node("Conv", "x w1 b1", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "c w2", "d", pads=[1] * 4, group=16),
        node("Add", "c d", "e"),
        node("Flatten", "e", "f"),
        node("Gemm", "f w3 b3", transB=1),
    ],
    IMAGE,
    {"w1": real(16, 3, 3, 3), "b1": real(16), "w2": real(16, 1, 3, 3)}
    | {"w3": real(10, 576), "b3": real(10)},
)

TOKENS = {"ids": whole(np.int64, 2, 7, limit=50)}
TIED = model(
    [
        node("Gather", "table ids", "a"),
        node("MatMul", "a w", "b"),
        node("Tanh", "b", "c"),
        node("Transpose", "table", "head"),
        node("MatMul", "c head"),
    ],
    TOKENS,
    {"table": real(50, 64), "w": real(64, 64) / 8},
)
MODELS = [(CONVOLUTIONAL, IMAGE), (TIED, TOKENS)]


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


def typed(plain):
    return onnx.shape_inference.infer_shapes(plain)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize(("plain", "feeds"), MODELS)
def test_static_models_run_on_integers(commands, tmp_path, plain, feeds, activations, form):
    file = tmp_path / "quantized.onnx"
    options = {"activation_type": activations, "per_channel": True, "reduce_range": True}
    quantization.quantize_static(typed(plain), file, OneBatch(feeds), form, **options)
    commands.agrees(onnx.load(file), feeds, tolerance=0.02)
    steps = commands.call("net_runner", "--net=model.onnx", "--input_file=in.npz", "--explain")
    assert "QuantizedMatMul" in steps
    assert ": Conv" not in steps


@pytest.mark.parametrize(("plain", "feeds"), MODELS)
def test_dynamic_models_keep_a_tied_table_narrow(commands, tmp_path, plain, feeds):
    file = tmp_path / "quantized.onnx"
    quantization.quantize_dynamic(typed(plain), file, weight_type=QuantType.QUInt8)
    commands.agrees(onnx.load(file), feeds, tolerance=0.02)
    steps = commands.call("net_runner", "--net=model.onnx", "--input_file=in.npz", "--explain")
    assert "float32[64,50]" not in steps


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("block", [0, 16])
def test_a_dequantized_table_is_gathered_and_multiplied(commands, axis, block):
    shape = [50, 64]
    shape[axis] = -(-shape[axis] // (block or 1))
    sizes = shape if block else [shape[axis]]
    weights = {"q": whole(np.int8, 50, 64), "s": real(*sizes) / 99, "z": whole(np.int8, *sizes)}
    nodes = [node("DequantizeLinear", "q s z", "table", axis=axis, block_size=block)]
    commands.agrees(
        model([*nodes, *TIED.graph.node], TOKENS, weights | {"w": real(64, 64)}), TOKENS
    )


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [(["--calibration=in.npz"], 0.05), (["--scheme=dynamic"], 0.03), (["--scheme=4bit"], 0.15)],
)
@pytest.mark.parametrize(("plain", "feeds"), MODELS)
def test_quantize_covers_every_product(commands, plain, feeds, flags, tolerance):
    net, inputs = commands.save(plain, feeds)
    report = commands.call("quantize", net, *flags, "--output_net=q.pb", "--output_init_net=w.pb")
    left = report.partition("Left as they were")[2]
    assert "MatMul" not in left
    assert "FC" not in left
    exact = commands.run(net, inputs)["y"]
    near = commands.run("--net=q.pb", "--init_net=w.pb", inputs)["y"]
    assert 0 < np.linalg.norm(near - exact) < tolerance * np.linalg.norm(exact)
