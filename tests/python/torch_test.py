"""PyTorch's tensors in and out, and the order of CUDA streams."""

import gc

import doppio
import numpy as np
import pytest

LAYOUTS = (
    lambda x: x,
    lambda x: x.T,
    lambda x: x[1:, 1::3],
    lambda x: x[2].expand(3, -1),
    lambda x: x[1, 2],
    lambda x: x.ravel()[1:],
    lambda x: x[:0],
)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32"])
def test_every_layout_is_shared(torch, unary, device, dtype):
    copy = unary(device=device)
    whole = (torch.arange(5 * 37, device=device).reshape(5, 37) % 7).to(getattr(torch, dtype))
    for layout in LAYOUTS:
        x = layout(whole)
        y = copy(x=x)["y"]
        assert y.dtype == dtype
        assert torch.equal(torch.from_dlpack(y), x)
        if x.numel():
            assert torch.from_dlpack(doppio.Tensor(x)).data_ptr() == x.data_ptr()
            assert torch.from_dlpack(y).data_ptr() == torch.from_dlpack(y).data_ptr()


def test_results_outlive_their_net_and_can_go_into_given_tensors(torch, unary, device):
    negative = unary("Negative", device=torch.device(device))
    inputs = [torch.full((99,), float(n), device=device) for n in range(4)]
    results = [torch.from_dlpack(negative(x=x)["y"]) for x in inputs]
    out = torch.empty(99, device=device)
    negative.run({"x": inputs[3]}, out={"y": out})
    del negative
    gc.collect()
    assert torch.equal(torch.stack([*results, out]), -torch.stack([*inputs, inputs[3]]))


def test_pytorchs_own_refusal_passes_through(torch, unary):
    with pytest.raises(BufferError, match="detach"):
        unary()(x=torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("order", ["doppio, torch, onnx", "torch, onnx, doppio"])
def test_one_process_with_torch_and_onnx(torch, script, order):
    pytest.importorskip("onnx")
    code = f"""
        import {order}
        text = '<ir_version: 8, opset_import: ["": 17]> g (float[N,N] x) => (float[N,N] y)'
        model = onnx.parser.parse_model(text + "{{ y = MatMul(x, x) }}")
        onnx.checker.check_model(model)
        square = doppio.Predictor(model.SerializeToString(), threads=2)
        x = torch.rand(300, 300)
        for _ in range(3):
            torch.testing.assert_close(torch.from_dlpack(square(x=x)["y"]), x @ x)
        print(len({{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}))
    """
    assert script(code) == "1\n"


class TestStreams:
    """Each test stalls one stream, so that work which is not ordered after it sees stale values."""

    @pytest.fixture(autouse=True)
    def prepare(self, torch, unary):
        if why := doppio.why_unavailable("cuda"):
            pytest.skip(why)
        self.torch = torch
        self.negative = unary("Negative", device="cuda")
        self.first, self.second = torch.cuda.Stream(), torch.cuda.Stream()
        # Loading a kernel or allocating may wait for the GPU, which would hide a fault.
        self.x, self.seen = torch.zeros(2, 1 << 16, device="cuda")
        for stream in (None, self.first, self.second):
            with torch.cuda.stream(stream):
                held = [self.negative.run({"x": self.x}, stream=stream) for _ in range(2)]
                self.seen.copy_(torch.from_dlpack(held[0]["y"]))
                torch.zeros_like(self.x).fill_(0)
                torch.cuda._sleep(1)
                del held
        torch.cuda.synchronize()
        self.negative(x=self.x)

    def stall(self):
        self.torch.cuda._sleep(300_000_000)

    def assert_all(self, tensor, value):
        self.torch.cuda.synchronize()
        assert self.torch.from_dlpack(tensor).unique().tolist() == [value]

    @pytest.mark.parametrize("producer", ["default", "side"])
    @pytest.mark.parametrize("runs_on", [None, 0, "second"])
    def test_a_run_follows_the_producer(self, producer, runs_on):
        stream = self.second if runs_on == "second" else runs_on
        with self.torch.cuda.stream(self.first if producer == "side" else None):
            self.stall()
            self.x.fill_(3)
            y = self.negative.run({"x": self.x}, stream=stream)["y"]
        self.assert_all(y, -3)

    def test_a_workspace_follows_the_producer(self):
        with self.torch.cuda.stream(self.first):
            self.stall()
            self.x.fill_(3)
            assert np.all(doppio.Workspace(x=self.x)["x"].numpy() == 3)

    @pytest.mark.parametrize("consumer", ["torch", "numpy", "doppio"])
    def test_a_queued_run_does_not_wait_and_its_consumer_follows_it(self, unary, consumer):
        copy = unary(device="cuda")
        copy.run({"x": self.x}, out={"y": self.seen})
        with self.torch.cuda.stream(self.first):
            self.stall()
            self.x.fill_(3)
            y = self.negative.run({"x": self.x}, stream=self.first)["y"]
        assert not self.first.query()
        if consumer == "numpy":
            assert np.all(y.numpy() == -3)
            return
        if consumer == "torch":
            with self.torch.cuda.stream(self.second):
                self.seen.copy_(held := self.torch.from_dlpack(y))
        else:
            held = copy.run({"x": y}, out={"y": self.seen}, stream=self.second)
        assert not self.first.query()
        self.assert_all(self.seen, -3)
        del held

    def test_an_input_outlives_a_queued_run(self):
        x = self.torch.empty_like(self.x).fill_(3)
        with self.torch.cuda.stream(self.first):
            self.stall()
        y = self.negative.run({"x": x}, stream=self.first)["y"]
        del x
        self.torch.empty_like(self.x).fill_(9)  # PyTorch's allocator would hand out the same block.
        self.assert_all(y, -3)

    @pytest.mark.parametrize("consumer", ["default", "side"])
    def test_a_result_is_not_reused_while_its_consumer_reads(self, consumer):
        ones = np.ones(self.x.shape, np.float32)
        self.negative(x=ones)
        with self.torch.cuda.stream(self.first if consumer == "side" else None):
            y = self.torch.from_dlpack(self.negative(x=ones)["y"])
            self.stall()
            self.seen.copy_(y)
            del y
        for _ in range(3):
            self.negative(x=5 * ones)
        self.assert_all(self.seen, -1)

    def test_pinned_memory_is_the_hosts(self):
        x = self.torch.ones(5).pin_memory()
        assert doppio.Tensor(x).numpy().ctypes.data == x.data_ptr()

    def test_cupy_with_negative_strides_and_a_stream_that_is_destroyed(self):
        cupy = pytest.importorskip("cupy")
        values = np.arange(12, dtype=np.float32).reshape(3, 4)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x = cupy.asarray(values)[::-1, ::-2]
            y = cupy.from_dlpack(self.negative.run({"x": x}, stream=stream)["y"])
            np.testing.assert_array_equal(y.get(), -values[::-1, ::-2])
        del stream, y
        np.testing.assert_array_equal(self.negative(x=x)["y"], -values[::-1, ::-2])


def test_a_stream_needs_a_gpu(unary):
    with pytest.raises(doppio.Error, match="device='cuda'"):
        unary().run({"x": 1.0}, stream=0)
    with pytest.raises(TypeError, match="neither a CUDA stream"):
        unary().run({"x": 1.0}, stream="default")
