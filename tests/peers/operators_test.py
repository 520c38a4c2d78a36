"""ONNX's newer operators, and those that ONNX Runtime's tools write."""

import numpy as np
import pytest
from graphs import model, node, real, single, whole
from ml_dtypes import int4, uint4
from onnx import TensorProto, helper

F, I32, I64, U8, I8 = np.float32, np.int32, np.int64, np.uint8, np.int8
X = real(2, 5, 32)
PADDED = I32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
ANGLES = [np.cos(real(16, 8)), np.sin(real(16, 8))]
BYTES = [whole(U8, 2, 4, 6, 6), F(0.1), U8(120)]
RESULT = [F(0.2), U8(100)]
CACHE = [real(2, 2, 9, 16), real(2, 2, 9, 16)]
GROUPED = {"outputs": "y k v", "fed": 7, "num_heads": 4, "kv_num_heads": 2}


def heads(length):
    return [real(2, length, 64), real(2, length, 32), real(2, length, 32)]


def nbits(bits, zeros):
    inputs = [real(3, 80), whole(U8, 9, 3, 4 * bits), real(27), zeros, None, real(9)]
    return single("ms.MatMulNBits", inputs, K=80, N=9, bits=bits, block_size=32)


def blocked(table, zeros, **attributes):
    inputs = [table, I64([[3, 0], [1, 1]]), real(5, 3), zeros]
    return single("ms.GatherBlockQuantized", inputs, fed=0, block_size=16, **attributes)


