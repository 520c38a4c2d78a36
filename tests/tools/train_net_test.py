"""train_net, and the classifier of examples/models."""

import os
import unittest
from pathlib import Path

import numpy as np
from harness import DEVICE, NET_RUNNER, ROOT, NetRunnerTest, read_safetensors
from sklearn.datasets import load_iris

TRAIN = NET_RUNNER.with_name("train_net")
CLASSIFIER = f"--net={ROOT / 'examples/models/classifier.pbtxt'}"
SAVED = "--output_weights=trained.safetensors"
LINE = """function { name: "Error" input: ["x", "y"] weight: ["w", "b"] output: "loss"
  formula: "loss = mean((sum(x * w, -1) + b - y[:, None]) ** 2)" }
op { type: "Error" name: "line" input: ["data", "label"] output: "loss" }"""


class TrainNetTest(NetRunnerTest):
    def setUp(self):
        super().setUp()
        self.iris = load_iris()
        rows = zip(self.iris.data, self.iris.target_names[self.iris.target], strict=True)
        lines = ["a,b,c,d,label", *(",".join([*map(str, row), name]) for row, name in rows)]
        Path("flowers.csv").write_text("\r\n".join(lines))

    def train(self, *flags):
        self.printed = self.output(*flags, SAVED, DEVICE, program=TRAIN)
        return read_safetensors("trained.safetensors")

    def line(self, labels):
        np.savez("rows.npz", data=np.float32([[1, 2], [3, -1]]), label=np.float32(labels))
        np.savez("first.npz", **{"line.w": np.float32([0.5, -1]), "line.b": np.float32([2])})
        return self.net(LINE), "--rows=rows.npz", "--weights=first.npz", "--batch_size=2"

    def test_the_example_is_trained_exported_and_run(self):
        self.train(
            CLASSIFIER,
            "--rows=flowers.csv",
            "--epochs=100",
            "--learning_rate=0.02",
            "--schedule=cosine",
            "--watch=accuracy",
            "--output_net=predict.pbtxt",
            "--output=class",
        )
        self.assertIn('label 1: "versicolor"', self.printed)
        feeds = self.feeds(data=np.float32(self.iris.data))
        classes = self.arrays(
            "--net=predict.pbtxt", "--weights=trained.safetensors", feeds, DEVICE
        )["class"]
        self.assertGreater((classes == self.iris.target).mean(), 0.95)

    def test_adamw_with_a_schedule_and_clipping(self):
        x, y = np.float64([[1, 2, 1], [3, -1, 1]]), np.float64([1, -4])
        w, mean, square = np.float64([0.5, -1, 2]), 0, 0
        for t in range(1, 7):
            g = (x @ w - y) @ x
            g *= min(1, 20 / np.linalg.norm(g))
            rate = 0.1 * min(1, t / 3) * (1 + np.cos(np.pi * (t - 1) / 6)) / 2
            mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
            w = w * (1 - rate * 0.2) - rate * mean / (1 - 0.9**t) / np.sqrt(square / (1 - 0.999**t))
        trained = self.train(
            *self.line(y),
            "--steps=6",
            "--learning_rate=0.1",
            "--weight_decay=0.2",
            "--schedule=cosine",
            "--warmup=3",
            "--clip_norm=20",
        )
        np.testing.assert_allclose([*trained["line.w"], *trained["line.b"]], w, 1e-4)

    def test_a_pattern_chooses_the_parameters(self):
        trained = self.train(*self.line([1, 2]), "--parameters=*.b")
        self.assertEqual(list(trained["line.w"]), [0.5, -1])
        self.assertNotEqual(trained["line.b"][0], 2)
        self.assertIn(
            "no weight", self.error(*self.line([1, 2]), "--parameters=head.*", SAVED, program=TRAIN)
        )

    def test_it_resumes_where_it_was(self):
        flags = (
            CLASSIFIER,
            "--rows=flowers.csv",
            "--columns=a:d,4",
            "--steps=9",
            "--checkpoints=100%",
            "--checkpoint_every=4",
        )
        whole = self.train(*flags)
        Path("100%/00000008.db").unlink()
        self.assertIn("--resume", self.error(*flags, SAVED, program=TRAIN))
        self.assert_arrays(self.train(*flags, "--resume"), whole)

    def test_a_loss_that_diverges_spoils_no_file(self):
        flags = (*self.line([1, 2]), "--optimizer=sgd", "--learning_rate=1000", "--steps=99")
        message = self.error(
            *flags, "--checkpoints=saved", "--checkpoint_every=1", SAVED, DEVICE, program=TRAIN
        )
        self.assertRegex(message, '"loss".*NaN or an infinity')
        self.assertFalse(Path("trained.safetensors").exists())
        last = max(Path("saved").iterdir())
        load = f'op {{ type: "Load" output: "line.w" arg {{ name: "db" s: "{last}" }} }}'
        self.assertTrue(np.isfinite(self.arrays(self.net(load))["line.w"]).all())

    def test_copies_without_ranks_run_nets_and_do_not_train(self):
        srun = os.environ | {"SLURM_STEP_NUM_TASKS": "2"}
        self.assertIn("--mpi=pmix", self.error(*self.line([1, 2]), SAVED, program=TRAIN, env=srun))
        self.output(CLASSIFIER, "--feed=data=[[1, 2, 3, 4]]", "--feed=label=[0]", env=srun)

    def test_add_gradients_takes_the_nets_own_init(self):
        files = ("--output_net=train.pb", "--output_init_net=init.pb")
        self.output(
            CLASSIFIER, "--optimizer=adamw", *files, program=NET_RUNNER.with_name("add_gradients")
        )
        flags = (
            "--net=train.pb",
            "--init_net=init.pb",
            "--feed=data=[[1, 2, 3, 4]]",
            "--feed=label=[0]",
            "--output=loss",
        )
        self.assertLess(self.arrays(*flags, "--repeat=20")["loss"], self.arrays(*flags)["loss"])

    def test_a_plan_names_net_files(self):
        Path("nets").mkdir()
        Path("nets/square.pbtxt").write_text('op { type: "Sqr" input: "x" output: "x" }')
        Path("nets/plan.pbtxt").write_text(
            'network { name: "n" file: "square.pbtxt" } execution_step { network: "n" num_iter: 3 }'
        )
        results = self.arrays("--plan=nets/plan.pbtxt", "--feed=x=2.0", "--output=x")
        self.assert_arrays(results, {"x": np.float32(256)})


if __name__ == "__main__":
    unittest.main()
