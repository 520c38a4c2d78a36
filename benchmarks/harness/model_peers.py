"""A model of architectures.py, for ONNX Runtime and for PyTorch."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from harness.architectures import IMAGE, INPUT, Layer, Model


def save_onnx(model: Model, batch: int, path: Path) -> None:
    onnx = importlib.import_module("onnx")  # The GPU's rows do without it.
    make = onnx.helper
    nodes = []
    for layer in model.layers:
        kind = {"SpatialBN": "BatchNormalization", "Sum": "Add"}.get(layer.kind, layer.kind)
        inputs, window = list(layer.inputs), layer.window
        attributes: dict[str, Any] = {"axis": 1} if kind == "Concat" else {}
        if window:
            attributes["kernel_shape"] = [window["kernel"]] * 2
            attributes["strides"] = [window["stride"]] * 2
            attributes["pads"] = [window["pad"]] * 4
        elif kind == "AveragePool":
            kind = "GlobalAveragePool"
        elif kind == "FC":
            nodes.append(make.make_node("Flatten", inputs[:1], ["flat"]))
            kind, inputs[0], attributes = "Gemm", "flat", {"transB": 1}
        nodes.append(make.make_node(kind, inputs, [layer.output], **attributes))
    graph = make.make_graph(
        nodes,
        "model",
        [make.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, (batch, *IMAGE))],
        [make.make_tensor_value_info(model.output, onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(array, name) for name, array in model.weights.items()],
    )
    onnx.save(make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 17)]), path)


def onnx_runtime_session(path: Path, threads: int) -> Any:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def apply(layer: Layer, x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
    kernel, stride, pad = (layer.window.get(name, 0) for name in ("kernel", "stride", "pad"))
    functions: dict[str, Callable[[], torch.Tensor]] = {
        "Conv": lambda: functional.conv2d(x, *others, stride=stride, padding=pad),
        "SpatialBN": lambda: functional.batch_norm(x, others[2], others[3], others[0], others[1]),
        "Relu": x.relu,
        "Sum": lambda: x + others[0],
        "Concat": lambda: torch.cat((x, *others), 1),
        "MaxPool": lambda: functional.max_pool2d(x, kernel, stride, pad),
        "AveragePool": lambda: (
            functional.avg_pool2d(x, kernel, stride, pad) if kernel else x.mean((2, 3), True)
        ),
        "FC": lambda: functional.linear(x.flatten(1), *others),
    }
    return functions[layer.kind]()


def on_gpu(array: Any) -> torch.Tensor:
    tensor = torch.from_numpy(array).cuda()
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def torch_function(model: Model) -> Callable[[torch.Tensor], torch.Tensor]:
    weights = {name: on_gpu(array) for name, array in model.weights.items()}

    def forward(images: torch.Tensor) -> torch.Tensor:
        blobs = {INPUT: images, **weights}
        for layer in model.layers:
            blobs[layer.output] = apply(layer, *(blobs[name] for name in layer.inputs))
        return blobs[model.output]

    return forward


def as_cuda_graph(call: Callable[[], Any]) -> Callable[[], None]:
    for _ in range(3):  # cuDNN chooses its algorithms outside the capture.
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    replay: Callable[[], None] = graph.replay
    return replay
