"""NumPy's arrays, in and out."""

import array
import ctypes
import gc
import weakref

import doppio
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

DTYPES = [np.dtype(code).name for code in "?BbHhilefd"]


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved[::-1, ::2]


def field_of_records(x):
    records = np.zeros(x.shape, [("flag", np.uint8), ("x", x.dtype)])
    records["x"] = x
    return records["x"]


SHARED = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[1:, 1::3],
    "reversed": lambda x: x[::-1, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[2], (3, 37)),
    "read-only": read_only,
    "0-d": lambda x: x[1, 2, ...],
    "off by one element": lambda x: x.ravel()[1:],
}
COPIED = {
    "empty": lambda x: x[:0],
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "field": field_of_records,
    "scalar": lambda x: x[1, 2],
}


def sample(dtype):
    return np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 99, (5, 37)).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_layout_goes_through_a_net(unary, device, dtype):
    copy = unary(device=device)
    for name, layout in (SHARED | COPIED).items():
        x = layout(sample(dtype))
        y = copy(x=x)["y"]
        assert (y.shape, y.dtype, y.device.split(":")[0]) == (x.shape, dtype, device), name
        assert_array_equal(y.numpy(), x, name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", SHARED)
def test_memory_is_shared_and_not_lent_for_writing(dtype, layout):
    x = SHARED[layout](sample(dtype))
    tensor = doppio.Tensor(x)
    for back in (tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor)):
        assert (back.ctypes.data, back.strides, back.dtype) == (x.ctypes.data, x.strides, x.dtype)
        assert not back.flags.writeable


def test_a_result_is_shared_and_outlives_later_runs_and_its_net(unary, device):
    negative = unary("Negative", device=device)
    results = [negative(x=np.full(100, n, np.float32))["y"] for n in range(4)]
    arrays = [negative(x=np.full(100, n, np.float32))["y"].numpy() for n in range(4)]
    del negative
    gc.collect()
    for n in range(4):
        assert_array_equal(results[n], np.full(100, -n))
        assert_array_equal(arrays[n], np.full(100, -n))
    if device == "cpu":
        results[0].numpy()[0] = 7
        assert np.from_dlpack(results[0])[0] == 7


def test_a_borrowed_array_lives_as_long_as_it_is_used_and_is_never_written(device):
    net = doppio.Net()
    net.Add("x", "x", outputs="x")
    x = np.ones(3, np.float32)
    alive = weakref.ref(x)
    workspace = doppio.Workspace(x=x)
    del x
    before = workspace["x"].numpy()
    runner = doppio.Runner(net, device=device)
    for _ in range(3):
        runner.run(workspace)
    assert_array_equal(workspace["x"], [8, 8, 8])
    assert_array_equal(alive(), [1, 1, 1])
    del before
    assert alive() is None


def test_a_predictor_keeps_no_input(unary, device):
    copy = unary(device=device)
    x = np.ones(3)
    alive = weakref.ref(x)
    y = copy(x=x)["y"]
    x[0] = 5
    del x
    assert alive() is None
    assert_array_equal(y, [1, 1, 1])


def test_outputs_go_into_given_arrays(unary, device):
    negative = unary("Negative", device=device)
    x, y = np.arange(4.0), np.empty(4)
    negative.run({"x": x}, out={"y": y})
    assert_array_equal(y, -x)
    negative.run({"x": y}, out={"y": y})
    assert_array_equal(y, x)
    refused = {
        "may be written": [read_only(y), doppio.Tensor(y), [0.0] * 4, y.astype(">f8")],
        "not contiguous": [np.empty(8)[::2]],
        r"is float64\[4\], but": [np.empty(4, np.float32)],
    }
    for message, arrays in refused.items():
        for out in arrays:
            with pytest.raises(doppio.Error, match=message):
                negative.run({"x": x}, out={"y": out})


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "float32"),
        ([[1.5], [2]], "float32"),
        ((1, 2), "int64"),
        (True, "bool"),
        (np.float64(0.1), "float64"),
        (array.array("h", [1, 2]), "int16"),
    ],
)
def test_plain_values(value, dtype):
    assert_array_equal(doppio.Tensor(value), np.asarray(value, dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros(2, np.complex64), "its dtype is complex64"),
        (np.zeros(2, np.longdouble), "ndarray of dtype float128"),
        (np.array(["a"]), "ndarray of dtype str"),
        (None, "NoneType of dtype object"),
        (np.zeros((1,) * 26), ".*25"),
    ],
)
def test_other_values_are_refused_by_name(unary, value, message):
    with pytest.raises(doppio.Error, match=f'the array for "x": {message}'):
        unary()(x=value)


