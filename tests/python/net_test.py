"""Building, saving, loading and showing nets."""

import ast
import copy
import inspect
import pickle
import pydoc
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import doppio
import numpy as np
import pytest
from numpy.testing import assert_array_equal


def add_relu():
    net = doppio.Net("add_relu")
    net.output(net.Relu(net.Add(net.input("a"), net.input("b")), outputs="y"))
    return net


@pytest.mark.parametrize("name", ["net.pbtxt", "net.pb"])
def test_a_saved_net_loads_and_runs(tmp_path, name):
    init_net = doppio.Net()
    init_net.GivenTensorFill(shape=[2], values=[1, 2.5], outputs="b")
    init_net.save(tmp_path / f"init_{name}")
    add_relu().save(tmp_path / name)
    predictor = doppio.Predictor(tmp_path / name, str(tmp_path / f"init_{name}"))
    assert (predictor.inputs, predictor.outputs) == (("a",), ("y",))
    assert_array_equal(predictor(a=[-3.0, 1.0])["y"], [0, 3.5])


def message(**fields):
    """A short protobuf message. A field is named by an underscore and its number."""
    encoded = b""
    for name, value in fields.items():
        number = int(name.strip("_")) << 3
        is_int = isinstance(value, int)
        encoded += bytes([number, value]) if is_int else bytes([number | 2, len(value)]) + value
    return encoded


def scaling_model():
    """y = x * [2, 3], in ONNX."""
    floats = message(_1=message(_1=1))
    graph = message(
        _1=message(_1=b"x", _1_=b"w", _2=b"y", _4=b"Mul"),
        _5=message(_1=2, _2=1, _8=b"w", _9=np.float32([2, 3]).tobytes()),
        _11=message(_1=b"x", _2=floats),
        _12=message(_1=b"y", _2=floats),
    )
    return message(_1=8, _7=graph, _8=message(_2=17))


def test_an_onnx_model_loads_from_a_file_or_from_bytes(tmp_path, device):
    data = scaling_model()
    (tmp_path / "model.onnx").write_bytes(data)
    net, init_net = doppio.load(tmp_path / "model.onnx")
    for source in ([data], [tmp_path / "model.onnx"], [net, init_net]):
        predictor = doppio.Predictor(*source, device=device)
        assert predictor.inputs == ("x",)
        assert_array_equal(predictor(x=[1.0, 10.0])["y"], [2, 30])
    assert_array_equal(doppio.Predictor(data, {"w": [0.0, 1.0]})(x=[1.0, 10.0])["y"], [0, 10])


def test_a_net_is_plain_data():
    net = add_relu()
    assert 'type: "Relu"' in str(net)
    for same in (doppio.Net.parse(str(net)), pickle.loads(pickle.dumps(net)), copy.copy(net)):
        assert str(same) == str(net)
        same.Abs("y")
        assert [op.type for op in net.operators] == ["Add", "Relu"]
    head = doppio.Net("head", net.operators[:1])
    assert_array_equal(doppio.Predictor(head)(a=1, b=-2)[head.operators[0].outputs[0]], -1)


def test_outputs_are_named_or_counted():
    net = doppio.Net()
    values, indices = net.TopK("x", k=1, outputs=2)
    left, right = net.Split("x", axis=0, outputs=["left", "right"])
    result = doppio.Predictor(net)(x=[1.0, 9.0])
    assert list(result) == [values, indices, "left", "right"]
    assert [float(result[name]) for name in (values, indices, left, right)] == [9, 1, 1, 9]


def test_a_made_up_name_is_new():
    number = int(doppio.Net().Relu("x").removeprefix("relu_"))
    taken = [f"relu_{number + 1}", f"relu_{number + 2}"]
    net = doppio.Net.parse(f'op {{ type: "Abs" input: "x" output: "{taken[0]}" }}')
    assert net.Relu(taken[1]) not in taken


