"""Several ranks, held to one process that trains on the whole batch."""

import os
import re
import signal
import unittest
from pathlib import Path

import numpy as np
from harness import NET_RUNNER
from job import DATA_PARALLEL, JobTest, nccl_hosts, network, op, ranks, step, wait_until

RANDOM = np.random.default_rng(0)
ROWS = 37  # No number of ranks divides it, nor does the batch.
DATA = {
    "x": RANDOM.normal(size=(ROWS, 6)).astype("f4"),
    "ids": RANDOM.integers(0, 5, ROWS, "i4"),
    "label": RANDOM.integers(0, 3, ROWS, "i4"),
}
BATCH = {name: rows[:12] for name, rows in DATA.items()}
WEIGHTS = {"table": [5, 6], "w1": [7, 6], "b1": [7], "w2": [3, 7], "b2": [3]}
INIT = "".join(op("GaussianFill", "", w, shape=shape, std=0.5) for w, shape in WEIGHTS.items())
OPEN = op("CreateDB", "", "reader", db="data.npz", shuffle_seed=3)
READ = op("TensorProtosDBInput", "reader", "x ids label", batch_size=12)
LAYER = op("Gather", "table ids", "e") + op("Add", "x e", "in") + op("FC", "in w1 b1", "h")
LOSS = op("Tanh", "h", "h") + op("FC", "h w2 b2", "z") + op("SoftmaxWithLoss", "z label", "p loss")
ACCURACY = op("Accuracy", "p label", "accuracy")
CHECKPOINT = op("Checkpoint", "optimizer_iteration w1", "", db="ck.db", every=10)
OUTPUTS = "--output=loss," + ",".join(WEIGHTS)

# As Caffe2 writes it: the seed and the Sum for a shared weight are not marked, and the weight decay
# overwrites the gradient. The batch is a slice of a blob that is fed.
CAFFE2 = (
    op("UniformIntFill", "", "rows", shape=[8], min=0, max=ROWS - 1)
    + op("Gather", "all_x rows", "data")
    + op("Gather", "all_label rows", "label")
    + op("StopGradient", "data", "data")
    + op("FC", "data w b", "h")
    + op("Relu", "h", "h")
    + op("FC", "h w b", "z")
    + op("Softmax", "z", "p")
    + op("LabelCrossEntropy", "p label", "xent")
    + op("AveragedLoss", "xent", "loss")
    + op("ConstantFill", "loss", "loss_autogen_grad", value=1.0)
    + op("AveragedLossGradient", "xent loss_autogen_grad", "xent_grad", True)
    + op("LabelCrossEntropyGradient", "p label xent_grad", "p_grad", True)
    + op("SoftmaxGradient", "p p_grad", "z_grad", True)
    + op("FCGradient", "h w z_grad", "w_0 b_0 h_grad", True)
    + op("ReluGradient", "h h_grad", "h_grad", True)
    + op("FCGradient", "data w h_grad", "w_1 b_1 data_grad", True)
    + op("Sum", "w_0 w_1", "w_grad")
    + op("Sum", "b_0 b_1", "b_grad")
    + op("WeightedSum", "w_grad one w decay", "w_grad")
    + op("WeightedSum", "w one w_grad rate", "w")
    + op("WeightedSum", "b one b_grad rate", "b")
)


