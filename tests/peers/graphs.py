"""Small ONNX models, and seeded arrays for them."""

import numpy as np
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)
OPSETS = {"": 23, "com.microsoft": 1, "ai.onnx.ml": 3}


def real(*shape, dtype="f4"):
    return RANDOM.standard_normal(shape).astype(dtype)


def whole(dtype, *shape, limit=None):
    low, high = (0, limit) if limit else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    return RANDOM.integers(low, high, shape).astype(dtype)


def node(kind, inputs, outputs="y", **attributes):
    """The names have spaces between them, and "_" is one that is left out."""
    domain, _, name = kind.replace("ms.", "com.microsoft.").rpartition(".")
    given, made = ([n.strip("_") for n in names.split()] for names in (inputs, outputs))
    return helper.make_node(name, given, made, domain=domain, **attributes)


def model(nodes, feeds, weights=None, outputs=None):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(n) for n in outputs or nodes[-1].output if n]
    stored = [numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items()]
    opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
    graph = helper.make_graph(nodes, "test", inputs, results, stored)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def single(kind, inputs, outputs="y", fed=1, **attributes):
    """A model of one node and its feeds, which are the first `fed` of the arrays."""
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = " ".join("_" if x is None else f"x{i}" for i, x in enumerate(inputs))
    feeds = dict(list(arrays.items())[:fed])
    weights = dict(list(arrays.items())[fed:])
    return model([node(kind, names, outputs, **attributes)], feeds, weights), feeds