@pytest.mark.parametrize(
    ("operator_type", "given", "kept"),
    [
        ("LeakyRelu", {"alpha": 2}, {"alpha": 2.0}),
        ("LeakyRelu", {"alpha": np.float64(0.5)}, {"alpha": 0.5}),
        ("LeakyRelu", {"alpha": None}, {}),
        ("Triu", {"k": np.int32(-1)}, {"k": -1}),
        ("ReduceSum", {"axes": range(2), "keepdims": False}, {"axes": [0, 1], "keepdims": 0}),
        ("ReduceSum", {"axes": ()}, {"axes": []}),
        ("Cast", {"to": np.float16}, {"to": "float16"}),
        ("Cast", {"to": np.dtype("int8")}, {"to": "int8"}),
        ("GivenTensorFill", {"values": np.eye(2) / 2}, {"values": np.float32([0.5, 0, 0, 0.5])}),
        ("GivenTensorFill", {"values": [2**60 + 1]}, {"values": [2**60 + 1]}),
        ("Relu", {"name_": b"\xff", "words": ["é"]}, {"name": "\udcff", "words": ["é"]}),
    ],
)
def test_arguments_take_the_kinds_of_the_schema(operator_type, given, kept):
    net = doppio.Net()
    net.op(operator_type, "x", **given)
    assert repr(doppio.Net.parse(str(net)).operators[0].arguments) == repr(kept)


def test_nets_are_arguments(device):
    cond, body, net = doppio.Net(), doppio.Net(), doppio.Net()
    cond.LT("x", "limit", outputs="go")
    body.Add("x", "x", outputs="x")
    net.While("go", cond_net=cond, loop_net=body, outputs=[])
    net.output("x")
    assert int(doppio.Predictor(net, device=device)(x=1, limit=100)["x"]) == 128
    assert str(net.operators[0].arguments["loop_net"]) == str(body)


def test_mistakes_in_building_say_what_is_wrong():
    net = doppio.Net()
    with pytest.raises(AttributeError, match='did you mean "Relu"'):
        net.Reluu("x")
    with pytest.raises(TypeError, match="name of a blob, not a float"):
        net.Mul("x", 2.0)
    with pytest.raises(doppio.Error, match=r"the argument `k` of Triu: .* 64 bits"):
        net.Triu("x", k=2**63)
    with pytest.raises(doppio.Error, match="tpu"):
        net.Relu("x", device="tpu")
    assert not net.operators
    net.Triu("x", k=1.5)
    with pytest.raises(doppio.Error, match="write it as `i:`"):
        doppio.Runner(net)


def test_help_and_stubs_come_from_the_schemas():
    net = doppio.Net()
    text = pydoc.render_doc(net.LeakyRelu, renderer=pydoc.plaintext)
    assert "LeakyRelu(X: str, /, *, alpha: float = 0.01," in text
    assert "- Argument `alpha`" in text
    assert "Triu" in dir(net)

    stubs = ast.parse((Path(doppio.__file__).parent / "_schemas.pyi").read_text())
    methods = {method.name: method for method in stubs.body[-1].body}
    assert len(methods) > 100
    for name, method in methods.items():
        keywords = inspect.signature(getattr(net, name)).parameters.values()
        expected = [p.name for p in keywords if p.kind == p.KEYWORD_ONLY]
        assert [arg.arg for arg in method.args.kwonlyargs] == expected
        assert ast.get_docstring(method).split("\n")[0] in doppio.describe(name)


@pytest.mark.skipif(not shutil.which("dot"), reason="there is no Graphviz")
def test_a_net_draws_itself():
    net = add_relu()
    net.Abs('<b>"&')
    drawing = ElementTree.fromstring(net._repr_mimebundle_()["image/svg+xml"])
    assert {"Add", "Relu", "a", '<b>"&'} <= set(drawing.itertext())


def test_a_net_that_cannot_be_drawn_is_a_table(monkeypatch):
    net = add_relu()
    net.Abs("<b>")
    monkeypatch.setenv("PATH", "")
    table = net._repr_mimebundle_()["text/html"]
    assert "<td>Relu</td>" in table and "&lt;b&gt;" in table and "install Graphviz" in table
    unknown = doppio.Net.parse('op { type: "Foo" }')
    assert "unknown operator" in unknown._repr_mimebundle_()["text/html"]
    large = doppio.Net("large", net.operators * 400)
    assert "and 1000 more" in large._repr_mimebundle_()["text/html"]


def test_the_code_of_the_guide_runs(tmp_path, monkeypatch):
    guide = Path(__file__).parents[2] / "docs/python.md"
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(scaling_model())
    names = {}
    for code in re.findall(r"^```python\n(.*?)^```", guide.read_text(), re.M | re.S):
        exec(code, names)
    assert_array_equal(names["y"], [[2, 6]])
    assert_array_equal(names["workspace"]["y"], [5, 3])
    (logits,) = names["served"](x=np.eye(4, dtype=np.float32)).values()
    assert_array_equal(logits.numpy().argmax(1), [0, 1, 1, 0])
