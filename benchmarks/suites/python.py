"""A call from Python on a tiny net, from arrays to arrays, beside ONNX Runtime's."""

import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from harness.bench import Bench

# Each is a graph in ONNX's own syntax.
GRAPHS = {
    "Relu of 4 floats": "(float[4] x) => (float[4] y) { y = Relu(x) }",
    "Add and Relu, two inputs": """(float[4] a, float[4] b) => (float[4] y) {
        s = Add(a, b) y = Relu(s) }""",
    "Two layers of width 16": """(float[1,16] x) => (float[1,16] y) <float[16,16] w = {WEIGHTS}> {
        h = MatMul(x, w) r = Relu(h) l = MatMul(r, w) y = Softmax(l) }""",
    "Four inputs and four outputs": """(float[4] a, float[4] b, float[4] c, float[4] d)
        => (float[4] e, float[4] f, float[4] g, float[4] h) {
        e = Add(a, b) f = Mul(b, c) g = Sub(c, d) h = Neg(d) }""",
}
CALLS = 2000


def microseconds(call: Callable[[], object]) -> float:
    return 1e6 * timeit.timeit(call, number=CALLS, timer=time.thread_time) / CALLS


def measure(bench: Bench, graph: str) -> tuple[float, float]:
    import doppio
    import onnx
    import onnxruntime

    rng = np.random.default_rng(0)
    graph = graph.replace("WEIGHTS", ",".join(f"{w:.3f}" for w in rng.normal(0, 0.3, 256)))
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> tiny {graph}')
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = bench.runner.threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    predictor = doppio.Predictor(model.SerializeToString(), threads=bench.runner.threads)
    feeds = {i.name: rng.standard_normal(i.shape, np.float32) for i in session.get_inputs()}
    names = list(predictor.outputs)

    def theirs() -> Any:
        return session.run(names, feeds)

    def ours() -> Any:
        return [tensor.numpy() for tensor in predictor.run(feeds).values()]

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
    rounds = [(microseconds(theirs), microseconds(ours)) for _ in range(4 * bench.rounds)]
    peer, own = map(min, zip(*rounds, strict=True))
    return peer, own


def run(bench: Bench) -> None:
    columns = ("Net", "ONNX Runtime", "Doppio", "Peer / Doppio", "Target", "Met")
    bench.report.table("A call from Python (microseconds)", columns)
    sys.path.insert(0, str(bench.runner.program.parents[1] / "python"))
    for name, graph in GRAPHS.items():
        if bench.wants(name) and not bench.on_gpu:
            with bench.report.attempt(name):
                peer, own = measure(bench, graph)
                bench.report.add(name, peer, own, peer / own, "1.0x", own <= peer)
