"""Traced operators, each held to NumPy's result for the same function."""

import math

import doppio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def run(function, *inputs, device="cpu", **arguments):
    function.__name__ = "Traced"
    doppio.pointwise(function)
    net = doppio.Net()
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    net.Traced(*feeds, **arguments)
    return [y.numpy() for y in doppio.Predictor(net, device=device).run(feeds).values()]


UNARY = (
    *(np.abs, np.arccos, np.arcsin, np.arctan, np.cbrt, np.ceil, np.cos, np.cosh, np.exp, np.expm1),
    *(np.fabs, np.floor, np.isnan, np.log, np.log1p, np.logical_not, np.negative, np.ones_like),
    *(np.positive, np.reciprocal, np.rint, np.round, np.sign, np.sin, np.sinh, np.sqrt, np.square),
    *(np.tan, np.tanh, np.zeros_like),
)
BINARY = (
    *(np.add, np.subtract, np.multiply, np.divide, np.power, np.minimum, np.maximum, np.equal),
    *(np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal, np.logical_and),
    *(np.logical_or, np.logical_xor),
)


def accumulate(x, y):
    x = x + y
    x += y
    x *= 2
    return (x,)


FLOAT_CASES = {
    "unary": lambda x, y: [function(x + 0 * y) for function in UNARY],
    "binary": lambda x, y: [function(x, y) for function in BINARY],
    "numbers": lambda x, y: (
        1 - x * y,
        2**x + y**2,
        x**3 / 3 + y**4,
        y**0.5 + x,
        (x < 0.5) | (y > 1),
    ),
    "choices": lambda x, y: (np.where(x > y, x, 0), np.clip(x, -1, y), np.clip(x + y, None, 0.25)),
    "weak numbers": lambda x, y: (np.where(x > 0, 1, -0.1) * y, (x > y).astype(x.dtype) * 0.1),
    "in place": accumulate,
}


@pytest.mark.parametrize(
    ("dtype", "rtol"), [("float16", 3e-3), ("float32", 1e-6), ("float64", 1e-14)]
)
@pytest.mark.parametrize("case", FLOAT_CASES)
def test_floats(device, case, dtype, rtol):
    x = np.array([-2.5, -0.75, 0, 0.5, 1, 3.25, np.nan], dtype)
    y = np.array([[0], [0.5], [3]], dtype)
    with np.errstate(all="ignore"):
        expected = FLOAT_CASES[case](x, y)
    results = run(FLOAT_CASES[case], x, y, device=device)
    for result, reference in zip(results, expected, strict=True):
        assert result.dtype == (bool if reference.dtype == bool else dtype)
        assert_allclose(result, reference, rtol=rtol)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
def test_integers(device, dtype):
    def function(x):
        return x * x + 3, ~x, (x & 6) ^ (x | 1), np.sign(x), x.astype(np.float32) / 4, x**2

    x = np.array([0, 1, 7, 100, -3]).astype(dtype)
    for result, reference in zip(run(function, x, device=device), function(x), strict=True):
        assert_array_equal(result, reference, strict=True)


def test_erf(device):
    (result,) = run(lambda x: x.erf(), np.array([-1, 0.3]), device=device)
    assert_allclose(result, [math.erf(-1), math.erf(0.3)], rtol=1e-14)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_arguments_take_the_dtype_of_what_they_meet(device, dtype):
    def function(x, *, scale: float, shift=1, beta=2.0):
        return x * np.sqrt(beta * scale) + np.where(shift > 0, shift, 0.0)

    x = np.array([1, 2], dtype)
    assert_array_equal(run(function, x, scale=8, device=device)[0], 4 * x + 1, strict=True)
    assert_array_equal(run(function, x, scale=2, beta=0.5, shift=-1, device=device)[0], x)
    with pytest.raises(doppio.Error, match="needs the argument `scale`"):
        run(function, x)


def test_it_is_traced_once_and_fuses(device):
    traces = []

    @doppio.pointwise
    def Gate(x, *, beta=1.0):
        """A smooth Relu."""
        traces.append(x)
        return x / (1 + np.exp(-beta * x))

    net = doppio.Net()
    net.output(net.Relu(net.Gate(net.Add("x", "x"), beta=0.5), outputs="y"))
    runner = doppio.Runner(net, device=device)
    for x in (np.ones(3, np.float32), np.ones((2, 9)), np.ones(4, np.float16)):
        workspace = doppio.Workspace(x=doppio.Tensor(x).to(device))
        assert [step.name for step in runner.profile(workspace)] == ["Add+Gate+Relu"]
        assert_allclose(workspace["y"], 2 / (1 + math.exp(-1)), rtol=1e-3)
    assert len(traces) == 1
    assert "A smooth Relu." in doppio.describe("Gate")


def test_a_new_definition_leaves_loaded_nets_alone():
    def define(factor):
        @doppio.pointwise
        def Times(x):
            return x * factor

        net = doppio.Net()
        net.Times("x", outputs="y")
        return doppio.Predictor(net)

    twice, thrice = define(2), define(3)
    assert (int(twice(x=1)["y"]), int(thrice(x=1)["y"])) == (2, 3)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
def test_reductions(device, axis, keepdims):
    def function(x):
        reductions = (np.sum, np.mean, np.max, np.min, np.var, np.std)
        return [reduce(x, axis=axis, keepdims=keepdims) for reduce in reductions]

    x = np.random.default_rng(0).normal(size=(3, 4, 5))
    for result, reference in zip(run(function, x, device=device), function(x), strict=True):
        assert result.shape == reference.shape
        assert_allclose(result, reference, rtol=1e-12)


def test_a_saved_net_holds_the_function():
    def define(factor):
        @doppio.pointwise
        def Centered(x):
            """Says "é" \\ twice."""
            return factor * (x - x.mean(-1, keepdims=True))

    define(2)
    net = doppio.Net()
    net.Centered("x", outputs="y")
    saved = str(net)
    define(3)
    assert_array_equal(doppio.Predictor(doppio.Net.parse(saved))(x=[1.0, 3.0])["y"], [-2, 2])


def test_a_long_function():
    def function(x):
        for _ in range(5000):
            x = x + 1
        return x

    assert run(function, 1) == [5001]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else 0, "np.where in place of `if`"),
        (lambda x: math.exp(x), "not math's"),
        (lambda x: np.sort(x), "sort cannot be traced; these can: absolute"),
        (lambda x: np.add.reduce(x), "only as a call"),
        (lambda x: x * np.ones(3), "ndarray cannot be traced"),
        (lambda x: None, "NoneType cannot be traced"),
        (lambda x: x if x.dtype == "int64" else -x, "once for all dtypes"),
        (lambda x: x.astype("complex64"), 'no dtype "complex64"'),
        (lambda *x: x, "must name each parameter"),
        (lambda x, *, mode="a": x, "`mode` must be a number"),
        (lambda x: x.sum(3), "operator 0, Traced.*3"),
    ],
)
def test_what_cannot_be_traced_says_why(function, message):
    with pytest.raises(doppio.Error, match=message):
        run(function, 1)


def test_a_built_in_name_is_refused():
    def Relu(x):
        return x

    with pytest.raises(doppio.Error, match="already registered"):
        doppio.pointwise(Relu)
