"""Training, from the gradients to the model that serves."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import doppio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
X = RNG.normal(size=(256, 2)).astype(np.float32)
LABEL = (X[:, 0] * X[:, 1] > 0).astype(np.int32)


def classifier(method="adam", rows=None, **settings):
    init_net, net = doppio.Net("init"), doppio.Net("train")
    if rows:
        reader = init_net.CreateDB(db=rows, db_type="minidb", outputs="reader")
        net.TensorProtosDBInput(reader, batch_size=48, outputs=["x", "label"])
    weights = [
        init_net.XavierFill(shape=shape, outputs=name)
        for name, shape in {"w1": [16, 2], "b1": [16], "w2": [2, 16], "b2": [2]}.items()
    ]
    net.FC(net.Relu(net.FC("x", *weights[:2])), *weights[2:], outputs="logits")
    net.SoftmaxWithLoss("logits", "label", outputs=["softmax", "loss"])
    net.output("loss")
    gradients = doppio.add_gradients(net, "loss", parameters=weights)
    doppio.add_optimizer(init_net, net, gradients, method, learning_rate=0.05, **settings)
    return init_net, net


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("adam", {"beta1": 0.8, "schedule": {"policy": "step", "stepsize": 100, "gamma": 1}}),
        ("sgd", {"momentum": 0.9, "nesterov": True, "weight_decay": 1e-5}),
    ],
)
def test_a_classifier_learns(device, method, settings):
    init_net, net = classifier(method, **settings)
    workspace = doppio.Workspace(x=X, label=LABEL)
    workspace.initialize(init_net, device=device)
    first = workspace["w1"]
    untrained = first.numpy().copy()
    runner = doppio.Runner(net, device=device)
    for _ in range(300):
        runner.run(workspace)
    assert float(workspace["loss"]) < 0.1
    assert_array_equal(first, untrained)


def test_a_traced_operator_has_a_gradient(device):
    @doppio.pointwise
    def Wave(x, a, *, k=2.0):
        return np.where(x > 0, a * np.sin(2 * k * x), x**2)

    net = doppio.Net()
    gradients = doppio.add_gradients(net, net.Wave("x", "a", k=1.5))
    x, a = np.array([-1.5, 0.3, 2]), np.array(0.5)
    found = doppio.Predictor(net, outputs=gradients.values(), device=device)(x=x, a=a)
    assert_allclose(found[gradients["x"]], np.where(x > 0, 3 * a * np.cos(3 * x), 2 * x))
    assert_allclose(found[gradients["a"]], np.sin(3 * x[1:]).sum())


def test_a_sparse_gradient_updates_its_rows_and_not_the_callers_array(device):
    init_net, net = doppio.Net(), doppio.Net()
    gradients = doppio.add_gradients(net, net.Gather("table", "rows"), parameters="table")
    assert isinstance(gradients["table"], doppio.SparseGradient)
    doppio.add_optimizer(init_net, net, gradients, learning_rate=1)
    table = np.zeros((3, 1), np.float32)
    workspace = doppio.Workspace(table=table, rows=[2, 0, 2])
    workspace.initialize(init_net)
    doppio.Runner(net, device=device).run(workspace)
    assert_array_equal(workspace["table"], [[-1], [0], [-2]])
    assert not table.any()


def test_an_error_changes_no_net():
    init_net, net = classifier()
    before = str(init_net), str(net)
    with pytest.raises(doppio.Error, match="nothing"):
        doppio.add_gradients(net, "nothing")
    with pytest.raises(doppio.Error, match="newton"):
        doppio.add_optimizer(init_net, net, {"w1": "w1_grad"}, "newton")
    assert (str(init_net), str(net)) == before


@pytest.fixture
def nets(tmp_path):
    doppio.save_rows([X, LABEL], tmp_path / "rows.db")
    init_net, net = classifier(rows=tmp_path / "rows.db")
    net.Checkpoint("optimizer_iteration", "w1", db=tmp_path / "%d.db", every=10**9)
    return init_net, net


def test_a_saved_plan_trains_and_its_model_serves(nets, tmp_path, device):
    init_net, net = nets
    epochs = doppio.Step(doppio.Step(net, num_iter=100), num_iter=3, name="epochs")
    doppio.Plan(init_net, epochs).save(tmp_path / "plan.pbtxt")
    plan, workspace, seen = doppio.Plan.load(tmp_path / "plan.pbtxt"), doppio.Workspace(), []
    assert "epochs" in plan.explain(workspace)
    plan.run(workspace, progress=seen.append, watch="loss", device=device)
    assert int(workspace["optimizer_iteration"]) == 300
    assert float(seen[-1].blobs["loss"]) == float(workspace["loss"])
    assert "reader" not in dict(workspace)
    model = doppio.export(net, workspace, inputs="x", outputs="logits")
    logits = doppio.Predictor(model, device=device)(x=X)["logits"].numpy()
    assert np.mean(logits.argmax(1) == LABEL) > 0.95


def test_ctrl_c_writes_a_checkpoint_from_which_the_plan_resumes_exactly(nets, tmp_path):
    init_net, net = nets

    def interrupt(progress):
        if "loss" in progress.blobs:
            os.kill(os.getpid(), signal.SIGINT)

    def train(iterations, **control):
        workspace = doppio.Workspace()
        plan = doppio.Plan(init_net, doppio.Step(net, num_iter=iterations))
        return workspace, plan.run(workspace, watch="loss", threads=1, **control)

    with pytest.raises(KeyboardInterrupt):
        train(10**8, progress=interrupt)
    (file,) = tmp_path.glob("[1-9]*.db")
    saved = doppio.Workspace()
    saved.load(file)
    total = int(saved["optimizer_iteration"]) + 20
    resumed, result = train(total, resume=True)
    assert result.resumed_from == file
    with pytest.raises(doppio.Error, match="from an earlier run"):
        train(total)
    unbroken, _ = train(total, overwrite=True)
    assert_array_equal(resumed["w1"], unbroken["w1"])


def test_the_fields_of_steps():
    count, test = doppio.Net(), doppio.Net()
    count.Add("n", "one", outputs="n")
    test.output(test.LT("n", "limit"))
    workspace = doppio.Workspace(n=0, one=1, limit=10)
    until = doppio.Step(count, criteria_network=test)
    doppio.Plan(until, doppio.Step(count, num_concurrent_instances=3), count).run(workspace)
    assert int(workspace["n"]) == 14
    with pytest.raises(TypeError, match="no field 'iterations'"):
        doppio.Step(count, iterations=2)


def train_on_every_rank():
    """Returns the weights after a plan, and after a loop in Python."""
    init_net, net = classifier("sgd")
    by_plan, by_loop = (doppio.Workspace(x=X, label=LABEL) for _ in range(2))
    doppio.data_parallel(doppio.Plan(init_net, doppio.Step(net, num_iter=20))).run(by_plan)
    net, init_net = doppio.data_parallel(doppio.Model(net, init_net), batch=["x", "label"])
    by_loop.initialize(init_net)
    runner = doppio.Runner(net)
    for _ in range(20):
        runner.run(by_loop)
    return np.stack([by_plan["w1"], by_loop["w1"]])


@pytest.mark.skipif(not os.environ.get("MPIRUN"), reason="there is no MPI")
def test_two_ranks_take_the_steps_of_one_process(tmp_path, monkeypatch):
    for folder in ("tools", "runtime/transforms/data_parallel"):
        monkeypatch.syspath_prepend(Path(__file__).parents[1] / folder)
    from job import ENVIRONMENT, MPIRUN

    command = [MPIRUN, "--oversubscribe", "-n", "2", sys.executable, __file__]
    subprocess.run(command, cwd=tmp_path, env=os.environ | ENVIRONMENT, check=True, timeout=120)
    first, second = (np.load(tmp_path / f"{rank} of 2.npy") for rank in range(2))
    assert_array_equal(first, second)
    assert_allclose(first, train_on_every_rank(), atol=1e-5)


if __name__ == "__main__":
    rank = doppio.join_world()
    np.save(f"{rank.number} of {rank.world_size}.npy", train_on_every_rank())