def test_bfloat16_widens_for_numpy():
    half = doppio.Tensor([1.0, 1 + 2**-9, 3e38]).astype("bfloat16")
    assert half.dtype == "bfloat16"
    assert_array_equal(half, np.float32([1, 1, 226 * 2.0**120]), strict=True)
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(half, copy=False)


def test_bfloat16_of_ml_dtypes():
    x = np.array([1, -2.5, 3], ml_dtypes.bfloat16)[::-1]
    assert doppio.Tensor(x).dtype == "bfloat16"
    assert_array_equal(doppio.Tensor(x), [3, -2.5, 1])


def test_quantized_tensors(unary, device):
    dequantize = unary("Dequantize", device=device)
    integers = np.int8([[1, 2], [3, 4]])
    whole = doppio.Tensor(integers, scale=0.5, zero_point=1)
    sliced = doppio.Tensor(integers, scale=[1.0, 10.0], axis=-1)
    assert (whole.dtype, whole.scale, whole.zero_point, whole.axis) == ("qint8", 0.5, 1, None)
    assert (sliced.scale, sliced.zero_point, sliced.axis) == ([1, 10], [0, 0], 1)
    assert_array_equal(whole, integers, strict=True)
    assert_array_equal(dequantize(x=whole)["y"], [[0, 0.5], [1, 1.5]])
    assert_array_equal(dequantize(x=sliced)["y"], [[1, 20], [3, 40]])
    with pytest.raises(doppio.Error, match="not for float32"):
        doppio.Tensor([1.0], scale=1.0)


def test_the_keywords_of_dlpack(device):
    x = np.arange(3.0)
    tensor = doppio.Tensor(x).to(device)
    assert_array_equal(np.from_dlpack(tensor, device="cpu"), x)
    assert not np.shares_memory(np.from_dlpack(tensor, device="cpu", copy=True), x)
    assert not np.shares_memory(np.array(tensor), x)
    with pytest.raises(BufferError, match="read-only memory"):
        doppio.Tensor(x).__dlpack__(copy=False)


class Producer:
    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return 1, 0


def test_an_output_never_goes_into_a_producers_copy(unary):
    x = np.arange(3.0)
    for source in (x, doppio.Tensor(x)):
        feed, out = (Producer(source.__dlpack__(max_version=(1, 0), copy=True)) for _ in range(2))
        assert_array_equal(unary()(x=feed)["y"], x)
        with pytest.raises(doppio.Error, match="may be written"):
            unary().run({"x": x}, out={"y": out})


def test_another_major_version_of_dlpack_is_refused():
    capsule = np.arange(3.0).__dlpack__(max_version=(1, 0))
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    ctypes.c_uint32.from_address(address).value = 2
    with pytest.raises(doppio.Error, match="DLPack 2"):
        doppio.Tensor(Producer(capsule))


def test_a_producer_from_before_dlpack_1():
    x = np.arange(3.0)

    class Old:
        def __dlpack__(self, stream=None):
            return x.__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    assert np.shares_memory(doppio.Tensor(Old()), x)


def test_a_tensor_shows_and_converts():
    assert repr(doppio.Tensor([1, 2])) == "doppio.Tensor int64[2] on cpu\n[1 2]"
    assert (float(doppio.Tensor([2.5])), int(doppio.Tensor(2**60 + 1))) == (2.5, 2**60 + 1)
    assert not doppio.Tensor(0)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(doppio.Tensor([1, 2]))


def test_any_byte_but_zero_is_true(unary, device):
    mask = np.uint8([0, 255, 2, 1] * 20).view(bool)
    assert unary("Not", device=device)(x=mask)["y"].numpy().tolist() == (~mask).tolist()


def test_arrays_that_cannot_be_read_rightly_are_refused():
    for x in (np.ones(2, ml_dtypes.float8_e5m2), np.ma.masked_array([1.0, 2.0], [True, False])):
        with pytest.raises(doppio.Error):
            doppio.Tensor(x)
