"""Passes files between Doppio and real Caffe2, which this script's Python must have.

    python against_caffe2.py BIN_FOLDER [FIXTURE]

With FIXTURE, it also writes the file that checkpoint_test.cc reads.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from caffe2.python import brew, core, model_helper, optimizer, workspace
from numpy.testing import assert_allclose, assert_array_equal

BIN = Path(sys.argv[1]).resolve()
MINIDB = {"db_type": "minidb", "absolute_path": 1}


def caffe2(*operator, **arguments):
    workspace.RunOperatorOnce(core.CreateOperator(*operator, **arguments))


def doppio(program, *flags):
    subprocess.run([BIN / program, *flags], check=True)


def write_fixture(path):
    workspace.FeedBlob("matrix", np.arange(10, dtype=np.float32).reshape(2, 5))
    workspace.FeedBlob("half", np.float16([1, -2]))
    workspace.FeedBlob("count", np.int64([41]))
    workspace.FeedBlob("text", b"hello")
    workspace.FeedBlob("real", np.float32([0, 2]))
    caffe2("Int8Quantize", ["real"], ["quantized"], Y_scale=0.5, Y_zero_point=3)
    caffe2("CreateMutex", [], ["mutex"])
    names = ["matrix", "half", "count", "text", "quantized", "mutex"]
    caffe2("Save", names, [], db=str(path), chunk_size=4, **MINIDB)
    return names


def blobs_pass_both_ways():
    names = write_fixture("theirs.db")
    random = np.random.default_rng(0)
    arrays = {
        t: (random.random((3, 2)) * 99).astype(t)
        for t in ["?", "u1", "i1", "u2", "i2", "i4", "i8", "f2", "f8"]
    }
    arrays.update(large=random.random(2_500_001, np.float32), empty=np.zeros((0, 2), np.float32))
    for name, array in arrays.items():
        workspace.FeedBlob(name, array)
    caffe2("Save", list(arrays), [], db="more.db", **MINIDB)
    net = core.Net("copy")
    net.Load([], names + list(arrays), dbs=["theirs.db", "more.db"], **MINIDB)
    net.Save(names + list(arrays), [], db="ours.db", **MINIDB)
    Path("copy.pb").write_bytes(net.Proto().SerializeToString())
    doppio("net_runner", "--net=copy.pb")

    workspace.ResetWorkspace()
    caffe2("Load", [], [], db="ours.db", load_all=1, **MINIDB)
    caffe2("AtomicIter", ["mutex", "count"], ["count"])
    for name, array in {**arrays, "count": np.int64([42])}.items():
        assert workspace.FetchBlob(name).dtype == array.dtype
        assert_array_equal(workspace.FetchBlob(name), array)
    assert workspace.FetchBlob("text") == b"hello"
    assert_array_equal(workspace.FetchInt8Blob("quantized").data, [3, 7])


def training_plan():
    model = model_helper.ModelHelper("train")
    reader = model.param_init_net.CreateDB([], "reader", db="rows.db", db_type="minidb")
    model.net.TensorProtosDBInput([reader], ["data", "label"], batch_size=4)
    brew.conv(model, "data", "conv", 1, 3, kernel=3, weight_init=("ConstantFill", {"value": 0.1}))
    brew.spatial_bn(model, "conv", "normal", 3, is_test=False)
    brew.fc(model, "normal", "logits", 12, 2, weight_init=("ConstantFill", {}))
    model.net.SoftmaxWithLoss(["logits", "label"], ["softmax", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    weights = [str(blob) for blob in model.GetAllParams()]
    saved = ["optimizer_iteration", "iteration_mutex", "reader", *weights]
    model.net.Checkpoint(saved, [], db="ck_%03d.db", every=5, **MINIDB)
    plan = core.Plan("plan")
    plan.AddStep(core.execution_step("init", model.param_init_net))
    plan.AddStep(core.execution_step("train", model.net, num_iter=10))
    return plan, weights


def one_plan_trains_alike():
    random = np.random.default_rng(0)
    data = random.random((7, 1, 4, 4), np.float32)
    np.savez("rows.npz", data=data, label=random.integers(2, size=7, dtype=np.int32))
    doppio("make_db", "--input_file=rows.npz", "--arrays=data,label", "--output_file=rows.db")
    plan, weights = training_plan()
    workspace.ResetWorkspace()
    workspace.RunPlan(plan)
    expected = {name: workspace.FetchBlob(name) for name in weights}
    Path("ck_010.db").rename("theirs.db")
    Path("ck_005.db").unlink()

    Path("plan.pb").write_bytes(plan.Proto().SerializeToString())
    doppio("net_runner", "--plan=plan.pb", "--output=loss")
    workspace.ResetWorkspace()
    caffe2("Load", [], [], db="ck_010.db", load_all=1, **MINIDB)
    caffe2("Load", [], weights, db="ck_010.db", **MINIDB)
    for name in weights:
        assert_allclose(workspace.FetchBlob(name), expected[name], rtol=1e-3, atol=1e-4)
    return data


def exported_model_serves_alike(checkpoint, data):
    files = ("--output_net=predict.pb", "--output_init_net=init.pb")
    model = ("--plan=plan.pb", "--network=train", "--input=data", "--output=logits")
    doppio("export_model", *model, f"--checkpoint={checkpoint}", *files)
    nets = ("--init_net=init.pb", "--net=predict.pb")
    doppio("net_runner", *nets, "--input_file=rows.npz", "--output_file=out.npz")
    predictor = workspace.Predictor(Path("init.pb").read_bytes(), Path("predict.pb").read_bytes())
    assert_allclose(predictor.run({"data": data})[0], np.load("out.npz")["logits"], atol=1e-4)


def main():
    if len(sys.argv) > 2:
        write_fixture(sys.argv[2])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        blobs_pass_both_ways()
        data = one_plan_trains_alike()
        for checkpoint in ("ck_010.db", "theirs.db"):
            exported_model_serves_alike(checkpoint, data)
    print("Doppio and Caffe2 agree")


if __name__ == "__main__":
    main()
