"""Operators that a prototxt defines. DOPPIO_TEST_DEVICE=cuda runs them on a GPU."""

import json
import unittest
from pathlib import Path

import numpy as np
from harness import DEVICE, NET_RUNNER, NetRunnerTest

NORM = """function {
  name: "RmsNorm" doc: "Scales each row." input: "x" weight: "weight" output: "y"
  arg { name: "epsilon" f: 1e-5 }
  formula: "y = x * rsqrt(mean(x * x, -1) + epsilon) * weight"
}
"""
BLOCK = """function {
  name: "Block" input: "x" output: "y" arg { name: "least" f: 0.5 }
  op { type: "RmsNorm" name: "norm" input: "x" output: "y" arg { name: "epsilon" from: "least" } }
  op { type: "Add" input: ["x", "y"] output: "y" }
}
"""
CALLS = """op { type: "Block" name: "layers.0" input: "x" output: "x" }
op { type: "Block" name: "layers.1" input: "x" output: "y" arg { name: "least" f: 2 } }
"""
X = np.random.default_rng(0).normal(size=(3, 6))
FEEDS = {"x": X, "layers.0.norm.weight": X[0], "layers.1.norm.weight": X[1]}


def blocks(feeds):
    x = feeds["x"]
    for layer, least in enumerate((0.5, 2)):
        norm = np.sqrt((x * x).mean(-1, keepdims=True) + least)
        x = x + x / norm * feeds[f"layers.{layer}.norm.weight"]
    return x


def formula(text, outputs=("y",)):
    ports = f'input: ["x", "n"] output: {json.dumps(outputs)}'
    return (
        f'function {{ name: "F" {ports}\nformula: {json.dumps(text)} }}\nop {{ type: "F" {ports} }}'
    )


def function(name, *calls):
    body = "".join(f'op {{ type: "{call}" input: "x" output: "x" }}' for call in calls)
    return f'function {{ name: "{name}" input: "x" output: "x" {body} }}\n'


