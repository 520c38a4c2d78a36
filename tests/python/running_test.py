"""Workspaces, Runners, Predictors, plug-ins and quantization."""

import os
import subprocess
from pathlib import Path

import doppio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def net():
    net = doppio.Net()
    net.output(net.Relu(net.Add("a", "b", outputs="sum"), outputs="y"))
    return net


def test_a_workspace_is_a_mapping():
    workspace = doppio.Workspace({"a/b": 1}, c=[2.0])
    child = workspace.child()
    child["c"] = 5
    assert (list(child), len(child), int(child["c"])) == (["a/b", "c"], 2, 5)
    assert repr(workspace) == "<doppio.Workspace {a/b: int64[], c: float32[1]}>"
    child.clear()
    assert_array_equal(child["c"], [2])
    del workspace["c"]
    assert child.get("c") is None and 5 not in child
    with pytest.raises(KeyError, match=r'^there is no blob named "a/c" \(did you mean "a/b"'):
        workspace["a/c"]
    with pytest.raises(TypeError, match="must be a str"):
        workspace[1] = 1


def test_a_runner_keeps_what_is_asked_for(net, device):
    workspace = doppio.Workspace(a=[1, -5], b=2)
    doppio.Runner(net, device=device).run(workspace)
    first = workspace["y"]
    with pytest.raises(doppio.Error, match="was not kept"):
        workspace["sum"]
    workspace["b"] = 10
    doppio.Runner(net, device=device, outputs="sum").run(workspace)
    assert_array_equal(workspace["sum"], [11, 5])
    assert_array_equal(first, [3, 0])


def test_a_runner_explains_draws_and_profiles(net):
    workspace = doppio.Workspace(a=np.ones((2, 3)), b=np.ones(3))
    runner = doppio.Runner(net)
    assert runner.check(workspace) and "y" not in workspace
    assert "Add+Relu" in runner.explain(workspace)
    assert "float64[2,3]" in runner.dot(workspace)
    assert [step[:3] for step in runner.profile(workspace)] == [("Add+Relu", [0, 1], "cpu")]
    assert len(doppio.Runner(net, optimize=False).profile(workspace)) == 2


def test_a_seed_decides_an_init_net():
    init_net = doppio.Net()
    init_net.GaussianFill(shape=[4], outputs="w")

    def draw(seed):
        workspace = doppio.Workspace()
        workspace.initialize(init_net, seed=seed)
        return workspace["w"].numpy().tolist()

    assert draw(1) == draw(1) != draw(2)


def test_a_predictor_keeps_the_weights_that_it_was_given(net):
    grow = doppio.Net()
    grow.Add("b", "b", outputs="b")
    workspace, runner = doppio.Workspace(b=1), doppio.Runner(grow)
    runner.run(workspace)
    predictor = doppio.Predictor(net, workspace)
    for _ in range(3):
        runner.run(workspace)
    assert int(predictor(a=0)["y"]) == 2
    assert int(predictor(a=0, b=7)["y"]) == 7


@pytest.mark.parametrize("text", ['op { type: "Reluu" }', "op {", r'op { type: "\377" }'])
def test_an_error_has_net_runners_message(tmp_path, text):
    file = tmp_path / "net.pbtxt"
    file.write_text(text)
    command = [Path(os.environ["BUILD"], "bin/net_runner"), f"--net={file}"]
    printed = subprocess.run(command, capture_output=True, errors="replace").stderr
    with pytest.raises(doppio.Error) as caught:
        doppio.Predictor(file)
    assert str(file) in str(caught.value) and str(caught.value) in printed


def test_a_predictor_works_after_a_fault(device):
    net = doppio.Net()
    net.Div("a", "b", outputs="y")
    divide = doppio.Predictor(net, device=device)
    with pytest.raises(doppio.Error, match=r"operator 0, Div.*zero"):
        divide(a=1, b=0)
    assert int(divide(a=7, b=2)["y"]) == 3


def test_wrong_options_are_named(net):
    with pytest.raises(TypeError, match="no option 'thread'; there are device"):
        doppio.Predictor(net, thread=1)
    with pytest.raises(doppio.Error, match="no precision 'half'"):
        doppio.Runner(net, precision="half")
    with pytest.raises(doppio.Error, match="cannot run on -1 threads"):
        doppio.Runner(net, threads=-1)


def test_a_warning_is_pythons_and_points_at_the_caller(tmp_path):
    plan = tmp_path / "plan.pbtxt"
    plan.write_text('network { name: "n" } execution_step { network: "n" concurrent_substeps: 1 }')
    with pytest.warns(UserWarning, match="only substeps run concurrently") as caught:
        doppio.Plan.load(plan).run(doppio.Workspace())
    assert caught[0].filename == __file__


def test_a_plugin_adds_methods(device):
    doppio.load_plugin(os.environ["PLUGIN"])
    net = doppio.Net()
    loss = net.Huber("a", "b", delta=2)
    assert_array_equal(doppio.Predictor(net, device=device)(a=[1.0, 5.0], b=0.0)[loss], [0.5, 8])
    assert "Where the two parts meet." in net.Huber.__doc__
    with pytest.raises(doppio.Error, match=r"plug-in nowhere\.so: no such file"):
        doppio.load_plugin("nowhere.so")


def test_quantization():
    rng = np.random.default_rng(0)
    net = doppio.Net()
    net.output(net.FC(net.Relu(net.FC(net.input("x"), "w", "b")), "w", "b", outputs="y"))
    weights = {"w": rng.normal(size=(32, 32)).astype("f"), "b": np.zeros(32, "f")}
    batches = [{"x": rng.normal(size=(64, 32)).astype("f")} for _ in range(3)]
    model, errors, in_float = doppio.quantize(net, weights, batches=batches, observer="minmax")
    assert [op.type for op in model.net.operators].count("FC") == 0 and not in_float
    assert 0 < errors["y"] < 0.05
    exact = doppio.Predictor(net, weights).run(batches[0])["y"].numpy()
    assert_allclose(doppio.Predictor(model).run(batches[0])["y"], exact, atol=0.03 * exact.max())
    assert 2 in doppio.quantize(net, weights, batches=iter(batches), exclude="y").float_operators
    with pytest.raises(doppio.Error):
        doppio.quantize(net, weights, batches=[])


def test_states_share_a_predictor(device):
    net = doppio.Net()
    net.output(net.Add(net.input("total"), net.input("x"), outputs="new_total"))
    net.output(net.Negative("new_total", outputs="y"))
    predictor = doppio.Predictor(net, {"total": 0.0}, state={"new_*": "*"}, device=device)
    assert predictor.outputs == ("y",)
    first = predictor.new_state()
    predictor.run({"x": 1.0}, state=first)
    second = first.copy()
    assert [float(predictor.run({"x": 2.0}, state=first)["y"]) for _ in range(3)] == [-3, -5, -7]
    assert float(second["total"]) == 1
    first.reset()
    assert float(predictor.run({"x": 2.0}, state=first)["y"]) == -2