FLOATS = {
    "grouped attention": single(
        "Attention", heads(5), fed=3, q_num_heads=4, kv_num_heads=2, is_causal=1
    ),
    "attention with a past": single(
        "Attention",
        [real(2, 4, 1, 16), real(2, 2, 1, 16), real(2, 2, 1, 16), real(2, 4, 1, 10), *CACHE],
        "y k v",
        fed=6,
    ),
    "rms norm": single("RMSNormalization", [X, real(32)]),
    "rotary": single("RotaryEmbedding", [X, *ANGLES, whole(I64, 2, 5, limit=16)], num_heads=2),
    "col2im": single(
        "Col2Im", [real(1, 18, 12), I64([7, 6]), I64([3, 3])], strides=[2, 2], pads=[1, 1, 1, 1]
    ),
    "deformable": single(
        "DeformConv",
        [real(2, 4, 6, 6), real(6, 2, 3, 3), real(2, 36, 4, 4), real(6), real(2, 18, 4, 4)],
        group=2,
        offset_group=2,
    ),
    "affine grid": single("AffineGrid", [real(2, 2, 3), I64([2, 3, 5, 4])]),
    "stft": single("STFT", [real(2, 900, 1), I64(160), real(400), I64(400)]),
    "gelu": single("ms.Gelu", [X]),
    "fast gelu": single("ms.FastGelu", [X, real(32)]),
    "bias gelu": single("ms.BiasGelu", [X, real(32)]),
    "quick gelu": single("ms.QuickGelu", [X]),
    "fused conv": single(
        "ms.FusedConv",
        [real(1, 3, 6, 6), real(4, 3, 3, 3), real(4), real(1, 4, 4, 4)],
        activation="Clip",
        activation_params=[0.0, 2.0],
    ),
    "fused gemm": single(
        "ms.FusedGemm", [X[0], real(32, 3), real(3)], activation="LeakyRelu", activation_alpha=0.3
    ),
    "fused matmul": single(
        "ms.FusedMatMul", [real(5, 2, 8), real(2, 3, 8)], alpha=0.5, transB=1, transBatchA=1
    ),
    "skip norm": single(
        "ms.SkipLayerNormalization", [X, -X / 3, real(32), real(32), real(32)], "y _ _ sum"
    ),
    "skip rms norm": single(
        "ms.SkipSimplifiedLayerNormalization", [X, -X / 3, real(32), real(32)], "y _ _ sum"
    ),
    "embedding norm": single(
        "ms.EmbedLayerNormalization",
        [PADDED * 3, PADDED, real(4, 8), real(9, 8), real(2, 8), real(8), real(8), PADDED],
        "y lengths sum",
    ),
    "packed attention": single(
        "ms.Attention", [X, real(32, 96) / 4, real(96), I32([5, 3])], num_heads=2
    ),
    "packed attention with a past": single(
        "ms.Attention",
        [X, real(32, 96) / 4, real(96), None, np.stack(CACHE)],
        "y present",
        num_heads=2,
        unidirectional=1,
    ),
    "multi-head attention": single(
        "ms.MultiHeadAttention", [X, -X, X / 2, real(96), PADDED, real(1, 2, 5, 5)], num_heads=2
    ),
    "a prompt": single(
        "ms.GroupQueryAttention",
        [*heads(5), *(x[:, :, :0] for x in CACHE), I32([4, 4]), I32(5), *ANGLES],
        do_rotary=1,
        local_window_size=3,
        **GROUPED,
    ),
    "a token": single(
        "ms.GroupQueryAttention",
        [*heads(1), *CACHE, I32([9, 9]), I32(10), *ANGLES],
        do_rotary=1,
        rotary_interleaved=1,
        softcap=3.0,
        **GROUPED,
    ),
    "a token in a buffer": single(
        "ms.GroupQueryAttention",
        [
            real(2, 1, 128),
            None,
            None,
            *(x * (np.arange(9) < I32([[[6]], [[2]]]))[..., None] for x in CACHE),
            I32([6, 2]),
            I32(7),
        ],
        **GROUPED,
    ),
    "rotary from an offset": single("ms.RotaryEmbedding", [X, I64([3]), *ANGLES], interleaved=1),
    "4 bits": nbits(4, None),
    "4 bits with zero points": nbits(4, whole(U8, 18)),
    "4 bits with real zero points": nbits(4, real(27)),
    "8 bits": nbits(8, whole(U8, 27)),
    "2 bits": nbits(2, None),
    "a table of int4": blocked(whole(I8, 5, 40, limit=8).astype(int4), None),
    "a table of uint4": blocked(*(whole(U8, 5, n, limit=16).astype(uint4) for n in (48, 3))),
    "a packed table": blocked(whole(U8, 5, 24), None),
    "a packed table with zero points": blocked(whole(U8, 5, 24), whole(U8, 5, 2)),
    "dynamic matmul": single(
        "ms.DynamicQuantizeMatMul", [X, whole(I8, 32, 7) // 2, real(7), I8([0] * 7), real(7)]
    ),
    "integers to float": single(
        "ms.MatMulIntegerToFloat",
        [whole(U8, 5, 32), whole(U8, 32, 7), F([0.1]), real(7), U8([9]), whole(U8, 7), real(7)],
    ),
    "qgemm": single(
        "ms.QGemm",
        [whole(U8, 32, 5), *BYTES[1:], whole(U8, 7, 32), F(0.3), U8(1), whole(I32, 7, limit=999)],
        alpha=0.5,
        transA=1,
        transB=1,
    ),
}

INTEGERS = {
    "add": single("ms.QLinearAdd", [*BYTES, whole(U8, 6), F(0.3), U8(7), *RESULT]),
    "mul": single("ms.QLinearMul", [*BYTES, whole(U8, 6), F(0.01), U8(7), *RESULT]),
    "sigmoid": single("ms.QLinearSigmoid", [*BYTES, F(1 / 255), U8(0)]),
    "leaky relu": single("ms.QLinearLeakyRelu", [*BYTES, *RESULT], alpha=0.2),
    "softmax": single("ms.QLinearSoftmax", [*BYTES, F(1 / 256), U8(0)], axis=1, opset=13),
    "pool": single("ms.QLinearAveragePool", [*BYTES, *RESULT], kernel_shape=[2, 3]),
    "global pool": single("ms.QLinearGlobalAveragePool", [*BYTES, *RESULT], channels_last=1),
    "concat": single("ms.QLinearConcat", [*RESULT, *BYTES, BYTES[0], *RESULT], fed=0, axis=1),
    "where": single("ms.QLinearWhere", [real(6) > 0, *BYTES, BYTES[0], *RESULT, *RESULT]),
    "batches": single("QLinearMatMul", [*BYTES, whole(U8, 2, 4, 6, 3), F(0.01), U8(128), *RESULT]),
    "conv": single("QLinearConv", [*BYTES, whole(U8, 5, 4, 3, 3), F(0.002), U8(128), *RESULT]),
}


@pytest.mark.parametrize("name", FLOATS)
def test_floats(commands, name):
    commands.agrees(*FLOATS[name])


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_are_within_a_step(commands, name):
    commands.agrees(*INTEGERS[name], steps=1)


def test_a_quantized_lstm_is_near_the_one_that_quantizes_its_state(commands):
    scales = [F([0.002, 0.003]), I8([0, 0])]
    weights = [whole(I8, 2, 32, 24) // 2, whole(I8, 2, 6, 24) // 2, real(2, 48)]
    inputs = [X, *weights, None, None, None, None, *scales, *scales]
    lstm = single("ms.DynamicQuantizeLSTM", inputs, hidden_size=6, direction="bidirectional")
    commands.agrees(*lstm, tolerance=0.02)


@pytest.mark.parametrize("length", [1, 20, 67, 400, 1031, 2 * 521, 4096])
def test_fourier_transforms_of_any_length_are_numpys(commands, length):
    def parts(z):
        return np.stack([z.real, z.imag], -1)

    x = real(3, length, 2)
    nodes = [
        node("DFT", "x", "forward"),
        node("DFT", "x", "back", inverse=1),
        node("DFT", "r", "half", onesided=1),
        node("DFT", "half n", "again", onesided=1, inverse=1),
    ]
    feeds = {"x": x, "r": x[..., :1]}
    outputs = [n.output[0] for n in nodes]
    got = commands.run(*commands.save(model(nodes, feeds, {"n": I64(length)}, outputs), feeds))
    z = x[..., 0].astype(float) + 1j * x[..., 1]
    wanted = [parts(np.fft.fft(z)), parts(np.fft.ifft(z)), parts(np.fft.rfft(z.real)), feeds["r"]]
    for name, expected in zip(outputs, wanted, strict=True):
        np.testing.assert_allclose(got[name], expected, 0, 3e-6 * np.abs(expected).max())


def test_sequences_are_split_carried_through_loops_and_joined(commands):
    def declared(*names):
        return [helper.make_empty_tensor_value_info(name) for name in names]

    turn = [node("SequenceAt", "pieces i", "piece"), node("SequenceInsert", "s piece zero", "t")]
    counters = [
        helper.make_tensor_value_info("i", TensorProto.INT64, []),
        helper.make_tensor_value_info("on", TensorProto.BOOL, []),
    ]
    body = helper.make_graph(turn, "turn", counters + declared("s"), declared("on", "t"))
    double = helper.make_graph([node("Add", "e e", "d")], "double", declared("e"), declared("d"))
    nodes = [
        node("SplitToSequence", "x two", "pieces", axis=1),
        node("SequenceAt", "pieces two", "last"),
        node("SequenceLength", "pieces", "count"),
        node("SequenceEmpty", "", "none"),
        node("Loop", "count true none", "reversed", body=body),
        node("SequenceErase", "reversed", "fewer"),
        node("SequenceMap", "fewer", "doubled", body=double),
        node("ConcatFromSequence", "doubled", "joined", axis=-2),
        node("SequenceConstruct", "x x", "pair"),
        node("ConcatFromSequence", "pair", "stacked", axis=1, new_axis=1),
        node("Optional", "x", "maybe"),
        node("OptionalHasElement", "maybe", "has"),
        node("OptionalGetElement", "maybe", "same"),
    ]
    weights = {"two": I64(2), "zero": I64(0), "true": np.bool_(True)}
    built = model(nodes, {"x": X}, weights, ["last", "count", "joined", "stacked", "has", "same"])
    got = commands.run(*commands.save(built, {"x": X}))
    np.testing.assert_array_equal(got["last"], X[:, 4:])
    np.testing.assert_array_equal(got["joined"], 2 * X[:, [4, 2, 3]])
    np.testing.assert_array_equal(got["stacked"], np.stack([X, X], 1))
    np.testing.assert_array_equal(got["same"], X)
    assert (got["count"], got["has"]) == (3, True)
    flags = commands.save(model(nodes[:1], {"x": X}, weights), {"x": X})
    assert "only inside a model" in commands.call("net_runner", *flags, status=1)


def test_random_draws_follow_their_probabilities_and_their_seed(commands):
    feeds = {"p": np.full(9999, 0.2, F), "logits": np.log(F([[0.1, 0.6, 0.3]]))}
    nodes = [
        node("Bernoulli", "p", "coins", seed=1.0),
        node("Multinomial", "logits", "dice", sample_size=9999),
    ]
    flags = commands.save(model(nodes, feeds, outputs=["coins", "dice"]), feeds)
    first, second = commands.run(*flags), commands.run(*flags, "--seed=5")
    assert first["coins"].mean() == pytest.approx(0.2, abs=0.02)
    assert np.bincount(first["dice"][0]) / 9999 == pytest.approx([0.1, 0.6, 0.3], abs=0.02)
    assert (first["coins"] == second["coins"]).all()
    assert (first["dice"] != second["dice"]).any()