class FunctionsTest(NetRunnerTest):
    def test_formulas_agree_with_numpy(self):
        n = np.int64([-7, -1, 0, 2, 5, 9])
        same = (
            *("-x ** 2 + 2 ** -x", "1 - x / 3 * 2 - 4", "n // 2 + n % 4 - n // -3", "x % 0.75"),
            *("x * n + 7 // 2", "where(x > 0, 1, -0.1) * x", "(x > 0) & ~(n == 2) | (n < 0)"),
            *("x[..., ::-2]", "x[1, 2:-1]", "x[:, None, -1]", "x[5:]", "x.T", "clip(x, -0.5, n)"),
            *("concatenate([-x[:, 3:], x[:, :3], x], axis=-1)", "reshape(x, (-1, 2))"),
            *("x * sqrt(x.shape[-1] * pi)", "arange(6) * x + x.size", "sign(x) + abs(n)"),
            *("x.max(axis=0, keepdims=True)", "sum(x > 0, (0, 1), keepdims=True)"),
            *("minimum(x, 0) + maximum(n, x)", "transpose(x[None], [2, 0, 1])", "1e-3 * .5 + x"),
        )
        names = [f"y{i}" for i in range(len(same))]
        text = "\n".join(f"{name} = {line}  # Why." for name, line in zip(names, same, strict=True))
        results = self.arrays(self.net(formula(text, names)), self.feeds(x=X, n=n), DEVICE)
        for name, line in zip(names, same, strict=True):
            expected = eval(line, {**vars(np), "x": X, "n": n})
            self.assertEqual(
                (results[name].dtype, results[name].shape), (expected.dtype, expected.shape), line
            )
            np.testing.assert_allclose(results[name], expected, 1e-12, err_msg=line)

    def test_narrow_operands_are_promoted(self):
        feeds = self.feeds(x=np.float16([0.5, 2]), n=np.uint8([255, 51]))
        net = self.net(formula("a = n / 255; b = x * a; c = x * 3 + n; c += 1", ("a", "b", "c")))
        expected = {
            "a": np.float32([1, 0.2]),
            "b": np.float32([0.5, 0.4]),
            "c": np.float16([257.5, 58]),
        }
        self.assert_arrays(self.arrays(net, feeds, DEVICE), expected)

    def test_weights_arguments_imports_and_plugins(self):
        Path("lib").mkdir()
        Path("lib/norm.pbtxt").write_text(NORM)
        Path("lib/block.pbtxt").write_text('import: "norm.pbtxt"\n' + BLOCK)
        for text, flags in (
            (CALLS + BLOCK + NORM, ()),
            ('import: ["lib/block.pbtxt", "lib/norm.pbtxt"]\n' + CALLS, ()),
            (CALLS, ("--plugins=lib/block.pbtxt",)),
        ):
            results = self.arrays(self.net(text), self.feeds(**FEEDS), DEVICE, *flags)
            self.assertEqual(list(results), ["y"])
            np.testing.assert_allclose(results["y"], blocks(FEEDS), 1e-12)

    def test_a_body_leaves_the_callers_input_alone(self):
        net = self.net(
            function("Twice", "Sqr", "Sqr") + 'op { type: "Twice" input: "a" output: "b" }'
        )
        results = self.arrays(net, "--feed=a=[2.0]", "--output=a,b", DEVICE)
        self.assert_arrays(results, {"a": np.float32([2]), "b": np.float32([16])})

    def test_gradients_survive_saving(self):
        net = self.net(NORM + BLOCK + CALLS)
        for file in ("train.pbtxt", "train.pb"):
            self.output(
                net,
                "--loss=y",
                f"--output_net={file}",
                program=NET_RUNNER.with_name("add_gradients"),
            )
            wanted = ",".join(f"{name}_grad" for name in FEEDS)
            results = self.arrays(
                f"--net={file}", self.feeds(**FEEDS), f"--output={wanted}", DEVICE
            )
            for name, value in FEEDS.items():
                step = 1e-6 * np.cos(np.arange(value.size)).reshape(value.shape)
                up, down = (blocks(FEEDS | {name: value + s}).sum() for s in (step, -step))
                np.testing.assert_allclose(
                    (results[f"{name}_grad"] * step).sum(), (up - down) / 2, 1e-6
                )

    def test_they_show_like_built_in_ones(self):
        flags = self.net(NORM + BLOCK + CALLS), self.feeds(**FEEDS)
        self.assertRegex(self.output(flags[0], "--list_ops"), r"(?m)^Block +cpu cuda$")
        self.assertRegex(
            self.output(flags[0], "--describe_op=RmsNorm"), r"(?s)Scales each row.*epsilon"
        )
        self.assertRegex(self.output(*flags, "--explain", "--dot=net.dot"), r"RmsNorm.*0\.Block\.")
        self.assertIn("Block.0 layers.1.norm", Path("net.dot").read_text())

    def test_an_error_names_the_call_and_the_place_in_the_body(self):
        feeds = self.feeds(**FEEDS | {"layers.1.norm.weight": X[0, :4]})
        self.assertRegex(
            self.error(self.net(NORM + BLOCK + CALLS), feeds),
            r'net.pbtxt:12: in Block "layers.1" \(net.pbtxt:8\).*pbtxt:4, in RmsNorm.*column 42',
        )

    def test_mistakes_in_a_formula(self):
        for text, message in (
            ("y = x +", "column 8: it ends where a value"),
            ("y = (x", r"`\)` should follow"),
            ("y = x * 0,5", "decimals with a point"),
            ("y = sqr(x)", 'column 5: there is no function "sqr" .*sqrt'),
            ("a = x\ny = b", 'line 2, column 5: "b" is no input'),
            ("z = x", '"y" is never assigned'),
            ("y = max(x, x)", "`maximum`"),
            ("y = exp(x, 1)", "takes 1 operand"),
            ("y = 0 < x < 1", "do not chain"),
            ("y = x \u2212 1", "outside ASCII"),
            ("y = " + "(" * 10**5, "limit of 100"),
            ("y = x" + " + x" * 10**6, "more than 100000 terms"),
        ):
            Path("net.pbtxt").write_text(formula(text).replace("\\u2212", "\u2212"))
            self.assertRegex(self.error("--net=net.pbtxt", "--feed=x=1.0", "--feed=n=1"), message)

    def test_mistakes_in_a_definition(self):
        Path("loop.pbtxt").write_text('import: "net.pbtxt"')
        doubling = "".join(function(f"F{i + 1}", f"F{i}", f"F{i}") for i in range(30))
        for text, message in (
            (function("A", "B") + function("B", "A"), "recursion is refused: A -> B -> A"),
            ('import: "loop.pbtxt"', "imports form a cycle"),
            ('import: "absent.pbtxt"', 'net.pbtxt:1: there is no file "absent.pbtxt"'),
            (function("F0", "Relu") + doubling, "expand past the limit"),
            (NORM + NORM, "net.pbtxt:6: .* already defined at net.pbtxt:1"),
            (
                function("Relu", "Abs") + 'op { type: "Relu" input: "x" output: "y" }',
                "already registered",
            ),
            (BLOCK.replace('from: "least"', 'from: "lest"'), 'no argument "lest" .*least'),
            (BLOCK.replace('["x", "y"]', '["x", "z"]'), '"z" is no input'),
            (
                'op { type: "Elu" input: "x" output: "y" arg { name: "alpha" from: "a" } }',
                "only for",
            ),
            (NORM + BLOCK + CALLS.replace('"least"', '"most"'), 'Block has no argument "most"'),
        ):
            self.assertRegex(self.error(self.net(text), "--feed=x=1.0"), message)

    def test_common_slips_are_named(self):
        for text, message in (
            ('op { input: "a", "b" }', r"need brackets, as in input: \[a, b\]"),
            ("op { arg { ints: 1, 2 } }", "need brackets"),
            ('op { input: ["a", "b" output: "c" }', "closing bracket"),
            ("op { arg { f: 0,5 } }", "decimal comma"),
            *(
                (f'op {{ type: "{theirs}" }}', f'did you mean "{ours}"')
                for theirs, ours in (
                    ("Linear", "FC"),
                    ("Neg", "Negative"),
                    ("BatchNorm2d", "SpatialBN"),
                )
            ),
        ):
            self.assertRegex(self.error(self.net(text)), message)


if __name__ == "__main__":
    unittest.main()