class TrainingTest(JobTest):
    def setUp(self):
        super().setUp()
        np.savez("data.npz", **DATA)

    def train(self, forward, *flags, init=INIT, parameters=WEIGHTS):
        """The texts of an init net and a training net."""
        self.output(
            self.net(forward),
            self.net(init, "init_net"),
            "--parameters=" + ",".join(parameters),
            *(flags or ("--optimizer=sgd", "--momentum=0.5")),
            *("--learning_rate=0.1", "--output_net=train.txt", "--output_init_net=init.txt"),
            program=NET_RUNNER.with_name("add_gradients"),
        )
        return Path("init.txt").read_text(), Path("train.txt").read_text()

    def plan(self, init, train, loop="num_iter: 25"):
        nets = network("init", init) + network("train", train)
        return self.net(nets + step("init") + step("train", loop), "plan")

    def convert(self, *flags):
        self.report = self.output(*flags, "--output_plan=parallel.pbtxt", program=DATA_PARALLEL)
        return "--plan=parallel.pbtxt"

    def assert_close(self, actual, expected):
        self.assertEqual(sorted(actual), sorted(expected))
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, rtol=1e-4, atol=1e-5, err_msg=name)

    def test_one_saved_plan_serves_any_number_of_ranks(self):
        plan = self.plan(*self.train(READ + LAYER + LOSS + ACCURACY, init=INIT + OPEN))
        outputs = OUTPUTS + ",accuracy"
        whole = self.arrays(plan, outputs)
        parallel = self.convert(plan, "--bucket_bytes=100")
        self.assertIn("batch: x ids label\n", self.report)
        self.assert_arrays(self.arrays(parallel, outputs), whole)
        for count in (2, 4):
            self.assert_close(self.results(count, parallel, outputs), whole)
            self.assertNotIn("warning", self.log)

    def test_each_rank_reads_only_its_rows(self):
        init, train = self.train(READ + LAYER + LOSS, init=INIT + OPEN)
        plan = self.plan(init, train, "num_iter: 1")
        whole = self.arrays(plan, "--output=x")["x"]
        self.assert_arrays(self.results(3, plan, "--output=x"), {"x": whole[:4]})

    def test_sparse_gradients_of_a_batch_that_is_fed(self):
        for optimizer, count in (("sgd", 2), ("adagrad", 4), ("adam", 2)):
            plan = self.plan(*self.train(LAYER + LOSS, f"--optimizer={optimizer}"), "num_iter: 5")
            flags = (plan, self.feeds(**BATCH), OUTPUTS)
            self.assert_close(self.results(count, *flags), self.arrays(*flags))
            self.convert(plan)
            self.assertIn("sparse gradients: table_grad", self.report)

    def test_a_net_in_caffe2s_style(self):
        feeds = {"all_x": DATA["x"], "all_label": DATA["label"]}
        feeds |= {"w": DATA["x"][:6] / 2, "b": DATA["x"][6]}
        feeds |= {"one": np.float32([1]), "decay": np.float32([0.1]), "rate": np.float32([-0.1])}
        plan = self.net(network("train", CAFFE2) + step("train", "num_iter: 10"), "plan")
        flags = (self.feeds(**feeds), "--output=w,b,loss")
        whole = self.arrays(plan, *flags)
        self.assert_close(self.results(4, plan, *flags), whole)
        self.assert_close(self.results(2, self.convert(plan, "--batch=rows"), *flags), whole)
        self.assertIn("dense gradients: w_grad b_grad\nmetrics: loss\nweights: w b", self.report)

    def test_a_net_with_its_init_net_starts_from_rank_0s_weights(self):
        self.train(LAYER + LOSS)
        flags = (self.feeds(**BATCH), OUTPUTS, "--iter=4")
        whole = self.arrays("--net=train.txt", "--init_net=init.txt", *flags)
        self.output(
            *("--net=train.txt", "--init_net=init.txt", "--output_net=a", "--output_init_net=b"),
            program=DATA_PARALLEL,
        )
        flags = ("--net=a", "--init_net=b", "--output_file=out.npz", *flags)
        self.job(*ranks(1, *flags), ":", *ranks(1, *flags, "--seed=7"))
        self.assert_close(dict(np.load("out.npz")), whole)

    def test_ranks_with_rows_of_their_own_and_a_summed_loss(self):
        summed = op("SumSqrElements", "h", "loss")
        init, train = self.train(LAYER + summed, "--optimizer=adagrad", parameters=["table", "w1"])
        plan = self.plan(init, train, "num_iter: 3")
        whole = self.arrays(plan, self.feeds(x=BATCH["x"], ids=BATCH["ids"]), OUTPUTS)
        warned = self.launch(plan, "--output_plan=p", status=0, program=DATA_PARALLEL)
        self.assertIn(b"--loss_is_sum", warned.stderr)
        flags = (self.convert(plan, "--is_sharded", "--loss_is_sum"), OUTPUTS)
        np.savez("a.npz", x=BATCH["x"][:5], ids=BATCH["ids"][:5])
        np.savez("b.npz", x=BATCH["x"][5:], ids=BATCH["ids"][5:])
        self.job(
            *ranks(1, *flags, "--input_file=a.npz", "--output_file=out.npz"),
            ":",
            *ranks(1, *flags, "--input_file=b.npz", "--seed=7"),
        )
        self.assert_close(dict(np.load("out.npz")), whole)

    def test_batch_norm_averages_its_running_statistics(self):
        init = INIT + "".join(
            op("ConstantFill", "", name, shape=[7], value=value)
            for name, value in (("scale", 1.0), ("bias", 0.0), ("mean", 0.0), ("var", 1.0))
        )
        norm = op("SpatialBN", "h scale bias mean var", "n mean var m v", is_test=0, momentum=0.5)
        forward = LAYER + norm + op("Copy", "n", "h") + LOSS
        plan = self.plan(*self.train(forward, init=init), "num_iter: 1")
        halves = [
            self.arrays(plan, self.feeds(**{k: v[rows] for k, v in BATCH.items()}), "--output=*")
            for rows in (slice(6), slice(6, 12))
        ]
        expected = {name: (halves[0][name] + halves[1][name]) / 2 for name in ("mean", "var", "w1")}
        results = self.results(2, plan, self.feeds(**BATCH), "--output=mean,var,w1")
        self.assert_close(results, expected)
        self.assertNotIn("warning", self.log)

    def test_dropout_differs_from_rank_to_rank(self):
        forward = LAYER + op("Dropout", "h", "h mask", is_test=0) + LOSS
        self.convert(self.plan(*self.train(forward), "num_iter: 1"))
        look = network("look", op("Allgather", "mask", "masks")) + step("look")
        plan = self.net(Path("parallel.pbtxt").read_text() + look, "plan")
        masks = self.results(4, plan, self.feeds(**BATCH), "--output=masks")["masks"]
        self.assertEqual(len({mask.tobytes() for mask in np.split(masks, 4)}), 4)

    def test_a_stop_blob_on_one_rank_stops_all(self):
        count = (
            op("Rank", "", "rank")
            + op("Add", "rank total", "total")
            + op("Allreduce", "total", "sum")
            + op("GE", "total limit", "stop")
        )
        plan = self.net(network("count", count) + step("count", 'should_stop_blob: "stop"'), "plan")
        results = self.results(3, plan, self.feeds(total=0, limit=10), "--output=sum")
        self.assert_arrays(results, {"sum": 15})

    def resumable(self, dropout=True):
        forward = READ + LAYER + (op("Dropout", "h", "h mask", is_test=0) if dropout else "") + LOSS
        init, train = self.train(forward, init=INIT + OPEN)
        return lambda count: self.plan(init, train + CHECKPOINT, f"num_iter: {count}")

    def test_a_signal_to_one_rank_stops_all_and_the_run_resumes_bit_for_bit(self):
        plan = self.resumable()
        outputs = OUTPUTS + ",optimizer_iteration"
        job = self.start(*ranks(2, plan(10**9), outputs, "--output_file=stopped.npz"))
        wait_until(Path("ck.db").exists)
        os.kill(self.children(job)[-1], signal.SIGINT)
        _, err = job.communicate(timeout=60)
        self.assertEqual((job.returncode, err.count("add --resume")), (1, 1), err)
        longer = plan(np.load("stopped.npz")["optimizer_iteration"][0] + 7)
        resumed = self.results(2, longer, outputs, "--resume")
        self.assertEqual(self.log.count("resumed from"), 1)
        self.assert_arrays(resumed, self.results(2, longer, outputs, "--overwrite"))

    def test_signals_to_mpirun_leave_a_checkpoint(self):
        init, train = self.train(READ + LAYER + LOSS, init=INIT + OPEN)
        rare = CHECKPOINT.replace("i: 10", f"i: {10**9}")
        plan = self.plan(
            init + op("Save", "w1", "", db="started"), train + rare, "num_iter: 99999999"
        )
        for number in (signal.SIGINT, signal.SIGUSR1):
            job = self.start(*ranks(2, plan), OMPI_MCA_odls_base_sigkill_timeout="1")
            wait_until(Path("started").exists)
            job.send_signal(number)
            job.communicate(timeout=60)
            self.assertIn("resumed from", self.job(*ranks(2, self.plan_with(plan, 1), "--resume")))
            for file in ("started", "ck.db"):
                Path(file).unlink()

    def plan_with(self, plan, iterations):
        text = Path(plan.partition("=")[2]).read_text()
        return "--plan=" + self.file(
            "short", re.sub(r"num_iter: \d+", f"num_iter: {iterations}", text)
        )

    def test_a_run_resumes_on_another_number_of_ranks(self):
        plan = self.resumable(dropout=False)
        self.results(4, plan(10), OUTPUTS)
        resumed = self.results(2, plan(19), OUTPUTS, "--resume")
        self.assertIn("resumed from", self.log)
        self.assert_close(resumed, self.arrays(plan(19), OUTPUTS, "--overwrite"))

    def test_ranks_that_see_different_checkpoints_do_not_start(self):
        plan = self.resumable()(10)
        self.results(2, plan, OUTPUTS)
        Path("elsewhere").mkdir()
        for file in ("plan.pbtxt", "data.npz"):
            Path("elsewhere", file).symlink_to(Path(file).resolve())
        flags = ranks(1, plan, "--resume")
        log = self.job(*flags, ":", "--wdir", "elsewhere", *flags, succeeds=False)
        self.assertIn("the same checkpoint", log)

    def test_training_beside_a_concurrent_step(self):
        init, train = self.train(READ + LAYER + LOSS, init=INIT + OPEN)
        nets = network("init", init) + network("train", train)
        nets += network("idle", op("ConstantFill", "", "idle"))
        both = (step("train", "num_iter: 9") + step("idle", "num_iter: 50")).replace(
            "execution_step", "substep"
        )
        steps = step("init") + f"execution_step {{ concurrent_substeps: true {both} }}"
        plan = self.net(nets + steps, "plan")
        self.assert_close(self.results(2, plan, OUTPUTS), self.arrays(plan, OUTPUTS))
        twice = self.net(nets + steps.replace('"idle"', '"train"'), "plan")
        self.assertIn(
            "several threads", self.error(twice, "--output_plan=p", program=DATA_PARALLEL)
        )

    def test_refusals_and_warnings(self):
        init, train = self.train(LAYER + LOSS)
        plan = self.plan(init, train)
        for flags, message in (
            ((plan, "--batch=labell"), 'did you mean "label"'),
            ((plan, "--metrics=nothing"), "writes a metric named"),
            ((self.convert(plan),), "is data-parallel already"),
            (
                ("--plan=" + self.file("idle", network("a", INIT) + step("a")),),
                "nothing is updated",
            ),
        ):
            self.assertIn(message, self.error(*flags, "--output_plan=p", program=DATA_PARALLEL))
        self.assertFalse(Path("p").exists())
        plan = self.plan(init, train + op("SumElements", "z", "s") + op("Add", "sum s", "sum"))
        for flags, warns in (((), True), (("--metrics=s",), False)):
            done = self.launch(plan, "--output_plan=p", *flags, status=0, program=DATA_PARALLEL)
            self.assertEqual(b'"sum" is kept from run to run' in done.stderr, warns)

    def check_on_the_gpu(self, count, **environment):
        self.require_gpu()
        plan = self.plan(*self.train(READ + LAYER + LOSS, "--optimizer=adagrad", init=INIT + OPEN))
        flags = (self.convert(plan, "--bucket_bytes=100"), OUTPUTS, "--device=cuda", "--explain")
        self.assert_close(self.results(count, *flags, **environment), self.arrays(plan, OUTPUTS))

    def test_one_rank_on_nccl(self):
        self.check_on_the_gpu(1)
        self.assertGreater(self.log.count("Allreduce on NCCL"), 1)

    def test_two_ranks_on_nccl(self):
        self.check_on_the_gpu(2, launch=nccl_hosts)
        self.assertGreater(self.log.count("Allreduce on NCCL"), 1)

    def test_two_ranks_on_gpus(self):
        self.check_on_the_gpu(2)


if __name__ == "__main__":
    unittest.main()
