"""The models of examples/models, on seeded weights, beside their definitions in PyTorch."""

from pathlib import Path

import doppio
import numpy as np
import pytest
import torch
from torch.nn import functional

MODELS = Path(__file__).parents[2] / "examples/models"


class Weights(dict):
    """Draws each when it is first asked for."""

    def draw(self, name, *shape, positive=False, dtype=torch.float32):
        if name not in self:
            scale = (2 / np.prod(shape[1:])) ** 0.5 if shape[1:] else 0.1
            self[name] = (torch.randn(shape) * scale + positive).to(dtype)
        return self[name].float()


@pytest.fixture
def weights():
    torch.manual_seed(0)
    return Weights()


def resnet18(weights, x):
    def layer(x, conv, norm, channels, size=3, stride=1):
        w = weights.draw(f"{conv}.weight", channels, x.shape[1], size, size)
        names = ("running_mean", "running_var", "weight", "bias")
        statistics = (
            weights.draw(f"{norm}.{n}", channels, positive=n in names[1:3]) for n in names
        )
        return functional.batch_norm(functional.conv2d(x, w, None, stride, size // 2), *statistics)

    x = functional.max_pool2d(layer(x, "conv1", "bn1", 64, 7, 2).relu(), 3, 2, 1)
    for block in range(8):
        name, channels = f"layer{block // 2 + 1}.{block % 2}.", 64 << block // 2
        stride = channels // x.shape[1]
        h = layer(x, name + "conv1", name + "bn1", channels, 3, stride).relu()
        if stride == 2:
            x = layer(x, name + "downsample.0", name + "downsample.1", channels, 1, 2)
        x = (x + layer(h, name + "conv2", name + "bn2", channels)).relu()
    return functional.linear(
        x.mean((2, 3)), weights.draw("fc.weight", 1000, 512), weights.draw("fc.bias", 1000)
    )


def test_resnet18(commands, weights):
    pixels = torch.randint(256, (300, 360, 3), dtype=torch.uint8)
    x = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    x = functional.interpolate(x.permute(2, 0, 1)[None], (235, 282), mode="bicubic", antialias=True)
    logits = resnet18(weights, x[..., 6:230, 29:253])
    doppio.save_tensor(pixels, commands.folder / "photo.png")
    doppio.save_tensors(weights, commands.folder / "model.safetensors")
    results = commands.run(
        f"--net={MODELS / 'resnet18.pbtxt'}",
        "--weights=model.safetensors",
        "--input=image",
        "--input_file=photo.png",
        "--output=logits,classes",
    )
    np.testing.assert_allclose(results["logits"], logits, 0, 1e-4 * float(logits.abs().max()))
    np.testing.assert_array_equal(results["classes"], logits.topk(5).indices)


def smollm2(weights, ids, width=32):
    def draw(name, *shape, positive=False):
        return weights.draw(f"model.{name}.weight", *shape, positive=positive, dtype=torch.bfloat16)

    def linear(x, name, outputs):
        return x @ draw(name, outputs, x.shape[-1]).T

    def norm(x, name):
        return functional.rms_norm(x, [width], draw(name, width, positive=True), 1e-5)

    def rotate(x):
        angles = torch.arange(len(ids))[:, None] / 1e5 ** (torch.arange(32) / 32)
        turned = torch.complex(x[..., :32], x[..., 32:]) * torch.polar(torch.ones(1), angles)
        return torch.cat([turned.real, turned.imag], -1)

    x = draw("embed_tokens", 100, width)[ids]
    for layer in (f"layers.{i}." for i in range(30)):
        h = norm(x, layer + "input_layernorm")
        q, k, v = (
            linear(h, f"{layer}self_attn.{name}_proj", heads * 64)
            .view(-1, heads, 64)
            .transpose(0, 1)
            for name, heads in (("q", 9), ("k", 3), ("v", 3))
        )
        h = functional.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + linear(h.transpose(0, 1).flatten(1), layer + "self_attn.o_proj", width)
        h = norm(x, layer + "post_attention_layernorm")
        h = functional.silu(linear(h, layer + "mlp.gate_proj", 48)) * linear(
            h, layer + "mlp.up_proj", 48
        )
        x = x + linear(h, layer + "mlp.down_proj", width)
    return linear(norm(x, "norm"), "embed_tokens", 100)[-1]


def test_smollm2(commands, weights):
    tokens = [3, 1, 4]
    for _ in range(5):
        logits = smollm2(weights, tokens)
        tokens.append(int(logits.argmax()))
    doppio.save_tensors(weights, commands.folder / "model.safetensors")
    results = commands.run(
        f"--net={MODELS / 'smollm2.pbtxt'}",
        "--weights=model.safetensors",
        "--feed=ids=[3, 1, 4]",
        "--state=new.*=*",
        "--repeat=5",
        "--output=tokens,logits",
    )
    assert list(results["tokens"]) == tokens
    np.testing.assert_allclose(results["logits"][0], logits, 0, 1e-3 * float(logits.abs().max()))


def test_python_takes_weights_from_safetensors(tmp_path):
    doppio.save_tensors({"w": np.float32([2, 3])}, tmp_path / "w.safetensors")
    net = doppio.Net()
    net.Mul("x", "w", outputs="y")
    assert doppio.Predictor(net, tmp_path / "w.safetensors")(x=2.0)["y"].numpy().tolist() == [4, 6]
    assert not doppio.load_tensors(tmp_path)["w"].numpy().flags.writeable
